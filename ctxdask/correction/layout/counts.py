"""What annotations teach of the layout, as integer sums that merge exactly in any order."""

import numpy as np
from scipy.sparse import csr_array

from ctxdask.arrays import Floats, Ints, kernel
from ctxdask.context.counts import Counts
from ctxdask.correction.layout.measures import measure_layout
from ctxdask.correction.shapes import Objects

OWN, PAIRS, REPEATS, IMAGES = (f"learned/layout/{name}" for name in ("own", "pairs", "repeats", "images"))
UNIT = 4096
"""Measures are rounded to this many steps a unit."""


def count_layout(objects: Objects, classes: tuple[str, ...]) -> Counts:
    size, label, images = len(classes), objects.label.astype(np.int64), len(objects.offsets) - 1
    measures = measure_layout(objects.offsets, objects.shape, np.ones(len(label), np.bool_))
    linked = measures.nearest >= 0
    class_pair = (label[:, None] * size + label[measures.nearest])[linked]
    image = np.repeat(np.arange(images), np.diff(objects.offsets))
    held, count = np.unique(image * size + label, return_counts=True)
    repeats = np.bincount(held % max(size, 1), count * (count - 1) // 2, size).astype(np.int64)
    return Counts(
        classes,
        {PAIRS: _moments(measures.pair[linked], class_pair, size * size)},
        {OWN: _moments(measures.own, label, size), REPEATS: csr_array(repeats[:, None])},
        {IMAGES: csr_array(np.array([[images]]))},
    )


def unpack(table: csr_array, measures: int) -> tuple[Floats, Floats, Floats]:
    """For each row of a table of moments: the count, the sum, and the sum of outer products."""
    moments = np.zeros((table.shape[0], measures + 1, measures + 1))
    rows, columns = np.triu_indices(measures + 1)
    moments[:, rows, columns] = moments[:, columns, rows] = table.toarray()
    return moments[:, 0, 0], moments[:, 0, 1:] / UNIT, moments[:, 1:, 1:] / UNIT**2


def _moments(values: Floats, row: Ints, rows: int) -> csr_array:
    """By row, the upper triangle of the summed outer products of (1, values)."""
    used = np.flatnonzero(np.bincount(row, minlength=rows))
    place = np.zeros(rows, np.int64)
    place[used] = np.arange(len(used))
    sums = csr_array(_sum_products(values, place[row], len(used))).tocoo()
    return csr_array((sums.data, (used[sums.row], sums.col)), (rows, sums.shape[1]))


@kernel()
def _sum_products(values: Floats, row: Ints, rows: int) -> Ints:
    width = values.shape[1] + 1
    sums, steps = np.zeros((rows, width * (width + 1) // 2), np.int64), np.ones(width, np.int64)
    for one in range(len(row)):
        for column in range(1, width):
            steps[column] = np.rint(values[one, column - 1] * UNIT)
        cell = 0
        for first in range(width):
            for second in range(first, width):
                sums[row[one], cell] += steps[first] * steps[second]
                cell += 1
    return sums
