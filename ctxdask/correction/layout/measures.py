"""What the layout terms measure: each object within its image, and each against its nearest neighbours."""

from typing import NamedTuple

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints, kernel
from ctxdask.correction.shapes import BOTTOM, LEFT, LOG_HEIGHT, LOG_WIDTH, RIGHT, TOP

NEIGHBOURS = 4
OWN_MEASURES, PAIR_MEASURES = 8, 4


class Measures(NamedTuple):
    own: Floats
    """By object: its centre and the logs of its sides, then the same less the means over its image."""
    nearest: Ints
    """By object, its neighbours, nearest first, padded with -1."""
    pair: Floats
    """By object and neighbour: the asinh of the offset in units of their mean sides, and their log ratios."""


@kernel()
def measure_layout(offsets: Ints, shape: Floats, anchor: Bools) -> Measures:
    """Only the objects marked in `anchor` are neighbours, and count in an image's means."""
    own = np.zeros((len(shape), OWN_MEASURES))
    nearest = np.full((len(shape), NEIGHBOURS), -1)
    pair = np.zeros((len(shape), NEIGHBOURS, PAIR_MEASURES))
    sides = np.exp(shape[:, LOG_WIDTH : LOG_HEIGHT + 1].astype(np.float64))
    for image in range(len(offsets) - 1):
        first, last = offsets[image], offsets[image + 1]
        _measure_own(shape, anchor, first, last, own)
        for one in range(first, last):
            _find_nearest(own, sides, anchor, one, first, last, nearest[one])
            for rank, other in enumerate(nearest[one]):
                for axis in range(2 if other >= 0 else 0):
                    pair[one, rank, axis] = np.arcsinh(_offset(own, sides, one, other, axis))
                    pair[one, rank, 2 + axis] = own[other, 2 + axis] - own[one, 2 + axis]
    return Measures(own, nearest, pair)


@kernel(forceinline=True)
def _measure_own(shape: Floats, anchor: Bools, first: int, last: int, own: Floats) -> None:
    for one in range(first, last):
        own[one, 0] = (shape[one, LEFT] + shape[one, RIGHT]) / 2
        own[one, 1] = (shape[one, TOP] + shape[one, BOTTOM]) / 2
        own[one, 2], own[one, 3] = shape[one, LOG_WIDTH], shape[one, LOG_HEIGHT]
    for column in range(4):
        total, count = 0.0, 0
        for one in range(first, last):
            total, count = total + own[one, column] * anchor[one], count + anchor[one]
        for one in range(first, last):
            own[one, 4 + column] = own[one, column] - total / max(count, 1)


@kernel(forceinline=True)
def _offset(own: Floats, sides: Floats, one: int, other: int, axis: int) -> float:
    offset: float = 2 * (own[other, axis] - own[one, axis]) / (sides[one, axis] + sides[other, axis])
    return offset


@kernel(forceinline=True)
def _find_nearest(
    own: Floats, sides: Floats, anchor: Bools, one: int, first: int, last: int, out: Ints
) -> None:
    distances = np.full(NEIGHBOURS, np.inf)
    for other in range(first, last):
        distance = _offset(own, sides, one, other, 0) ** 2 + _offset(own, sides, one, other, 1) ** 2
        if distance < distances[-1] and anchor[other] and other != one:
            place = NEIGHBOURS - 1
            while place and distances[place - 1] > distance:
                distances[place], out[place] = distances[place - 1], out[place - 1]
                place -= 1
            distances[place], out[place] = distance, other
