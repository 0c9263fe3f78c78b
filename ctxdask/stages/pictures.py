"""Close-ups of the errors that the reports show: the worst of each kind, and those mended or caused."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from string import ascii_lowercase
from typing import Any, TypeVar

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints
from ctxdask.correction.explain import LEAST_EFFECT, Cause, explain
from ctxdask.evaluation.errors import CORRECT, Diagnosis, diagnose, is_error
from ctxdask.evaluation.tally import Case, Cases, Changes
from ctxdask.geometry import box_iou
from ctxdask.labelled import with_boxes
from ctxdask.model.labeller import Labeller
from ctxdask.report.cards import ChangeCard, ErrorCard, Reason
from ctxdask.report.close_up import Box, Frame, Tone
from ctxdask.runtime.parts import Part
from ctxdask.runtime.run import Run
from ctxdask.scenes import Labelling, Scenes
from ctxdask.stages.shards import Shard
from ctxdask.stages.solve import Plan
from ctxdask.stages.store import Labels

Card = TypeVar("Card")

MOST_MENDED, MOST_CAUSED = 8, 4
MOST_REASONS, LEAST_SHARE = 4, 0.15
"""A reason is shown if it has this share of the strongest one's effect."""
MOST_AROUND, MOST_IN_PLACE = 60, 3
NEAR, IN_PLACE = 0.1, 0.4
"""The IoU with an error from which another annotation, or another detection, is drawn with it."""

_Listed = tuple[str, Case]
"""With its kind."""


def worst_errors(run: Run, shards: Sequence[Shard], cases: Cases, most: int) -> list[ErrorCard]:
    listed = [(kind, case) for kind, own in cases.items() for case in own[:most]]
    return _by_shard(run, _draw_errors, shards, listed)


def changed_errors(
    run: Run, shards: Sequence[Shard], labels: Sequence[Part[Labels]], plan: Plan, changes: Changes
) -> tuple[list[ChangeCard], list[ChangeCard]]:
    """Errors that `learned` mended, and those that it caused."""
    mended = _varied(changes.mended_cases, changes.mended, MOST_MENDED)
    caused = _varied(changes.caused_cases, changes.caused, MOST_CAUSED)
    columns = [plan.columns.index((setting, False)) for setting in ("threshold", "learned")]
    models = {fold: model.labellers[0] for fold, model in plan.models.items()}
    cards = _by_shard(
        run, _draw_changes, list(zip(shards, labels, strict=True)), mended + caused, columns, models
    )
    # An error that gave way to another in its place is a poor example, and goes last.
    clear_first = sorted(
        cards[: len(mended)], key=lambda card: any(box.tone == "bad" for box in card.after.boxes)
    )
    return clear_first, cards[len(mended) :]


def _varied(cases: Cases, counts: Ints, most: int) -> list[_Listed]:
    """The worst of each kind in turn, the commonest kind first, and one an image."""
    by_kind = [[(kind, case) for case in own] for kind, own in cases.items()]
    turns = zip_longest(*(by_kind[kind] for kind in np.argsort(-counts.sum(axis=0), kind="stable")))
    by_image: dict[str, _Listed] = {}
    for listed in filter(None, chain.from_iterable(turns)):
        by_image.setdefault(listed[1].image, listed)
    return list(by_image.values())[:most]


def _by_shard(
    run: Run, draw: Callable[..., list[Card]], shards: Sequence[Any], listed: Sequence[_Listed], *shared: Any
) -> list[Card]:
    """A card for each case, with each shard loaded once."""
    numbers = sorted({case.shard for _, case in listed})
    jobs = [(shards[number], [one for one in listed if one[1].shard == number]) for number in numbers]
    drawn = dict(zip(numbers, map(iter, run.map("draw", draw, jobs, *shared)), strict=True))
    return [next(drawn[case.shard]) for _, case in listed]


