"""What the two shape detectors (thesis 2.1) share: a window that slides over a pyramid."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import ClassVar, Self

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints, Pixels, kernel
from ctxdask.detectors.feature_map import FeatureMap
from ctxdask.detectors.protocol import Windows
from ctxdask.detectors.pyramid import BORDER, Pyramid, level_sizes
from ctxdask.errors import InputError
from ctxdask.geometry import box_shares
from ctxdask.learning.calibration import sigmoid
from ctxdask.scenes import Candidates, Detections

LEAST_PROBABILITY = 0.002
MOST_DETECTIONS = 8
SHORTLIST = 1000
"""Suppression looks at this many of the best windows."""
SAME_OBJECT = 0.5
"""A window is suppressed when a better one shares this much of the smaller of the two."""


@dataclass(frozen=True, eq=False)
class SlidingDetector(ABC):
    name: str
    rows: int
    columns: int
    """The size of the reported box, in cells."""
    slope: float
    intercept: float
    """These turn a margin into log-odds."""

    CELL: ClassVar[int]
    """Pixels from one window to the next."""
    SURROUND: ClassVar[int]
    """Pixels around the box that its features draw on."""
    REACH: ClassVar[int]
    """How many more rows, and columns, of features a window has than its box has cells."""
    AREA: ClassVar[int]
    """About how many cells a box has."""
    MOST_ENLARGEMENT: ClassVar[float]

    @property
    @abstractmethod
    def features_key(self) -> Hashable:
        """Equal for detectors that have the same `features`."""

    @abstractmethod
    def features(self, grey: Floats, left: int, right: int) -> Floats:
        """A (row, column, channel) map of `grey[:, left:right]`, which is whole cells with their surround."""

    @abstractmethod
    def margins_at(self, features: Floats, row: Ints, column: Ints) -> Floats: ...

    @abstractmethod
    def trained(self, descriptors: Floats, is_object: Bools) -> Self:
        """A copy fitted on the `features` of single windows."""

    @classmethod
    def box_cells(cls, aspect: float) -> tuple[int, int]:
        """The rows and columns of a box of about this width over height."""
        root = np.sqrt(np.clip(aspect, 1 / 5, 5))
        return round(cls.AREA**0.5 / root), round(cls.AREA**0.5 * root)

    @property
    def classes(self) -> tuple[str, ...]:
        return (self.name,)

    def __call__(self, picture: Pixels | Pyramid) -> Detections:
        pyramid = Pyramid.of(picture)
        windows = self.windows(pyramid.width, pyramid.height)
        return self.detections(windows, self.score(pyramid, windows))

    def windows(self, width: int, height: int) -> Windows:
        return _full_scan(width, height, self.rows, self.columns, self.CELL, self.MOST_ENLARGEMENT)

    def score(self, picture: Pixels | Pyramid, windows: Windows) -> Floats:
        return sigmoid(self.slope * self.margins(Pyramid.of(picture), windows) + self.intercept)

    def detections(self, windows: Windows, probability: Floats) -> Detections:
        likely = np.flatnonzero(probability >= LEAST_PROBABILITY)
        best = likely[suppress(windows.xyxy[likely], probability[likely], MOST_DETECTIONS)]
        return Detections.of(windows.xyxy[best], Candidates.of(0, probability[best]))

    def margins(self, pyramid: Pyramid, windows: Windows) -> Floats:
        margins = np.empty(len(windows))
        height, width = self.rows + self.REACH, self.columns + self.REACH
        for level, here, row, column, last_row, last_column in _by_level(windows):
            cells = _cells_of(pyramid.sizes[level], self.CELL) if level < len(pyramid.sizes) else (0, 0)
            if last_row + self.rows > cells[0] or last_column + self.columns > cells[1]:
                raise InputError("these windows were listed for a picture of another size")
            key = self.features_key, level
            if key not in pyramid.features:
                compute = partial(self._features_of, pyramid.level(level))
                pyramid.features[key] = FeatureMap(cells[0] + self.REACH, cells[1] + self.REACH, compute)
            margins[here] = self.margins_at(
                pyramid.features[key].under(row, column, height, width), row, column
            )
        return margins

    def crops(self, pyramid: Pyramid, windows: Windows) -> Pixels:
        """All the pixels that each window's score depends on."""
        shape = (self.CELL * cells + 2 * self.SURROUND for cells in (self.rows, self.columns))
        crops = np.empty((len(windows), *shape), np.uint8)
        for crop, level, row, column in zip(crops, windows.level, windows.row, windows.column, strict=True):
            place = self._span(row, row + self.rows), self._span(column, column + self.columns)
            crop[:] = pyramid.level(level)[place] + 0.5
        return crops

    def _span(self, first: int, last: int) -> slice:
        """The pixels of a level that these cells draw on."""
        return slice(first * self.CELL + BORDER - self.SURROUND, last * self.CELL + BORDER + self.SURROUND)

    def _features_of(self, level: Floats, top: int, left: int, bottom: int, right: int) -> Floats:
        columns = self._span(left, right - self.REACH)
        return self.features(level[self._span(top, bottom - self.REACH)], columns.start, columns.stop)


