"""The thesis's smoothed histograms (3.14), and the pair terms looked up in them (3.15)."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array, csr_array, kron

from ctxdask.arrays import Bools, Floats, Ints, kernel
from ctxdask.context.pairs import BINS, FEATURES, cells_of, pair_cells, pair_offsets, shapes_of
from ctxdask.scenes import Annotations, Scenes
from ctxdask.tables import Ragged

CELLS = {feature: BINS**axes for feature, axes in FEATURES.items()}

SIGMA = 0.75


_BLOCK = 10
"""Cells that are skipped together when all are empty."""


def count_cells(objects: Ragged[Annotations], classes: int) -> dict[str, csr_array]:
    """For each feature, the pairs in each cell, in row `object's class * classes + reference's class`."""
    label, widths = objects.rows.label.astype(np.uint32), np.array(list(CELLS.values()))
    # NumPy sorts narrow integers by radix.
    by_class = Ragged.from_owners(
        np.arange(len(label), dtype=np.uintp), label.astype(np.min_scalar_type(classes)), classes
    )
    room = min(pair_offsets(objects)[-1], classes**2 * widths.max()) + 1
    counts, columns = np.empty((2, len(CELLS), room), np.int32)
    row_ends = np.zeros((len(CELLS), classes**2 + 1), np.int32)
    _tally(
        *shapes_of(objects),
        objects.offsets,
        objects.owner,
        label,
        by_class.offsets,
        by_class.rows,
        widths,
        np.zeros((classes, len(CELLS), widths.max() + 1), np.int32),
        counts,
        columns,
        row_ends,
    )
    return {
        feature: csr_array(
            (count[: ends[-1]].astype(np.int64), column[: ends[-1]].copy(), ends), (classes**2, width)
        )
        for (feature, width), count, column, ends in zip(
            CELLS.items(), counts, columns, row_ends, strict=True
        )
    }


@kernel(_nrt=False)
def _tally(
    span: Floats,
    horizontality: Floats,
    profile: Floats,
    profile_start: Ints,
    offsets: Ints,
    image: Ints,
    label: Ints,
    class_offsets: Ints,
    members: Ints,
    widths: Ints,
    dense: Ints,
    counts: Ints,
    columns: Ints,
    row_ends: Ints,
) -> None:
    """Takes one class of objects at a time, so that its `dense` histograms stay in the cache.

    Their last column marks the classes of reference met.
    """
    classes, met = len(dense), dense.shape[2] - 1
    for own in range(classes):
        for one in members[class_offsets[own] : class_offsets[own + 1]]:
            for other in range(np.uintp(offsets[image[one]]), np.uintp(offsets[image[one] + 1])):
                if other != one:
                    o, e0, e90, h = cells_of(span, horizontality, profile, profile_start, one, other)
                    theirs = dense[label[other]]
                    theirs[0, met] = 1
                    theirs[0, np.uintp(o)] += 1
                    theirs[1, np.uintp(e0)] += 1
                    theirs[2, np.uintp(e90)] += 1
                    if h >= 0:
                        theirs[3, h] += 1
        for other in range(classes):
            row = own * classes + other
            for feature in range(4):
                histogram, used = dense[other, feature], np.uintp(row_ends[feature, row])
                for block in range(widths[feature] // _BLOCK * dense[other, 0, met]):
                    filled = 0
                    for step in range(_BLOCK):
                        filled |= histogram[np.uintp(block * _BLOCK + step)]
                    if filled:
                        for step in range(_BLOCK):
                            cell = np.uintp(block * _BLOCK + step)
                            counts[feature, used], columns[feature, used] = histogram[cell], cell
                            used += np.uintp(histogram[cell] > 0)
                            histogram[cell] = 0
                row_ends[feature, row + 1] = used
            dense[other, 0, met] = 0


@cache
def _smoothing(cells: int) -> csr_array:
    """The three-tap Gaussian along each axis, with the edge repeated. It keeps a histogram's total."""
    taps = np.exp(-0.5 * (np.arange(-1, 2) / SIGMA) ** 2)
    source = np.repeat(np.arange(BINS), 3)
    target = np.clip(source + np.tile([-1, 0, 1], BINS), 0, BINS - 1)
    line = csr_array((np.tile(taps / taps.sum(), BINS), (source, target)), (BINS, BINS))
    return line if cells == BINS else csr_array(kron(line, line))