def _window(frame: Frame, case: Case, wanted: Sequence[Box] = ()) -> Floats:
    """Around the detection, or else the missed object."""
    first, *other = (np.array(one.xyxy) for one in (case.detection, case.annotation) if one)
    return frame.window(first, [*other, *(box.xyxy for box in wanted)])


def _truth(case: Case) -> list[Box]:
    if case.annotation is None:
        return []
    alike = case.detection and case.detection.label == case.annotation.label
    return [
        Box(
            np.array(case.annotation.xyxy),
            "annotation" if alike else f"true {case.annotation.label}",
            "note",
            True,
        )
    ]


def _ious(boxes: Floats, case: Case) -> Floats:
    """Each box's best with the error's detection or annotation."""
    own = np.array([one.xyxy for one in (case.detection, case.annotation) if one])
    return np.array(
        [max(box_iou(boxes, one, own, other) for other in {0, len(own) - 1}) for one in range(len(boxes))]
    )


def _around(image: Scenes, case: Case, window: Floats, frame: Frame) -> list[Box]:
    """The other annotations, the nearest first. On a photograph, only those that overlap the error."""
    truth = image.annotations.rows
    near = np.argsort(np.abs((truth.xyxy - window).reshape(-1, 2, 2).sum(axis=1)).sum(axis=1), kind="stable")
    near = near[near != (case.annotation.place if case.annotation else -1)][:MOST_AROUND]
    if frame.photograph:
        near = near[_ious(truth.xyxy[near], case) > NEAR][:MOST_IN_PLACE]
    return [Box(truth.xyxy[one], image.classes[truth.label[one]]) for one in near]


def _detection(image: Scenes, one: int, tone: Tone | None) -> Box:
    """With no tone, it was dropped."""
    rows, found = image.candidates.rows, image.detections.rows
    score = f"{rows.score[one]:.2g}" if 0 < rows.score[one] < 0.01 else f"{rows.score[one]:.2f}"
    text = f"{'dropped: ' * (not tone)}{image.classes[rows.label[one]]} {score}"
    return Box(found.xyxy[found.candidates.owner[one]], text, tone or "plain", not tone)


def _draw_errors(job: tuple[Shard, Sequence[_Listed]]) -> list[ErrorCard]:
    scenes, cards = job[0].load(), []
    for kind, case in job[1]:
        image, frame = scenes[case.row : case.row + 1], Frame.of(scenes, case.row)
        boxes = [*([_detection(image, case.detection.place, "bad")] if case.detection else []), *_truth(case)]
        if kind in ("duplicate", "missed") and case.annotation:
            # What found the object first, or what would have found it with a lower cut.
            uncut, place = diagnose(image), case.annotation.place
            best = int(uncut.candidate[place]) if uncut.truth_outcome[place] == CORRECT else -1
            boxes += [_detection(image, best, "good" if case.detection else None)] if best >= 0 else []
        boxes += _around(image, case, window := _window(frame, case), frame)
        cards.append(ErrorCard(kind, case, frame.crop(window, boxes), frame.scene(window, boxes)))
    return cards


@dataclass(frozen=True, eq=False)
class _Side:
    """One image as a setting leaves it."""

    image: Scenes
    kept: Bools
    diagnosis: Diagnosis

    @staticmethod
    def of(image: Scenes, labelling: Labelling) -> "_Side":
        image = with_boxes(image, labelling.data).with_scores(labelling.score)
        return _Side(image, labelling.kept, diagnose(image, kept=labelling.kept))

    def boxes(self, subject: int, case: Case) -> list[Box]:
        """The detection in question, kept or not, those that are kept in its place, and the annotation."""
        found, others = self.image.detections.rows, np.setdiff1d(np.flatnonzero(self.kept), [subject])
        overlap = _ious(found.xyxy[found.candidates.owner[others]], case)
        others = others[np.argsort(-overlap, kind="stable")[: min((overlap > IN_PLACE).sum(), MOST_IN_PLACE)]]
        shown = others if np.isnan(self.image.candidates.rows.score[subject]) else [subject, *others]
        return [*(_detection(self.image, one, self._tone(one)) for one in shown), *_truth(case)]

    def _tone(self, one: int) -> Tone | None:
        outcome = self.diagnosis.outcome[one]
        return (
            ("good" if outcome == CORRECT else "bad" if is_error(outcome) else "plain")
            if self.kept[one]
            else None
        )


