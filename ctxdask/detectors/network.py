"""A small multi-label perceptron.

scikit-learn's cannot leave some of a row's targets unknown, which partly annotated pictures need.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ctxdask.arrays import Floats
from ctxdask.learning.network import adam_step

BATCH = 256
PEAK_RATE = 0.004


def sigmoid(logit: Floats) -> Floats:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * logit))


@dataclass(frozen=True, eq=False)
class Network:
    layers: tuple[Floats, ...]
    """Each layer's weights, with its biases as a last row."""

    def __call__(self, features: Floats) -> Floats:
        """The log-odds of each output."""
        return _activations(self.layers, features)[-1]

    @staticmethod
    def fit(
        features: Floats, targets: Floats, hidden: tuple[int, ...], steps: int, decay: float = 0.05
    ) -> Network:
        """Minimise cross-entropy with AdamW. A target is a probability, or NaN where it is unknown."""
        rng = np.random.default_rng(0)
        glimpse = features[:: len(features) // 10_000 + 1].astype(np.float32)
        mean, scale = glimpse.mean(axis=0), 1 / (glimpse.std(axis=0) + np.float32(0.01))
        sizes = (features.shape[1], *hidden, targets.shape[1])
        shapes = [(before + 1, after) for before, after in pairwise(sizes)]
        ends = np.cumsum([rows * columns for rows, columns in shapes])
        state = np.zeros((5, ends[-1]), np.float32)
        layers, slopes, _, _, decays = (
            tuple(part.reshape(shape) for part, shape in zip(np.split(row, ends[:-1]), shapes, strict=True))
            for row in state
        )
        for layer, layer_decay in zip(layers, decays, strict=True):
            layer[:-1], layer_decay[:-1] = rng.normal(0, (len(layer) - 1) ** -0.5, layer[:-1].shape), decay
        yes = np.nansum(targets, axis=0, dtype=np.float64)
        layers[-1][-1] = np.log((yes + 1) / (np.isfinite(targets).sum(axis=0) - yes + 1))
        for step in range(1, steps + 1):
            rows = rng.integers(len(features), size=BATCH)
            _find_slopes(layers, (features[rows] - mean) * scale, targets[rows], slopes)
            adam_step(state, PEAK_RATE * min(10 * step / steps, 1.01 - step / steps), step)
        layers[0][:-1] *= scale[:, None]
        layers[0][-1] -= mean @ layers[0][:-1]
        return Network(tuple(layer.copy() for layer in layers))


def _activations(layers: tuple[Floats, ...], features: Floats) -> list[Floats]:
    values: list[Floats] = [features.astype(np.float32, copy=False)]
    for depth, layer in enumerate(layers, 1):
        output = values[-1] @ layer[:-1]
        output += layer[-1]
        values.append(output if depth == len(layers) else np.maximum(output, 0, out=output))
    return values


def _find_slopes(
    layers: tuple[Floats, ...], features: Floats, targets: Floats, slopes: tuple[Floats, ...]
) -> None:
    *inputs, logit = _activations(layers, features)
    error = np.where(np.isnan(targets), 0, sigmoid(logit) - targets) / len(features)
    for depth in reversed(range(len(layers))):
        np.matmul(inputs[depth].T, error, out=slopes[depth][:-1])
        slopes[depth][-1] = error.sum(axis=0)
        if depth:
            error = (error @ layers[depth][:-1].T) * (inputs[depth] > 0)
