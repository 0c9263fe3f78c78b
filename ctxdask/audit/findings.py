"""What the audit reports on a batch of images."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ctxdask.arrays import TEXT, Floats, Ints, Strings
from ctxdask.audit import missed
from ctxdask.audit.auditor import AuditBatch, Auditor
from ctxdask.audit.classifier import ERROR_RATE
from ctxdask.audit.reasons import reasons
from ctxdask.learning.calibration import logit, sigmoid
from ctxdask.scenes import Scenes
from ctxdask.tables import Table

NOT_SUSPECT = "fits its surroundings"


@dataclass(frozen=True, eq=False)
class Ranked(Table):
    image: Strings
    place: Ints
    """Among the image's annotations, or its candidates."""
    label: Ints
    xyxy: Floats
    log_odds: Floats

    @property
    def probability(self) -> Floats:
        return sigmoid(self.log_odds)

    def first(self, most: int) -> Self:
        """The likeliest rows, in an order that does not depend on how the images were batched."""
        by_name = np.argsort(self.image, kind="stable")
        rank = np.empty(len(self), np.int64)
        rank[by_name] = np.arange(len(self))
        return self[np.lexsort((rank, -self.log_odds))[:most]]


@dataclass(frozen=True, eq=False)
class Issues(Ranked):
    """Annotations, with the odds that each label is wrong."""

    annotation_id: Strings
    suggested: Ints
    reason: Strings


@dataclass(frozen=True, eq=False)
class Missed(Ranked):
    """Detections with no annotation, and the odds that they should have one."""

    score: Floats


def examine(auditor: Auditor, scenes: Scenes) -> tuple[Issues, Missed]:
    """Crowds are not judged. Only a label whose suspicion exceeds the prior `ERROR_RATE` gets a reason."""
    batch, annotations = AuditBatch(auditor, scenes), scenes.annotations
    log_odds, suggested = batch.label_errors()
    suspects = np.flatnonzero(sigmoid(log_odds) > ERROR_RATE)
    reason = np.full(len(log_odds), NOT_SUSPECT, TEXT)
    reason[suspects] = reasons(batch, suspects, suggested[suspects])
    rows = np.flatnonzero(~annotations.rows.crowd)
    image = annotations.owner[rows]
    issues = Issues(
        scenes.images.name[image],
        rows - annotations.offsets[image],
        annotations.rows.label[rows],
        annotations.rows.xyxy[rows],
        log_odds,
        annotations.rows.id[rows],
        suggested,
        reason,
    )
    return issues, _missed(batch)


def _missed(batch: AuditBatch) -> Missed:
    scenes, candidates = batch.scenes, batch.scenes.candidates
    rows: Ints = np.zeros(0, np.int64)
    probability: Floats = np.zeros(0)
    if batch.detections is not None:
        rows, probability = missed.find(scenes, batch.detections, batch.predict, batch.auditor.missed_weights)
    image, detections = candidates.owner[rows], scenes.detections.rows
    return Missed(
        scenes.images.name[image],
        rows - candidates.offsets[image],
        candidates.rows.label[rows],
        detections.xyxy[detections.candidates.owner[rows]],
        logit(probability),
        candidates.rows.score[rows],
    )
