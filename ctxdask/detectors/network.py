"""A small multi-label perceptron.

scikit-learn's cannot leave some of a row's targets unknown, which partly annotated pictures need.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ctxdask.arrays import Floats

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
        layers = tuple(
            np.vstack([rng.normal(0, before**-0.5, (before, after)), np.zeros(after)]).astype(np.float32)
            for before, after in pairwise(sizes)
        )
        yes = np.nansum(targets, axis=0, dtype=np.float64)
        layers[-1][-1] = np.log((yes + 1) / (np.isfinite(targets).sum(axis=0) - yes + 1))
        moments = [(np.zeros_like(layer), np.zeros_like(layer)) for layer in layers]
        for step in range(1, steps + 1):
            rows = rng.integers(len(features), size=BATCH)
            gradients = _gradients(layers, (features[rows] - mean) * scale, targets[rows])
            rate = PEAK_RATE * min(10 * step / steps, 1.01 - step / steps)
            unbias = (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)
            for layer, gradient, (first, second) in zip(layers, gradients, moments, strict=True):
                first += 0.1 * (gradient - first)
                # The floor keeps the moments of idle units out of the slow subnormal range.
                second += 0.01 * (gradient * gradient + 1e-16 - second)
                layer[:-1] *= 1 - rate * decay
                layer -= rate * unbias * first / np.sqrt(second)
        layers[0][:-1] *= scale[:, None]
        layers[0][-1] -= mean @ layers[0][:-1]
        return Network(layers)


def _activations(layers: tuple[Floats, ...], features: Floats) -> list[Floats]:
    values: list[Floats] = [features.astype(np.float32, copy=False)]
    for depth, layer in enumerate(layers, 1):
        output = values[-1] @ layer[:-1]
        output += layer[-1]
        values.append(output if depth == len(layers) else np.maximum(output, 0, out=output))
    return values


def _gradients(layers: tuple[Floats, ...], features: Floats, targets: Floats) -> list[Floats]:
    *inputs, logit = _activations(layers, features)
    error = np.where(np.isnan(targets), 0, sigmoid(logit) - targets) / len(features)
    gradients: list[Floats] = []
    for layer, values in zip(layers[::-1], inputs[::-1], strict=True):
        gradients.insert(0, np.vstack([values.T @ error, error.sum(axis=0)]) + 1e-20)
        if values is not inputs[0]:
            error = (error @ layer[:-1].T) * (values > 0)
    return gradients
