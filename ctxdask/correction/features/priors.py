"""Evidence from a candidate's own shape and place: how well they suit its class, and its detector."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ctxdask.arrays import Floats, kernel
from ctxdask.correction.shapes import (
    BOTTOM,
    FILL,
    HORIZONTALITY,
    LEFT,
    LOG_HEIGHT,
    LOG_WIDTH,
    RIGHT,
    TOP,
    Objects,
    prior_bins,
)

PRIOR_WIDTH = 28
LOG_SIDES = [7, 8]
"""The columns of the log width and height."""
_PLACES, _SIZES = 256, 84


@dataclass(frozen=True, eq=False)
class Habits:
    """Where a detector's boxes bunch. Real objects do not, so a box on a cell or an anchor says less."""

    place: Floats
    """For x and y, the log of the density of centres over its smooth trend."""
    size: Floats
    """By log width and height: the log density, and the same over its trend for all and for sure boxes."""

    @staticmethod
    def none() -> Habits:
        return Habits(np.zeros((2, _PLACES), np.float32), np.zeros((3, _SIZES, _SIZES), np.float32))

    @staticmethod
    def fit(shape: Floats, confidence: Floats) -> Habits:
        centres = (shape[:, [LEFT, TOP]] + shape[:, [RIGHT, BOTTOM]]).T / 2
        places = np.array([np.histogram(axis, _PLACES, (0, 1))[0] for axis in centres]) + 5
        place = np.log(places @ _gaussian(_PLACES, 0.8) / (places @ _gaussian(_PLACES, 10)))
        cells = ((1 + shape[:, [LOG_WIDTH, LOG_HEIGHT]] / 5) * 80).astype(np.int64).clip(0, _SIZES - 1)
        sizes = np.array(
            [np.bincount(cells @ [_SIZES, 1], weight, _SIZES**2) for weight in (None, confidence)]
        ).reshape(2, _SIZES, _SIZES)
        fine, trend = (
            np.log(blur.T @ sizes @ blur + 1) for blur in (_gaussian(_SIZES, 1), _gaussian(_SIZES, 5))
        )
        return Habits(place.astype(np.float32), np.array([fine[0], *(fine - trend)], np.float32))


def _gaussian(bins: int, spread: float) -> Floats:
    weights = np.exp(
        -0.5 * np.minimum(np.subtract.outer(np.arange(bins), np.arange(bins)) ** 2 / spread**2, 99)
    )
    blur: Floats = weights / weights.sum(axis=0)
    return blur


@kernel()
def prior_features(
    objects: Objects, priors: Floats, background: Floats, frequency: Floats, place: Floats, size: Floats
) -> Floats:
    shape = objects.shape
    features = np.zeros((len(shape), PRIOR_WIDTH), np.float32)
    for one in range(len(shape)):
        label, cells = objects.label[one], prior_bins(shape, one)
        for grid in range(len(cells)):
            if cells[grid] >= 0:
                features[one, grid] = priors[label, cells[grid]]
        left, top, right, bottom = shape[one, LEFT], shape[one, TOP], shape[one, RIGHT], shape[one, BOTTOM]
        log_width, log_height = shape[one, LOG_WIDTH], shape[one, LOG_HEIGHT]
        beyond = (max(-left, 0.0) + max(right - 1, 0.0)) / (right - left + 1e-6)
        beyond += (max(-top, 0.0) + max(bottom - 1, 0.0)) / (bottom - top + 1e-6)
        across = place[0, _clipped((left + right) / 2 * _PLACES, _PLACES)]
        down = place[1, _clipped((top + bottom) / 2 * _PLACES, _PLACES)]
        wide, tall = _clipped((1 + log_width / 5) * 80, _SIZES), _clipped((1 + log_height / 5) * 80, _SIZES)
        values = (
            np.float64(background[cells[0]]),
            np.float64(np.log(frequency[label])),
            np.float64(log_width),
            np.float64(log_height),
            np.float64(log_width - log_height),
            np.float64(right - left),
            np.float64(bottom - top),
            np.float64(top),
            np.float64(bottom),
            abs(left + right - 1.0),
            # How nearly the box touches a side, the top and the bottom of the frame.
            1 / (1 + 50 * max(min(left, 1 - right), 0.0)),
            1 / (1 + 50 * max(top, 0.0)),
            1 / (1 + 50 * max(1 - bottom, 0.0)),
            np.sqrt(min(beyond, 1.0)),
            # A measure that is missing reads as a middling one.
            1.0 if shape[one, FILL] >= 0 else 0.0,
            shape[one, FILL] - 0.7 if shape[one, FILL] >= 0 else 0.0,
            shape[one, HORIZONTALITY] - 0.3 if shape[one, HORIZONTALITY] >= 0 else 0.0,
            np.float64(across),
            np.float64(down),
            np.float64(across + down),
            np.float64(size[0, wide, tall]),
            np.float64(size[1, wide, tall]),
            np.float64(size[2, wide, tall]),
        )
        for column in range(len(values)):
            features[one, len(cells) + column] = values[column]
    return features


@kernel()
def _clipped(position: float, bins: int) -> int:
    return int(min(max(position, 0.0), bins - 1.0))
