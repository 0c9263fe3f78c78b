"""A grey Gaussian pyramid whose levels, and the features on them, are computed when first asked for."""

from __future__ import annotations

from collections.abc import Hashable
from functools import lru_cache

import numpy as np
from PIL import Image

from ctxdask.arrays import Floats, Ints, Pixels, kernel
from ctxdask.detectors import grid
from ctxdask.detectors.feature_map import FeatureMap

STEP = 2 ** (1 / 3)
BORDER = 20
"""Each level repeats its edge this far, so that windows at the edge have surroundings."""
SMALL_SIDE = 320
MOST_ENLARGEMENT = 2.5
SMALLEST_LEVEL = 24
SIGMA = 0.5
TAPS = 4


def top_scale(width: int, height: int) -> float:
    """Small pictures are enlarged, since their objects are smaller than a window; large ones are reduced."""
    longest = max(width, height)
    return min(max(SMALL_SIDE / longest, 1), MOST_ENLARGEMENT, grid.LONGEST_SIDE / longest)


def level_sizes(width: int, height: int) -> list[tuple[int, int]]:
    """The (width, height) of each level, largest first, without the border."""
    scale = top_scale(width, height)
    sizes = [grid.scaled_size(width, height, scale)]
    while min(size := grid.scaled_size(width, height, scale / STEP ** len(sizes))) >= SMALLEST_LEVEL:
        sizes.append(size)
    return sizes


class Pyramid:
    def __init__(self, picture: Pixels) -> None:
        self.height, self.width = picture.shape[:2]
        self.sizes = level_sizes(self.width, self.height)
        grey = grid.resized(np.asarray(Image.fromarray(picture).convert("L")), *self.sizes[0])
        self._levels: list[Floats] = [np.pad(grey, BORDER, "edge").astype(np.float32)]
        self.features: dict[Hashable, FeatureMap] = {}
        """What detectors have computed so far, for others of their kind."""

    @staticmethod
    def of(picture: Pixels | Pyramid) -> Pyramid:
        return picture if isinstance(picture, Pyramid) else Pyramid(picture)

    def level(self, number: int) -> Floats:
        while len(self._levels) <= number:
            (width, height), (new_width, new_height) = self.sizes[len(self._levels) - 1 :][:2]
            taps = *_gaussian_taps(height, new_height), *_gaussian_taps(width, new_width)
            self._levels.append(_resample(self._levels[-1], *taps))
        return self._levels[number]


@lru_cache(maxsize=256)
def _gaussian_taps(length: int, new_length: int) -> tuple[Ints, Floats]:
    """For each new pixel, border included, the first old pixel that it draws on, and the weights."""
    inside = np.clip(np.arange(-BORDER, new_length + BORDER), 0, new_length - 1)
    centre = (inside + 0.5) * length / new_length - 0.5 + BORDER
    first = np.floor(centre).astype(np.uint32) - 1
    weights = np.exp(-0.5 * ((first[:, None] + np.arange(TAPS) - centre[:, None]) / SIGMA) ** 2)
    return first, (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


@kernel(fastmath=True)
def _resample(old: Floats, rows: Ints, row_weights: Floats, columns: Ints, column_weights: Floats) -> Floats:
    new = np.empty((len(rows), len(columns)), np.float32)
    line = np.empty(old.shape[1], np.float32)
    for y in range(len(rows)):
        a, b, c, d = row_weights[y, 0], row_weights[y, 1], row_weights[y, 2], row_weights[y, 3]
        first, second, third, fourth = old[rows[y]], old[rows[y] + 1], old[rows[y] + 2], old[rows[y] + 3]
        for x in range(len(line)):
            line[x] = a * first[x] + b * second[x] + c * third[x] + d * fourth[x]
        for x in range(len(columns)):
            total = np.float32(0)
            for tap in range(TAPS):
                total += column_weights[x, tap] * line[np.uint64(columns[x] + tap)]
            new[y, x] = total
    return new
