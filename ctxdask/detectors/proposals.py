"""Rival outlines for the objects in a class map: blobs at several thresholds, cut at likely sides.

Walls and buildings touch one another, so one blob often holds several. Every proposal is a blob between two
columns, and so all its sums come from the blob's running sums over columns.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy

from ctxdask.arrays import Bools, Floats, Ints
from ctxdask.detectors.grid import GRID
from ctxdask.detectors.layout import CLASSES, EXTENTS, SIDES

THRESHOLDS = np.array([0.15, 0.3, 0.5, 0.7], np.float32)
LEAST_CELLS = 6
BLOBS_A_MAP = 5
MOST_BLOBS = 120
CUTS = 6
LEAST_CELLS_TO_CUT = 60
NARROWEST = 3
COLUMNS = np.arange(GRID)
WITHIN_EACH_MAP = np.pad([[[0, 1, 0], [1, 1, 1], [0, 1, 0]]], ((1, 1), (0, 0), (0, 0)))


@dataclass(frozen=True, eq=False)
class Proposals:
    blobs: Bools
    blob: Ints
    left: Ints
    right: Ints
    label: Ints
    features: Floats

    def cells(self, chosen: Ints) -> Bools:
        between = (self.left[chosen, None] <= COLUMNS) & (self.right[chosen, None] > COLUMNS)
        cells: Bools = self.blobs[self.blob[chosen]] & between[:, None]
        return cells

    def best_overlaps(self, objects: Bools, labels: Ints) -> Floats:
        """Each proposal's highest IoU with an object of its class."""
        shared = _running(
            _by_column(self.blobs, np.concatenate([np.ones((1, GRID, GRID), np.bool_), objects]))
        )
        sums = shared[self.blob, self.right] - shared[self.blob, self.left]
        overlap = sums[:, 1:] / (sums[:, :1] + objects.sum(axis=(1, 2)) - sums[:, 1:])
        best: Floats = np.max(overlap * (self.label[:, None] == labels), axis=1, initial=0)
        return best


def _by_column(blobs: Bools, maps: Floats | Bools) -> Floats:
    """The sum of each map in each column of each blob, by (blob, column, map)."""
    first, second = (np.ascontiguousarray(each, np.float32) for each in (blobs.transpose(2, 0, 1), maps.T))
    return (first @ second).transpose(1, 0, 2)


def _running(by_column: Floats) -> Floats:
    running = np.zeros((len(by_column), GRID + 1, by_column.shape[2]), np.float32)
    np.cumsum(by_column, axis=1, out=running[:, 1:])
    return running


def _blobs(class_maps: Floats) -> tuple[Bools, Ints, Floats]:
    """The largest blobs of each thresholded map, and the whole of a map that has several."""
    label, level = np.nonzero(class_maps.max(axis=(1, 2))[:, None] > THRESHOLDS)
    above = class_maps[label] > THRESHOLDS[level, None, None]
    numbered = (
        scipy.ndimage.label(above, WITHIN_EACH_MAP)[0] if len(above) else np.zeros(above.shape, np.int32)
    )
    sizes = np.bincount(numbered[above], minlength=1)
    source = np.searchsorted(np.maximum.accumulate(numbered.max(axis=(1, 2))), np.arange(len(sizes)))
    numbers = np.flatnonzero(sizes >= LEAST_CELLS)
    numbers = numbers[np.lexsort((-sizes[numbers], source[numbers]))]
    rank = np.arange(len(numbers)) - np.searchsorted(source[numbers], source[numbers])
    wholes = source[numbers[rank == 1]]
    numbers = numbers[rank < BLOBS_A_MAP]
    numbers = numbers[np.lexsort((-sizes[numbers], -level[source[numbers]]))[:MOST_BLOBS]]
    blobs = np.concatenate(
        [numbered[source[numbers]] == numbers[:, None, None].astype(np.int32), above[wholes]]
    )
    source = np.concatenate([source[numbers], wholes])
    traits = np.column_stack([THRESHOLDS[level[source]], np.arange(len(source)) >= len(numbers)])
    return blobs, label[source], traits


