"""A target's box given a source's, in closed form: two Gaussian regressions, one near and one far."""

from __future__ import annotations

from dataclasses import dataclass
from typing import cast

import numpy as np

from ctxdask.arrays import Floats, Ints
from ctxdask.maps.frame import TARGET_TERMS, source_terms
from ctxdask.tables import Table

TARGET, SOURCE = slice(0, TARGET_TERMS), slice(TARGET_TERMS, None)

# The weight of each prior, in images.
UNRELATED_IMAGES = 3
"""That the source says nothing about the target."""
SAME_SLOPE_IMAGES, SAME_SOURCES_IMAGES, SAME_NOISE_IMAGES = 100, 150, 3
"""That near and far pairs share their slopes, the spread of their sources, and their noise."""

TREND_SHRINKAGE = 0.75
"""How far the two regressions' joint mean is moved to the `trend`."""

_CHANGES_SIGN = np.array([0, 1, 0, 0, 0, 1, 0, 0, 0, 1, 0], np.bool_)
_MIRROR_KEEPS = _CHANGES_SIGN[:, None] == _CHANGES_SIGN
_FLOOR = np.diag(np.array([0.025, 0.025, 0.05, 0.05, 0.01, 0.01, 0.01, 0.01, 0.005, 0.005]) ** 2)
"""The least variance of each term: about one cell, squared."""


def moments_of(mean: Floats, covariance: Floats) -> Floats:
    """The matrix of moments of such a Gaussian, with the weight of one image."""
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


def _with_mirror_images(moments: Floats) -> Floats:
    """Add a pair's flipped examples, unless BIC finds a left and a right, as at a fixed camera."""
    whole = moments.sum(axis=1)
    own, even = (np.linalg.slogdet(gaussian_of(one)[1] + _FLOOR)[1] for one in (whole, whole * _MIRROR_KEEPS))
    images, freed = whole[:, 0, 0], np.count_nonzero(~_MIRROR_KEEPS) / 2
    handed = images * (even - own) > freed * np.log(images)
    return np.where(handed[:, None, None, None], moments, moments * _MIRROR_KEEPS)


@dataclass(frozen=True, eq=False)
class PairMaps(Table):
    """One row a class pair. The second axis is near, then far."""

    gate: Floats
    """Quadratic forms in (1, source terms): the log odds of each regression."""
    slope: Floats
    """From (1, source terms) to the target terms."""
    trend: Floats
    """The slope of one regression over both sides. Its mean is steadier than theirs."""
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
        moments = _with_mirror_images(moments + UNRELATED_IMAGES * seen / total * unrelated[:, None])
        images = moments[..., :1, :1]
        mean, own = gaussian_of(moments)
        own += _FLOOR
        overall = gaussian_of(moments.sum(axis=1, keepdims=True))[1] + _FLOOR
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

        centre = gaussian_of(moments.sum(axis=1))[0]
        trend = np.linalg.solve(overall[:, 0, SOURCE, SOURCE], overall[:, 0, SOURCE, TARGET]).mT
        level = centre[:, TARGET, None] - trend @ centre[:, SOURCE, None]

        left = (residual @ overall @ residual.mT * optimism)[..., :2, :2].mean(axis=1)
        before = (target_covariance + _FLOOR)[:, :2, :2]
        return PairMaps(
            gate.astype(np.float32),
            np.concatenate([residual @ mean[..., None], slope], axis=-1).astype(np.float32),
            np.concatenate([level, trend], axis=-1).astype(np.float32),
            noise.astype(np.float32),
            (0.5 * (np.linalg.slogdet(before)[1] - np.linalg.slogdet(left)[1])).astype(np.float32),
        )

    def given(self, pair: Ints, boxes: Floats) -> tuple[Floats, Floats, Floats]:
        """For sources as unit boxes, each with its pair's row: by side, the weight, mean and covariance."""
        terms = np.ones((len(boxes), 1, self.gate.shape[-1]))
        terms[:, 0, 1:] = source_terms(boxes)
        odds = np.vecdot(np.matvec(self.gate[pair], terms), terms)
        weight = np.exp(odds - odds.max(axis=1, keepdims=True))
        weight /= weight.sum(axis=1, keepdims=True)
        means = np.matvec(self.slope[pair], terms)
        means += TREND_SHRINKAGE * (terms @ self.trend[pair].mT - weight[:, None] @ means)
        return weight, means, self.noise[pair]
