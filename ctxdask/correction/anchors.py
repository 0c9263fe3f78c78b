"""Where a detector's boxes bunch. Real objects do not, so a box on a grid cell or an anchor is less sure."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ctxdask.arrays import Floats
from ctxdask.correction.shapes import BOTTOM, LEFT, LOG_HEIGHT, LOG_WIDTH, RIGHT, TOP

PLACE_BINS, SIZE_BINS = 256, 84


@dataclass(frozen=True, eq=False)
class AnchorPrior:
    place: Floats
    """For x and y, the log of the density of centres over its smooth trend."""
    size: Floats
    """By log width and height: the log density, and the same over its trend for all and for sure boxes."""

    @staticmethod
    def flat() -> AnchorPrior:
        return AnchorPrior(
            np.zeros((2, PLACE_BINS), np.float32), np.zeros((3, SIZE_BINS, SIZE_BINS), np.float32)
        )

    @staticmethod
    def fit(shape: Floats, confidence: Floats) -> AnchorPrior:
        centres = (shape[:, [LEFT, TOP]] + shape[:, [RIGHT, BOTTOM]]).T / 2
        places = np.array([np.histogram(axis, PLACE_BINS, (0, 1))[0] for axis in centres]) + 5
        place = np.log(places @ _gaussian(PLACE_BINS, 0.8) / (places @ _gaussian(PLACE_BINS, 10)))
        cells = ((1 + shape[:, [LOG_WIDTH, LOG_HEIGHT]] / 5) * 80).astype(np.int64).clip(0, SIZE_BINS - 1)
        sizes = np.array(
            [np.bincount(cells @ [SIZE_BINS, 1], weight, SIZE_BINS**2) for weight in (None, confidence)]
        ).reshape(2, SIZE_BINS, SIZE_BINS)
        fine, trend = (
            np.log(blur.T @ sizes @ blur + 1) for blur in (_gaussian(SIZE_BINS, 1), _gaussian(SIZE_BINS, 5))
        )
        return AnchorPrior(place.astype(np.float32), np.array([fine[0], *(fine - trend)], np.float32))


def _gaussian(bins: int, spread: float) -> Floats:
    distance = np.subtract.outer(np.arange(bins), np.arange(bins))
    weights = np.exp(-0.5 * np.minimum(distance**2 / spread**2, 99))
    blur: Floats = weights / weights.sum(axis=0)
    return blur
