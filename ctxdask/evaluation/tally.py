"""Counts of errors at one cut, and the worst cases of each kind. All of it adds over shards."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints
from ctxdask.evaluation.errors import CLASS, CORRECT, ERRORS, IGNORED, MISSED, OUTCOMES, Diagnosis, is_error
from ctxdask.scenes import Scenes

MOST_CASES = 12
SCORE_BINS = 10
SCORE_STEPS = 1_000_000
"""Scores are summed as whole numbers of these steps, so that the order of shards cannot matter."""


class Box(NamedTuple):
    label: str
    xyxy: tuple[float, ...]
    place: int
    """Among its image's candidates, or annotations."""


class Case(NamedTuple):
    """One error. A missed object has no detection, and a detection on the background no annotation."""

    severity: float
    """The detection's score, or the share of the picture that a missed object covers."""
    image: str
    shard: int
    row: int
    detection: Box | None
    annotation: Box | None
    iou: float


class Cases(dict[str, list[Case]]):
    """The worst of each kind of error, worst first, and one an image at most."""

    def __add__(self, other: Cases) -> Cases:
        both = {kind: [*self.get(kind, ()), *other.get(kind, ())] for kind in ERRORS}
        return Cases(
            {
                kind: sorted(own, key=lambda case: (-case.severity, case.image))[:MOST_CASES]
                for kind, own in both.items()
            }
        )


@dataclass(frozen=True, eq=False)
class Judged:
    """A batch's detections at one cut."""

    scenes: Scenes
    score: Floats
    kept: Bools
    diagnosis: Diagnosis
    """Of the kept candidates alone."""
    uncut: Ints
    """The outcome of each candidate as AP sees it."""
    scored: Bools
    """For each class, whether it counts."""

    @property
    def right(self) -> Bools:
        return self._counted & np.equal(self.diagnosis.outcome, CORRECT)

    @cached_property
    def wrong(self) -> Bools:
        """The false positives."""
        return self._counted & is_error(self.diagnosis.outcome)

    @property
    def _counted(self) -> Bools:
        return self.kept & self.scored[self.scenes.candidates.rows.label]

    @property
    def missed(self) -> Bools:
        counted: Bools = self.scored[self.scenes.annotations.rows.label]
        return counted & np.equal(self.diagnosis.truth_outcome, MISSED)

    def counts(self, wrong: Bools, missed: Bools) -> Ints:
        """(classes, `ERRORS`) of some false positives, by the class given, and of some missed objects."""
        scenes, shape = self.scenes, (len(self.scenes.classes), len(ERRORS))
        label = np.concatenate([scenes.candidates.rows.label[wrong], scenes.annotations.rows.label[missed]])
        kind = np.concatenate([self.diagnosis.outcome[wrong], self.diagnosis.truth_outcome[missed]]) - CLASS
        return np.bincount(label * shape[1] + kind, minlength=shape[0] * shape[1]).reshape(shape)

    def cases(self, wrong: Bools, missed: Bools, shard: int, rows: Ints) -> Cases:
        """The worst among them. `rows` gives each image's row in its shard."""
        scenes, diagnosis = self.scenes, self.diagnosis
        truth, candidates, found = scenes.annotations, scenes.candidates, scenes.detections.rows
        frame = scenes.images.width.astype(np.float64) * scenes.images.height
        share = np.prod(truth.rows.xyxy[:, 2:] - truth.rows.xyxy[:, :2], axis=1) / frame[truth.owner]
        name_order = np.argsort(np.argsort(scenes.images.name))

        def box(objects: Any, row: int, xyxy: Floats) -> Box:
            place = int(row - objects.offsets[objects.owner[row]])
            return Box(scenes.classes[objects.rows.label[row]], tuple(xyxy.tolist()), place)

        def case(severity: float, image: int, one: int, other: int) -> Case:
            return Case(
                float(severity),
                str(scenes.images.name[image]),
                shard,
                int(rows[image]),
                box(candidates, one, found.xyxy[found.candidates.owner[one]]) if one >= 0 else None,
                box(truth, other, truth.rows.xyxy[other]) if other >= 0 else None,
                float(diagnosis.iou[one]) if one >= 0 else 0.0,
            )

        def worst(marked: Bools, severity: Floats, owner: Ints) -> Sequence[int]:
            own = np.flatnonzero(marked)
            own = own[np.lexsort((name_order[owner[own]], -severity[own]))]
            return list(own[np.sort(np.unique(owner[own], return_index=True)[1])[:MOST_CASES]])

        cases = Cases()
        for kind in range(CLASS, MISSED):
            cases[OUTCOMES[kind]] = [
                case(self.score[one], candidates.owner[one], one, diagnosis.annotation[one])
                for one in worst(wrong & (diagnosis.outcome == kind), self.score, candidates.owner)
            ]
        cases["missed"] = [
            case(share[one], truth.owner[one], -1, one) for one in worst(missed, share, truth.owner)
        ]
        return cases


