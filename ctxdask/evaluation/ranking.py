"""The area under each class's precision-recall curve, from a ranking that may lie in many slices.

A slice needs only the counts above it and the best precision below it. So the result is
exact however the ranking is cut, and no process holds more than a slice.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ctxdask.arrays import Floats, Ints, kernel
from ctxdask.evaluation.matching import VOC_BIT, Matches, best_first

RECALLS = np.linspace(0, 1, 101)


@dataclass(frozen=True, eq=False)
class Ranking:
    """Outcomes by class, then best first, then by image id."""

    first: int
    """The class of the first list."""
    offsets: Ints
    unit: Ints
    """The row of the weights that says how often the outcome counts."""
    correct: Ints
    ignored: Ints
    truth_label: Ints
    truth_unit: Ints

    @staticmethod
    def of(matches: Matches, unit: Ints) -> Ranking:
        """`unit` is given for each image."""
        outcomes, images = matches.outcomes, in_id_order(matches)
        by_id = outcomes.row_index(images)
        order = by_id[best_first(outcomes.rows.label[by_id], outcomes.rows.score[by_id])]
        rows, truth, units = outcomes.rows, matches.truth, np.repeat(unit, outcomes.counts)
        columns = [column[order] for column in (rows.label, units, rows.correct, rows.ignored)]
        return Ranking.in_order(*columns, *[truth.rows, unit[truth.owner]])

    @staticmethod
    def in_order(
        label: Ints, unit: Ints, correct: Ints, ignored: Ints, truth_label: Ints, truth_unit: Ints
    ) -> Ranking:
        first, last = (int(label[0]), int(label[-1])) if len(label) else (0, -1)
        return Ranking(
            first,
            np.searchsorted(label, np.arange(first, last + 2, dtype=label.dtype)),
            unit.astype(np.int32, copy=False),
            correct.astype(np.int64, copy=False),
            ignored.astype(np.int64, copy=False),
            truth_label.astype(np.int32, copy=False),
            truth_unit.astype(np.int32, copy=False),
        )

    @property
    def labels(self) -> slice:
        return slice(self.first, self.first + len(self.offsets) - 1)


def in_id_order(matches: Matches) -> Ints:
    by_name = np.argsort(matches.name, kind="stable")
    return by_name[np.argsort(matches.tie_key[by_name], kind="stable")]


class Question(NamedTuple):
    first_level: int
    mix: Floats
    """(answers, levels): each answer is a weighted sum over the bits from `first_level` on."""
    weights: Ints
    """(units, weightings), uint8: how often each unit counts, as in a resample or a fold."""
    truths: Floats
    """(classes, weightings)"""


class Answer(NamedTuple):
    """The first three are (classes, answers, weightings)."""

    correct: Floats
    counted: Floats
    ap: Floats
    """By every point of the curve at `VOC_BIT`, and else by `RECALLS`."""
    curves: Floats
    """(classes, `RECALLS`): the precision at the first level and weighting."""


Slice = Callable[[], Ranking]


class _Edge(NamedTuple):
    """What some slices hold of the class at one of their ends, for each question."""

    label: int
    values: list[Floats]

    def of(self, label: int, questions: int) -> Sequence[Floats | float]:
        return self.values if self.values and label == self.label else [0.0] * questions


_NO_EDGE = _Edge(-1, [])


def _in_turn(function: Callable[..., Any], items: Sequence[Any], *shared: Any) -> list[Any]:
    return [function(item, *shared) for item in items]


@dataclass(frozen=True, eq=False)
class Ranked:
    """A whole ranking: its slices in order, and a way to run a function on each."""

    classes: tuple[str, ...]
    slices: Sequence[Slice]
    map: Callable[..., list[Any]] = _in_turn

    @staticmethod
    def of(matches: Matches, unit: Ints) -> Ranked:
        ranking = Ranking.of(matches, unit)
        return Ranked(matches.classes, [lambda: ranking])

    def truths(self, weights: Ints) -> Floats:
        """(classes, weightings): the annotations that count."""
        total: Floats = np.sum(self.map(_truths_in, self.slices, weights, len(self.classes)), axis=0)
        return total

    def answer(self, questions: Sequence[Question]) -> list[Answer]:
        above = below = [_NO_EDGE] * len(self.slices)
        if len(self.slices) > 1:
            above = _carried(self.map(_last_counts, self.slices, questions), np.add)
            best = self.map(_first_best, list(zip(self.slices, above, strict=True)), questions)
            below = _carried(best[::-1], np.maximum)[::-1]
        found = self.map(_answers, list(zip(self.slices, above, below, strict=True)), questions)
        size = len(self.classes)
        whole = [Answer(*(np.zeros((size, *one.shape[1:])) for one in own)) for own in found[0][1]]
        for labels, answers in found:
            for total, own in zip(whole, answers, strict=True):
                for column, values in zip(total, own, strict=True):
                    column[labels] += values
        return whole


def _carried(edges: Sequence[_Edge], merge: Callable[[Floats, Floats], Floats]) -> list[_Edge]:
    """For each slice, what the slices before it found of the class in which they ended."""
    carried = [_NO_EDGE]
    for own in edges[:-1]:
        if own.label == carried[-1].label:
            own = _Edge(own.label, list(map(merge, own.values, carried[-1].values)))
        carried.append(own if own.values else carried[-1])
    return carried


def _truths_in(load: Slice, weights: Ints, classes: int) -> Floats:
    ranking = load()
    return _weighted_counts(ranking.truth_label, ranking.truth_unit, weights, classes)


def _last_counts(load: Slice, questions: Sequence[Question]) -> _Edge:
    if not len((ranking := load()).unit):
        return _NO_EDGE
    return _Edge(
        ranking.labels.stop - 1, [_count(*_rows(ranking, slice(-2, None), one))[0] for one in questions]
    )


def _first_best(job: tuple[Slice, _Edge], questions: Sequence[Question]) -> _Edge:
    if not len((ranking := job[0]()).unit):
        return _NO_EDGE
    asked = zip(questions, job[1].of(ranking.first, len(questions)), strict=True)
    return _Edge(ranking.first, [_sweep(ranking, slice(2), *one, 0.0)[1][0] for one in asked])


def _answers(job: tuple[Slice, _Edge, _Edge], questions: Sequence[Question]) -> tuple[slice, list[Answer]]:
    ranking, count = job[0](), len(questions)
    asked = zip(
        questions, job[1].of(ranking.first, count), job[2].of(ranking.labels.stop - 1, count), strict=True
    )
    return ranking.labels, [_sweep(ranking, slice(None), *one)[0] for one in asked]


def _rows(ranking: Ranking, lists: slice, question: Question) -> tuple[_Rows, int, int, Ints]:
    rows = ranking.offsets[lists], ranking.unit, ranking.correct, ranking.ignored
    return rows, question.first_level, question.mix.shape[1], question.weights


def _sweep(
    ranking: Ranking, lists: slice, question: Question, above: Floats | float, below: Floats | float
) -> tuple[Answer, Floats]:
    """Also each class's best precision, by level and weighting."""
    rows = _rows(ranking, lists, question)
    counts = _count(*rows)
    correct, counted = question.mix @ counts[:, 0], question.mix @ counts[:, 1]
    best = np.zeros_like(counts[:, 0])
    counts[:1] += above
    best[-1:] = below
    areas, curves = _integrate(*rows, counts, best, np.ascontiguousarray(question.truths[ranking.labels]))
    return Answer(correct, counted, question.mix @ areas, curves), best


