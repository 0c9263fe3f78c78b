"""What a cut on the detector's scores becomes on the model's."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ctxdask.arrays import Floats
from ctxdask.errors import InputError
from ctxdask.evaluation.matching import KEPT_BIT, Matches, has_bit

MOST_POINTS = 200


@dataclass(frozen=True)
class Cuts:
    """Measured on training images that were held out in turn."""

    precision: float
    recall: float
    """Both at the operating point."""
    points: tuple[tuple[float, float, float], ...]
    """Rising: a detector's score, the model's score with the same recall, and that recall."""

    @staticmethod
    def of(detector: Matches, model: Matches, allowed: Matches, operating_point: float) -> Cuts:
        """`allowed` are the model's matches among the candidates that it may keep."""
        old, new, truths = _correct_scores(detector), _correct_scores(model), max(len(detector.truth.rows), 1)
        ranks = np.unique(np.linspace(0, len(old) - 1, MOST_POINTS).astype(int))[::-1]
        ranks = ranks if len(old) and len(new) else ranks[:0]
        points = np.column_stack([old[ranks], new[np.minimum(ranks, len(new) - 1)], (ranks + 1) / truths])
        rows = allowed.outcomes.rows
        kept = rows[~has_bit(rows.ignored, KEPT_BIT) & (rows.score >= operating_point)]
        correct = int(has_bit(kept.correct, KEPT_BIT).sum())
        return Cuts(correct / max(len(kept), 1), correct / truths, tuple(map(tuple, points.tolist())))

    def convert(self, old: float) -> tuple[float, float]:
        """The new cut with the recall of an old one, and that recall."""
        if not self.points:
            raise InputError("no detection was correct in training, so no recall is known")
        scores, *columns = np.array(self.points).T
        new, recall = (float(np.interp(old, scores, column)) for column in columns)
        return new if old > scores[0] else 0.0, recall


def _correct_scores(matches: Matches) -> Floats:
    rows = matches.outcomes.rows
    return -np.sort(-rows.score[has_bit(rows.correct, KEPT_BIT)])
