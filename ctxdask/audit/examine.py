"""The models of each kind of fault, and their findings on a batch of images."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ctxdask.arrays import TEXT, Ints
from ctxdask.audit.auditor import CELLS_AT_ONCE, AuditBatch, Auditor, DetectorProfile
from ctxdask.audit.boxes import BoxModel
from ctxdask.audit.classifier import ERROR_RATE
from ctxdask.audit.duplicates import DuplicateModel
from ctxdask.audit.findings import Boxes, Duplicates, Findings, Issues, Missed
from ctxdask.audit.labels import LabelModel, gather_evidence
from ctxdask.audit.missed import MissedModel
from ctxdask.audit.neighbourhoods import sample
from ctxdask.audit.reasons import box_reasons, reasons
from ctxdask.correction.shapes import Objects
from ctxdask.learning.calibration import sigmoid
from ctxdask.scenes import Scenes

NOT_SUSPECT = "fits its surroundings"


@dataclass(frozen=True, eq=False)
class Examiner:
    auditor: Auditor
    labels: tuple[LabelModel, ...]
    """Without detections, and then any with them. Empty for a single class."""
    boxes: tuple[BoxModel, ...]
    duplicates: DuplicateModel
    missed: MissedModel | None = None

    @staticmethod
    def fit(scenes: Scenes, auditor: Auditor) -> Examiner:
        """From the annotations alone of a sample of the audited images."""
        duplicates = DuplicateModel.fit(Objects.of_annotations(scenes), len(scenes.classes))
        return Examiner(
            auditor, _fit_labels(auditor, scenes), (BoxModel.fit(AuditBatch(auditor, scenes)),), duplicates
        )

    def with_detector(self, scenes: Scenes, detector: DetectorProfile) -> Examiner:
        """With further models, fitted on a sample of the images that the detector has seen."""
        batch = AuditBatch(replace(self.auditor, detector=detector), scenes)
        labels = (*self.labels, *_fit_labels(batch.auditor, scenes))
        boxes = (*self.boxes, BoxModel.fit(batch, self.boxes[0]))
        return Examiner(batch.auditor, labels, boxes, self.duplicates, MissedModel.fit(batch))

    def without_detector(self) -> Examiner:
        return Examiner(
            replace(self.auditor, detector=None), self.labels[:1], self.boxes[:1], self.duplicates
        )

    def examine(self, scenes: Scenes) -> Findings:
        """Crowds are not judged. Only a suspicion above the prior `ERROR_RATE` gets a reason."""
        batch = AuditBatch(self.auditor, scenes)
        return Findings.of(
            self._issues(batch), self._boxes(batch), self._duplicates(batch), self._missed(batch)
        )

    def _issues(self, batch: AuditBatch) -> Issues:
        rows = np.arange(len(batch.around.label) if self.labels else 0)
        log_odds, suggested = np.empty(len(rows)), np.empty(len(rows), np.int32)
        for piece in batch.in_pieces(len(rows)):
            asked = gather_evidence(batch, rows[piece])[0], batch.around.label[piece], batch.fold(rows[piece])
            log_odds[piece], suggested[piece] = _combine([model.judge(*asked) for model in self.labels])
        suspects, reason = (
            np.flatnonzero(sigmoid(log_odds) > ERROR_RATE),
            np.full(len(rows), NOT_SUSPECT, TEXT),
        )
        reason[suspects] = reasons(batch, suspects, suggested[suspects])
        return Issues(**_locate(batch, rows), log_odds=log_odds, suggested=suggested, reason=reason)

    def _boxes(self, batch: AuditBatch) -> Boxes:
        log_odds, suggested, score = _combine([model.judge(batch) for model in self.boxes])
        located = _locate(batch, np.arange(len(log_odds)))
        suspects, reason = sigmoid(log_odds) > ERROR_RATE, np.full(len(log_odds), NOT_SUSPECT, TEXT)
        reason[suspects] = box_reasons(located["xyxy"][suspects], suggested[suspects], score[suspects])
        return Boxes(**located, log_odds=log_odds, suggested=suggested, reason=reason)

    def _duplicates(self, batch: AuditBatch) -> Duplicates:
        rows, originals, iou, log_odds = self.duplicates.judge(Objects.of_annotations(batch.scenes))
        original = _locate(batch, originals)
        return Duplicates(
            **_locate(batch, rows),
            log_odds=log_odds,
            original_place=original["place"],
            original_id=original["annotation_id"],
            original_label=original["label"],
            iou=iou.round(4),
        )

    def _missed(self, batch: AuditBatch) -> Missed:
        rows, log_odds = self.missed.judge(batch) if self.missed else (np.zeros(0, np.int64), np.zeros(0))
        candidates, detections = batch.scenes.candidates, batch.scenes.detections.rows
        image = candidates.owner[rows]
        return Missed(
            batch.scenes.images.name[image],
            rows - candidates.offsets[image],
            candidates.rows.label[rows],
            detections.xyxy[detections.candidates.owner[rows]],
            log_odds,
            candidates.rows.score[rows],
        )


def _fit_labels(auditor: Auditor, scenes: Scenes) -> tuple[LabelModel, ...]:
    share = CELLS_AT_ONCE / max(len(scenes.classes) * len(scenes.annotations.rows), 1)
    return (
        (LabelModel.fit(AuditBatch(auditor, sample(scenes, share, "weights"))),)
        if len(scenes.classes) > 1
        else ()
    )


def _combine(verdicts: list[tuple[Any, ...]]) -> tuple[Any, ...]:
    """Of the log odds and what goes with them, without detections and then any with them.

    A detector may share the annotators' mistake, or have learned it. So it never weakens a finding.
    """
    (alone, *own), (log_odds, *others) = verdicts[0], verdicts[-1]
    for column, other in zip(own, others, strict=True):
        other[(alone > 0) & (log_odds <= 0)] = column[(alone > 0) & (log_odds <= 0)]
    return np.where(alone > 0, np.maximum(alone, log_odds), log_odds), *others


def _locate(batch: AuditBatch, rows: Ints) -> dict[str, Any]:
    """What all `Suspects` say of these annotations, which are numbered without the crowds."""
    annotations = batch.scenes.annotations
    rows = np.flatnonzero(~annotations.rows.crowd)[rows]
    image = annotations.owner[rows]
    return {
        "image": batch.scenes.images.name[image],
        "place": rows - annotations.offsets[image],
        "label": annotations.rows.label[rows],
        "xyxy": annotations.rows.xyxy[rows],
        "annotation_id": annotations.rows.id[rows],
    }