# The kernels' inner loops run over the weightings, which the processor does several at a time. Where there is
# one, its `plain` count is kept `alone`, in a register.
_Rows = tuple[Ints, Ints, Ints, Ints]


@kernel()
def _weighted_counts(label: Ints, unit: Ints, weights: Ints, classes: int) -> Floats:
    counts = np.zeros((classes, weights.shape[1]))
    for row in range(len(label)):
        _add(counts, label[row], weights, unit[row], 1.0)
    return counts


@kernel(forceinline=True)
def _add(totals: Floats, total: int, weights: Ints, unit: int, sign: float) -> None:
    for lane in range(weights.shape[1]):
        totals[total, lane] += sign * weights[unit, lane]


@kernel()
def _count(rows: _Rows, first_level: int, levels: int, weights: Ints) -> Floats:
    """(classes, 2, levels, weightings): the correct outcomes, and all that are not ignored."""
    offsets, unit, correct, ignored = rows
    every, lanes = (1 << levels) - 1, weights.shape[1]
    counts = np.zeros((len(offsets) - 1, 2, levels, weights.shape[1]))
    for label in range(len(offsets) - 1):
        hits, counted = counts[label, 0], counts[label, 1]
        # Most outcomes are wrong at every level, and are counted once for all.
        plain, alone = np.zeros((1, lanes)), 0
        for row in range(offsets[label], offsets[label + 1]):
            skipped = ignored[row] >> first_level & every
            right, counts_at_all = correct[row] >> first_level & every & ~skipped, skipped != every
            if lanes == 1:
                alone += weights[unit[row], 0] * counts_at_all
            elif counts_at_all:
                _add(plain, 0, weights, unit[row], 1.0)
            if not right | skipped * counts_at_all:
                continue
            for level in range(levels):
                if right >> level & 1:
                    _add(hits, level, weights, unit[row], 1.0)
                elif skipped >> level & 1:
                    _add(counted, level, weights, unit[row], -1.0)
        counted += plain + alone
    return counts