def _spans(height: Floats, seam: Floats) -> tuple[Ints, Ints, Ints, Floats]:
    """Every stretch between two of a blob's ends and strongest seams; and those seams, by column."""
    occupied = height > 0
    first, last = occupied.argmax(axis=1)[:, None], GRID - occupied[:, ::-1].argmax(axis=1)[:, None]
    inside = (first + NARROWEST <= COLUMNS) & (last - NARROWEST >= COLUMNS)
    inside &= height.sum(axis=1, keepdims=True) >= LEAST_CELLS_TO_CUT
    peaks = np.where(
        inside & (seam == scipy.ndimage.maximum_filter1d(seam, 2 * NARROWEST - 1, axis=1)), seam, 0
    )
    cuts = np.argsort(-peaks, axis=1, kind="stable")[:, :CUTS]
    ends = np.sort(
        np.hstack([first, np.where(np.take_along_axis(peaks, cuts, 1) > 0, cuts, -1), last]), axis=1
    )
    left, right = (ends[:, side] for side in np.triu_indices(CUTS + 2, 1))
    area = _running(height[..., None])[..., 0]
    cells = np.take_along_axis(area, right, 1) - np.take_along_axis(area, left, 1)
    blob, span = np.nonzero((left >= 0) & (cells >= LEAST_CELLS))
    return blob, left[blob, span], right[blob, span], peaks


def propose(maps: Floats, edges: Floats) -> Proposals:
    """`maps` come from `Layout.maps`, and `edges` from the view."""
    blobs, blob_label, traits = _blobs(maps[CLASSES:])
    edges = edges.astype(np.float32)
    y, x = (np.indices((GRID, GRID), np.float32) + 0.5) / GRID
    reach = np.square(maps[EXTENTS:CLASSES]) * np.array([-1, -1, 1, 1], np.float32)[:, None, None] + [
        x,
        y,
        x,
        y,
    ]
    everything = np.concatenate(
        [[np.ones_like(y), y, y * y], edges, reach, reach * reach, maps[:EXTENTS], maps[CLASSES:]]
    )
    sums = _by_column(blobs, everything)
    own = sums[np.arange(len(blobs)), :, len(everything) - len(maps) + CLASSES + blob_label]
    height, edge, side = sums[..., 0], sums[..., 3], sums[..., 13 + SIDES]
    edge, side = edge / (height + 2), side / (height + 2)
    notch = 1 - height / (scipy.ndimage.maximum_filter1d(height, 9, axis=1) + 1e-3)
    seam = (side + np.roll(side, 1, axis=1)) / 2 + 0.1 * edge + 0.1 * notch
    blob, left, right, peaks = _spans(height, seam)
    label = blob_label[blob]

    outline = _by_column(
        blobs ^ np.roll(blobs, 1, axis=1) & (COLUMNS > 0)[:, None], np.stack([everything[0], edges[1]])
    )
    in_map = maps[CLASSES:].sum(axis=1)[blob_label]
    per_column = np.stack([height > 0, blobs[:, 0], blobs[:, -1], in_map, own, height * x[0], peaks], axis=2)
    running = _running(np.concatenate([per_column, outline, sums], axis=2))
    total = running[blob, right] - running[blob, left]
    filled, on_top, on_bottom, in_columns, confidence, x_sum, seams, border, border_edge, area = total[
        :, :10
    ].T
    means = total[:, 10:] / area[:, None]

    between = (left[:, None] <= COLUMNS) & (right[:, None] > COLUMNS)
    present = between & (height > 0)[blob]
    top = np.where(present, blobs.argmax(axis=1)[blob], GRID).min(axis=1)
    bottom = GRID - np.where(present, blobs[:, ::-1].argmax(axis=1)[blob], GRID).min(axis=1)
    box = np.column_stack([left, top, right, bottom]) / GRID
    size = box[:, 2:] - box[:, :2]
    expected = means[:, 4:8]
    spread = np.sqrt(np.maximum(means[:, 8:12] - expected**2, 0))
    shared = np.maximum(np.minimum(box[:, 2:], expected[:, 2:]) - np.maximum(box[:, :2], expected[:, :2]), 0)
    agreement = shared / (size + expected[:, 2:] - expected[:, :2] - shared)
    inner_seam = np.where(between & (left[:, None] < COLUMNS), peaks[blob], 0).max(axis=1)
    at_sides = np.pad(np.stack([seam, edge, height / GRID, in_map / GRID], axis=2), ((0, 0), (2, 2), (0, 0)))
    features = np.column_stack([
        label[:, None] == np.arange(len(maps) - CLASSES),
        traits[blob],
        box, np.log(size), np.log(area), area / GRID**2 / size.prod(axis=1), filled / (right - left),
        x_sum / area, on_top / filled, on_bottom / filled, border / filled, border_edge / (border + 1),
        left == 0, right == GRID,
        confidence / area, confidence / in_columns, confidence / in_map.sum(axis=1)[blob], area / height.sum(axis=1)[blob],
        means[:, :4], means[:, 12:], (expected - box) / (np.tile(size, 2) + 0.1), spread, agreement,
        inner_seam, seams - peaks[blob, left],
        at_sides[blob, left + 2], at_sides[blob, left, 2:], at_sides[blob, right + 2], at_sides[blob, right, 2:],
    ])  # fmt: skip
    return Proposals(blobs, blob, left, right, label, features.astype(np.float32))
