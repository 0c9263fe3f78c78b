"""Objects as the learned model sees them, and the bins that describe one alone or two together."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ctxdask.arrays import Floats, Ints, kernel
from ctxdask.geometry import box_shares, mask_intersection
from ctxdask.scenes import Annotations, Detections, Images, Scenes, no_masks

# The columns of `Objects.shape`. Lengths are fractions of the frame, so images of unknown size fit in.
LEFT, TOP, RIGHT, BOTTOM, LOG_WIDTH, LOG_HEIGHT, AREA, PIXELS, FILL, HORIZONTALITY = range(10)
_SHORTEST = 1e-3

# Each histogram is a grid of (rows, columns). They lie end to end in one table.
PRIOR_GRIDS = ((14, 14), (10, 8), (8, 8), (1, 8), (1, 8))
"""Width and height; bottom edge and height; top edge and distance from the middle; fill; horizontality."""
PAIR_GRIDS = ((12, 6), (12, 7), (11, 11), (6, 6))
"""Offset; height ratio and ground offset; width and height ratios; the share of each in the other."""


def grid_starts(grids: tuple[tuple[int, int], ...]) -> tuple[int, ...]:
    """Where each grid starts, and where the last one ends."""
    return (0, *np.cumsum([rows * columns for rows, columns in grids]).tolist())


PRIOR_STARTS = grid_starts(PRIOR_GRIDS)
PAIR_STARTS = grid_starts(PAIR_GRIDS)


class Objects(NamedTuple):
    """Annotations or candidates, listed by image."""

    offsets: Ints
    label: Ints
    owner: Ints
    """The annotation or detection that each row reads, and whose mask it has."""
    shape: Floats
    runs: Ints
    run_offsets: Ints

    @staticmethod
    def of(
        images: Images, offsets: Ints, label: Ints, owner: Ints, rows: Annotations | Detections
    ) -> Objects:
        runs, run_offsets = rows.masks.rows, rows.masks.offsets
        shape = measure_shapes(
            offsets, owner, images.width, images.height, rows.xyxy, rows.horizontality, runs, run_offsets
        )
        return Objects(offsets, label, owner, shape, runs, run_offsets)

    @staticmethod
    def of_candidates(scenes: Scenes) -> Objects:
        candidates, rows = scenes.candidates, scenes.detections.rows
        return Objects.of(
            scenes.images, candidates.offsets, candidates.rows.label, rows.candidates.owner, rows
        )

    @staticmethod
    def of_annotations(scenes: Scenes) -> Objects:
        """Crowds are regions, not objects, and are left out."""
        objects = scenes.keep_annotations(~scenes.annotations.rows.crowd).annotations
        rows = objects.rows
        return Objects.of(scenes.images, objects.offsets, rows.label, np.arange(len(rows)), rows)

    @staticmethod
    def of_boxes(xyxy: Floats, label: Ints, size: tuple[int, int]) -> Objects:
        """One image's boxes, without the cost of building `Scenes`."""
        count, masks = len(label), no_masks(len(label))
        offsets, owner = np.array([0, count]), np.arange(count)
        width, height = np.array(size, np.int32)[:, None]
        boxes, unknown = (
            np.array(xyxy, np.float64, order="C").reshape(-1, 4),
            np.full(count, np.nan, np.float32),
        )
        shape = measure_shapes(offsets, owner, width, height, boxes, unknown, masks.rows, masks.offsets)
        return Objects(offsets, np.array(label, np.int32), owner, shape, masks.rows, masks.offsets)


@kernel()
def measure_shapes(
    offsets: Ints,
    owner: Ints,
    widths: Ints,
    heights: Ints,
    xyxy: Floats,
    horizontality: Floats,
    runs: Ints,
    run_offsets: Ints,
) -> Floats:
    shape = np.empty((len(owner), 10), np.float32)
    for image in range(len(widths)):
        for row in range(offsets[image], offsets[image + 1]):
            box = owner[row]
            for axis in range(2):
                frame = max(heights[image] if axis else widths[image], 1)
                low = min(max(xyxy[box, axis] / frame, -1.0), 2.0)
                high = min(max(xyxy[box, axis + 2] / frame, low), 2.0)
                shape[row, LEFT + axis], shape[row, RIGHT + axis] = low, high
                shape[row, LOG_WIDTH + axis] = np.log(max(high - low, _SHORTEST))
            shape[row, AREA] = (shape[row, RIGHT] - shape[row, LEFT]) * (shape[row, BOTTOM] - shape[row, TOP])
            pixels = 0
            for run in range(run_offsets[box], run_offsets[box + 1]):
                pixels += runs[run, 2] - runs[run, 1]
            box_area = max((xyxy[box, 2] - xyxy[box, 0]) * (xyxy[box, 3] - xyxy[box, 1]), 1.0)
            shape[row, PIXELS] = pixels
            shape[row, FILL] = min(pixels / box_area, 1.0) if pixels else -1.0
            shape[row, HORIZONTALITY] = horizontality[box] if horizontality[box] >= 0 else -1.0
    return shape


