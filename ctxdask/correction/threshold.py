"""The baseline that context has to beat: the detector's own scores, cut at tuned thresholds."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints
from ctxdask.evaluation.matching import KEPT_BIT, Outcomes, has_bit, match
from ctxdask.evaluation.measures import f_beta
from ctxdask.scenes import Labelling, Scenes
from ctxdask.splits import deal_folds

FOLDS = 5


@dataclass(frozen=True, eq=False)
class ThresholdModel:
    classes: tuple[str, ...]
    thresholds: Floats
    """For each class, the least score that is kept."""

    @staticmethod
    def fit(scenes: Scenes, beta: float = 2.0) -> ThresholdModel:
        """One threshold, or one for each class: whichever has the better F-beta on held-out folds."""
        matches, size = match(scenes), len(scenes.classes)
        counted = matches.outcomes.where(~has_bit(matches.outcomes.rows.ignored, KEPT_BIT))
        rows, fold, truths = counted.rows, deal_folds(scenes.images, FOLDS), len(matches.truth.rows)
        kept = np.zeros((2, len(rows)), np.bool_)
        for held in range(FOLDS):
            unseen = fold[counted.owner] == held
            cuts = tuned(rows[~unseen], int(matches.truth.counts[fold != held].sum()), size, beta)
            kept[:, unseen] = rows.score[unseen] >= cuts[:, rows.label[unseen]]
        reached = f_beta((kept & has_bit(rows.correct, KEPT_BIT)).sum(axis=1), kept.sum(axis=1), truths, beta)
        return ThresholdModel(scenes.classes, tuned(rows, truths, size, beta)[reached.argmax()])

    def label(self, scenes: Scenes) -> Labelling:
        """Each object takes its best-scored class among those that pass. Labels index `self.classes`."""
        candidates = scenes.detections.rows.candidates
        score = candidates.rows.score
        passing = np.flatnonzero(score >= self.thresholds[candidates.rows.label])
        best_first = passing[np.argsort(-score[passing], kind="stable")]
        kept = np.zeros(len(score), np.bool_)
        kept[best_first[np.unique(candidates.owner[best_first], return_index=True)[1]]] = True
        return Labelling(score, kept, np.ones(len(scenes), np.bool_), np.zeros(len(scenes)))


def tuned(rows: Outcomes, truths: int, classes: int, beta: float) -> Floats:
    """(2, classes): the common threshold with the best pooled F-beta, and the best for each class.

    A class never detected keeps the common one.
    """
    correct = has_bit(rows.correct, KEPT_BIT)
    thresholds = np.full((2, classes), best_cut(rows.score, correct, truths, beta))
    order = np.argsort(rows.label, kind="stable")
    labels, starts = np.unique(rows.label[order], return_index=True)
    cuts = [every_cut(rows.score[group], correct[group]) for group in np.split(order, starts)[1:]]
    # Dinkelbach's method: at a given F, each class's best cut is independent of the others'.
    reached = -1.0
    best = 0.0
    while best > reached:
        reached, hits, kept = best, 0.0, 0.0
        for label, (threshold, hit_count, kept_count) in zip(labels, cuts, strict=True):
            choice = np.argmax((1 + beta**2) * hit_count - reached * kept_count)
            thresholds[1, label] = threshold[choice]
            hits, kept = hits + hit_count[choice], kept + kept_count[choice]
        best = f_beta(hits, kept, truths, beta)
    return thresholds


def best_cut(score: Floats, correct: Bools, truths: int, beta: float) -> float:
    """The one threshold with the best F-beta; 0.5 where there is nothing to tune on."""
    if not len(score):
        return 0.5
    threshold, hits, kept = every_cut(score, correct)
    return float(threshold[np.argmax(f_beta(hits, kept, truths, beta))])


def every_cut(score: Floats, correct: Bools) -> tuple[Floats, Ints, Ints]:
    """The cuts that can be best, from keeping nothing to keeping all, with the correct and kept counts."""
    falling, found = np.sort(-score), np.sort(-score[correct])
    kept = np.searchsorted(falling, found, "right")
    kept = kept[(kept < len(score)) & (np.diff(kept, prepend=0) > 0)]
    above, below = -falling[kept - 1], -falling[kept]
    between = np.maximum(above / 2 + below / 2, np.nextafter(below, np.inf))
    return (
        np.concatenate([[np.nextafter(-falling[0], np.inf)], between, [-falling[-1]]]),
        np.concatenate([[0], np.searchsorted(found, -above, "right"), [len(found)]]),
        np.concatenate([[0], kept, [len(score)]]),
    )
