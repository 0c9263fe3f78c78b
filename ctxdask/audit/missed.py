"""Objects that the annotators probably missed: unmatched detections like those that usually match."""

from collections.abc import Callable

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints, kernel
from ctxdask.audit.evidence import L2_PENALTY, MatchedDetections
from ctxdask.audit.neighbourhoods import Neighbourhoods
from ctxdask.correction.shapes import LOG_HEIGHT, LOG_WIDTH
from ctxdask.evaluation.matching import Overlaps
from ctxdask.geometry import box_iou, box_shares
from ctxdask.learning.calibration import logit
from ctxdask.learning.logistic import binary_options, fit_logistic, softmax
from ctxdask.scenes import Scenes

LEAST_SCORE = 0.1
LEAST_PROBABILITY = 0.5
PART_OF_ANOTHER = 0.5
"""A detection with this share in common with an annotation of its class is a part of it, or a group."""
WEIGHTS = np.array([0.0, 1.0, 0.0, 0.2, 0.0, -1.0])
"""Before fitting: a constant, the score's log odds, the score, the fit to the scene, log area, overlap."""

Predict = Callable[[Ints], Floats]


def fit(scenes: Scenes, detections: MatchedDetections, predict: Predict) -> Floats:
    """Weights that tell which detections have an annotation, from all but that annotation."""
    rows, evidence, _ = _describe(detections, predict)
    return fit_logistic(evidence, _annotated(scenes)[rows], [WEIGHTS], L2_PENALTY, label_noise=0.01)[
        0
    ].ravel()


def find(
    scenes: Scenes, detections: MatchedDetections, predict: Predict, weights: Floats
) -> tuple[Ints, Floats]:
    """Candidates, and the probability that one like each has an annotation. These have none."""
    rows, evidence, shared = _describe(detections, predict)
    probability = softmax(evidence, weights)[:, 1]
    bare = ~_annotated(scenes)[rows] & (detections.around.own[len(detections.around.label) + rows] < 0)
    listed = bare & (shared < PART_OF_ANOTHER) & (probability >= LEAST_PROBABILITY)
    return rows[listed], probability[listed]


def _annotated(scenes: Scenes) -> Bools:
    """A crowd of its class counts too."""
    return np.diff(Overlaps.of(scenes).offsets) > 0


def _describe(detections: MatchedDetections, predict: Predict) -> tuple[Ints, Floats, Floats]:
    around = detections.around
    rows = np.flatnonzero(detections.score >= LEAST_SCORE)
    rows = rows[np.lexsort((-detections.score[rows], around.image[len(around.label) + rows]))]
    shared = _overlap_with_others(around, len(around.label) + rows, detections.label[rows])
    rows, shared = rows[shared >= 0], shared[shared >= 0]
    boxes, score = len(around.label) + rows, detections.score[rows].clip(max=0.9999)
    fits = np.empty(len(rows))
    for piece in np.array_split(np.arange(len(rows)), len(rows) // 4096 + 1):
        fits[piece] = predict(boxes[piece])[np.arange(len(piece)), detections.label[rows[piece]]]
    log_area = around.shape[boxes, LOG_WIDTH] + around.shape[boxes, LOG_HEIGHT]
    terms = [np.ones(len(rows)), logit(score), score, np.log(fits), log_area + 4, shared]
    return rows, binary_options(*terms), shared


@kernel()
def _overlap_with_others(around: Neighbourhoods, boxes: Ints, label: Ints) -> Floats:
    """For boxes listed by image, best first: the most shared with another annotation of the same class.

    A box that repeats a better one gets -1.
    """
    shared = np.zeros(len(boxes))
    first = 0
    for row in range(len(boxes)):
        box, image = boxes[row], around.image[boxes[row]]
        if image != around.image[boxes[first]]:
            first = row
        for other in range(around.offsets[image], around.offsets[image + 1]):
            if around.label[other] == label[row] and other != around.own[box]:
                inside, covered = box_shares(around.shape, box, other)
                shared[row] = max(shared[row], inside, covered)
        for better in range(first, row):
            if shared[better] >= 0 and box_iou(around.shape, box, around.shape, boxes[better]) > 0.5:
                shared[row] = -1
                break
    return shared
