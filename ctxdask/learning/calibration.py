"""From a detector's scores to log-odds of being correct, keeping each class's order."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints
from ctxdask.scenes import Candidates

_EDGE = 1e-9
_LEAST_SLOPE = 0.02
_CHANCE_DEVIANCE = 12.0
"""A group leaves the pooled line only as far as its fit improves by more than this: 1 in 400 by chance."""


def sigmoid(log_odds: Floats) -> Floats:
    probability: Floats = 1 / (1 + np.exp(-np.maximum(log_odds, -80)))
    return probability


def logit(probability: Floats) -> Floats:
    """Extended beyond [0, 1] so as to keep the order of any scores."""
    inside = np.minimum(np.maximum(probability, 0), 1)
    log_odds: Floats = np.log((inside + _EDGE) / (1 - inside + _EDGE)) + np.arcsinh(probability - inside)
    return log_odds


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
    """A logistic regression for each group, drawn toward the pooled one."""
    # A few equal scores must not pass for a narrow scale.
    centre, spread = evidence.mean(), np.sqrt(evidence.var() + 1 / len(evidence))
    standard = (evidence - centre) / spread
    pooled = _newton(standard, np.zeros_like(group), correct, np.array([[1.0, 0.0]]), 0.5)
    line = _newton(standard, group, correct, np.repeat(pooled, groups, axis=0), 3.0)
    before, after = (
        _deviance(standard, group, correct, one) for one in (pooled.repeat(groups, axis=0), line)
    )
    earned = 1 - _CHANCE_DEVIANCE / np.maximum(before - after, _CHANCE_DEVIANCE)
    line = pooled + earned[:, None] * (line - pooled)
    return np.stack([line[:, 0] / spread, line[:, 1] - line[:, 0] * centre / spread], axis=1)


def _deviance(evidence: Floats, group: Ints, correct: Bools, line: Floats) -> Floats:
    log_odds = evidence * line[group, 0] + line[group, 1]
    return 2.0 * np.bincount(group, np.logaddexp(0, np.where(correct, -log_odds, log_odds)), len(line))


def _newton(evidence: Floats, label: Ints, correct: Bools, prior: Floats, pull: float) -> Floats:
    line = prior.copy()
    for _ in range(30):
        predicted = sigmoid(evidence * line[label, 0] + line[label, 1])
        error, curvature = predicted - correct, predicted * (1 - predicted)
        terms = (error * evidence, error, curvature * evidence**2, curvature * evidence, curvature)
        sums = np.stack([np.bincount(label, term, len(line)) for term in terms], axis=1)
        gradient = sums[:, :2] + pull * (line - prior)
        hessian = sums[:, [2, 3, 3, 4]].reshape(-1, 2, 2) + pull * np.eye(2)
        step = np.linalg.solve(hessian, gradient[..., None])[..., 0]
        # Where the slope rests on its floor, only the intercept moves.
        floored = (line[:, 0] <= _LEAST_SLOPE) & (step[:, 0] > 0)
        step[floored, 0], step[floored, 1] = 0, gradient[floored, 1] / hessian[floored, 1, 1]
        line -= step / np.maximum(np.abs(step).max(axis=1, keepdims=True) / 1.5, 1)
        line[:, 0] = np.maximum(line[:, 0], _LEAST_SLOPE)
        if np.abs(step).max() < 1e-2:
            break
    return line
