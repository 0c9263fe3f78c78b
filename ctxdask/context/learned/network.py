"""Small perceptrons as plain arrays: trained with NumPy, applied by a kernel."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ctxdask.arrays import Floats, Ints, kernel

HIDDEN, INNER = 64, 32
_BATCH = 256


@dataclass(frozen=True, eq=False)
class Network:
    """Members stacked on the first axis. Each maps features and a class to corrections of the log-odds."""

    first: Floats
    by_class: Floats
    second: Floats
    """The last row is the bias, here and in `third`."""
    third: Floats

    def apply(self, features: Floats, label: Ints, member: int) -> Floats:
        hidden = np.maximum(features @ self.first[member] + self.by_class[member][label], 0)
        inner = np.maximum(hidden @ self.second[member][:-1] + self.second[member][-1], 0)
        return inner @ self.third[member][:-1] + self.third[member][-1]


def train(
    features,
    label,
    classes,
    offset,
    target,
    weight,
    seed,
    epochs=12,
    rate=4e-3,
    decay=0.1,
    hidden=HIDDEN,
    inner=INNER,
    noise=0.0,
    class_decay=1.0,
    batch=_BATCH,
):
    rng = np.random.default_rng(seed)
    centre, spread = features.mean(axis=0), features.std(axis=0)
    scale = np.where(spread > 1e-4, 1 / np.maximum(spread, 0.05), 0).astype(np.float32)
    inputs = (features - centre) * scale
    shapes = [
        (inputs.shape[1], hidden),
        (hidden,),
        (hidden + 1, inner),
        (inner + 1, target.shape[1]),
        (classes, hidden),
    ]
    ends = np.cumsum([np.prod(shape) for shape in shapes])
    state = np.zeros((6, ends[-1]), np.float32)

    def views(flat):
        return [part.reshape(shape) for part, shape in zip(np.split(flat, ends[:-1]), shapes)]

    first, bias, second, third, by_class = views(state[0])
    d_first, d_bias, d_second, d_third, d_class = views(state[1])
    for part, value in zip(views(state[4]), (decay, 0, decay, decay, class_decay)):
        part[:] = value
    views(state[4])[3][-1] = 0
    first[:] = rng.normal(0, 0.5 / np.sqrt(len(first)), first.shape)
    second[:-1] = rng.normal(0, 1 / np.sqrt(hidden), (hidden, inner))
    mean = np.average(target, axis=0, weights=weight) + 1e-4
    third[-1] = np.log(mean / mean[0]) * 2
    batches = max(len(inputs) // batch, 1)
    steps = epochs * batches
    weight = (weight / weight.mean() / batch).astype(np.float32)
    step = 0
    pool = rng.standard_normal((4096 + 2 * batch, inputs.shape[1]), np.float32) * np.float32(noise)
    for _ in range(epochs):
        for rows in np.array_split(rng.permutation(len(inputs)), batches):
            x, labels = inputs[rows], label[rows]
            if noise:
                x += pool[(k := rng.integers(4096)) : k + len(x)]
            h = x @ first
            h += (by_class + bias)[labels]
            np.maximum(h, 0, out=h)
            g = h @ second[:-1]
            g += second[-1]
            np.maximum(g, 0, out=g)
            out = g @ third[:-1] + third[-1] + offset[rows, None]
            error = (0.5 + 0.5 * np.tanh(0.5 * out) - target[rows]) * weight[rows, None]
            d_third[:-1], d_third[-1] = g.T @ error, error.sum(axis=0)
            dg = (error @ third[:-1].T) * (g > 0)
            d_second[:-1], d_second[-1] = h.T @ dg, dg.sum(axis=0)
            dh = (dg @ second[:-1].T) * (h > 0)
            np.matmul(x.T, dh, out=d_first)
            _scatter(dh, labels, d_class, d_bias)
            step += 1
            _adam(state, rate * min(step / steps * 10, 1.02 - step / steps), step)
    first = first * scale[:, None]
    return first, by_class + bias - centre @ first, second.copy(), third.copy()


@kernel()
def _scatter(rows: Floats, label: Ints, by_class: Floats, total: Floats) -> None:
    by_class[:] = 0
    total[:] = 0
    for row in range(len(label)):
        for unit in range(len(total)):
            by_class[label[row], unit] += rows[row, unit]
            total[unit] += rows[row, unit]


@kernel(fastmath=True)
def _adam(state: Floats, rate: float, step: int) -> None:
    value, slope, mean, square, decay = state[0], state[1], state[2], state[3], state[4]
    pace = np.float32(rate * np.sqrt(1 - 0.99**step) / (1 - 0.9**step))
    shrink = np.float32(rate)
    for index in range(len(value)):
        gradient = slope[index] + np.float32(1e-12)
        mean[index] += np.float32(0.1) * (gradient - mean[index])
        square[index] += np.float32(0.01) * (gradient * gradient - square[index])
        value[index] -= (
            pace * mean[index] / (np.sqrt(square[index]) + np.float32(1e-5))
            + shrink * decay[index] * value[index]
        )


adam_step = _adam
