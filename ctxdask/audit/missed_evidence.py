"""Evidence that a detected object is real, and that annotators would overlook it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints, kernel
from ctxdask.audit.auditor import AuditBatch
from ctxdask.audit.evidence import MatchedDetections
from ctxdask.audit.neighbourhoods import Neighbourhoods
from ctxdask.audit.overlaps import best_by, most_by
from ctxdask.correction.group import SAME_OBJECT, find_leaders
from ctxdask.correction.shapes import LOG_HEIGHT, LOG_WIDTH, Objects
from ctxdask.evaluation.matching import Overlaps
from ctxdask.geometry import box_shares, iou_of
from ctxdask.learning.calibration import logit
from ctxdask.scenes import Scenes
from ctxdask.tables import Table

_OVERLAPPED = ("annotation", "undetected_annotation", "surer_object")
_SHARES = ("iou", "inside", "covered")
REAL = {
    "constant": (0.0, 0.1),
    "log_odds": (1.0, 1.0),
    "score": (0.0, 1.0),
    "support": (0.0, 1.0),
    "rival_class": (0.0, 1.0),
    "suits_scene": (0.5, 2.0),
    "at_frame": (0.0, 2.0),
    "height": (0.0, 30.0),
    "crowding": (0.0, 30.0),
    **{f"{other}_{share}": (-1.0, 1.0) for other in _OVERLAPPED for share in _SHARES},
    "other_class_iou": (0.0, 1.0),
}
OVERLOOKED = {
    "constant": (-2.0, 1.0),
    "height": (-1.0, 100.0),
    "crowding": (0.5, 50.0),
    "others_unannotated": (2.0, 1.0),
}
"""Each column's weight before fitting, and the precision of that prior. The labels can hardly tell small
objects that were overlooked from small false alarms, so those priors are firm."""


@dataclass(frozen=True, eq=False)
class DetectedObjects(Table):
    """Those that have an annotation of their own, or that lie on none."""

    candidate: Ints
    """The best-scored of each."""
    fold: Ints
    annotated: Bools
    real: Floats
    overlooked: Floats

    @staticmethod
    def of(batch: AuditBatch, annotated: bool = True) -> DetectedObjects:
        detections, around = batch.detections, batch.around
        assert detections is not None
        found, score, first = detections.objects, detections.score, len(around.label)
        anything = np.ones((len(batch.scenes.classes),) * 2, np.bool_)
        leader = find_leaders(found.offsets, found.shape, found.label, score, anything, SAME_OBJECT)
        leads, same_class = leader == np.arange(len(leader)), found.label == found.label[leader]
        matched, bare = _match(batch.scenes, detections, leads)
        # A class that has no annotation at all is no part of the task.
        bare &= batch.auditor.labels[found.label] > 0
        rows = np.flatnonzero(bare | (matched & annotated))
        label, shape, image = found.label[rows], found.shape[rows], around.image[first:]

        detected = most_by(around.own[first:][matched], score[matched], first)
        overlaps, crowding = _surroundings(around, found, score, leads, detected, rows)
        height = (shape[:, LOG_HEIGHT] - batch.auditor.layout.usual_log_height[label]).clip(-2.5, 2)
        sure = score**4 * (matched | bare)
        unannotated, total = (np.bincount(image, one)[image] - one for one in (sure * bare, sure))
        columns = {
            "constant": np.ones(len(rows)),
            "log_odds": logit(score[rows].clip(1e-4, 1 - 1e-4)),
            "score": score[rows],
            "support": np.log1p(np.bincount(leader, score * same_class)[rows] - score[rows]),
            "rival_class": most_by(leader, score * ~same_class, len(score))[rows] / score[rows].clip(1e-9),
            "suits_scene": np.log(_suits(batch, first + rows, label)),
            "at_frame": np.minimum(shape[:, :2], 1 - shape[:, 2:4]).min(axis=1) < 0.005,
            "height": height,
            "crowding": np.log1p(crowding),
            "others_unannotated": (unannotated / (total + 1))[rows],
        } | dict(zip(list(REAL)[-overlaps.shape[1] :], overlaps.T, strict=True))
        real, overlooked = (np.stack([columns[name] for name in one], axis=1) for one in (REAL, OVERLOOKED))
        return DetectedObjects(rows, batch.fold(first + rows), matched[rows], real, overlooked)


def _match(scenes: Scenes, detections: MatchedDetections, leads: Bools) -> tuple[Bools, Bools]:
    """The best leader of its class on each annotation, and those on no annotation and in no crowd."""
    around, checked = detections.around, leads & ~scenes.unchecked
    own, matched = around.own[len(around.label) :], np.zeros(len(leads), np.bool_)
    rows = np.flatnonzero(checked & (own >= 0))
    rows = rows[around.label[own[rows]] == detections.objects.label[rows]]
    matched[rows[best_by(own[rows], detections.score[rows], len(around.label))]] = True
    return matched, checked & (own < 0) & (np.diff(Overlaps.of(scenes).offsets) == 0)


def _suits(batch: AuditBatch, boxes: Ints, label: Ints) -> Floats:
    suits = np.empty(len(boxes))
    for piece in batch.in_pieces(len(boxes)):
        suits[piece] = np.take_along_axis(batch.predict(boxes[piece]), label[piece, None], axis=1)[:, 0]
    return suits


@kernel()
def _surroundings(
    around: Neighbourhoods, found: Objects, score: Floats, leads: Bools, detected: Floats, rows: Ints
) -> tuple[Floats, Floats]:
    """The last columns of `REAL`, and how many other detected objects of its class are near each."""
    overlaps, crowding = np.zeros((len(rows), len(_OVERLAPPED) * len(_SHARES) + 1)), np.zeros(len(rows))
    shape, first = around.shape, len(around.label)
    for row, one in enumerate(rows):
        box, image, out = first + one, around.image[first + one], overlaps[row]
        for other in range(around.offsets[image], around.offsets[image + 1]):
            inside, covered = box_shares(shape, box, other)
            if around.label[other] != found.label[one]:
                out[-1] = max(out[-1], iou_of(inside, covered))
            elif other != around.own[box]:
                _note(out, 0, inside, covered, 1.0)
                _note(out, 1, inside, covered, 1 - detected[other])
        for other in range(found.offsets[image], found.offsets[image + 1]):
            if leads[other] and found.label[other] == found.label[one]:
                inside, covered = box_shares(shape, box, first + other)
                if score[other] > score[one]:
                    _note(out, 2, inside, covered, score[other])
                distance = 0.0
                for axis in range(2):
                    apart = (
                        shape[box, axis]
                        + shape[box, axis + 2]
                        - found.shape[other, axis]
                        - found.shape[other, axis + 2]
                    )
                    sides = np.exp(shape[box, LOG_WIDTH + axis]) + np.exp(
                        found.shape[other, LOG_WIDTH + axis]
                    )
                    distance += (apart / sides) ** 2
                crowding[row] += score[other] * (1 - max(inside, covered)) / (1 + distance / 4)
    return overlaps, crowding


@kernel(forceinline=True)
def _note(out: Floats, kind: int, inside: float, covered: float, weight: float) -> None:
    at = kind * len(_SHARES)
    out[at] = max(out[at], weight * 2 * iou_of(inside, covered))
    out[at + 1] = max(out[at + 1], weight * inside**2)
    out[at + 2] = max(out[at + 2], weight * covered**2)
