"""Precision, recall, F2 and three kinds of AP, with paired bootstrap intervals over groups of images."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from ctxdask.arrays import Floats, Ints, Strings, kernel
from ctxdask.evaluation.matching import KEPT_BIT, VOC_BIT, Matches

RECALLS = np.linspace(0, 1, 101)
MEASURES = ("precision", "recall", "f2", "ap", "coco_ap", "voc_ap")


@dataclass(frozen=True)
class Scores:
    """Precision, recall and F2 are pooled. Each AP is a mean over the classes with truth, or else None."""

    precision: float
    recall: float
    f2: float
    ap: float | None
    """At IoU 0.5, by COCO's 101 points."""
    coco_ap: float | None
    """The mean over IoU 0.5 to 0.95."""
    voc_ap: float | None
    """At IoU 0.5, by VOC's matching and every point of the curve."""
    truths: int
    kept: int
    correct: int


@dataclass(frozen=True, eq=False)
class Measures:
    overall: Scores
    by_class: dict[str, Scores]
    curves: Floats
    """For each class of `by_class`, the precision at `RECALLS` and IoU 0.5; NaN without truth."""


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float


def f_beta(correct: Any, kept: Any, truths: Any, beta: float) -> Any:
    """Of counts or arrays of them; 0 where there is nothing to find and nothing is kept."""
    return (1 + beta**2) * correct / np.maximum(beta**2 * truths + kept, 1e-12)


def measure(matches: Matches, classes: Collection[str] | None = None) -> Measures:
    """Precision, recall, F2 and AP, overall and by class.

    Args:
        matches: From `match`. To measure one fold, index it by that fold's images.
        classes: The names of the classes to score; by default all.
    """
    ranking = _Ranking.of(matches, classes)
    totals, curves = ranking.totals(np.ones(len(matches), np.int64))
    by_class = {matches.classes[label]: _scores(totals[[label]]) for label in ranking.scored}
    return Measures(_scores(totals[ranking.scored]), by_class, curves[ranking.scored])


def bootstrap(
    matches: Matches,
    baseline: Matches | None = None,
    classes: Collection[str] | None = None,
    *,
    resamples: int = 400,
    confidence: float = 0.95,
) -> dict[str, Interval]:
    """A percentile interval around each measure that is defined, by resampling groups of images.

    Args:
        matches: From `match`.
        baseline: Other matches of the same images. If given, the intervals are of the paired gain over it.
        classes: The names of the classes to score; by default all.
        resamples: How many seeded resamples to draw.
        confidence: The share of the resamples that an interval covers.
    """
    values, draws = resample(matches, baseline, classes, resamples)
    tail = (1 - confidence) / 2
    intervals = {}
    for name, value, column in zip(MEASURES, values.tolist(), draws.T, strict=True):
        if not np.isnan(value):
            # Resamples lose rare classes, which shifts their AP. Only their spread is of use.
            low, middle, high = np.nanquantile(column, [tail, 0.5, 1 - tail]).tolist()
            least = 0.0 if baseline is None else -1.0
            intervals[name] = Interval(
                value, max(value - (middle - low), least), min(value + (high - middle), 1.0)
            )
    return intervals


def resample(
    matches: Matches, baseline: Matches | None, classes: Collection[str] | None, resamples: int
) -> tuple[Floats, Floats]:
    """The `MEASURES`, less the baseline's, and a row of them for each seeded resample of the groups."""
    if baseline is not None and not np.array_equal(np.sort(matches.name), np.sort(baseline.name)):
        raise ValueError("a paired interval needs the same images on both sides")
    rankings = [_Ranking.of(side, classes) for side in (matches, baseline) if side is not None]
    numbers: dict[str, int] = {}
    group = np.array([numbers.setdefault(unit, len(numbers)) for unit in rankings[0].unit.tolist()], np.int64)
    size = len(numbers)

    def estimate(copies: Ints) -> Floats:
        sides = [_scores(ranking.totals(copies[group])[0][ranking.scored]) for ranking in rankings]
        values = np.array([[getattr(side, name) for name in MEASURES] for side in sides], np.float64)
        difference: Floats = values[0] - values[1:].sum(axis=0)
        return difference

    rng = np.random.default_rng(0)
    draws = [estimate(np.bincount(rng.integers(size, size=size), minlength=size)) for _ in range(resamples)]
    return estimate(np.ones(size, np.int64)), np.array(draws)


