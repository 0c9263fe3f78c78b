"""From features to calibrated scores, by a network and boosted trees."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints, kernel
from ctxdask.correction.check import LEAST_SIGNIFICANCE
from ctxdask.evaluation.matching import COCO_IOUS, KEPT_BIT, Outcomes, has_bit
from ctxdask.learning.calibration import fit_lines, logit, sigmoid
from ctxdask.learning.losses import LOGISTIC
from ctxdask.learning.network import Networks, train
from ctxdask.learning.stacking import significance, stack
from ctxdask.learning.threads import side_by_side
from ctxdask.learning.trees import Binned, Trees, boost

FOLDS = 4
_TIGHTNESS = 0.75
_WORTH_LOOSENING = 1.01
"""The ranking goes by IoU 0.5 alone where that gives this many times the F-beta, as with rough regions."""

# The three outputs: the log-odds of a match at any of COCO's overlaps; given that, of one at 0.5;
# and given that, of one at an overlap drawn at random.
_ANY, _LOOSE, _TIGHT = range(3)
_USUAL = np.array([0.0, 3.0, 0.3], np.float32)
_TREE_SHARE = 0.45
_MOST_ROWS = 60_000
_AMPLE_GROUPS = 100
"""With fewer, the shares are themselves unsure, and are shrunk further."""
_KNOTS, _LEAST_RISE = 24, 0.1


@dataclass(frozen=True, eq=False)
class Scorer:
    networks: Networks
    any_trees: Trees
    tight_trees: Trees
    shares: Floats
    """For each output, how much of the learners' correction is made."""
    tightness: float
    """The share of the ranking that goes by COCO's stricter overlaps, and not by IoU 0.5 alone."""
    curve: Floats
    """Knots from the ranking's log-odds to those of being correct, less a constant rise."""

    def log_odds(self, features: Floats, label: Ints, start: Floats) -> Floats:
        ranking, _ = _rank(self._corrections(features, label), self.shares, start, self.tightness)
        return _calibrated(ranking, self.curve)

    def _corrections(self, features: Floats, label: Ints) -> Floats:
        outputs, columns = self.networks.apply(features, label), np.ascontiguousarray(features.T)
        trees = self.any_trees.apply(columns), self.tight_trees.apply(columns)
        return _blend(outputs, *trees, len(self.networks.first), _TREE_SHARE)


@kernel()
def _blend(outputs: Floats, any_trees: Floats, tight_trees: Floats, members: int, share: float) -> Floats:
    blended = outputs.astype(np.float64)
    for row in range(len(outputs)):
        blended[row, _ANY] += share * (any_trees[row] / members - outputs[row, _ANY])
        blended[row, _TIGHT] += share * (tight_trees[row] / members - outputs[row, _TIGHT])
    return blended


@kernel()
def _rank(corrections: Floats, shares: Floats, start: Floats, tightness: float) -> tuple[Floats, Floats]:
    """The log-odds that rank, and the probability of being correct at IoU 0.5."""
    ranking, probability, chance = np.empty(len(start)), np.empty(len(start)), np.empty(3)
    for row in range(len(start)):
        for output in range(3):
            log_odds = (
                shares[output] * corrections[row, output] + _USUAL[output] + (output == _ANY) * start[row]
            )
            chance[output] = 1 / (1 + np.exp(-max(log_odds, -80)))
        merit = chance[_ANY] * (chance[_LOOSE] + tightness * (chance[_TIGHT] - chance[_LOOSE]))
        ranking[row], probability[row] = (
            np.log((merit + 1e-9) / (1 - merit + 1e-9)),
            chance[_ANY] * chance[_LOOSE],
        )
    return ranking, probability


def _calibrated(ranking: Floats, curve: Floats) -> Floats:
    log_odds: Floats = np.interp(ranking, curve[0], curve[1]) + _LEAST_RISE * ranking
    return log_odds


