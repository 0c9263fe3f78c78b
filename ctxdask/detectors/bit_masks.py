"""Masks on the 64 x 64 grid as one 64-bit number a row, with column x as bit x. Arrays are by (..., row)."""

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints, kernel
from ctxdask.detectors.grid import GRID

_COLUMN_OF_BIT = np.argsort([pow(2, column, 67) for column in range(66)] + [0])
"""Powers of two have distinct remainders by 67."""


def packed(cells: Bools) -> Ints:
    return np.packbits(cells, axis=-1, bitorder="little").view("<u8")[..., 0]


def areas(masks: Ints) -> Floats:
    return np.asarray(np.bitwise_count(masks).sum(axis=-1, dtype=np.uint16), np.float32)


def margins(masks: Ints, width: int) -> Ints:
    """The cells that each mask would newly cover if it moved so far right, left, down and up."""
    down, up = np.zeros((2, *masks.shape), masks.dtype)
    down[..., width:], up[..., :-width] = masks[..., :-width], masks[..., width:]
    return np.stack([masks << width, masks >> width, down, up]) & ~masks


def outlines(masks: Ints) -> Ints:
    """The cells that differ from the one to their left, and those that differ from the one above."""
    above = np.concatenate([masks[..., :1], masks[..., :-1]], axis=-1)
    return np.stack([masks << 1 | masks & 1, above]) ^ masks


def sums(masks: Ints, maps: Floats | Bools) -> Floats:
    """Of each map over each mask, by (..., map)."""
    rows = np.ascontiguousarray(masks).reshape(-1, GRID)
    found = _sums(rows, np.ascontiguousarray(maps, np.float32), _COLUMN_OF_BIT)
    return found.reshape(*masks.shape[:-1], len(maps))


@kernel(fastmath=True)
def _sums(masks: Ints, maps: Floats, column_of_bit: Ints) -> Floats:
    """A run of cells adds the difference of two running sums."""
    found, one = np.zeros((len(masks), len(maps)), np.float32), np.uint64(1)
    running = np.zeros((GRID + 1, len(maps)), np.float32)
    for y in range(GRID):
        for x in range(GRID):
            for k in range(len(maps)):
                running[x + 1, k] = running[x, k] + maps[k, y, x]
        for mask in range(len(masks)):
            changes, sign = masks[mask, y] ^ masks[mask, y] << one, np.float32(-1)
            while changes or sign > 0:  # A run that reaches the right edge has no change to end it.
                rest = changes & changes - one
                x = column_of_bit[(changes - rest) % np.uint64(67)] if changes else GRID
                for k in range(len(maps)):
                    found[mask, k] += sign * running[x, k]
                changes, sign = rest, -sign
    return found
