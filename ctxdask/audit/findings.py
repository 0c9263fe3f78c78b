"""The five kinds of finding, and the columns of each one's file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints, Strings
from ctxdask.grouping.links import SAME_PICTURE
from ctxdask.learning.calibration import sigmoid
from ctxdask.tables import Table, concat

Columns = dict[str, Any]
EDGES = ("left", "top", "right", "bottom")


def _corners(xyxy: Floats, prefix: str = "") -> Columns:
    return {prefix + edge: values for edge, values in zip(EDGES, xyxy.round(4).T, strict=True)}


def _names(classes: Sequence[str], label: Ints) -> Any:
    return np.array(classes, object)[label]


@dataclass(frozen=True, eq=False)
class Ranked(Table):
    image: Strings
    place: Ints
    """Among the image's annotations, crowds included, or among its candidates."""
    label: Ints
    xyxy: Floats
    log_odds: Floats
    """Of its being a fault. Above 0, it is likelier one than not."""

    @property
    def probability(self) -> Floats:
        return sigmoid(self.log_odds)

    def first(self, most: int) -> Self:
        """The likeliest rows, in an order that does not depend on how the images were batched."""
        order = np.argsort(-self.log_odds, kind="stable")
        # Names are slow to sort, so only ties are.
        equal = np.diff(self.log_odds[order]) == 0
        tied = np.flatnonzero(np.r_[equal, False][: len(self)] | np.r_[False, equal][: len(self)])
        rows = order[tied][np.argsort(self.image[order[tied]], kind="stable")]
        order[tied] = rows[np.argsort(-self.log_odds[rows], kind="stable")]
        return self[order[:most]]


@dataclass(frozen=True, eq=False)
class Suspects(Ranked):
    """Annotations, with the odds of one kind of fault."""

    annotation_id: Strings

    def _with(self, classes: Sequence[str], own: Columns) -> Columns:
        shared = {"annotation_id": self.annotation_id.tolist(), "image": self.image.tolist()}
        shared |= {"suspicion": self.probability, "label": _names(classes, self.label)}
        return shared | own | _corners(self.xyxy)


@dataclass(frozen=True, eq=False)
class Issues(Suspects):
    """Labels that may name the wrong class."""

    suggested: Ints
    reason: Strings

    def written(self, classes: Sequence[str]) -> Columns:
        own = {"suggested": _names(classes, self.suggested), "reason": self.reason.tolist()}
        return self._with(classes, own)


@dataclass(frozen=True, eq=False)
class Boxes(Suspects):
    """Boxes that may be loose or misplaced."""

    suggested: Floats
    """As `xyxy`."""
    reason: Strings

    def written(self, classes: Sequence[str]) -> Columns:
        return self._with(classes, {"reason": self.reason.tolist()}) | _corners(self.suggested, "suggested_")


@dataclass(frozen=True, eq=False)
class Duplicates(Suspects):
    """Annotations that may repeat an earlier one of their image, which is the one to keep."""

    original_place: Ints
    original_id: Strings
    original_label: Ints
    iou: Floats

    def written(self, classes: Sequence[str]) -> Columns:
        original = {"duplicate_of": self.original_id.tolist()}
        return self._with(
            classes, original | {"its_label": _names(classes, self.original_label), "iou": self.iou}
        )


@dataclass(frozen=True, eq=False)
class Missed(Ranked):
    """Detections with no annotation, and the odds that they should have one."""

    score: Floats

    def written(self, classes: Sequence[str]) -> Columns:
        own = {"image": self.image.tolist(), "probability": self.probability}
        own |= {"label": _names(classes, self.label), "detector_score": self.score}
        return own | _corners(self.xyxy)


@dataclass(frozen=True, eq=False)
class Copies(Table):
    """Images that repeat another, which is the one to keep."""

    image: Strings
    split: Strings
    original: Strings
    original_split: Strings
    reason: Strings
    difference: Floats
    """Of the photographs, or else of the boxes: about 0 for the same, and 1 for unrelated ones."""

    @property
    def probable(self) -> Bools:
        """These come first. The others are only alike, as the frames of a video are."""
        return self.difference < SAME_PICTURE

    def written(self, classes: Sequence[str]) -> Columns:
        names = ("image", "split", "copy_of", "its_split", "reason", "difference")
        return {name: column.tolist() for name, column in zip(names, self.columns().values(), strict=True)}


@dataclass(frozen=True, eq=False)
class Findings:
    """The rankings of some images. Copies are found in a whole dataset, apart from these."""

    issues: Issues
    boxes: Boxes
    duplicates: Duplicates
    missed: Missed
    annotations: int
    probable: Counter[str]
    """By the name of each ranking, its rows that are likelier a fault than not, before any was cut."""

    @staticmethod
    def of(issues: Issues, boxes: Boxes, duplicates: Duplicates, missed: Missed) -> Findings:
        rankings = {"issues": issues, "boxes": boxes, "duplicates": duplicates, "missed": missed}
        probable = Counter({name: int((rows.log_odds > 0).sum()) for name, rows in rankings.items()})
        return Findings(issues, boxes, duplicates, missed, len(boxes), probable)

    def first(self, most: int) -> Findings:
        """With each ranking in order, and cut to `most` rows."""
        return Findings(
            self.issues.first(most),
            self.boxes.first(most),
            self.duplicates.first(most),
            self.missed.first(most),
            self.annotations,
            self.probable,
        )

    def __add__(self, other: Findings) -> Findings:
        return Findings(
            concat([self.issues, other.issues]),
            concat([self.boxes, other.boxes]),
            concat([self.duplicates, other.duplicates]),
            concat([self.missed, other.missed]),
            self.annotations + other.annotations,
            self.probable + other.probable,
        )