def fit_scorer(
    features: Floats,
    start: Floats,
    outcomes: Outcomes,
    fold: Ints,
    group: Ints,
    classes: int,
    best_f: Callable[[Floats], float],
) -> tuple[Scorer, Floats] | None:
    """The scorer, and each candidate's log-odds from the member that never saw its fold.

    None if those do not surely improve on the log-odds `start`. Candidates of one `group` count as one.
    `best_f` gives the F-beta that a ranking of the candidates reaches.
    """
    label, counted = outcomes.label, ~has_bit(outcomes.ignored, KEPT_BIT) & ~has_bit(outcomes.ignored, 0)
    levels = np.bitwise_count(outcomes.correct & (2 ** len(COCO_IOUS) - 1))
    matched, correct = levels > 0, has_bit(outcomes.correct, 0)
    target = np.stack([matched, correct, levels / len(COCO_IOUS)], axis=1).astype(np.float32)
    weight = np.stack([np.ones(len(label)), matched, 2 * matched], axis=1).astype(np.float32)

    # Most candidates are plain misses. A sample of them, with the odds shifted to match, teaches as much.
    chance = np.clip(10 * sigmoid(start), 0.05, 1)
    share = min(_MOST_ROWS / np.where(matched, 1, chance).sum(), 1)
    draw = np.random.default_rng(0).random(len(label))
    rows = np.flatnonzero(counted & (draw < share * np.where(matched, 1, chance)))
    shifted = np.tile(_USUAL, (len(rows), 1))
    shifted[:, _ANY] = (start - np.log(chance))[rows]
    sample, target, weight = features[rows], target[rows], weight[rows]
    binned = Binned.of(sample)

    def fit(seen: Ints, seed: int, subsample: float = 1.0) -> Scorer:
        hits = seen[matched[rows][seen]]
        trees = int(np.clip(len(hits) // 20, 20, 160))
        return Scorer(
            train(
                sample[seen],
                label[rows][seen],
                classes,
                shifted[seen],
                target[seen],
                weight[seen],
                seed,
                epochs=11,
            ),
            boost(binned, seen, shifted[:, _ANY], target[:, _ANY], trees, seed, subsample=subsample),
            boost(binned, hits, shifted[:, _TIGHT], target[:, _TIGHT], trees // 3, seed),
            np.ones(3),
            _TIGHTNESS,
            np.empty((2, 0)),
        )

    corrections = np.empty((len(label), 3))
    members = side_by_side(lambda held: fit(np.flatnonzero(fold[rows] != held), held, 0.4), range(FOLDS))
    for held, member in enumerate(members):
        unseen = fold == held
        corrections[unseen] = member._corrections(features[unseen], label[unseen])

    shares, evidence = np.ones(3), []
    band = np.searchsorted(np.quantile(start[rows], np.arange(1, _KNOTS) / _KNOTS), start[rows])
    for output in _ANY, _TIGHT:
        # What a correction does to all candidates of one score reorders nothing, so it is no evidence.
        tried, mass = corrections[rows, output], weight[:, output]
        level = (np.bincount(band, mass * tried) / (np.bincount(band, mass) + 1e-9))[band]
        truth = shifted[:, output] + level, target[:, output], mass, LOGISTIC
        shares[output] = min(stack((tried - level)[:, None], *truth)[0], 1)
        evidence.append(significance(tried - level, *truth, group[rows]))
    if max(evidence) < LEAST_SIGNIFICANCE:
        return None
    shares *= min(len(np.unique(group[rows])) / _AMPLE_GROUPS, 1) ** 2
    ranking, probability = _rank(corrections, shares, start, _TIGHTNESS)
    tightness = _TIGHTNESS
    if best_f(probability) > _WORTH_LOOSENING * best_f(ranking):
        tightness, ranking = 0.0, logit(probability)
    curve = _fit_curve(ranking[counted], probability[counted], correct[counted])
    # One fit on every fold is as good as the mean of the members, and answers four times as fast.
    return replace(
        fit(np.arange(len(rows)), FOLDS), shares=shares, tightness=tightness, curve=curve
    ), _calibrated(ranking, curve)


def _fit_curve(ranking: Floats, probability: Floats, correct: Bools) -> Floats:
    """A rising curve through the mean probability of each band of the ranking."""
    evidence = logit(probability)
    slope, intercept = fit_lines(evidence, np.zeros(len(evidence), np.int64), correct, 1)[0]
    order = np.argsort(ranking, kind="stable")
    ranking, probability = ranking[order], sigmoid(slope * evidence[order] + intercept)
    # Bands are narrow where the candidates matter, and at both ends.
    mass = np.cumsum(np.sqrt(probability))
    band = np.searchsorted(mass[-1] * (1 - np.cos(np.linspace(0, np.pi, _KNOTS))) / 2, mass)
    band = np.unique(band, return_inverse=True)[1]
    knots, means = (np.bincount(band, values) / np.bincount(band) for values in (ranking, probability))
    return np.stack([knots, np.maximum.accumulate(logit(means) - _LEAST_RISE * knots)])
