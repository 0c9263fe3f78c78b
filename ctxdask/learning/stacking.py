"""How far to trust some learners' corrections, from rows that none of them saw."""

import numpy as np

from ctxdask.arrays import Floats, Ints
from ctxdask.learning.losses import Loss

_L2_PENALTY = 1.0
_STEPS = 12


def stack(corrections: Floats, start: Floats, target: Floats, weight: Floats, loss: Loss) -> Floats:
    """The share of each column of `corrections`, from 0 up, that best mends the predictions `start`."""
    shares = np.zeros(corrections.shape[1])
    for _ in range(_STEPS):
        gradient, hessian = loss.derivatives(start + corrections @ shares, target)
        slope = (weight * gradient) @ corrections - _L2_PENALTY * shares
        curvature = (corrections.T * (weight * hessian)) @ corrections + _L2_PENALTY * np.eye(len(shares))
        free = np.flatnonzero((shares > 0) | (slope > 0))
        step = np.linalg.solve(curvature[np.ix_(free, free)], slope[free])
        shares[free] = np.maximum(shares[free] + step.clip(-0.5, 0.5), 0)
    return shares


def significance(
    correction: Floats, start: Floats, target: Floats, weight: Floats, loss: Loss, group: Ints
) -> float:
    """By how many standard errors `correction` points the right way. Rows of one `group` count as one."""
    slopes = np.bincount(group, weight * loss.derivatives(start, target)[0] * correction)
    return float(slopes.sum() / np.sqrt(slopes @ slopes + 1e-12))
