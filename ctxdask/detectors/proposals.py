"""Rival outlines for the objects in a class map: blobs at several thresholds, cut at likely sides.

Walls and buildings touch one another, so one blob often holds several. Every proposal is a blob between two
columns. A segment is a blob that is never cut.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from ctxdask.arrays import Bools, Floats, Ints
from ctxdask.detectors import bit_masks
from ctxdask.detectors.contrast import contrast
from ctxdask.detectors.grid import GRID
from ctxdask.detectors.layout import CLASSES, EXTENTS, SIDES
from ctxdask.detectors.segments import segments
from ctxdask.detectors.view import CellChannels

THRESHOLDS = np.array([0.15, 0.3, 0.5, 0.7], np.float32)
LEAST_CELLS = 6
BLOBS_A_MAP = 5
MOST_BLOBS = 120
CUTS = 6
LEAST_CELLS_TO_CUT = 60
NARROWEST = 3

COLUMNS = np.arange(GRID)
Y, X = (np.indices((GRID, GRID), np.float32) + 0.5) / GRID
WITHIN_EACH_MAP = np.pad([[[0, 1, 0], [1, 1, 1], [0, 1, 0]]], ((1, 1), (0, 0), (0, 0)))


@dataclass(frozen=True, eq=False)
class Blobs:
    cells: Bools
    label: Ints
    threshold: Floats
    """0 for a segment."""
    is_whole_map: Bools

    @staticmethod
    def of(class_maps: Floats) -> Blobs:
        """The largest blobs of each thresholded map, and the whole of a map that has several."""
        label, level = np.nonzero(class_maps.max(axis=(1, 2))[:, None] > THRESHOLDS)
        above = class_maps[label] > THRESHOLDS[level, None, None]
        numbered = scipy.ndimage.label(above, WITHIN_EACH_MAP)[0] if len(above) else above.astype(np.int32)
        sizes = np.bincount(numbered[above], minlength=1)
        source = np.searchsorted(np.maximum.accumulate(numbered.max(axis=(1, 2))), np.arange(len(sizes)))
        numbers = np.flatnonzero(sizes >= LEAST_CELLS).astype(np.int32)
        numbers = numbers[np.lexsort((-sizes[numbers], source[numbers]))]
        rank = np.arange(len(numbers)) - np.searchsorted(source[numbers], source[numbers])
        wholes = source[numbers[rank == 1]]
        numbers = numbers[rank < BLOBS_A_MAP]
        numbers = numbers[np.lexsort((-sizes[numbers], -level[source[numbers]]))[:MOST_BLOBS]]
        cells = np.concatenate([numbered[source[numbers]] == numbers[:, None, None], above[wholes]])
        source = np.concatenate([source[numbers], wholes])
        return Blobs(cells, label[source], THRESHOLDS[level[source]], np.arange(len(source)) >= len(numbers))

    def with_segments(self, cells: Bools, label: Ints) -> Blobs:
        return Blobs(
            np.concatenate([self.cells, cells]),
            np.concatenate([self.label, label]),
            np.pad(self.threshold, (0, len(label))),
            np.pad(self.is_whole_map, (0, len(label))),
        )

    @cached_property
    def packed(self) -> Ints:
        return bit_masks.packed(self.cells)

    @cached_property
    def height(self) -> Floats:
        """Cells by (blob, column)."""
        return np.asarray(self.cells.sum(axis=1, dtype=np.uint8), np.float32)


@dataclass(frozen=True, eq=False)
class Proposals:
    blobs: Blobs
    blob: Ints
    left: Ints
    right: Ints

    @cached_property
    def label(self) -> Ints:
        return self.blobs.label[self.blob]

    @cached_property
    def columns(self) -> Bools:
        return (self.left[:, None] <= COLUMNS) & (self.right[:, None] > COLUMNS)

    @cached_property
    def area(self) -> Floats:
        return bit_masks.areas(self.packed)

    @cached_property
    def box(self) -> Floats:
        """`xyxy`, as shares of the picture."""
        rows = self.packed > 0
        top, below = rows.argmax(axis=1), rows[:, ::-1].argmax(axis=1)
        return np.column_stack([self.left, top, self.right, GRID - below]) / GRID

    def total(self, by_column: Floats | Bools) -> Floats:
        """For each proposal, the sum over its columns of values by (blob, column)."""
        return np.asarray(np.sum(by_column[self.blob] * self.columns, axis=1, dtype=np.float32))

    def means(self, maps: Floats) -> Floats:
        return bit_masks.sums(self.packed, maps) / self.area[:, None]

    @cached_property
    def packed(self) -> Ints:
        return self.blobs.packed[self.blob] & bit_masks.packed(self.columns[:, None])

    def cells(self, chosen: Ints) -> Bools:
        return self.blobs.cells[self.blob[chosen]] & self.columns[chosen, None]

    def best_overlaps(self, objects: Bools, labels: Ints) -> Floats:
        """Each proposal's highest IoU with an object of its class."""
        shared = bit_masks.sums(self.packed, objects)
        overlap = shared / (self.area[:, None] + objects.sum(axis=(1, 2)) - shared)
        return np.asarray(np.max(overlap * (self.label[:, None] == labels), axis=1, initial=0))


