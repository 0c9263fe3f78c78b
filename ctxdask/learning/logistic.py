"""Logistic regression over any number of options a row, with features by (row, option, feature)."""

import numpy as np
from numpy.typing import ArrayLike

from ctxdask.arrays import Bools, Floats, Ints, kernel

_LONGEST_STEP, _TOLERANCE = 1.5, 1e-2


def binary_options(*columns: Floats) -> Floats:
    """The features of a yes or no: zeros for option 0, and these columns for option 1."""
    features = np.zeros((len(columns[0]), 2, len(columns)), np.float32)
    features[:, 1] = np.stack(columns, axis=1)
    return features


def softmax(features: Floats, weights: Floats) -> Floats:
    """Each option's probability, under one set of weights or one for each row."""
    odds = np.matvec(features, weights.astype(np.float32))
    chance: Floats = np.exp(np.maximum(odds - odds.max(axis=1, keepdims=True), -60), dtype=np.float64)
    chance /= chance.sum(axis=1, keepdims=True)
    return chance


def fit_logistic(
    features: Floats,
    chosen: Ints | Bools,
    prior: ArrayLike,
    l2_penalty: ArrayLike,
    group: Ints | None = None,
    label_noise: ArrayLike = 0,
    least_first: float = -np.inf,
) -> tuple[Floats, Floats]:
    """Newton's method. Returns each group's weights, and the log likelihood that they gain over `prior`.

    Args:
        chosen: Each row's observed option.
        prior: By (group, feature), the weights to start from and to shrink toward.
        l2_penalty: The precision of that prior, for all features or for each.
        group: Each row's group (default: 0).
        label_noise: The chance of a row's option being observed whatever its features.
        least_first: A lower bound on the first weight.
    """
    prior, penalty = np.array(prior, np.float64), np.asarray(l2_penalty, np.float64)
    group = np.zeros(len(chosen), np.int64) if group is None else group.astype(np.int64)
    rows = features, chosen.astype(np.int64), group, np.full(len(chosen), label_noise, np.float64)
    weights, likelihoods = prior.copy(), []
    longest, cost = np.full(len(prior), _LONGEST_STEP), np.full(len(prior), np.inf)
    for _ in range(40):
        likelihood, gradient, hessian = _derivatives(*rows, weights)
        likelihoods.append(likelihood)
        previous, cost = cost, (penalty * (weights - prior) ** 2).sum(axis=1) / 2 - likelihood
        longest[cost > previous] /= 2  # The last step overshot.
        gradient += penalty * (weights - prior)
        hessian += penalty * np.eye(weights.shape[1])
        step = np.linalg.solve(hessian, gradient[..., None])[..., 0]
        # Where the first weight rests on its bound, only the others move.
        hessian[(weights[:, 0] <= least_first) & (step[:, 0] > 0), 0, 0] = 1e30
        step = np.linalg.solve(hessian, gradient[..., None])[..., 0]
        step /= np.maximum(np.abs(step).max(axis=1) / longest, 1)[:, None]
        weights -= step
        weights[:, 0] = np.maximum(weights[:, 0], least_first)
        if np.abs(step).max() < _TOLERANCE:
            break
    return weights, likelihoods[-1] - likelihoods[0]


@kernel(fastmath=True)
def _derivatives(
    features: Floats, chosen: Ints, group: Ints, noise: Floats, weights: Floats
) -> tuple[Floats, Floats, Floats]:
    """By group: the log likelihood, and the gradient and expected Hessian of its negative."""
    (groups, width), options = weights.shape, features.shape[1]
    likelihood, gradient, hessian = (
        np.zeros(groups),
        np.zeros((groups, width)),
        np.zeros((groups, width, width)),
    )
    chance, mean = np.empty(options), np.empty(width)
    for row in range(len(chosen)):
        own, peak, total = group[row], -1e300, 0.0
        for option in range(options):
            chance[option] = 0
            for at in range(width):
                chance[option] += features[row, option, at] * weights[own, at]
            peak = max(peak, chance[option])
        mean.fill(0)
        for option in range(options):
            chance[option] = np.exp(max(chance[option] - peak, -600))
            total += chance[option]
            for at in range(width):
                mean[at] += chance[option] * features[row, option, at]
        right = chance[chosen[row]] / total
        likelihood[own] += np.log(right + noise[row])
        trust = right / (right + noise[row])
        for at in range(width):
            mean[at] /= total
            gradient[own, at] += trust * (mean[at] - features[row, chosen[row], at])
        for option in range(options):
            # Most classes are all but ruled out, and add next to no curvature.
            for at in range(width if options == 2 or chance[option] > 1e-3 else 0):
                away = trust * chance[option] / total * (features[row, option, at] - mean[at])
                for other in range(width):
                    hessian[own, at, other] += away * (features[row, option, other] - mean[other])
    return likelihood, gradient, hessian
