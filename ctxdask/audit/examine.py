"""An auditor's findings on a batch of images."""

import numpy as np

from ctxdask.arrays import TEXT, Floats, Ints
from ctxdask.audit import missed
from ctxdask.audit.auditor import AuditBatch, Auditor
from ctxdask.audit.classifier import ERROR_RATE
from ctxdask.audit.findings import Boxes, Duplicates, Findings, Issues, Missed
from ctxdask.audit.reasons import reasons
from ctxdask.learning.calibration import logit, sigmoid
from ctxdask.scenes import Scenes

NOT_SUSPECT = "fits its surroundings"


def examine(auditor: Auditor, scenes: Scenes) -> Findings:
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
    none = issues[:0]
    located = none.image, none.place, none.label, none.xyxy, none.log_odds, none.annotation_id
    boxes = Boxes(*located, none.xyxy, none.reason)
    duplicates = Duplicates(*located, none.place, none.annotation_id, none.label, none.log_odds)
    return Findings.of(issues, boxes, duplicates, _missed(batch))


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
