"""Run-length masks: to and from pixels, and their sizes."""

from collections.abc import Iterable

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints, kernel
from ctxdask.scenes import Masks
from ctxdask.tables import Ragged


def encode(pixels: Bools, left: int = 0, top: int = 0) -> Ints:
    """The runs of a dense mask whose corner lies at (left, top) in the picture."""
    padded = np.zeros((pixels.shape[0], pixels.shape[1] + 2), np.bool_)
    padded[:, 1:-1] = pixels
    y, x = np.divmod(np.flatnonzero(padded[:, 1:] != padded[:, :-1]), pixels.shape[1] + 1)
    return np.stack([y[::2] + top, x[::2] + left, x[1::2] + left], axis=1).astype(np.int32)


def stack(runs: Iterable[Ints]) -> Masks:
    listed = list(runs)
    return Ragged.from_counts(
        np.concatenate([np.empty((0, 3), np.int32), *listed]), [len(one) for one in listed]
    )


@kernel()
def decode(runs: Ints, height: int, width: int) -> Bools:
    pixels = np.zeros((height, width), np.bool_)
    for run in range(len(runs)):
        if 0 <= runs[run, 0] < height:
            pixels[runs[run, 0], max(runs[run, 1], 0) : max(runs[run, 2], 0)] = True
    return pixels


def areas(masks: Masks) -> Ints:
    """Pixels in each mask; 0 for an object without one."""
    return np.bincount(masks.owner, masks.rows[:, 2] - masks.rows[:, 1], len(masks)).astype(np.int64)


def bounding_boxes(masks: Masks) -> Floats:
    """Each mask's `xyxy`, at pixel edges; zeros for an object without one."""
    xyxy = np.zeros((len(masks), 4))
    filled = masks.counts > 0
    first, last = masks.offsets[:-1][filled], masks.offsets[1:][filled] - 1
    xyxy[filled, 0] = np.minimum.reduceat(masks.rows[:, 1], first)
    xyxy[filled, 1] = masks.rows[first, 0]
    xyxy[filled, 2] = np.maximum.reduceat(masks.rows[:, 2], first)
    xyxy[filled, 3] = masks.rows[last, 0] + 1
    return xyxy
