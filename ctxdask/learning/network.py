"""Perceptrons as plain arrays: the trainer that all of ctxdask's networks share, and an ensemble of them.

A layer is a matrix of weights, with the biases as its last row.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints, kernel
from ctxdask.learning.losses import LOGISTIC, Loss
from ctxdask.tables import Table

Product = Callable[[Floats, Floats], Floats]
Activation = Callable[[Floats], Floats | Bools]
"""Works in place, and returns its derivative."""
Tape = list[tuple[Floats, Floats | Bools]]
"""Each layer's input, and the derivative of the activation that gave it."""

_HIDDEN, _INNER = 64, 32
_BATCH, _RATE = 256, 5e-3
# Detections with truth are scarce, and a class's own are scarcer: inputs get noise, and weights decay fast.
_NOISE, _DECAY, _CLASS_DECAY = 0.25, 0.5, 10.0
_NO_ACTIVATION = np.ones(1)


def unflatten(flat: Floats, shapes: Sequence[tuple[int, ...]]) -> list[Floats]:
    parts = np.split(flat, np.cumsum([np.prod(shape) for shape in shapes])[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


class AdamW:
    """Weights of these shapes, each with a gradient to fill before a step, and a weight decay."""

    def __init__(self, shapes: Sequence[tuple[int, ...]]) -> None:
        self._state, self._steps = np.zeros((5, sum(map(np.prod, shapes))), np.float32), 0
        self.flat_weights, _, self.flat_decays = self._state[:3]
        self.weights, self.gradients, self.decays = (unflatten(row, shapes) for row in self._state[:3])

    def step(self, learning_rate: float) -> None:
        self._steps += 1
        _adam_step(self._state, learning_rate, self._steps)


def relu(values: Floats) -> Bools:
    return np.maximum(values, 0, out=values) > 0


def forward(
    layers: Sequence[Floats],
    values: Floats,
    activate: Activation = relu,
    offset: Floats | None = None,
    product: Product = np.matmul,
) -> tuple[Floats, Tape]:
    """The outputs for inputs `values`, and what `backward` needs. `offset` is added to the first layer's."""
    tape: Tape = []
    for layer in layers:
        tape.append((values, activate(values) if tape else _NO_ACTIVATION))
        values = product(values, layer[:-1])
        values += layer[-1] if offset is None or len(tape) > 1 else layer[-1] + offset
    return values, tape


def backward(layers: Sequence[Floats], tape: Tape, error: Floats, gradients: Sequence[Floats]) -> Floats:
    """Fill `gradients` from the loss's gradient at the outputs. Returns that at the first layer's outputs."""
    for depth, (inputs, derivative) in reversed(list(enumerate(tape))):
        np.matmul(inputs.T, error, out=gradients[depth][:-1])
        _sum_rows(error, gradients[depth][-1])
        if depth:
            error = error @ layers[depth][:-1].T
            error *= derivative
    return error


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
    features: Floats,
    label: Ints,
    classes: int,
    start: Floats,
    target: Floats,
    weight: Floats,
    seed: int,
    loss: Loss = LOGISTIC,
    epochs: int = 8,
) -> Networks:
    """Fit corrections to the predictions `start`, which like `target` and `weight` has a column an output."""
    rng = np.random.default_rng(seed)
    centre, spread = features.mean(axis=0, dtype=np.float64), features.std(axis=0, dtype=np.float64)
    scale = np.where(spread > 1e-4, 1 / np.maximum(spread, 0.05), 0).astype(np.float32)
    inputs = (features - centre.astype(np.float32)) * scale
    noise = (
        rng.standard_normal((4096 + 2 * _BATCH, len(scale)), np.float32) * np.float32(_NOISE) * (scale > 0)
    )

    shapes = [(len(scale) + 1, _HIDDEN), (_HIDDEN + 1, _INNER), (_INNER + 1, start.shape[1])]
    optimiser = AdamW([*shapes, (classes, _HIDDEN)])
    first, second, third, by_class = optimiser.weights
    first[:-1] = rng.normal(0, 0.5 / np.sqrt(len(scale)), first[:-1].shape)
    second[:-1] = rng.normal(0, 1 / np.sqrt(_HIDDEN), second[:-1].shape)
    decays = optimiser.decays
    decays[0][:-1], decays[1][:], decays[2][:-1], decays[3][:] = _DECAY, _DECAY, _DECAY, _CLASS_DECAY

    # A small set gets small batches, or it would get too few steps.
    batches = max(len(inputs) // _BATCH, min(len(inputs) // 32, 40), 1)
    passes = (np.array_split(rng.permutation(len(inputs)), batches) for _ in range(epochs))
    for step, rows in enumerate((rows for one in passes for rows in one), 1):
        noisy, labels = _add_rows(inputs, rows, noise[rng.integers(4096) :]), label.take(rows)
        outputs, tape = forward((first, second, third), noisy, _activate, by_class.take(labels, 0))
        error = loss.derivatives(outputs + start.take(rows, 0), target.take(rows, 0))[0]
        error = error * weight.take(rows, 0) / -len(rows)
        error = backward((first, second, third), tape, error, optimiser.gradients)
        _sum_by_class(error, labels, optimiser.gradients[-1])
        progress = step / (epochs * batches)
        optimiser.step(_RATE * min(progress * 10, 1.02 - progress))

    scaled, limits = first[:-1] * scale[:, None], np.stack([features.min(axis=0), features.max(axis=0)])
    parts = limits, scaled, by_class + first[-1] - centre @ scaled, second, third
    return Networks(*(part[None].astype(np.float32) for part in parts))


@kernel(fastmath=True)
def _activate(values: Floats) -> Floats:
    """A smooth ramp like SiLU, in place, that needs no exponential. Returns its derivative."""
    derivative = np.empty(values.shape, np.float32)
    half = np.float32(0.5)
    for row in range(len(values)):
        for unit in range(values.shape[1]):
            value = values[row, unit]
            inverse = np.float32(1) / np.sqrt(value * value + np.float32(3))
            gate = half + half * value * inverse
            values[row, unit] = value * gate
            derivative[row, unit] = gate + np.float32(1.5) * value * inverse * inverse * inverse
    return derivative


@kernel()
def _add_rows(inputs: Floats, rows: Ints, noise: Floats) -> Floats:
    """`inputs[rows] + noise[: len(rows)]`, in one pass."""
    total = np.empty((len(rows), inputs.shape[1]), inputs.dtype)
    for row in range(len(rows)):
        chosen = np.uint64(rows[row])
        for at in range(inputs.shape[1]):
            total[row, at] = inputs[chosen, at] + noise[row, at]
    return total


@kernel()
def _sum_rows(rows: Floats, sums: Floats) -> None:
    """NumPy pays for a call on every row."""
    sums.fill(0)
    for row in range(len(rows)):
        for unit in range(rows.shape[1]):
            sums[unit] += rows[row, unit]


@kernel()
def _sum_by_class(rows: Floats, label: Ints, sums: Floats) -> None:
    sums.fill(0)
    for row in range(len(label)):
        own = np.uint64(label[row])
        for unit in range(rows.shape[1]):
            sums[own, unit] += rows[row, unit]


@kernel(fastmath=True)
def _adam_step(state: Floats, rate: float, step: int) -> None:
    value, gradients, decay, mean, square = state[0], state[1], state[2], state[3], state[4]
    pace = np.float32(rate * np.sqrt(1 - 0.99**step) / (1 - 0.9**step))
    shrink = np.float32(rate)
    for index in range(len(value)):
        # The tiny addition keeps idle weights out of the slow, subnormal range.
        gradient = gradients[index] + np.float32(1e-12)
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
