"""Weighted boxes fusion (`ensemble-boxes`), with its options tuned on each training fold."""

import warnings
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
from ensemble_boxes import weighted_boxes_fusion

from ctxdask.evaluation.matching import match
from ctxdask.evaluation.measures import measure
from ctxdask.scenes import Candidates, Detections, Scenes
from ctxdask.splits import shuffled
from ctxdask.tables import Ragged

TUNING_IMAGES = 1200
CONF_TYPES = ("avg", "max", "box_and_model_avg", "absent_model_aware_avg")
WEIGHTS = (0.1, 0.25, 0.5, 1.0, 2.0)
"""Of each detector but the first, whose weight is 1."""


class Options(NamedTuple):
    weights: tuple[float, ...]
    iou_thr: float = 0.55
    conf_type: str = "avg"
    margins: str = "greatest"
    """The peer needs scores from 0 to 1, so margins are divided by the `greatest`, or become a `rank`."""


def as_lists(scenes: Scenes, detectors: int) -> list[tuple]:
    """For each image, its size and then each detector's boxes, labels and scores."""
    rows, candidates, listed = scenes.detections.rows, scenes.candidates.rows, []
    columns = rows.xyxy, candidates.label, candidates.score
    for image in range(len(scenes)):
        own = np.arange(*scenes.detections.offsets[image : image + 2])
        outputs = [tuple(one[own[rows.detector[own] == at]] for one in columns) for at in range(detectors)]
        listed.append(((int(scenes.images.width[image]), int(scenes.images.height[image])), outputs))
    return listed


def fuse_image(size: tuple[int, int], outputs: list[tuple], options: Options) -> tuple:
    scale, (boxes, labels, scores) = np.tile(size, 2), zip(*outputs, strict=True)
    boxes = [(one / scale).clip(0, 1) for one in boxes]
    xyxy, score, label = weighted_boxes_fusion(
        boxes, scores, labels, options.weights, options.iou_thr, conf_type=options.conf_type
    )
    return xyxy * scale, label, score


def as_probabilities(scenes: Scenes, options: Options) -> Scenes:
    score, detector = scenes.candidates.rows.score.copy(), scenes.detections.rows.detector
    for own in (detector == at for at in range(len(options.weights))):
        if score[own].max() > 1:
            ranks = np.sort(score[own]).searchsorted(score[own], "right") / own.sum()
            score[own] = ranks if options.margins == "rank" else score[own] / score[own].max()
    return scenes.with_scores(score)


def fuse(scenes: Scenes, options: Options) -> Scenes:
    listed = as_lists(as_probabilities(scenes, options), len(options.weights))
    with warnings.catch_warnings(action="ignore"):
        fused = [fuse_image(*one, options) for one in listed]
    xyxy, label, score = (np.concatenate(column) for column in zip(*fused, strict=True))
    found = Detections.of(xyxy, Candidates.of(label, score))
    return replace(scenes, detections=Ragged.from_counts(found, [len(one[1]) for one in fused]))


def tuned(
    scenes: Scenes, fold: np.ndarray, detectors: int, conf_types: tuple[str, ...] = CONF_TYPES
) -> list[Options]:
    """For each fold, the options found by coordinate ascent on a sample of the other folds."""
    sample = shuffled(scenes.images, "peer")[:TUNING_IMAGES]
    matches = cache(lambda options: match(fuse(scenes[sample], options)))
    choices = {
        "iou_thr": (0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8),
        "conf_type": conf_types,
        "margins": ("greatest", "rank")[: 1 + (scenes.candidates.rows.score.max() > 1)],
    }

    def ascend(training: np.ndarray) -> Options:
        precision = cache(lambda options: measure(matches(options)[training]).overall.coco_ap)
        best, before = Options((1.0,) * detectors), None
        while best != before:
            before = best
            for at in reversed(range(1, detectors)):
                tried = ((*best.weights[:at], weight, *best.weights[at + 1 :]) for weight in WEIGHTS)
                best = max([best._replace(weights=weights) for weights in tried], key=precision)
            for name, values in choices.items():
                best = max([best._replace(**{name: value}) for value in values], key=precision)
        return best

    return [ascend(fold[sample] != held) for held in range(fold.max() + 1)]
