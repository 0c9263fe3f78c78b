"""Boxes that are moved on purpose, as examples of the fault."""

import numpy as np

from ctxdask.arrays import Floats
from ctxdask.geometry import paired_iou

MOVED_IOU = (0.35, 0.7)
_LIKE_SEEN = 0.6
"""The share that is moved as the dataset's own faults are, once some are known."""


def offsets(xyxy: Floats, base: Floats) -> Floats:
    """From each edge of `base` to that of `xyxy`, in units of the former's sides."""
    relative: Floats = (xyxy - base) / np.tile(base[:, 2:] - base[:, :2], 2).clip(1e-9)
    return relative


def misplace(xyxy: Floats, frame: Floats, random: np.random.Generator, seen: Floats | None = None) -> Floats:
    """Each box shifted, resized or with some edges astray, to about an IoU within `MOVED_IOU`.

    `seen` has the `offsets` of real faults, to imitate.
    """
    count = len(xyxy)
    shift, astray = np.tile(random.normal(size=(count, 2)), 2), random.normal(size=(count, 4))
    resize = random.normal(0.4, 1, (count, 1)) * np.array([-1, -1, 1, 1])
    ways = np.stack([shift, shift + 0.4 * astray, astray, astray**3, resize + 0.2 * astray, resize + shift])
    step = ways[random.integers(len(ways), size=count), np.arange(count)]
    if seen is not None:
        step = np.where(random.random((count, 1)) < _LIKE_SEEN, random.choice(seen, count), step)
    step *= np.tile(xyxy[:, 2:] - xyxy[:, :2], 2) / np.abs(step).max(axis=1, keepdims=True).clip(1e-9)
    wanted, length = random.uniform(*MOVED_IOU, count), np.ones(count)
    for change in 0.5 ** np.arange(1, 8):
        length += np.where(paired_iou(xyxy, xyxy + length[:, None] * step) > wanted, change, -change)
    moved = xyxy + length[:, None] * step
    # Most tools keep a box within the picture. One that this would all but restore goes the other way.
    low, high = np.minimum(xyxy, 0), np.maximum(xyxy, np.tile(frame, 2))
    restored = paired_iou(xyxy, moved.clip(low, high)) > MOVED_IOU[1] + 0.05
    inside = np.where(restored[:, None], xyxy - (moved - xyxy) / 1.5, moved).clip(low, high)
    return np.where(random.random((count, 1)) < 0.8, inside, moved)
