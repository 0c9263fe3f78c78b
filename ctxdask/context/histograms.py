"""The thesis's smoothed histograms (3.14), and the pair terms looked up in them (3.15)."""

from functools import cache

import numpy as np
from scipy.sparse import csr_array, kron

from ctxdask.arrays import Floats, Ints, kernel
from ctxdask.context.pairs import BINS, FEATURES, pair_cells, pair_offsets
from ctxdask.scenes import Annotations, Scenes
from ctxdask.tables import Ragged, offsets_of

CELLS = {feature: BINS**axes for feature, axes in FEATURES.items()}

SIGMA = 0.75


def count_cells(objects: Ragged[Annotations], classes: int) -> dict[str, csr_array]:
    """For each feature, the pairs in each cell, in row `object's class * classes + reference's class`."""
    label = objects.rows.label.astype(np.int64)
    by_class = Ragged.from_owners(np.arange(len(label)), label, classes)
    first, others = objects.offsets[objects.owner], objects.counts[objects.owner] - 1
    spans = np.stack([np.arange(len(label)), first, others, offsets_of(others)[:-1]], axis=1)[by_class.rows]
    tables = {}
    for (feature, width), cells in zip(CELLS.items(), pair_cells(objects), strict=True):
        room = min(len(cells), classes**2 * width)
        counts, columns = np.empty(room, np.int64), np.empty(room, np.int32)
        row_ends = np.zeros(classes**2 + 1, np.int32)
        if cells.max(initial=-1) >= 0:
            scratch = np.zeros((classes, width + 1), np.int32)
            _tally(cells, label, spans, by_class.offsets, scratch, counts, columns, row_ends)
        used = row_ends[-1]
        tables[feature] = csr_array(
            (counts[:used].copy(), columns[:used].copy(), row_ends), (classes**2, width)
        )
    return tables


@kernel()
def _tally(
    cells: Ints,
    label: Ints,
    spans: Ints,
    class_offsets: Ints,
    scratch: Ints,
    counts: Ints,
    columns: Ints,
    row_ends: Ints,
) -> None:
    """Takes one class of objects at a time, so that the dense histograms stay in the cache."""
    classes, used = len(scratch), 0
    met = np.full(classes, -1)
    for own in range(classes):
        for span in range(class_offsets[own], class_offsets[own + 1]):
            one, first, pair = spans[span, 0], spans[span, 1], spans[span, 3]
            for step in range(spans[span, 2]):
                other = label[first + step + (first + step >= one)]
                met[other] = own
                scratch[other, cells[pair + step] + 1] += 1
        for other in range(classes):
            if met[other] == own:
                for cell in range(scratch.shape[1] - 1):
                    if scratch[other, cell + 1]:
                        counts[used], columns[used] = scratch[other, cell + 1], cell
                        scratch[other, cell + 1] = 0
                        used += 1
            row_ends[own * classes + other + 1] = used


@cache
def _smoothing(cells: int) -> csr_array:
    """The three-tap Gaussian along each axis, with the edge repeated. It keeps a histogram's total."""
    taps = np.exp(-0.5 * (np.arange(-1, 2) / SIGMA) ** 2)
    source = np.repeat(np.arange(BINS), 3)
    target = np.clip(source + np.tile([-1, 0, 1], BINS), 0, BINS - 1)
    line = csr_array((np.tile(taps / taps.sum(), BINS), (source, target)), (BINS, BINS))
    return line if cells == BINS else csr_array(kron(line, line))


def log_ratios(counts: csr_array) -> Floats:
    """For each row of counts, the logarithm of the smoothed density over the uniform density, by cell.

    The uniform density is that of a pair with `unknown`, so these are pair terms as the solver takes them.
    """
    cells = counts.shape[1]
    # Smoothing leaves the one added to each cell as it is, so only cells near a count differ from the rest.
    smoothed = counts @ _smoothing(cells)
    empty_cell = -np.log1p(counts.sum(axis=1) / cells)
    table = np.repeat(empty_cell.astype(np.float32), cells).reshape(-1, cells)
    row = np.repeat(np.arange(len(table)), np.diff(smoothed.indptr))
    table[row, smoothed.indices] = np.log1p(smoothed.data) + empty_cell[row]
    return table


def feature_terms(scenes: Scenes, row_of_pair: Ints, tables: dict[str, Floats]) -> dict[str, Floats]:
    """For each table, every image's matrix of terms between candidates, flattened, end to end.

    Class pair (u, v) has its `log_ratios` in row `row_of_pair[u, v]`.
    """
    detections, candidates = scenes.detections, scenes.candidates
    place = detections.rows.candidates.owner - detections.offsets[candidates.owner]
    terms = {feature: np.empty((candidates.counts**2).sum(), np.float32) for feature in tables}
    for feature, feature_cells in zip(FEATURES, pair_cells(detections), strict=True):
        if feature in tables:
            _look_up(
                feature_cells,
                pair_offsets(detections),
                candidates.offsets,
                place,
                candidates.rows.label,
                row_of_pair,
                tables[feature],
                terms[feature],
            )
    return dict(terms)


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