def propose(maps: Floats, view: CellChannels, segmented: bool = True) -> tuple[Proposals, Floats]:
    """The proposals, and the features that they are scored by. `maps` is a layout's.

    Unless `segmented`, there are only blobs, and no features of their surroundings.
    """
    blobs = Blobs.of(maps[CLASSES:])
    edges, colours = view.edges.astype(np.float32), view.colours.astype(np.float32)
    outward = np.array([-1, -1, 1, 1], np.float32)[:, None, None]
    reach = np.square(maps[EXTENTS:CLASSES]) * outward + [X, Y, X, Y]
    if segmented:
        blobs = blobs.with_segments(*segments(maps[CLASSES:], colours, reach, edges))
    cells = blobs.cells.astype(np.float32)
    edge, side = (np.einsum("byx,yx->bx", cells, one) / (blobs.height + 2) for one in (edges[0], maps[SIDES]))
    notch = 1 - blobs.height / (scipy.ndimage.maximum_filter1d(blobs.height, 9, axis=1) + 1e-3)
    seam = (side + np.roll(side, 1, axis=1)) / 2 + 0.1 * edge + 0.1 * notch
    proposals, peaks = _cut(blobs, seam)
    in_map = maps[CLASSES:].sum(axis=1)[blobs.label]
    features = [
        *_shape(proposals, edges[1]),
        *_confidence(proposals, maps, in_map),
        *_agreement_with_extents(proposals, reach),
        *_sides(proposals, peaks, np.stack([seam, edge, blobs.height / GRID, in_map / GRID], axis=2)),
        proposals.means(np.concatenate([[X, Y, Y * Y], edges])),
    ]
    if segmented:
        outlines = np.concatenate([edges, maps[SIDES, None]])
        features.append(blobs.threshold[proposals.blob] == 0)
        features += contrast(proposals.packed, proposals.label, maps[CLASSES:], colours, reach, outlines)
    return proposals, np.column_stack(features).astype(np.float32)


