"""Objects that the annotators missed.

A detection has an annotation if it is real and was not overlooked. Each of the two chances is a logistic
regression, and both are fitted together. So where sure detections of small objects lack an annotation, the
model learns that such objects are overlooked, and not that they are false.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy

from ctxdask.arrays import Floats, Ints
from ctxdask.audit.auditor import FOLDS, AuditBatch
from ctxdask.audit.missed_evidence import OVERLOOKED, REAL, DetectedObjects
from ctxdask.learning.calibration import sigmoid

_PRIOR, _PRECISION = np.array([*REAL.values(), *OVERLOOKED.values()]).T


@dataclass(frozen=True, eq=False)
class MissedModel:
    weights: Floats
    """By fold, those of `REAL` and then of `OVERLOOKED`."""

    @staticmethod
    def fit(batch: AuditBatch) -> MissedModel:
        found = DetectedObjects.of(batch)
        return MissedModel(np.array([_fit(found[found.fold != held]) for held in range(FOLDS)]))

    def judge(self, batch: AuditBatch) -> tuple[Ints, Floats]:
        """The candidates that have no annotation, and the log odds that each should have one."""
        found = DetectedObjects.of(batch, annotated=False)
        real, overlooked = _log_odds(found, self.weights[found.fold])
        return found.candidate, real - np.logaddexp(0, -overlooked)


def _log_odds(found: DetectedObjects, weights: Floats) -> tuple[Floats, Floats]:
    real, overlooked = np.split(weights, [len(REAL)], axis=-1)
    return np.einsum("...i,...i", found.real, real), np.einsum("...i,...i", found.overlooked, overlooked)


def _fit(found: DetectedObjects) -> Floats:
    # About each weight's standard error. In these units the search takes few steps.
    squares = np.concatenate([(found.real**2).sum(axis=0), (found.overlooked**2).sum(axis=0) / 10])
    unit = 1 / np.sqrt(_PRECISION + squares / 50)

    def cost(steps: Floats) -> tuple[float, Floats]:
        away = steps * unit
        real, overlooked = map(sigmoid, _log_odds(found, _PRIOR + away))
        annotated = (real * (1 - overlooked)).clip(1e-12, 1 - 1e-12)
        is_real = np.where(found.annotated, 1, real * overlooked / (1 - annotated))
        gradient = [
            (real - is_real) @ found.real,
            is_real * (overlooked - ~found.annotated) @ found.overlooked,
        ]
        likelihood = np.log(np.where(found.annotated, annotated, 1 - annotated)).sum()
        return _PRECISION @ away**2 / 2 - likelihood, unit * (np.concatenate(gradient) + _PRECISION * away)

    best = scipy.optimize.minimize(cost, 0 * unit, jac=True, method="L-BFGS-B", options={"ftol": 1e-6})
    weights: Floats = _PRIOR + best.x * unit
    return weights