@dataclass(frozen=True, eq=False)
class Summed:
    """Base of dataclasses that add field by field."""

    def __add__(self, other: Self) -> Self:
        return type(self)(*(getattr(self, one.name) + getattr(other, one.name) for one in fields(self)))


@dataclass(frozen=True, eq=False)
class Tally(Summed):
    errors: Ints
    """(classes, `ERRORS`)"""
    confusion: Counter[int]
    """By `true * (classes + 1) + predicted`. The last label stands for no object, or no detection."""
    calibration: Ints
    """(3, 2, `SCORE_BINS`): detections, correct ones and summed scores, of those dropped and those kept."""
    margins: int
    """Scores outside [0, 1], which are no probabilities."""
    masks: Ints
    """(2, 2): detections and annotations, without a mask and with one."""
    cases: Cases = field(default_factory=Cases)

    @staticmethod
    def of(judged: Judged, cases: Cases) -> Tally:
        scenes, outcome = judged.scenes, np.where(judged.kept, judged.diagnosis.outcome, judged.uncut)
        counted = (outcome < IGNORED) & judged.scored[scenes.candidates.rows.label]
        score = judged.score[counted]
        clipped = np.clip(score, 0, 1)
        cell = (
            np.minimum(clipped * SCORE_BINS, SCORE_BINS - 1).astype(np.int64)
            + SCORE_BINS * judged.kept[counted]
        )
        sums = [
            np.bincount(cell, weights, 2 * SCORE_BINS)
            for weights in (None, outcome[counted] == CORRECT, np.rint(clipped * SCORE_STEPS))
        ]
        masked = [
            (len(own), np.count_nonzero(own.masks.counts))
            for own in (scenes.detections.rows, scenes.annotations.rows)
        ]
        return Tally(
            judged.counts(judged.wrong, judged.missed),
            _confusion(judged, judged.kept & counted),
            np.array(sums, np.int64).reshape(3, 2, SCORE_BINS),
            int(np.count_nonzero(clipped != score)),
            np.array([[total - own, own] for total, own in masked]),
            cases,
        )


def _confusion(judged: Judged, counted: Bools) -> Counter[int]:
    """Each kept detection and each annotation is counted once: a wrong class is paired with its object."""
    diagnosis, true_label = judged.diagnosis, judged.scenes.annotations.rows.label
    nothing, rows = len(judged.scored), np.flatnonzero(counted)
    unpaired = (
        (diagnosis.truth_outcome != CORRECT)
        & (diagnosis.truth_outcome != IGNORED)
        & judged.scored[true_label]
    )
    confused = rows[diagnosis.outcome[rows] == CLASS]
    confused = confused[unpaired[diagnosis.annotation[confused]]]
    confused = confused[np.argsort(-judged.score[confused], kind="stable")]
    objects, first = np.unique(diagnosis.annotation[confused], return_index=True)
    unpaired[objects] = False
    label = judged.scenes.candidates.rows.label[rows].astype(np.int64)
    true = np.where(diagnosis.outcome[rows] == CORRECT, label, nothing)
    true[np.searchsorted(rows, confused[first])] = true_label[objects]
    cells = np.concatenate(
        [true * (nothing + 1) + label, true_label[unpaired].astype(np.int64) * (nothing + 1) + nothing]
    )
    distinct, counts = np.unique(cells, return_counts=True)
    return Counter(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))


@dataclass(frozen=True, eq=False)
class Changes(Summed):
    """Between two answers for the same candidates. An error that changed its kind is in neither count."""

    mended: Ints
    """(classes, `ERRORS`): false positives now dropped or correct, and missed objects now found."""
    caused: Ints
    mended_cases: Cases
    caused_cases: Cases

    @staticmethod
    def of(before: Judged, after: Judged, shard: int, rows: Ints) -> Changes:
        gone, new = before.wrong & ~after.wrong, after.wrong & ~before.wrong
        # One false positive that takes another's place, on the same object or box, is no change.
        detection = before.scenes.detections.rows.candidates.owner
        places = [
            np.where(side.diagnosis.annotation >= 0, side.diagnosis.annotation, -1 - detection)[own]
            for side, own in ((before, gone), (after, new))
        ]
        for own, same in zip(
            (gone, new), np.intersect1d(places[0], places[1], return_indices=True)[1:], strict=True
        ):
            own[np.flatnonzero(own)[same]] = False
        mended = gone, before.missed & (after.diagnosis.truth_outcome == CORRECT)
        caused = new, after.missed & (before.diagnosis.truth_outcome == CORRECT)
        return Changes(
            before.counts(*mended),
            after.counts(*caused),
            before.cases(*mended, shard, rows),
            after.cases(*caused, shard, rows),
        )