def _draw_changes(
    job: tuple[tuple[Shard, Part[Labels]], Sequence[_Listed]],
    columns: Sequence[int],
    models: Mapping[int, Part[Labeller]],
) -> list[ChangeCard]:
    (shard, part), cards = job[0], []
    labels, given = part.load(), shard.load()
    whole = labels.scenes(shard)
    for kind, case in job[1]:
        images, frame = np.array([case.row]), Frame.of(whole, case.row)
        image, rows = whole[images], whole.candidates.row_index(images)
        sides = [_Side.of(image, labels.labelling(column, rows, images)) for column in columns]
        finders = [
            int(side.diagnosis.candidate[one.place]) for one in [case.annotation] if one for side in sides
        ]
        subject = case.detection.place if case.detection else max(finders)
        verdict, causes = _why(models[labels.fold[case.row]].load(), given[images], sides, subject)
        reasons, pointed = _lettered(causes)
        window = _window(frame, case, pointed[: len(causes[0].boxes) if causes else 0])
        around = [] if frame.photograph else _around(image, case, window, frame)
        before, after = (side.boxes(subject, case) for side in sides)
        after += [*pointed, *(box._replace(text="") for box in around)]
        views = frame.crop(window, before + around), frame.crop(window, after), frame.scene(window, after)
        cards.append(ChangeCard(kind, case, *views, verdict, reasons))
    return cards


def _why(labeller: Labeller, given: Scenes, sides: Sequence[_Side], subject: int) -> tuple[str, list[Cause]]:
    """What `learned` did with the candidate, and the main causes of its score."""
    score = sides[1].image.candidates.rows.score
    if np.isnan(score[subject]):
        return "The box was fused with a surer one", []
    if all(side.kept[subject] for side in sides):
        was, now = (side.diagnosis.iou[subject] for side in sides)
        if (was >= 0.5) != (now >= 0.5):
            return f"The box was moved, from an IoU of {was:.3f} to {now:.3f}", []
        return "The box is kept on both sides, and another's claim on its object changed", []
    assert labeller.learned is not None
    given = given.without_scene_types().framed_by_detections()
    # The model numbers only its own rows, and another setting may have proposed more.
    own = np.array([np.count_nonzero(~np.isnan(score[:subject]))])
    [why] = explain(labeller.learned, labeller.fusion.fuse(given) if labeller.fusion else given, own)
    least = max([LEAST_EFFECT, *(LEAST_SHARE * abs(cause.effect) for cause in why.causes)])
    changed = why.instead_of is not None
    told = [one for one in why.causes if abs(one.effect) >= least or (changed and one is why.causes[0])]
    calibration = Cause("the detector's score, once calibrated, is on this side of the cut", 0)
    decisive = changed or sum(one.effect for one in told) * (1 if why.kept else -1) > 0
    return why.verdict, (told if decisive else [calibration, *told])[:MOST_REASONS]


def _lettered(causes: Sequence[Cause]) -> tuple[list[Reason], list[Box]]:
    """Each box that a cause points at gets a letter, in the picture and beside the cause."""
    letters: dict[tuple[float, ...], str] = {}
    reasons = [
        Reason(
            one.words,
            one.effect,
            [letters.setdefault(box, ascii_lowercase[len(letters)]) for box in one.boxes],
        )
        for one in causes
    ]
    return reasons, [Box(np.array(xyxy), letter, "accent", cited=True) for xyxy, letter in letters.items()]
