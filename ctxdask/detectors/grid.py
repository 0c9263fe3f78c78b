"""Moving between a picture's pixels and a coarser grid stretched over it."""

from collections.abc import Sequence

import numpy as np
import scipy
from PIL import Image

from ctxdask import masks
from ctxdask.arrays import Bools, Floats, Ints, Pixels
from ctxdask.scenes import Annotations, Candidates, Detections
from ctxdask.tables import Ragged

GRID = 64
"""The side of the maps that regions are cut from."""
LONGEST_SIDE = 640
"""Larger pictures are reduced to this before the classic detectors look at them."""

Shape = tuple[int, ...]


def resized(picture: Pixels, width: int, height: int) -> Pixels:
    if picture.shape[:2] == (height, width):
        return picture
    return np.asarray(
        Image.fromarray(picture).resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3)
    )


def scaled_size(width: int, height: int, scale: float) -> tuple[int, int]:
    return max(round(width * scale), 1), max(round(height * scale), 1)


def reduced(picture: Pixels) -> Pixels:
    height, width = picture.shape[:2]
    return resized(picture, *scaled_size(width, height, min(LONGEST_SIDE / max(width, height), 1)))


def _rectangles(objects: Annotations | Detections) -> tuple[Floats, Ints]:
    """Disjoint `xyxy` pieces of the objects, and whose each is: a mask's runs, or else the box."""
    y, x0, x1 = objects.masks.rows.T
    boxed = np.flatnonzero(objects.masks.counts == 0)
    pieces = np.vstack([np.column_stack([x0, y, x1, y + 1]), objects.xyxy[boxed]])
    return pieces, np.concatenate([objects.masks.owner, boxed])


def _in_cells(xyxy: Floats, frame: Shape, grid: Shape) -> Floats:
    size = np.array([grid[1], grid[0]] * 2)
    return np.asarray(np.clip(xyxy * size / [frame[1], frame[0], frame[1], frame[0]], 0, size))


def _first_cell(edge: Floats) -> Ints:
    """The first cell whose centre lies at or past an edge."""
    return np.asarray(np.ceil(edge - 0.5), np.int32)


def rasterise(objects: Annotations | Detections, frame: Shape, grid: Shape = (GRID, GRID)) -> Bools:
    """For each object, the cells whose centres it covers. Shapes are (height, width, ...)."""
    pieces, owner = _rectangles(objects)
    cells = _first_cell(_in_cells(pieces, frame, grid))
    runs, piece = _runs_of(cells)
    steps = np.zeros((len(objects), grid[0], grid[1] + 1), np.int8)
    np.add.at(steps, (owner[piece], runs[:, 0], runs[:, 1]), 1)
    np.add.at(steps, (owner[piece], runs[:, 0], runs[:, 2]), -1)
    return steps[..., :-1].cumsum(axis=2, dtype=np.int8) > 0


def _runs_of(xyxy: Ints) -> tuple[Ints, Ints]:
    """Whole-numbered rectangles as runs, and the rectangle that each run came from."""
    heights = np.where(xyxy[:, 2] > xyxy[:, 0], np.maximum(xyxy[:, 3] - xyxy[:, 1], 0), 0)
    piece = np.repeat(np.arange(len(xyxy)), heights)
    y = np.arange(len(piece)) + (xyxy[:, 3] - heights.cumsum())[piece]
    return np.column_stack([y, xyxy[piece, 0], xyxy[piece, 2]]).astype(np.int32), piece


def mean_over(values: Floats, objects: Annotations | Detections, frame: Shape) -> Floats:
    """The mean of a map over each object. An empty or outlying box takes the nearest cell."""
    pieces, owner = _rectangles(objects)
    cells = _in_cells(pieces, frame, values.shape)
    low = np.minimum(cells[:, :2], np.array(values.shape[::-1]) - 1e-3)
    (x0, y0), (x1, y1) = low.T, np.maximum(cells[:, 2:], low + 1e-3).T
    integral = np.pad(values.cumsum(axis=0, dtype=np.float64).cumsum(axis=1), ((1, 0), (1, 0)))
    corners = scipy.ndimage.map_coordinates(
        integral, [[y0, y0, y1, y1], [x0, x1, x0, x1]], order=1, mode="nearest"
    )
    total = np.bincount(owner, corners[0] - corners[1] - corners[2] + corners[3], len(objects))
    return np.clip(total / np.bincount(owner, (x1 - x0) * (y1 - y0), len(objects)), 0, 1).astype(np.float32)


def region_detections(
    regions: Sequence[Ints], grid: Shape, frame: Shape, candidates: Ragged[Candidates]
) -> Detections:
    """Detections in the picture's pixels, from each region's runs on a grid."""
    coarse = masks.stack(regions)
    y, x0, x1 = coarse.rows.T
    runs, piece = _runs_of(_first_cell(_in_cells(np.column_stack([x0, y, x1, y + 1]), grid, frame)))
    owner = coarse.owner[piece]
    order = np.argsort(owner * frame[0] + runs[:, 0], kind="stable")
    fine = Ragged.from_counts(runs[order], np.bincount(owner, minlength=len(coarse)))
    # In a picture smaller than the grid, a region can fall between the pixels.
    return Detections.of(masks.bounding_boxes(fine), candidates, masks=fine)[fine.counts > 0]


def components(mask: Bools, least: float, most: int) -> list[tuple[Bools, tuple[slice, slice]]]:
    """The `most` largest connected regions of `least` cells or more: each cropped, with the crop's place."""
    numbered, _ = scipy.ndimage.label(mask)
    sizes = np.bincount(numbered[mask])
    chosen = [number for number in np.argsort(-sizes, kind="stable")[:most] if sizes[number] >= max(least, 1)]
    places = scipy.ndimage.find_objects(numbered, max(chosen)) if chosen else []
    return [(numbered[places[number - 1]] == number, places[number - 1]) for number in chosen]


def without_holes(region: Bools) -> Bools:
    """One labelling of the background, where SciPy's `binary_fill_holes` dilates until nothing changes."""
    background = np.ones((region.shape[0] + 2, region.shape[1] + 2), np.bool_)
    background[1:-1, 1:-1] = ~region
    numbered: Ints = scipy.ndimage.label(background)[0]
    return np.asarray(numbered[1:-1, 1:-1] != numbered[0, 0])
