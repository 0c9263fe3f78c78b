"""A target's box given a source's, in closed form: two Gaussian regressions, one near and one far."""

from __future__ import annotations

from dataclasses import dataclass
from typing import cast

import numpy as np

from ctxdask.arrays import Floats
from ctxdask.maps.frame import TARGET_TERMS, source_terms
from ctxdask.maps.probability import BoxGaussian, draw_mixture
from ctxdask.tables import Table

TARGET, SOURCE = slice(0, TARGET_TERMS), slice(TARGET_TERMS, None)

# How many images' worth each prior belief weighs.
UNRELATED_IMAGES = 4
"""That the source says nothing about the target."""
SAME_SLOPE_IMAGES = 150
"""That near and far pairs share their slopes; then the spread of their sources; then their noise."""
SAME_SOURCES_IMAGES = 300
SAME_NOISE_IMAGES = 3
MIRROR_IMAGES = 1000
"""That slopes are the same in a mirror. Means are not held to it: a fixed camera has a left and a right."""

_CHANGES_SIGN = np.array([1, 0, 0, 0, 1, 0, 0, 0, 1, 0], np.bool_)
_MIRROR_KEEPS = _CHANGES_SIGN[:, None] == _CHANGES_SIGN
_FLOOR = np.diag(np.array([0.025, 0.025, 0.05, 0.05, 0.01, 0.01, 0.01, 0.01, 0.005, 0.005]) ** 2)
"""About a cell's worth of doubt in each term."""


def moments_of(mean: Floats, covariance: Floats) -> Floats:
    """What one image's worth of such a Gaussian adds to a matrix of moments."""
    point = np.concatenate([np.ones((*mean.shape[:-1], 1)), mean], axis=-1)
    moments = point[..., :, None] * point[..., None, :]
    moments[..., 1:, 1:] += covariance
    return cast(Floats, moments)


def gaussian_of(moments: Floats) -> tuple[Floats, Floats]:
    """The mean and covariance of the terms."""
    scaled = moments / moments[..., :1, :1]
    mean = scaled[..., 0, 1:]
    return mean, scaled[..., 1:, 1:] - mean[..., :, None] * mean[..., None, :]


def box_gaussians(moments: Floats) -> Floats:
    """For each matrix of moments, a `BoxGaussian` packed as its mean above its covariance."""
    mean, covariance = gaussian_of(moments)
    return np.concatenate([mean[..., None, TARGET], (covariance + _FLOOR)[..., TARGET, TARGET]], axis=-2)


@dataclass(frozen=True, eq=False)
class PairMaps(Table):
    """One row a class pair. The second axis is near, then far."""

    gate: Floats
    """Quadratic forms in (1, source terms): the log odds of each regression."""
    slope: Floats
    """From (1, source terms) to the target terms."""
    noise: Floats
    information: Floats
    """What the source tells of the target's centre, in nats."""

    @staticmethod
    def fit(moments: Floats, of_target: Floats, of_source: Floats) -> PairMaps:
        """From each pair's near and far moments, and the moments of its two classes on their own."""
        mean, covariance = gaussian_of(of_source)
        target_mean, target_covariance = gaussian_of(of_target)
        mean[:, TARGET] = target_mean[:, TARGET]
        covariance[:, TARGET] = covariance[:, :, TARGET] = 0
        covariance[:, TARGET, TARGET] = target_covariance[:, TARGET, TARGET]
        unrelated = moments_of(mean, covariance)

        # The prior goes to each side by its share, so a side that was never seen stays out of the map.
        seen = moments[..., :1, :1] + 0.01
        total = seen.sum(axis=1, keepdims=True)
        moments = moments + UNRELATED_IMAGES * seen / total * unrelated[:, None]
        images = moments[..., :1, :1]
        trust = np.where(_MIRROR_KEEPS, 1, total / (total + MIRROR_IMAGES))
        mean, own = gaussian_of(moments)
        own = own * trust + _FLOOR
        overall = gaussian_of(moments.sum(axis=1, keepdims=True))[1] * trust + _FLOOR
        within = (own * images).sum(axis=1, keepdims=True) / images.sum(axis=1, keepdims=True)

        def toward(prior: Floats, weight: float) -> Floats:
            return cast(Floats, (images * own + weight * prior) / (images + weight))

        shared = toward(within, SAME_SLOPE_IMAGES)
        slope = np.linalg.solve(shared[..., SOURCE, SOURCE], shared[..., SOURCE, TARGET]).mT
        residual = np.concatenate(
            [np.broadcast_to(np.eye(TARGET_TERMS), (*slope.shape[:-1], TARGET_TERMS)), -slope], axis=-1
        )
        # Slopes fitted to few images look better on them than on the next one.
        optimism = 1 + slope.shape[-1] / total
        noise = residual @ toward(overall, SAME_NOISE_IMAGES) @ residual.mT * optimism

        spread = toward(overall, SAME_SOURCES_IMAGES)[..., SOURCE, SOURCE]
        centring = np.concatenate(
            [-mean[..., SOURCE, None], np.broadcast_to(np.eye(spread.shape[-1]), spread.shape)], axis=-1
        )
        gate = -0.5 * centring.mT @ np.linalg.solve(spread, centring)
        gate[..., 0, 0] += np.log(images[..., 0, 0]) - 0.5 * np.linalg.slogdet(spread)[1]

        left = (residual @ overall @ residual.mT * optimism)[..., :2, :2].mean(axis=1)
        before = (target_covariance + _FLOOR)[:, :2, :2]
        return PairMaps(
            gate.astype(np.float32),
            np.concatenate([residual @ mean[..., None], slope], axis=-1).astype(np.float32),
            noise.astype(np.float32),
            (0.5 * (np.linalg.slogdet(before)[1] - np.linalg.slogdet(left)[1])).astype(np.float32),
        )

    def given(self, pair: int, boxes: Floats, belief: Floats) -> tuple[Floats, BoxGaussian]:
        """The map from unit boxes of one source class. The target may go with any of them, so theirs add."""
        terms = np.hstack([np.ones((len(boxes), 1)), source_terms(boxes)])
        odds = ((terms @ self.gate[pair]) * terms).sum(axis=-1)
        weight = np.exp(odds - odds.max(axis=0))
        weight = (weight / weight.sum(axis=0) * belief / belief.sum()).ravel()
        means = (terms @ self.slope[pair].mT).reshape(-1, TARGET_TERMS)
        noise = np.repeat(self.noise[pair].astype(np.float64), len(boxes), axis=0)
        components = np.column_stack([weight, means[:, :2], noise[:, [0, 0, 1], [0, 1, 1]]])
        return draw_mixture(components, stretched=True), BoxGaussian.of_mixture(weight, means, noise)
