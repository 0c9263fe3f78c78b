"""Small perceptrons as plain arrays: trained with NumPy, applied by a kernel."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ctxdask.arrays import Floats, Ints, kernel
from ctxdask.tables import Table

_HIDDEN, _INNER = 64, 32
_EPOCHS, _BATCH, _RATE = 8, 256, 5e-3
# Detections with truth are scarce, and a class's own are scarcer: inputs are blurred and weights pulled hard.
_NOISE, _DECAY, _CLASS_DECAY = 0.25, 0.5, 10.0


@dataclass(frozen=True, eq=False)
class Networks(Table):
    """One network a row. Each maps features and a class to a few log-odds."""

    limits: Floats
    """The least and greatest value of each feature in training. Nothing is extrapolated beyond them."""
    first: Floats
    by_class: Floats
    second: Floats
    """The last row is the bias, here and in `third`."""
    third: Floats

    def apply(self, features: Floats, label: Ints) -> Floats:
        """The mean of the networks' outputs."""
        return _apply(features, label, self.limits, self.first, self.by_class, self.second, self.third)


def train(
    features: Floats, label: Ints, classes: int, start: Floats, target: Floats, weight: Floats, seed: int
) -> Networks:
    """Fit corrections to the log-odds `start`, which like `target` and `weight` has a column an output."""
    rng = np.random.default_rng(seed)
    centre, spread = features.mean(axis=0, dtype=np.float64), features.std(axis=0, dtype=np.float64)
    scale = np.where(spread > 1e-4, 1 / np.maximum(spread, 0.05), 0).astype(np.float32)
    inputs = (features - centre.astype(np.float32)) * scale
    noise = (
        rng.standard_normal((4096 + 2 * _BATCH, len(scale)), np.float32) * np.float32(_NOISE) * (scale > 0)
    )

    shapes = [
        (len(scale), _HIDDEN),
        (classes + 1, _HIDDEN),
        (_HIDDEN + 1, _INNER),
        (_INNER + 1, start.shape[1]),
    ]
    ends = np.cumsum([rows * columns for rows, columns in shapes])
    state = np.zeros((5, ends[-1]), np.float32)
    values, slopes, _, _, decays = (
        [part.reshape(shape) for part, shape in zip(np.split(row, ends[:-1]), shapes, strict=True)]
        for row in state
    )
    first, by_class, second, third = values
    first[:] = rng.normal(0, 0.5 / np.sqrt(len(first)), first.shape)
    second[:-1] = rng.normal(0, 1 / np.sqrt(_HIDDEN), (_HIDDEN, _INNER))
    decays[0][:], decays[1][:-1], decays[2][:], decays[3][:-1] = _DECAY, _CLASS_DECAY, _DECAY, _DECAY

    # A small set gets small batches, or it would get too few steps.
    batches = max(len(inputs) // _BATCH, min(len(inputs) // 32, 40), 1)
    passes = (np.array_split(rng.permutation(len(inputs)), batches) for _ in range(_EPOCHS))
    for step, rows in enumerate((rows for one in passes for rows in one), 1):
        shift = rng.integers(4096)
        blurred, labels = inputs[rows] + noise[shift : shift + len(rows)], label[rows]
        hidden = blurred @ first + (by_class[:-1] + by_class[-1])[labels]
        hidden_slope = _activate(hidden)
        inner = hidden @ second[:-1] + second[-1]
        inner_slope = _activate(inner)
        predicted = 0.5 + 0.5 * np.tanh(0.5 * (inner @ third[:-1] + third[-1] + start[rows]))
        error = (predicted - target[rows]) * weight[rows] / len(rows)
        slopes[3][:-1], slopes[3][-1] = inner.T @ error, error.sum(axis=0)
        error = (error @ third[:-1].T) * inner_slope
        slopes[2][:-1], slopes[2][-1] = hidden.T @ error, error.sum(axis=0)
        error = (error @ second[:-1].T) * hidden_slope
        np.matmul(blurred.T, error, out=slopes[0])
        _sum_by_class(error, labels, slopes[1])
        progress = step / (_EPOCHS * batches)
        adam_step(state, _RATE * min(progress * 10, 1.02 - progress), step)

    first = first * scale[:, None]
    limits = np.stack([features.min(axis=0), features.max(axis=0)])
    parts = limits, first, by_class[:-1] + by_class[-1] - centre @ first, second, third
    return Networks(*(part[None].astype(np.float32) for part in parts))


@kernel(fastmath=True)
def _activate(values: Floats) -> Floats:
    """A smooth ramp like SiLU, in place, that needs no exponential. Returns its slopes."""
    slopes = np.empty(values.shape, np.float32)
    half = np.float32(0.5)
    for row in range(len(values)):
        for unit in range(values.shape[1]):
            value = values[row, unit]
            inverse = np.float32(1) / np.sqrt(value * value + np.float32(3))
            gate = half + half * value * inverse
            values[row, unit] = value * gate
            slopes[row, unit] = gate + np.float32(1.5) * value * inverse * inverse * inverse
    return slopes


@kernel()
def _sum_by_class(rows: Floats, label: Ints, sums: Floats) -> None:
    """The last row of `sums` takes the total."""
    sums.fill(0)
    for row in range(len(label)):
        for unit in range(_HIDDEN):
            sums[label[row], unit] += rows[row, unit]
        for unit in range(_HIDDEN):
            sums[-1, unit] += rows[row, unit]


@kernel(fastmath=True)
def adam_step(state: Floats, rate: float, step: int) -> None:
    """One step of AdamW. The rows of `state` are value, slope, mean slope, mean square and decay."""
    value, slope, mean, square, decay = state[0], state[1], state[2], state[3], state[4]
    pace = np.float32(rate * np.sqrt(1 - 0.99**step) / (1 - 0.9**step))
    shrink = np.float32(rate)
    for index in range(len(value)):
        # The tiny slope keeps idle weights out of the slow, subnormal range.
        gradient = slope[index] + np.float32(1e-12)
        mean[index] += np.float32(0.1) * (gradient - mean[index])
        square[index] += np.float32(0.01) * (gradient * gradient - square[index])
        move = pace * mean[index] / (np.sqrt(square[index]) + np.float32(1e-5))
        value[index] -= move + shrink * decay[index] * value[index]


@kernel(fastmath={"contract"})
def _layer(inputs: Floats, weights: Floats, outputs: Floats) -> None:
    """Add the product to `outputs`, eight inputs at a time. Unlike BLAS, it gives any batch the same sums."""
    blocks = inputs.shape[1] // 8
    for row in range(len(inputs)):
        for block in range(blocks):
            for unit in range(outputs.shape[1]):
                total = outputs[row, unit]
                for at in range(8):
                    total += inputs[row, block * 8 + at] * weights[block * 8 + at, unit]
                outputs[row, unit] = total
        for at in range(blocks * 8, inputs.shape[1]):
            for unit in range(outputs.shape[1]):
                outputs[row, unit] += inputs[row, at] * weights[at, unit]


@kernel()
def _apply(
    features: Floats,
    label: Ints,
    limits: Floats,
    first: Floats,
    by_class: Floats,
    second: Floats,
    third: Floats,
) -> Floats:
    outputs = np.zeros((len(label), third.shape[2]), np.float32)
    for start in range(0, len(label), _BATCH):
        size = min(_BATCH, len(label) - start)
        inputs = np.empty((size, features.shape[1]), np.float32)
        hidden, inner = np.empty((size, _HIDDEN), np.float32), np.empty((size, _INNER), np.float32)
        for member in range(len(first)):
            low, high = limits[member, 0], limits[member, 1]
            for row in range(size):
                given, bias = features[start + row], by_class[member, label[start + row]]
                for at in range(len(given)):
                    inputs[row, at] = min(max(given[at], low[at]), high[at])
                for unit in range(_HIDDEN):
                    hidden[row, unit] = bias[unit]
                for unit in range(_INNER):
                    inner[row, unit] = second[member, _HIDDEN, unit]
                for unit in range(third.shape[2]):
                    outputs[start + row, unit] += third[member, _INNER, unit]
            _layer(inputs, first[member], hidden)
            _activate(hidden)
            _layer(hidden, second[member], inner)
            _activate(inner)
            _layer(inner, third[member], outputs[start : start + size])
    for row in range(len(label)):
        for unit in range(third.shape[2]):
            outputs[row, unit] /= len(first)
    return outputs
