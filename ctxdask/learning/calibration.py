"""From a detector's scores to log-odds of being correct, keeping each class's order."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from ctxdask.arrays import Bools, Floats, Ints, kernel
from ctxdask.learning.logistic import binary_options, fit_logistic
from ctxdask.scenes import Candidates

_EDGE = 1e-9
_LEAST_SLOPE = 0.02
_CHANCE_DEVIANCE = 12.0
"""A group keeps the pooled line unless its own lowers the deviance by this much: 1 in 400 by chance."""


def sigmoid(log_odds: Floats) -> Floats:
    probability: Floats = 1 / (1 + np.exp(-np.maximum(log_odds, -80)))
    return probability


def logit(probability: Floats) -> Floats:
    """Extended beyond [0, 1] so as to keep the order of any scores."""
    log_odds = np.array(probability, np.float64, order="C")
    _to_log_odds(log_odds.reshape(-1))
    return log_odds


@kernel()
def _to_log_odds(values: Floats) -> None:
    for at, value in enumerate(values):
        inside = min(max(value, 0.0), 1.0)
        beyond = 0.0 if value == inside else np.arcsinh(value - inside)
        values[at] = np.log((inside + _EDGE) / (1 - inside + _EDGE)) + beyond


@dataclass(frozen=True, eq=False)
class Calibration:
    """A rising line for each class, over the logit of probabilities or the asinh of raw margins."""

    margins: bool
    line: Floats
    """Slope and intercept. A class's second row is for its candidates in a family, which score apart."""

    @staticmethod
    def identity(classes: int) -> Calibration:
        return Calibration(False, np.tile([1.0, 0.0], (2 * classes, 1)))

    @staticmethod
    def fit(rows: Candidates, correct: Bools, classes: int) -> Calibration:
        unfitted = Calibration(bool(np.any((rows.score < 0) | (rows.score > 1))), np.empty((0, 2)))
        group = _group(rows.label, rows.family)
        return replace(unfitted, line=fit_lines(unfitted.evidence(rows.score), group, correct, 2 * classes))

    def evidence(self, score: Floats) -> Floats:
        return np.arcsinh(score) if self.margins else logit(score)

    def log_odds(self, score: Floats, label: Ints, family: Ints) -> Floats:
        line = self.line[_group(label, family)]
        return self.evidence(score) * line[:, 0] + line[:, 1]


def _group(label: Ints, family: Ints) -> Ints:
    return 2 * label + (family >= 0)


def fit_lines(evidence: Floats, group: Ints, correct: Bools, groups: int) -> Floats:
    """A rising logistic regression (slope, intercept) for each group, shrunk toward the pooled one."""
    # A few equal scores must not pass for a narrow scale.
    centre, spread = evidence.mean(), np.sqrt(evidence.var() + 1 / len(evidence))
    options = binary_options((evidence - centre) / spread, np.ones(len(evidence)))
    pooled, _ = fit_logistic(options, correct, [[1, 0]], 0.5, least_first=_LEAST_SLOPE)
    line, gain = fit_logistic(options, correct, pooled.repeat(groups, 0), 3, group, least_first=_LEAST_SLOPE)
    earned = 1 - _CHANCE_DEVIANCE / np.maximum(2 * gain, _CHANCE_DEVIANCE)
    return _unscaled(pooled + earned[:, None] * (line - pooled), centre, spread)


def platt_scaling(
    margin: Floats,
    correct: Bools,
    prior: ArrayLike = (1, -3),
    l2_penalty: ArrayLike = (1, 0.25),
    least_slope: float = 0.25,
) -> tuple[float, float]:
    """The slope and intercept from margins to log-odds. The options apply to standardised margins.

    The default is a rising curve, whose weak prior settles it where few detections, or none, were correct.
    """
    centre, spread = (margin.mean(), margin.std() or 1.0) if len(margin) else (0.0, 1.0)
    options = binary_options((margin - centre) / spread, np.ones(len(margin)))
    line, _ = fit_logistic(options, correct, np.atleast_2d(prior), l2_penalty, least_first=least_slope)
    slope, intercept = _unscaled(line, centre, spread)[0].tolist()
    return slope, intercept


def _unscaled(line: Floats, centre: float, spread: float) -> Floats:
    return np.stack([line[:, 0] / spread, line[:, 1] - line[:, 0] * centre / spread], axis=1)
