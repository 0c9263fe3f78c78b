"""The pairs of boxes that overlap within each image, and ways to choose among pairs."""

import numpy as np

from ctxdask.arrays import Floats, Ints, kernel
from ctxdask.correction.shapes import Objects
from ctxdask.geometry import box_iou


def overlapping(first: Objects, second: Objects, least_iou: float) -> tuple[Ints, Ints, Floats]:
    """A row of `first`, a row of `second` in the same image, and their IoU, in order of those rows."""
    return _overlapping(first.offsets, first.shape, second.offsets, second.shape, least_iou)


@kernel()
def _overlapping(
    offsets: Ints, boxes: Floats, other_offsets: Ints, others: Floats, least_iou: float
) -> tuple[Ints, Ints, Floats]:
    count = 0
    for filling in (False, True):
        first, second, overlap, count = (
            np.empty(count, np.int64),
            np.empty(count, np.int64),
            np.empty(count),
            0,
        )
        for image in range(len(offsets) - 1):
            for one in range(offsets[image], offsets[image + 1]):
                for other in range(other_offsets[image], other_offsets[image + 1]):
                    iou = box_iou(boxes, one, others, other)
                    if iou >= least_iou:
                        if filling:
                            first[count], second[count], overlap[count] = one, other, iou
                        count += 1
    return first, second, overlap


def most_by(owner: Ints, values: Floats, count: int) -> Floats:
    """The greatest of each owner's values, and at least 0."""
    most = np.zeros(count)
    np.maximum.at(most, owner, values.astype(np.float64))
    return most


def best_by(owner: Ints, values: Floats, count: int) -> Ints:
    """The first row with the greatest of each owner's values, in order of owner."""
    best = np.flatnonzero(values == most_by(owner, values, count)[owner])
    first: Ints = best[np.unique(owner[best], return_index=True)[1]]
    return first


def one_original_each(copy: Ints, original: Ints) -> Ints:
    """Of pairs listed best first, those to keep so that each copy has one original, itself no copy."""
    kept: dict[int, int] = {}
    originals = set()
    for pair, (one, other) in enumerate(zip(copy.tolist(), original.tolist(), strict=True)):
        if one not in kept and one not in originals and other not in kept:
            kept[one] = pair
            originals.add(other)
    return np.fromiter(kept.values(), np.int64)
