"""COCO's run-length masks, which run down columns, to and from ours, without ever making pixels."""

from collections.abc import Sequence

import numpy as np

from ctxdask.arrays import Ints
from ctxdask.errors import InputError
from ctxdask.formats import limits
from ctxdask.tables import counting_up


def runs_of(counts: str | Sequence[int], height: int, width: int) -> Ints:
    limits.check_frame(width, height)
    lengths = _unpack(counts) if isinstance(counts, str) else np.asarray(counts, np.int64)
    if min(height, width) < 1 or ((lengths < 0) | (lengths > height * width)).any():
        raise InputError("a run-length mask is damaged")
    if lengths.sum() > height * width:
        raise InputError(f"a run-length mask runs past its {width} x {height} pixels")
    y, x = _transposed(np.cumsum(lengths)[: len(lengths) // 2 * 2], height, width)
    return np.stack([y[::2], x[::2], x[1::2]], axis=1).astype(np.int32)


def lengths_of(runs: Ints, height: int, width: int) -> Ints:
    """COCO's uncompressed counts."""
    x, y = _transposed((runs[:, :1].astype(np.int64) * width + runs[:, 1:]).ravel(), width, height)
    changes = _odd_ones(x * height + y)
    return np.diff(changes[changes < height * width], prepend=0, append=height * width)


def _odd_ones(positions: Ints) -> Ints:
    values, times = np.unique(positions, return_counts=True)
    return np.compress(times % 2 == 1, values)


def _transposed(changes: Ints, line_length: int, lines: int) -> tuple[Ints, Ints]:
    """From where a mask changes along its lines, where it changes across them, as sorted (place, line).

    Those are the pixels at which the mask differs from itself moved on by one line.
    """
    bounds = _odd_ones(np.concatenate([changes, changes + line_length]))
    lengths = bounds[1::2] - bounds[::2]
    limits.check_runs(lengths.sum() // 2)
    line, place = np.divmod(counting_up(bounds[::2], lengths), line_length)
    return np.divmod(np.sort(place * (lines + 1) + line), lines + 1)


def _unpack(text: str) -> Ints:
    """A character holds five bits and a flag for more. From the fourth on, counts are differences."""
    codes = np.frombuffer(text.encode(), np.uint8).astype(np.int64) - 48
    if not len(codes):
        return codes
    last = np.flatnonzero(codes & 32 == 0)
    sizes = np.diff(np.r_[-1, last])
    if ((codes < 0) | (codes > 63)).any() or codes[-1] & 32 or sizes.max() > 7:
        raise InputError("a compressed run-length mask is damaged")
    bits = (codes & 31) << 5 * counting_up(np.zeros_like(sizes), sizes)
    values: Ints = np.add.reduceat(bits, last - sizes + 1) - ((codes[last] >> 4 & 1) << 5 * sizes)
    values[1::2], values[2::2] = np.cumsum(values[1::2]), np.cumsum(values[2::2])
    return values


def pack(lengths: Ints) -> str:
    """COCO's compressed counts."""
    values = np.r_[lengths[:3], lengths[3:] - lengths[1:-2]].astype(np.int64)
    shifts = 5 * np.arange(7)
    sizes = 1 + (np.maximum(values, ~values)[:, None] >> (shifts + 4) > 0).sum(axis=1, keepdims=True)
    codes = 48 + (values[:, None] >> shifts & 31) + 32 * (np.arange(7) < sizes - 1)
    return str(codes[np.arange(7) < sizes].astype(np.uint8).tobytes().decode())