@kernel(forceinline=True)
def _points(hits: float, truths: float) -> float:
    """How many of `RECALLS` are reached, with the very roundings of pycocotools."""
    recall = hits / truths
    nearest = np.floor(recall * 100 + 0.5)
    reached: float = (nearest + (nearest * 0.01 <= recall)) * (hits > 0)
    return reached


@kernel()
def _integrate(
    rows: _Rows, first_level: int, levels: int, weights: Ints, counts: Floats, best: Floats, truths: Floats
) -> tuple[Floats, Floats]:
    """Walk up from the worst outcome, counting `counts` down and keeping the `best` precision so far."""
    offsets, unit, correct, ignored = rows
    every, lanes = (1 << levels) - 1, weights.shape[1]
    areas, curves = np.zeros_like(best), np.zeros((len(offsets) - 1, len(RECALLS)))
    for label in range(len(offsets) - 1):
        hits, counted, top, area = counts[label, 0], counts[label, 1], best[label], areas[label]
        wanted, plain, alone = np.maximum(truths[label], 1.0), np.zeros((1, lanes)), 0
        for row in range(offsets[label + 1] - 1, offsets[label] - 1, -1):
            skipped, own = ignored[row] >> first_level & every, unit[row]
            right, counts_at_all = correct[row] >> first_level & every & ~skipped, skipped != every
            for level in range(levels if right | skipped * counts_at_all else 0):
                if skipped >> level & 1:
                    _add(counted, level, weights, own, 1.0)
                if not right >> level & 1:
                    continue
                for lane in range(lanes):
                    precision = hits[level, lane] / max(counted[level, lane] - plain[0, lane] - alone, 1.0)
                    top[level, lane] = max(top[level, lane], precision)
                if first_level + level == VOC_BIT:
                    for lane in range(lanes):
                        area[level, lane] += top[level, lane] * weights[own, lane] / wanted[lane]
                else:
                    for lane in range(lanes):
                        after, before = hits[level, lane], hits[level, lane] - weights[own, lane]
                        points = _points(after, wanted[lane]) - _points(before, wanted[lane])
                        area[level, lane] += top[level, lane] * points * (1 / len(RECALLS))
                if level == 0:
                    before = _points(hits[0, 0] - weights[own, 0], wanted[0])
                    for point in range(int(before), min(int(_points(hits[0, 0], wanted[0])), len(RECALLS))):
                        curves[label, point] = top[0, 0]
                _add(hits, level, weights, own, -1.0)
            if lanes == 1:
                alone += weights[own, 0] * counts_at_all
            elif counts_at_all:
                _add(plain, 0, weights, own, 1.0)
    return areas, curves
