"""What became of each candidate and annotation under a setting, as the store's variables."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints
from ctxdask.evaluation.errors import CORRECT, UNSCORED, diagnose
from ctxdask.labelled import with_boxes
from ctxdask.named_columns import Data
from ctxdask.scenes import Scenes
from ctxdask.store.columns import Columns

DETECTOR = "detector"
"""In place of a setting: each detection has its likeliest class, and the detector's own score."""

STORED = (DETECTOR, "threshold", "learned")
"""A query works out those of the thesis's many settings, which would multiply the size of a store."""

CANDIDATE_VARIABLES = ("outcome_of_candidate", "outcome_annotation", "outcome_iou")
ANNOTATION_VARIABLES = ("outcome_of_annotation", "outcome_finder_score")


class Verdict(NamedTuple):
    score: Floats
    kept: Bools
    data: Data
    scored: Bools
    """For each image."""


def likeliest(score: Floats, proposed: Bools, owner: Ints) -> tuple[Floats, Bools]:
    """The scores and labels of `DETECTOR`. `owner` gives each candidate's detection."""
    score, best = np.where(proposed, np.nan, score), np.zeros(len(score), np.bool_)
    first = np.diff(owner, prepend=-1) > 0
    best[first if first.all() else np.lexsort((-score, owner))[first]] = True
    return score, best


def detector_verdict(scenes: Scenes) -> Verdict:
    candidates = scenes.detections.rows.candidates
    score, kept = likeliest(candidates.rows.score, candidates.rows.proposed, candidates.owner)
    return Verdict(score, kept, {}, np.ones(len(scenes), np.bool_))


def outcome_columns(scenes: Scenes, verdicts: Sequence[Verdict]) -> Columns:
    """The `outcome_*` variables, with a column for each verdict."""
    first, found = scenes.annotations.offsets[scenes.candidates.owner], []
    for score, kept, data, scored in verdicts:
        own = diagnose(with_boxes(scenes, data), np.asarray(score, np.float64), kept)
        found.append(
            (
                own.outcome,
                np.where(own.annotation >= 0, own.annotation - first, -1).astype(np.int32),
                own.iou,
                np.where(scored[scenes.annotations.owner], own.truth_outcome, np.int8(UNSCORED)),
                np.append(score, np.nan)[np.where(own.truth_outcome == CORRECT, own.candidate, -1)],
            )
        )
    names = CANDIDATE_VARIABLES + ANNOTATION_VARIABLES
    return {name: np.column_stack(columns) for name, *columns in zip(names, *found, strict=True) if columns}