@kernel()
def mask_shares(objects: Objects, one: int, other: int) -> tuple[float, float]:
    first, second, offsets = objects.owner[one], objects.owner[other], objects.run_offsets
    shared = mask_intersection(
        objects.runs[offsets[first] : offsets[first + 1]], objects.runs[offsets[second] : offsets[second + 1]]
    )
    return shared / objects.shape[one, PIXELS], shared / objects.shape[other, PIXELS]


@kernel(forceinline=True)
def _cell(grid: tuple[int, int], down: float, across: float) -> int:
    """The cell of a point of the unit square. Points outside fall in the edge's cells."""
    rows, columns = grid
    return int(min(max(down * rows, 0.0), rows - 0.5)) * columns + int(
        min(max(across * columns, 0.0), columns - 0.5)
    )


@kernel()
def prior_bins(shape: Floats, one: int) -> tuple[int, int, int, int, int]:
    """A bin of each of `PRIOR_GRIDS`; -1 where the object lacks the measure."""
    width, height = 1 + shape[one, LOG_WIDTH] / 5, 1 + shape[one, LOG_HEIGHT] / 5
    off_centre = abs(shape[one, LEFT] + shape[one, RIGHT] - 1.0)
    fill, horizontality = float(shape[one, FILL]), float(shape[one, HORIZONTALITY])
    return (
        _cell(PRIOR_GRIDS[0], width, height),
        PRIOR_STARTS[1] + _cell(PRIOR_GRIDS[1], float(shape[one, BOTTOM]), height),
        PRIOR_STARTS[2] + _cell(PRIOR_GRIDS[2], float(shape[one, TOP]), off_centre),
        PRIOR_STARTS[3] + _cell(PRIOR_GRIDS[3], 0.0, fill) if fill >= 0 else -1,
        PRIOR_STARTS[4] + _cell(PRIOR_GRIDS[4], 0.0, horizontality) if horizontality >= 0 else -1,
    )


@kernel(forceinline=True)
def _squash(value: float, scale: float) -> float:
    """Into (-1, 1), finely near zero."""
    return value / (abs(value) + scale + 1e-9)


class PairGeometry(NamedTuple):
    """One box against a reference. Left and right are alike. Lengths are fractions of the frame."""

    aside: float
    """Twice the horizontal distance between the centres."""
    top: float
    """How far the top edge, and next the bottom edge, lies below the reference's."""
    bottom: float
    widths: float
    """The sum of both widths, and next of both heights."""
    heights: float
    log_width_ratio: float
    log_height_ratio: float
    inside: float
    """The share of the box in the reference, and next that of the reference in the box."""
    covered: float


@kernel(forceinline=True)
def pair_geometry(shape: Floats, one: int, reference: int) -> PairGeometry:
    left, right = shape[one, LEFT] - shape[reference, LEFT], shape[one, RIGHT] - shape[reference, RIGHT]
    inside, covered = box_shares(shape, one, reference)
    return PairGeometry(
        abs(left + right),
        shape[one, TOP] - shape[reference, TOP],
        shape[one, BOTTOM] - shape[reference, BOTTOM],
        shape[one, RIGHT] - shape[one, LEFT] + shape[reference, RIGHT] - shape[reference, LEFT],
        shape[one, BOTTOM] - shape[one, TOP] + shape[reference, BOTTOM] - shape[reference, TOP],
        shape[one, LOG_WIDTH] - shape[reference, LOG_WIDTH],
        shape[one, LOG_HEIGHT] - shape[reference, LOG_HEIGHT],
        inside,
        covered,
    )


@kernel(forceinline=True)
def pair_bins(shape: Floats, one: int, reference: int) -> tuple[int, int, int, int]:
    """A bin of each of `PAIR_GRIDS`. Boxes only: any dataset can teach these."""
    pair = pair_geometry(shape, one, reference)
    wider = 0.5 + 0.65 * _squash(pair.log_width_ratio, 1.2)
    taller = 0.5 + 0.65 * _squash(pair.log_height_ratio, 1.2)
    lower = 0.5 + 0.55 * _squash(pair.top + pair.bottom, pair.heights)
    return (
        _cell(PAIR_GRIDS[0], lower, 1.1 * _squash(pair.aside, pair.widths)),
        PAIR_STARTS[1] + _cell(PAIR_GRIDS[1], taller, 0.5 + 0.55 * _squash(pair.bottom, pair.heights / 4)),
        PAIR_STARTS[2] + _cell(PAIR_GRIDS[2], wider, taller),
        # The first row and column are for boxes that barely touch.
        PAIR_STARTS[3] + _cell(PAIR_GRIDS[3], 0.15 + 0.76 * pair.inside, 0.15 + 0.76 * pair.covered),
    )
