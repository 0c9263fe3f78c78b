"""The losses that trees and networks are fitted by."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ctxdask.arrays import Floats
from ctxdask.learning.calibration import sigmoid


class Loss(NamedTuple):
    derivatives: Callable[[Floats, Floats], tuple[Floats, Floats]]
    """From predictions and targets to the negative gradient and the Hessian."""
    largest_gradient: float


def _logistic(log_odds: Floats, target: Floats) -> tuple[Floats, Floats]:
    predicted = sigmoid(log_odds)
    return target - predicted, predicted * (1 - predicted)


LOGISTIC = Loss(_logistic, 1.0)
"""Predicts log-odds, for targets from 0 to 1."""


def huber(delta: float) -> Loss:
    """Squared error up to `delta`, in the target's units, and absolute error beyond."""

    def derivatives(predicted: Floats, target: Floats) -> tuple[Floats, Floats]:
        # Iteratively reweighted least squares: the true Hessian is zero beyond `delta`.
        weight = delta / np.maximum(np.abs(target - predicted), delta)
        return weight * (target - predicted), weight

    return Loss(derivatives, delta)
