"""The frame that maps are drawn in: every picture is scaled to a unit square of 100 x 100 cells."""

from typing import cast

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from ctxdask.arrays import Floats, Ints
from ctxdask.scenes import Scenes

CELLS = 100
SMALLEST_SIDE = 0.002
PROBIT_MARGIN = 0.02
TARGET_TERMS = 4
SOURCE_TERMS = 6


def unit_boxes(xyxy: ArrayLike, frame: ArrayLike) -> Floats:
    """Rows (x, y, width, height) of the part of each box inside its (width, height) frame, as fractions."""
    corners = np.asarray(xyxy, np.float64).reshape(-1, 2, 2) / np.reshape(frame, (-1, 1, 2))
    low, high = np.clip(corners[:, 0], 0, 1), np.clip(corners[:, 1], 0, 1)
    return np.hstack([(low + high) / 2, np.maximum(high - low, SMALLEST_SIDE)])


def frames(scenes: Scenes) -> Ints:
    """Each image's (width, height)."""
    return np.stack([scenes.images.width, scenes.images.height], axis=1).clip(1)


def annotated_boxes(scenes: Scenes) -> Floats:
    return unit_boxes(scenes.annotations.rows.xyxy, frames(scenes)[scenes.annotations.owner])


def cell_centres(cells: int = CELLS) -> Floats:
    """Rows (x, y), in reading order."""
    along = (np.arange(cells) + 0.5) / cells
    return np.stack(np.meshgrid(along, along), axis=-1).reshape(-1, 2)


def cell_of(points: Floats, cells: int = CELLS) -> Ints:
    """The place, in reading order, of the cell that holds each row's (x, y)."""
    column, row = np.minimum((points[:, :2] * cells).astype(np.int64), cells - 1).T
    return cast(Ints, row * cells + column)


def probit(position: Floats) -> Floats:
    """Stretch the frame's edges outwards, so that a Gaussian can crowd against one without spilling over."""
    return cast(Floats, ndtri(PROBIT_MARGIN + (1 - 2 * PROBIT_MARGIN) * position))


def target_terms(boxes: Floats) -> Floats:
    """What a map predicts: the stretched centre and the logarithm of each side."""
    return np.hstack([probit(boxes[:, :2]), np.log(boxes[:, 2:])])


def source_terms(boxes: Floats) -> Floats:
    """What it predicts from. The products let a source's position count for less, or more, as it grows."""
    centre, size = boxes[:, :2] - 0.5, np.sqrt(boxes[:, 2:])
    return np.hstack([centre, size, centre * size])
