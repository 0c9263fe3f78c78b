"""The overlap of boxes and of masks.

Boxes are the rows of an array that starts with the columns left, top, right and bottom.
The kernels can be called from other kernels.
"""

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints, kernel


@kernel(forceinline=True)
def box_area(boxes: Floats, row: int) -> float:
    area: float = (boxes[row, 2] - boxes[row, 0]) * (boxes[row, 3] - boxes[row, 1])
    return area


@kernel(forceinline=True)
def box_intersection(first: Floats, one: int, second: Floats, other: int) -> float:
    """The area that `first[one]` and `second[other]` have in common."""
    width = min(first[one, 2], second[other, 2]) - max(first[one, 0], second[other, 0])
    height = min(first[one, 3], second[other, 3]) - max(first[one, 1], second[other, 1])
    shared: float = max(width, 0.0) * max(height, 0.0)
    return shared


@kernel()
def mask_intersection(first: Ints, second: Ints) -> int:
    """The pixels that two masks have in common, by one walk along their runs."""
    total = one = other = 0
    while one < len(first) and other < len(second):
        if first[one, 0] == second[other, 0]:
            total += max(0, min(first[one, 2], second[other, 2]) - max(first[one, 1], second[other, 1]))
            first_ends_sooner = first[one, 2] < second[other, 2]
        else:
            first_ends_sooner = first[one, 0] < second[other, 0]
        if first_ends_sooner:
            one += 1
        else:
            other += 1
    return total


@kernel(forceinline=True)
def iou_of_areas(shared: float, area: float, other_area: float, crowd: bool) -> float:
    """Intersection over union, rounded as in pycocotools. Against a crowd, the share of `area` in it."""
    return shared / (area if crowd else area + other_area - shared) if shared > 0 else 0.0


@kernel(forceinline=True)
def box_iou(first: Floats, one: int, second: Floats, other: int) -> float:
    shared = box_intersection(first, one, second, other)
    return iou_of_areas(shared, box_area(first, one), box_area(second, other), False)


@kernel(forceinline=True)
def box_shares(boxes: Floats, one: int, other: int) -> tuple[float, float]:
    """How much of each box lies in the other, from 0 to 1."""
    shared = box_intersection(boxes, one, boxes, other)
    return shared / max(box_area(boxes, one), 1e-20), shared / max(box_area(boxes, other), 1e-20)


@kernel(forceinline=True)
def iou_of(inside: float, covered: float) -> float:
    """The IoU of two boxes or masks, from the share of each that lies in the other."""
    return iou_of_areas(inside * covered, inside, covered, False)


@kernel()
def paired_iou(first: Floats, second: Floats) -> Floats:
    """The IoU of each box of `first` with the box in the same row of `second`."""
    iou = np.empty(len(first))
    for row in range(len(first)):
        iou[row] = box_iou(first, row, second, row)
    return iou


def pairwise_iou(first: Floats, second: Floats, crowd: Bools | None = None) -> Floats:
    """The IoU of each box of `first` (rows) with each of `second` (columns).

    Args:
        first, second: Boxes as `xyxy`, in the same units.
        crowd: Which of `second` are crowds (default: none). Their union is the area of the `first` box.
    """
    first, second = (np.ascontiguousarray(boxes, np.float64) for boxes in (first, second))
    return _pairwise_iou(first, second, np.zeros(len(second), np.bool_) if crowd is None else crowd)


@kernel()
def _pairwise_iou(first: Floats, second: Floats, crowd: Bools) -> Floats:
    iou = np.empty((len(first), len(second)))
    for one in range(len(first)):
        for other in range(len(second)):
            shared = box_intersection(first, one, second, other)
            iou[one, other] = iou_of_areas(
                shared, box_area(first, one), box_area(second, other), crowd[other]
            )
    return iou
