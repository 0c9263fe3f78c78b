"""Precision, recall, F2 and three kinds of AP, with paired bootstrap intervals over groups of images."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints
from ctxdask.evaluation.matching import KEPT_BIT, VOC_BIT, Matches
from ctxdask.evaluation.ranking import RECALLS as RECALLS
from ctxdask.evaluation.ranking import Question, Ranked, in_id_order

MEASURES = ("precision", "recall", "f2", "ap", "coco_ap", "voc_ap")
_CELLS_AT_ONCE = 1 << 17
"""Classes times weightings. Each takes about 600 bytes while AP is summed."""
RESAMPLES = 400

ONE_LEVEL = np.ones((1, 1))
_AP_LEVELS = np.array([np.eye(VOC_BIT + 1)[0], [1 / VOC_BIT] * VOC_BIT + [0], np.eye(VOC_BIT + 1)[VOC_BIT]])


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


def scored_classes(names: Sequence[str], classes: Collection[str] | None) -> Bools:
    """Which of the names are among `classes`; with None, all."""
    return np.array([classes is None or name in classes for name in names], np.bool_)


def measure(matches: Matches, classes: Collection[str] | None = None) -> Measures:
    """Precision, recall, F2 and AP, overall and by class.

    Args:
        matches: From `match`. To measure one fold, index it by that fold's images.
        classes: The names of the classes to score; by default all.
    """
    ranked = Ranked.of(matches, np.zeros(len(matches), np.int64))
    return Totals.of(ranked, np.ones((1, 1), np.uint8), classes).measures()


def bootstrap(
    matches: Matches,
    baseline: Matches | None = None,
    classes: Collection[str] | None = None,
    *,
    resamples: int = RESAMPLES,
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
    return intervals(resample(matches, baseline, classes, resamples), baseline is not None, confidence)


def resample(
    matches: Matches, baseline: Matches | None, classes: Collection[str] | None, resamples: int
) -> Floats:
    """A row of the `MEASURES`, less the baseline's: first as they are, then for each seeded resample."""
    if baseline is not None and not np.array_equal(np.sort(matches.name), np.sort(baseline.name)):
        raise ValueError("a paired interval needs the same images on both sides")
    units, unit = number_units(matches)
    weights = resampling(len(units), resamples)
    values = Totals.of(Ranked.of(matches, unit), weights, classes).values()
    if baseline is not None:
        values -= Totals.of(Ranked.of(baseline, number_units(baseline)[1]), weights, classes).values()
    return values


def number_units(matches: Matches) -> tuple[list[str], Ints]:
    """The names of the groups, in the order of their images' ids, and each image's place among them."""
    names = list(dict.fromkeys(matches.unit[in_id_order(matches)].tolist()))
    numbers = {name: number for number, name in enumerate(names)}
    return names, np.array([numbers[name] for name in matches.unit.tolist()], np.int32)


def resampling(units: int, resamples: int) -> Ints:
    """(units, 1 + resamples): how often each unit counts, as it is and then in each seeded resample."""
    rng, weights = np.random.default_rng(0), np.ones((1 + resamples, units), np.uint8)
    for row in weights[1:]:
        row[:] = np.bincount(rng.integers(units, size=units), minlength=units)
    return np.ascontiguousarray(weights.T)


def intervals(values: Floats, paired: bool, confidence: float = 0.95) -> dict[str, Interval]:
    """For each measure that is defined, from rows such as `resample` gives."""
    tail, least, found = (1 - confidence) / 2, -1.0 if paired else 0.0, {}
    for name, value, draws in zip(MEASURES, values[0].tolist(), values[1:].T, strict=True):
        if not np.isnan(value) and len(draws := draws[~np.isnan(draws)]):
            # Resamples lose rare classes, which shifts their AP. Only their spread is of use.
            low, middle, high = np.quantile(draws, [tail, 0.5, 1 - tail]).tolist()
            found[name] = Interval(
                value, max(value - (middle - low), least), min(value + (high - middle), 1.0)
            )
    return found


@dataclass(frozen=True, eq=False)
class Totals:
    """What the measures are made of, for each class and each weighting of the images."""

    classes: tuple[str, ...]
    counts: Floats
    """(classes, 3, weightings): annotations, kept detections, and correct ones."""
    aps: Floats
    """(classes, 3, weightings): `ap`, `coco_ap` and `voc_ap`."""
    curves: Floats

    @staticmethod
    def of(ranked: Ranked, weights: Ints, classes: Collection[str] | None = None) -> Totals:
        """`weights` is (units, weightings). `classes` are the names of those to score; by default all."""
        if weights.shape[1] > (most := max(_CELLS_AT_ONCE // max(len(ranked.classes), 1), 1)):
            first, rest = (Totals.of(ranked, own.copy(), classes) for own in np.hsplit(weights, [most]))
            return replace(
                first, counts=np.dstack([first.counts, rest.counts]), aps=np.dstack([first.aps, rest.aps])
            )
        truths = ranked.truths(weights)
        kept, areas = ranked.answer(
            [Question(KEPT_BIT, ONE_LEVEL, weights, truths), Question(0, _AP_LEVELS, weights, truths)]
        )
        scored = np.flatnonzero(scored_classes(ranked.classes, classes))
        return Totals(
            tuple(ranked.classes[label] for label in scored),
            np.stack([truths, kept.counted[:, 0], kept.correct[:, 0]], axis=1)[scored],
            areas.ap[scored],
            np.where(truths[:, :1] > 0, areas.curves, np.nan)[scored],
        )

    def values(self, labels: Sequence[int] | slice = slice(None)) -> Floats:
        """(weightings, `MEASURES`) over some of the classes. AP is NaN where they have no annotations."""
        return _values(
            self.counts[labels].sum(axis=0), self.aps[labels].sum(axis=0), self._present[labels].sum(0)
        )

    def overall(self, weighting: int = 0) -> Scores:
        return _scores(self.values()[weighting], self.counts[:, :, weighting].sum(axis=0))

    def measures(self) -> Measures:
        """Under the first weighting."""
        counts = self.counts[:, :, 0]
        by_class = map(_scores, _values(counts.T, self.aps[:, :, 0].T, self._present[:, 0]), counts)
        return Measures(self.overall(), dict(zip(self.classes, by_class, strict=True)), self.curves)

    @cached_property
    def _present(self) -> Bools:
        return self.counts[:, 0] > 0


def _values(counts: Floats, aps: Floats, classes: Any) -> Floats:
    truths, kept, correct = counts
    pooled = correct / np.maximum(kept, 1), correct / np.maximum(truths, 1), f_beta(correct, kept, truths, 2)
    return np.column_stack([*pooled, *np.minimum(aps / np.where(classes, classes, np.nan), 1)])


def _scores(values: Floats, counts: Floats) -> Scores:
    measures: list[Any] = [None if math.isnan(value) else value for value in values.tolist()]
    return Scores(*measures, *map(int, counts.tolist()))
