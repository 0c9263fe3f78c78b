"""One pyramid level's features, computed only where windows ask for them, and only once."""

from collections.abc import Callable
from itertools import groupby

import numpy as np

from ctxdask.arrays import Floats, Ints

BAND = 8
"""Rows that are filled together."""

Compute = Callable[[int, int, int, int], Floats]
"""The features from (top, left) up to (bottom, right)."""


class FeatureMap:
    def __init__(self, rows: int, columns: int, compute: Compute) -> None:
        self.shape = rows, columns
        self._compute = compute
        self._values: Floats | None = None
        self._filled: list[tuple[int, int] | None] = [None] * -(-rows // BAND)
        """For each band, the one stretch of columns that is known."""

    def under(self, row: Ints, column: Ints, height: int, width: int) -> Floats:
        """The whole map, which is valid under the windows of this size at these places."""
        rows, columns = self.shape
        if self._values is None and len(row) >= (rows - height + 1) * (columns - width + 1):
            self._values, self._filled = (
                self._compute(0, 0, rows, columns),
                [(0, columns)] * len(self._filled),
            )
        if any(stretch != (0, columns) for stretch in self._filled):
            self._fill(row, column, height, width)
        assert self._values is not None
        return self._values

    def _fill(self, row: Ints, column: Ints, height: int, width: int) -> None:
        lefts, rights = (
            np.full(self.shape[0], self.shape[1], column.dtype),
            np.zeros(self.shape[0], column.dtype),
        )
        np.minimum.at(lefts, row, column)
        np.maximum.at(rights, row, column + width)
        gaps: list[list[tuple[int, int]]] = []
        for band, known in enumerate(self._filled):
            reaching = slice(max(band * BAND - height + 1, 0), (band + 1) * BAND)
            left, right = int(lefts[reaching].min()), int(rights[reaching].max())
            if left >= right:
                gaps.append([])
                continue
            start, stop = known or (left, left)
            gaps.append([gap for gap in ((left, start), (stop, right)) if gap[0] < gap[1]])
            self._filled[band] = min(left, start), max(right, stop)
        top = 0
        for shared, bands in groupby(gaps):
            bottom = min(top + BAND * len(list(bands)), self.shape[0])
            for left, right in shared:
                piece = self._compute(top, left, bottom, right)
                if self._values is None:
                    self._values = np.empty_like(piece, shape=(*self.shape, piece.shape[2]))
                self._values[top:bottom, left:right] = piece
            top = bottom