# The columns of a table of totals, which has a row for each class.
_TRUTHS, _KEPT, _CORRECT, _AP, _COCO_AP, _VOC_AP = range(6)


def _scores(totals: Floats) -> Scores:
    truths, kept, correct = (int(totals[:, column].sum()) for column in (_TRUTHS, _KEPT, _CORRECT))
    present = totals[totals[:, _TRUTHS] > 0]
    ap, coco_ap, voc_ap = present[:, _AP:].mean(axis=0).tolist() if truths else (None, None, None)
    f2 = float(f_beta(correct, kept, truths, 2))
    return Scores(
        correct / max(kept, 1), correct / max(truths, 1), f2, ap, coco_ap, voc_ap, truths, kept, correct
    )


@dataclass(frozen=True, eq=False)
class _Ranking:
    """Outcomes sorted once, by class and then best first. Images are numbered in order of id."""

    scored: Ints
    offsets: Ints
    image: Ints
    correct: Ints
    ignored: Ints
    truth_label: Ints
    truth_image: Ints
    unit: Strings

    @staticmethod
    def of(matches: Matches, classes: Collection[str] | None) -> _Ranking:
        by_name = np.argsort(matches.name, kind="stable")
        ordered = matches[by_name[np.argsort(matches.tie_key[by_name], kind="stable")]]
        rows = ordered.outcomes.rows
        order = np.lexsort((-rows.score, rows.label))
        wanted = set(matches.classes if classes is None else classes)
        return _Ranking(
            np.flatnonzero([name in wanted for name in matches.classes]),
            np.searchsorted(rows.label[order], np.arange(len(matches.classes) + 1)),
            ordered.outcomes.owner[order],
            rows.correct[order],
            rows.ignored[order],
            ordered.truth.rows,
            ordered.truth.owner,
            ordered.unit,
        )

    def totals(self, copies: Ints) -> tuple[Floats, Floats]:
        """Totals and curves by class, with each image counted `copies` times."""
        truths = np.bincount(self.truth_label, copies[self.truth_image], len(self.offsets) - 1)
        return _totals(self.offsets, copies[self.image], self.correct, self.ignored, truths.astype(float))


@kernel()
def _totals(
    offsets: Ints, copies: Ints, correct: Ints, ignored: Ints, truths: Floats
) -> tuple[Floats, Floats]:
    totals = np.zeros((len(truths), 6))
    curves = np.full((len(truths), len(RECALLS)), np.nan)
    # Only true positives and ignored rows change a curve, and those are few.
    turns = np.empty(len(copies), np.int64)
    seen = np.empty(len(copies), np.int64)
    precision = np.empty(len(copies))
    found = np.empty(len(copies))
    for label in range(len(truths)):
        turn_count = everything = 0
        for row in range(offsets[label], offsets[label + 1]):
            everything += copies[row]
            if not ignored[row] >> KEPT_BIT:
                totals[label, _KEPT] += copies[row]
                totals[label, _CORRECT] += copies[row] * (correct[row] >> KEPT_BIT)
            if copies[row] and (correct[row] | ignored[row]) & ((1 << KEPT_BIT) - 1):
                turns[turn_count], seen[turn_count] = row, everything
                turn_count += 1
        totals[label, _TRUTHS] = truths[label]
        if truths[label] == 0:
            continue
        for level in range(VOC_BIT + 1):
            points = hits = skipped = 0
            for turn in range(turn_count):
                row = turns[turn]
                if ignored[row] >> level & 1:
                    skipped += copies[row]
                elif correct[row] >> level & 1:
                    hits += copies[row]
                    precision[points], found[points] = hits / (seen[turn] - skipped), hits / truths[label]
                    points += 1
            for point in range(points - 2, -1, -1):
                precision[point] = max(precision[point], precision[point + 1])
            if level == VOC_BIT:
                for point in range(points):
                    step = found[point] - (found[point - 1] if point else 0.0)
                    totals[label, _VOC_AP] += precision[point] * step
                continue
            point = 0
            for sample in range(len(RECALLS)):
                while point < points and found[point] < RECALLS[sample]:
                    point += 1
                value = precision[point] if point < points else 0.0
                totals[label, _COCO_AP] += value / len(RECALLS) / VOC_BIT
                if level == 0:
                    curves[label, sample] = value
                    totals[label, _AP] += value / len(RECALLS)
    return totals, curves