def log_ratios(counts: csr_array | csc_array) -> Floats:
    """For each row of counts, the logarithm of the smoothed density over the uniform density, by cell.

    The uniform density is that of a pair with `unknown`, so these are pair terms as the solver takes them.
    """
    cells = counts.shape[1]
    # Smoothing leaves the one added to each cell as it is, so only cells near a count differ from the rest.
    smoothed = counts.tocsr() @ _smoothing(cells)
    empty_cell = -np.log1p(counts.sum(axis=1) / cells)
    table = np.repeat(empty_cell.astype(np.float32), cells).reshape(-1, cells)
    row = np.repeat(np.arange(len(table)), np.diff(smoothed.indptr))
    table[row, smoothed.indices] = np.log1p(smoothed.data) + empty_cell[row]
    return table


class Lookup(NamedTuple):
    """One feature's `log_ratios`. Those of class pair (u, v) are `table[row_of_pair[u, v]]`."""

    row_of_pair: Ints
    table: Floats


def lookup_of(table: csc_array, wanted: Bools) -> Lookup:
    """For the class pairs `wanted`; the others get zeros.

    With a thousand classes most pairs are rare and have the same few histograms, which share a row.
    """
    counts = table.tocsr()
    pairs = np.flatnonzero(wanted.ravel() & (np.diff(counts.indptr) > 0))
    seen = counts[pairs]
    hashes = seen.astype(np.uint64) @ np.random.default_rng(0).integers(
        2**64, size=seen.shape[1], dtype=np.uint64
    )
    _, first, row = np.unique(hashes, return_index=True, return_inverse=True)
    distinct = seen[first]
    distinct.resize(len(first) + 1, seen.shape[1])
    row_of_pair = np.full(wanted.shape, len(first), np.uint32)
    row_of_pair.flat[pairs] = row
    return Lookup(row_of_pair, log_ratios(distinct))


def feature_terms(scenes: Scenes, tables: dict[str, Lookup]) -> dict[str, Floats]:
    """For each table, every image's matrix of terms between candidates, flattened, end to end."""
    detections, candidates = scenes.detections, scenes.candidates
    place = detections.rows.candidates.owner - detections.offsets[candidates.owner]
    terms: dict[str, Floats] = {
        feature: np.empty((candidates.counts**2).sum(), np.float32) for feature in tables
    }
    for feature, feature_cells in zip(FEATURES, pair_cells(detections), strict=True):
        if feature in tables:
            _look_up(
                feature_cells,
                pair_offsets(detections),
                candidates.offsets,
                place,
                candidates.rows.label,
                *tables[feature],
                terms[feature],
            )
    return terms


@kernel()
def _look_up(
    cells: Ints,
    pair_start: Ints,
    offsets: Ints,
    place: Ints,
    label: Ints,
    row_of_pair: Ints,
    table: Floats,
    terms: Floats,
) -> None:
    corner = 0
    for image in range(len(offsets) - 1):
        first, size = offsets[image], offsets[image + 1] - offsets[image]
        for row in range(size):
            one, own, others = place[first + row], label[first + row], place[first + size - 1]
            for column in range(row + 1):
                other, theirs = place[first + column], label[first + column]
                term = np.float32(0)
                if other != one:
                    forth = cells[pair_start[image] + one * others + other]
                    back = cells[pair_start[image] + other * others + one - 1]
                    if forth >= 0:
                        term = min(
                            table[row_of_pair[own, theirs], forth], table[row_of_pair[theirs, own], back]
                        )
                terms[corner + row * size + column] = terms[corner + column * size + row] = term
        corner += size * size
