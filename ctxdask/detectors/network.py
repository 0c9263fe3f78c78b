"""A small multi-label perceptron.

scikit-learn's cannot leave some of a row's targets unknown, which partly annotated pictures need.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ctxdask.arrays import Floats
from ctxdask.learning.calibration import sigmoid
from ctxdask.learning.network import AdamW, backward, forward

BATCH = 256
PEAK_RATE = 0.004


@dataclass(frozen=True, eq=False)
class Network:
    layers: tuple[Floats, ...]
    """Each layer's weights, with its biases as a last row."""

    def __call__(self, features: Floats) -> Floats:
        """The log-odds of each output."""
        return forward(self.layers, features.astype(np.float32, copy=False))[0]

    @staticmethod
    def fit(
        features: Floats,
        targets: Floats,
        hidden: tuple[int, ...],
        steps: int,
        decay: float = 0.05,
        weight: Floats | float = 1,
    ) -> Network:
        """Minimise cross-entropy with AdamW, with a `weight` for each output.

        A target is a probability, or NaN where it is unknown.
        """
        rng = np.random.default_rng(0)
        sample = features[:: len(features) // 10_000 + 1].astype(np.float32)
        mean, scale = sample.mean(axis=0), 1 / (sample.std(axis=0) + np.float32(0.01))
        sizes = (features.shape[1], *hidden, targets.shape[1])
        optimiser = AdamW([(before + 1, after) for before, after in pairwise(sizes)])
        layers = optimiser.weights
        for layer, layer_decay in zip(layers, optimiser.decays, strict=True):
            layer[:-1], layer_decay[:-1] = rng.normal(0, (len(layer) - 1) ** -0.5, layer[:-1].shape), decay
        yes = np.nansum(targets, axis=0, dtype=np.float64)
        layers[-1][-1] = np.log((yes + 1) / (np.isfinite(targets).sum(axis=0) - yes + 1))
        for step in range(1, steps + 1):
            rows = rng.integers(len(features), size=BATCH)
            log_odds, tape = forward(layers, (features[rows] - mean) * scale)
            wanted = targets[rows]
            error = np.where(np.isnan(wanted), 0, sigmoid(log_odds) - wanted) * (weight / BATCH)
            backward(layers, tape, error, optimiser.gradients)
            optimiser.step(PEAK_RATE * min(10 * step / steps, 1.01 - step / steps))
        layers[0][:-1] *= scale[:, None]
        layers[0][-1] -= mean @ layers[0][:-1]
        return Network(tuple(layer.copy() for layer in layers))
