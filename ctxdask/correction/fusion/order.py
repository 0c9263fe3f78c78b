"""Whether outputs come from the detectors that a fusion was fitted for, in its order and its frame."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ctxdask.arrays import Floats, Ints
from ctxdask.correction.fusion.objects import Pool, find_objects
from ctxdask.errors import InputError
from ctxdask.learning.calibration import logit

MOST_DETECTORS = 32
_EDGES = np.array([-21, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 5, 7, 21, 22, 23, 24.5])
"""Of the bins of `logit(score)`, which passes 21 where a score passes 1."""
_HALF_TRUSTED = 10
"""The statistics of this many images count half."""
_OTHER_NAME, _CLEARLY = 0.15, 0.2
"""As distances: the cost of a name that was another detector's, and the least gain that shows a swap."""


def check_count(trained: int, given: int) -> None:
    if given != trained:
        wanted = "one detector" if trained == 1 else f"{trained} detectors"
        raise InputError(
            f"the model was trained for {wanted}, and was given the output of {given}; give it the same "
            "detectors in the same order, or train another"
        )


def check_mirrors(pool: Pool, names: Sequence[str], classes: int) -> None:
    """Refuse the output for flipped photographs if its boxes were not flipped back."""
    sure = np.zeros(len(pool.score), np.bool_)
    for own in (pool.detector == detector for detector in np.unique(pool.detector)):
        sure[own] = pool.score[own] >= np.quantile(pool.score[own], 0.8)
    pool, same_class = pool.where(sure), np.eye(classes, dtype=np.bool_)
    mirrored, width = pool.xyxy.copy(), pool.frame[:, :1].repeat(np.diff(pool.offsets), axis=0)
    mirrored[:, ::2] = width - pool.xyxy[:, 2::-2]

    def joined(xyxy: Floats) -> int:
        return len(xyxy) - len(find_objects(pool._replace(xyxy=xyxy), pool.score, same_class, len(names))[1])

    gains = [joined(np.where(pool.detector[:, None] == at, mirrored, pool.xyxy)) for at in range(len(names))]
    # The margin is many times what chance gives, as where objects lie in the middle of the frame.
    if max(gains) > (given := joined(pool.xyxy)) + 10 + 4 * np.sqrt(given):
        worst = len(names) - 1 - int(np.argmax(gains[::-1]))
        raise InputError(
            f"the boxes of {names[worst]} agree with the others' far better when mirrored; if they are of "
            "flipped photographs, flip them back"
        )


def short_names(locations: Sequence[str]) -> tuple[str, ...]:
    """The words that tell some paths apart, so that `val-a.json` and `test-a.json` can both be `a`."""
    words = [re.findall(r"[^\W_]+", location) for location in locations]
    shared = set.intersection(*map(set, words))
    own = ("-".join(word for word in listed if word not in shared) for listed in words)
    return tuple(name or f"detector {number}" for number, name in enumerate(own, 1))


@dataclass(frozen=True, eq=False)
class Outputs:
    """What tells some detectors' outputs apart."""

    names: tuple[str, ...]
    images: int
    by_score: Ints
    """Counts of boxes by detector and bin."""
    by_class: Ints

    @staticmethod
    def of(pool: Pool, names: Sequence[str], classes: int) -> Outputs:
        def counted(value: Ints, bins: int) -> Ints:
            cell = pool.detector.astype(np.int64) * bins + value
            return np.bincount(cell, minlength=len(names) * bins).reshape(len(names), bins)

        by_score = counted(_EDGES.searchsorted(logit(pool.score)), len(_EDGES) + 1)
        return Outputs(tuple(names), len(pool.frame), by_score, counted(pool.label, classes))

    def check(self, given: Outputs) -> None:
        """Refuse outputs that are clearly these, in another order."""
        from scipy.optimize import linear_sum_assignment

        check_count(len(self.names), len(given.names))
        images = min(self.images, given.images)
        cost = _distance(self.by_score, given.by_score) + _distance(self.by_class, given.by_class)
        # Each detector's share of all the boxes is the same in busy scenes and in quiet ones.
        ours, theirs = (np.log(_shares(one.by_score.sum(axis=1) + 1)) for one in (self, given))
        cost += np.minimum(np.abs(ours[:, None] - theirs), 2) / 4
        # A detector with next to no boxes on either side shows nothing.
        boxes = given.by_score.sum(axis=1)
        cost *= images / (images + _HALF_TRUSTED) * boxes / (boxes + _HALF_TRUSTED)
        if sorted(self.names) == sorted(given.names):
            cost += _OTHER_NAME * np.not_equal.outer(self.names, given.names)
        order = linear_sum_assignment(cost)[1]
        moved = np.flatnonzero(order != np.arange(len(order)))
        # The other order must also fit well, or one detector has merely changed.
        if cost[moved, moved].sum() > _CLEARLY + 2 * cost[moved, order[moved]].sum():
            raise InputError(
                f"the detectors seem to be in another order than in training ({', '.join(self.names)}); "
                f"give them as {', '.join(given.names[place] for place in order)}"
            )


def _shares(counts: Ints) -> Floats:
    shares: Floats = counts / np.maximum(counts.sum(axis=-1, keepdims=True), 1)
    return shares


def _distance(ours: Ints, theirs: Ints) -> Floats:
    """Squared Hellinger distances between the rows of two tables of counts."""
    distance: Floats = 1 - np.sqrt(_shares(ours)) @ np.sqrt(_shares(theirs)).T
    return distance
