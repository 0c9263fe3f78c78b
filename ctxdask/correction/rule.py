"""The rule: small changes to scores, in ways that suit any detector. Learned scores start from it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints, kernel
from ctxdask.correction.features.priors import PRIORS
from ctxdask.correction.features.registry import columns
from ctxdask.learning.logistic import binary_options, fit_logistic

_SIDES = ("log_width", "log_height")
TYPICAL_SHAPE = np.where(np.isin(PRIORS.columns, _SIDES), np.log(0.25), 0).astype(np.float32)
"""The prior features of a box a quarter of the frame each way, whose score the rule leaves as it is."""
_TYPICAL_SIZE = float(TYPICAL_SHAPE.sum())
_COLUMNS = (
    *("duplicates/higher_same_class_iou", "duplicates/higher_same_class_inside"),
    *("priors/log_width", "priors/log_height", "co-occurrence/class_share", "co-occurrence/mean_lift"),
    *(
        f"spatial/{whose}_class_{grid}_fit"
        for whose in ("other", "same")
        for grid in ("offset", "perspective", "size", "overlap")
    ),
)
_L2_PENALTY = (1, 30, 1)
"""Only a great deal of evidence changes the rule's strength."""


@dataclass(frozen=True)
class Rule:
    """Log-odds are `slope` times the detector's, plus `strength` times the rule's shift, plus `intercept`."""

    slope: float = 1.0
    strength: float = 1.0
    intercept: float = 0.0

    @staticmethod
    def fit(log_odds: Floats, shift: Floats, correct: Bools, usual: float, copies: float) -> Rule:
        """Shrunk toward the `usual` strength, on images that have a mean of `copies` to a group."""
        options, penalty = (
            binary_options(log_odds, shift, np.ones(len(shift))),
            copies * np.array(_L2_PENALTY),
        )
        line, _ = fit_logistic(options, correct, [[1, usual, 0]], penalty, least_first=0.1)
        return Rule(*line[0].tolist())

    def log_odds(self, log_odds: Floats, shift: Floats) -> Floats:
        return self.slope * log_odds + self.strength * shift + self.intercept


def cautious_shift(features: Floats, kinds: tuple[str, ...]) -> Floats:
    """What to add to each candidate's log-odds, given its features of these kinds."""
    return _shift(features, _places(kinds))


@cache
def _places(kinds: tuple[str, ...]) -> Ints:
    """Of the columns that `_shift` reads; -1 for one of a kind that is left out."""
    return np.array([columns(kinds).get(name, -1) for name in _COLUMNS])


@kernel()
def _shift(features: Floats, places: Ints) -> Floats:
    """The weights are smaller than fitted ones would be."""
    shift, values = np.empty(len(features)), np.zeros(len(places))
    for row in range(len(features)):
        for column, place in enumerate(places):
            values[column] = features[row, place] if place >= 0 else 0.0
        root_iou, inside, log_width, log_height, class_share, lift = values[:6]
        shift[row] = (
            -1.5 * root_iou**4
            - 0.4 * inside
            + 0.1 * (log_width + log_height - _TYPICAL_SIZE)
            + 0.4 * class_share
            + 0.1 * min(max(lift, -2), 2)
            + 0.05 * min(max(values[6:].sum(), -4), 4)
        )
    return shift
