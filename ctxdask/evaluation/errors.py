"""Why a detection is wrong or an annotation not found: the six kinds of error of TIDE (Bolya et al. 2020)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints, kernel
from ctxdask.evaluation.matching import Assignment, assign, by_image, has_bit
from ctxdask.evaluation.overlaps import Overlaps
from ctxdask.scenes import Scenes

OUTCOMES = (
    "correct",
    "class",
    "location",
    "both",
    "duplicate",
    "background",
    "missed",
    "ignored",
    "unscored",
)
"""Stores hold places in this list, so it may only grow."""
CORRECT, CLASS, LOCATION, BOTH, DUPLICATE, BACKGROUND, MISSED, IGNORED, UNSCORED = range(len(OUTCOMES))
ERRORS = OUTCOMES[CLASS : MISSED + 1]

BACKGROUND_IOU = 0.1


@dataclass(frozen=True, eq=False)
class Diagnosis:
    outcome: Ints
    """For each candidate, its place in `OUTCOMES`."""
    annotation: Ints
    """The row of the annotation that it matches, or that its error is about; -1 for none."""
    iou: Floats
    """With that annotation; else 0."""
    truth_outcome: Ints
    """For each annotation: correct if it was found, ignored, missed, or the error made in its place."""
    candidate: Ints
    """The candidate that found it, or the best one that would with its class or location mended; else -1."""

    @staticmethod
    def of(scenes: Scenes, near: Overlaps, order: Ints, kept: Bools, found: Assignment) -> Diagnosis:
        """`near` is from `nearby`, and `found` from `assign` with this `order`."""
        truth = scenes.annotations.rows
        return Diagnosis(
            *_diagnose(
                order,
                scenes.candidates.rows.label,
                kept,
                found.annotation,
                has_bit(found.ignored, 0),
                (near.offsets, near.annotation, near.iou),
                truth.label,
                truth.crowd | truth.difficult,
            )
        )


def nearby(scenes: Scenes) -> Overlaps:
    return Overlaps.of(scenes, BACKGROUND_IOU, any_class=True)


def diagnose(scenes: Scenes, score: Floats | None = None, kept: Bools | None = None) -> Diagnosis:
    """What became of each candidate and annotation, at an IoU of 0.5.

    The kept candidates are matched first, and only they find annotations. The others are told what they would
    be if they were kept as well.

    Args:
        scenes: The annotations and detections.
        score: One for each candidate (default: the detector's). NaN leaves it unscored.
        kept: The candidates that count (default: all).
    """
    score = scenes.candidates.rows.score if score is None else score
    kept = np.ones(len(score), np.bool_) if kept is None else np.ascontiguousarray(kept)
    near, order = nearby(scenes), by_image(scenes, score, ~np.isnan(score))
    order = np.concatenate([order[kept[order]], order[~kept[order]]])
    return diagnose_in(scenes, near, near.matchable(scenes), order, kept)


def diagnose_in(scenes: Scenes, near: Overlaps, matchable: Overlaps, order: Ints, kept: Bools) -> Diagnosis:
    """`diagnose`, for a caller that has the overlaps and the order in which to match."""
    return Diagnosis.of(
        scenes, near, order, kept, assign(scenes, order, kept, matchable, range(1), most=None)
    )


def is_error(outcome: Ints) -> Bools:
    wrong: Bools = (outcome >= CLASS) & (outcome <= MISSED)
    return wrong


@kernel()
def _diagnose(
    order: Ints,
    label: Ints,
    kept: Bools,
    took: Ints,
    ignored: Bools,
    near: tuple[Ints, Ints, Floats],
    true_label: Ints,
    spared: Bools,
) -> tuple[Ints, Ints, Floats, Ints, Ints]:
    offsets, others, ious = near
    outcome, about = np.full(len(label), UNSCORED, np.int8), np.full(len(label), -1, np.int32)
    overlap = np.zeros(len(label), np.float32)
    truth_outcome, finder = np.empty(len(spared), np.int8), np.full(len(spared), -1, np.int32)
    for other in range(len(spared)):
        truth_outcome[other] = IGNORED if spared[other] else MISSED
    for candidate in order:
        same = rival = -1
        for pair in range(offsets[candidate], offsets[candidate + 1]):
            other = others[pair]
            if spared[other] or (took[candidate] >= 0 and other != took[candidate]):
                continue
            if true_label[other] == label[candidate]:
                same = pair if same < 0 or ious[pair] > ious[same] else same
            elif ious[pair] > BACKGROUND_IOU:
                rival = pair if rival < 0 or ious[pair] > ious[rival] else rival
        if took[candidate] >= 0:
            kind, pair = CORRECT, same
        elif same >= 0 and ious[same] <= 0.5:
            kind, pair = LOCATION, same
        elif rival >= 0 and ious[rival] >= 0.5:
            kind, pair = CLASS, rival
        elif same >= 0:
            kind, pair = DUPLICATE, same
        else:
            kind, pair = (BOTH if rival >= 0 else BACKGROUND), rival
        outcome[candidate] = IGNORED if ignored[candidate] else kind
        if pair < 0:
            continue
        other = others[pair]
        if not ignored[candidate]:
            about[candidate], overlap[candidate] = other, ious[pair]
        # A detection inside a crowd counts neither way, but mending it can still find an object.
        if kept[candidate] and (kind == CORRECT or (kind <= LOCATION and finder[other] < 0)):
            truth_outcome[other], finder[other] = kind, candidate
    return outcome, about, overlap, truth_outcome, finder