@lru_cache(maxsize=32)
def _by_level(windows: Windows) -> list[tuple[int, Ints, Ints, Ints, int, int]]:
    """For each level: its number; its windows' places, rows and columns; and the last row and column."""
    if min(windows.row.min(initial=0), windows.column.min(initial=0)) < 0:
        raise InputError("a window's row and column cannot be negative")
    levels: list[tuple[int, Ints, Ints, Ints, int, int]] = []
    for level in np.flatnonzero(np.bincount(windows.level)).tolist():
        here = np.flatnonzero(windows.level == level)
        row, column = windows.row[here], windows.column[here]
        levels.append((level, here, row, column, int(row.max()), int(column.max())))
    return levels


def _cells_of(size: tuple[int, int], cell: int) -> tuple[int, int]:
    return (size[1] + cell // 2) // cell, (size[0] + cell // 2) // cell


@lru_cache(maxsize=32)
def _full_scan(
    width: int, height: int, rows: int, columns: int, cell: int, most_enlargement: float
) -> Windows:
    places, boxes = [np.empty((3, 0), np.int32)], [np.empty((4, 0))]
    for level, size in enumerate(level_sizes(width, height)):
        if size[0] > most_enlargement * width:
            continue
        spare = np.maximum(np.subtract(_cells_of(size, cell), (rows - 1, columns - 1)), 0)
        row, column = np.indices(spare.tolist(), np.int32).reshape(2, -1)
        places.append(np.stack([np.full_like(row, level), row, column]))
        scale = np.array([[width / size[0]], [height / size[1]]] * 2) * cell
        boxes.append(np.stack([column, row, column + columns, row + rows]) * scale)
    xyxy = np.minimum(np.hstack(boxes).T, [width, height, width, height], order="C")
    place = np.hstack(places)
    # Every caller gets these same arrays.
    xyxy.flags.writeable = place.flags.writeable = False
    return Windows(xyxy, *place)


def suppress(xyxy: Floats, score: Floats, most: int) -> Ints:
    """Greedy non-maximum suppression: the places of the boxes that remain, best first."""
    # Not `argpartition`, whose choice among equal scores depends on the processor.
    least = np.partition(score, -SHORTLIST)[-SHORTLIST] if len(score) > SHORTLIST else -np.inf
    left = np.flatnonzero(score >= least)
    left = left[np.argsort(-score[left], kind="stable")[:SHORTLIST]]
    return left[_unsuppressed(xyxy[left], most)]


@kernel()
def _unsuppressed(xyxy: Floats, most: int) -> Bools:
    kept = np.ones(len(xyxy), np.bool_)
    for best in range(len(xyxy)):
        kept[best] &= most > 0
        if kept[best]:
            most -= 1
            for other in range(best + 1, len(xyxy)):
                kept[other] &= max(box_shares(xyxy, best, other)) < SAME_OBJECT
    return kept