def _cut(blobs: Blobs, seam: Floats) -> tuple[Proposals, Floats]:
    """Every stretch between two of a blob's ends and strongest seams; and the seams' peaks, by column."""
    occupied = blobs.height > 0
    first, last = occupied.argmax(axis=1)[:, None], GRID - occupied[:, ::-1].argmax(axis=1)[:, None]
    inside = (first + NARROWEST <= COLUMNS) & (last - NARROWEST >= COLUMNS)
    inside &= ((blobs.height.sum(axis=1) >= LEAST_CELLS_TO_CUT) & (blobs.threshold > 0))[:, None]
    is_peak = seam == scipy.ndimage.maximum_filter1d(seam, 2 * NARROWEST - 1, axis=1)
    peaks = np.where(inside & is_peak & (seam > np.roll(seam, 1, axis=1)), seam, 0)
    cuts = np.argsort(-peaks, axis=1, kind="stable")[:, :CUTS]
    cuts[np.take_along_axis(peaks, cuts, 1) <= 0] = -1
    ends = np.sort(np.hstack([first, cuts, last]), axis=1)
    left, right = (ends[:, side] for side in np.triu_indices(CUTS + 2, 1))
    blob, span = np.nonzero(left >= 0)
    left, right = left[blob, span], right[blob, span]
    large = Proposals(blobs, blob, left, right).area >= LEAST_CELLS
    return Proposals(blobs, blob[large], left[large], right[large]), peaks


def _shape(proposals: Proposals, edges_across_tops: Floats) -> list[Floats]:
    rows, box, area = proposals.packed, proposals.box, proposals.area
    size = box[:, 2:] - box[:, :2]
    outline = bit_masks.outlines(rows)[1]
    outline_length = bit_masks.areas(outline)
    outline_edges = bit_masks.sums(outline, edges_across_tops[None])[:, 0]
    occupied = np.bitwise_count(np.bitwise_or.reduce(rows, axis=1))
    return [
        box,
        np.log(size),
        np.log(area),
        area / GRID**2 / size.prod(axis=1),
        area / proposals.blobs.height.sum(axis=1)[proposals.blob],
        occupied / (proposals.right - proposals.left),
        np.bitwise_count(rows[:, 0]) / occupied,
        np.bitwise_count(rows[:, -1]) / occupied,
        outline_length / occupied,
        outline_edges / (outline_length + 1),
    ]


def _confidence(proposals: Proposals, maps: Floats, in_map: Floats) -> list[Floats | Bools]:
    """`in_map` is the sum of each blob's class map in each column."""
    classes = proposals.means(maps[CLASSES:])
    own = classes[np.arange(len(classes)), proposals.label]
    return [
        proposals.label[:, None] == np.arange(classes.shape[1]),
        proposals.blobs.threshold[proposals.blob],
        proposals.blobs.is_whole_map[proposals.blob],
        proposals.means(maps[:EXTENTS]),
        classes,
        own,
        own * proposals.area / proposals.total(in_map),
        own * proposals.area / in_map.sum(axis=1)[proposals.blob],
    ]


def _agreement_with_extents(proposals: Proposals, reach: Floats) -> list[Floats]:
    """How a proposal's box compares with the boxes that its cells expect of their objects."""
    expected, squares = np.hsplit(proposals.means(np.concatenate([reach, reach * reach])), 2)
    box = proposals.box
    size = box[:, 2:] - box[:, :2]
    shared = np.maximum(np.minimum(box[:, 2:], expected[:, 2:]) - np.maximum(box[:, :2], expected[:, :2]), 0)
    return [
        (expected - box) / (np.tile(size, 2) + 0.1),
        np.sqrt(np.maximum(squares - expected**2, 0)),
        shared / (size + expected[:, 2:] - expected[:, :2] - shared),
    ]


def _sides(proposals: Proposals, peaks: Floats, by_column: Floats) -> list[Floats | Bools]:
    """The seams left inside a proposal, and what lies at and just before each of its two sides."""
    blob, left, right = proposals.blob, proposals.left, proposals.right
    inner = np.where(proposals.columns & (left[:, None] < COLUMNS), peaks[blob], 0)
    padded = np.pad(by_column, ((0, 0), (2, 1), (0, 0)))
    around = [padded[blob, column + shift] for column in (left, right) for shift in (0, 2)]
    return [inner.max(axis=1), inner.sum(axis=1), left == 0, right == GRID, *around]
