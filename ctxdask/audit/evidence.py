"""Evidence on each class of a box from a detector and from a trained model's tables."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ctxdask.arrays import Floats, Ints, kernel
from ctxdask.audit.neighbourhoods import Neighbourhoods
from ctxdask.correction.shapes import Objects, pair_bins, prior_bins
from ctxdask.correction.tables import PAIR_STEP, ContextTables
from ctxdask.geometry import box_iou
from ctxdask.learning.calibration import sigmoid
from ctxdask.scenes import Scenes

IOU_LEVELS = (0.3, 0.5, 0.7, 0.85)
SAME_OBJECT = 1
"""The level at which a detection is taken to be of the annotated object."""
_ELSEWHERE = len(IOU_LEVELS)

DETECTOR_WEIGHTS = (*[1.0] * len(IOU_LEVELS), 0.5, *[0.5] * len(IOU_LEVELS), 0.0, 1.0, 4.0)
TABLE_WEIGHTS = (0.15, 0.8, 0.7, 0.2)
"""The prior weight of each kind of evidence. A small dataset keeps close to it."""
L2_PENALTY = 2.0


@dataclass(frozen=True, eq=False)
class MatchedDetections:
    """A detector's candidates, set among the annotations of the same images."""

    around: Neighbourhoods
    """The annotations, then a box for each candidate."""
    objects: Objects
    score: Floats
    """From 0 to 1."""
    closest: Ints
    """The annotation, of any class, that each candidate overlaps most; -1 for none."""
    iou: Floats

    @staticmethod
    def of(scenes: Scenes, around: Neighbourhoods, margins: bool) -> MatchedDetections:
        objects, image, score = (
            Objects.of_candidates(scenes),
            scenes.candidates.owner,
            scenes.candidates.rows.score,
        )
        closest, iou = closest_annotations(
            around.offsets, np.concatenate([around.shape, objects.shape]), image
        )
        own = np.where(iou >= IOU_LEVELS[SAME_OBJECT], closest, -1)
        around = around.with_boxes(objects.shape, image, own)
        return MatchedDetections(around, objects, sigmoid(score) if margins else score, closest, iou)

    def best_scores(self, boxes: Ints, classes: int) -> Floats:
        """By annotation and class: the best score on it at each of `IOU_LEVELS`, then in all its image."""
        best = np.zeros((len(boxes), classes, _ELSEWHERE + 1), np.float32)
        image, found = self.around.image[boxes], self.objects
        _best_scores(boxes, image, found.offsets, found.label, self.score, self.closest, self.iou, best)
        return best

    def evidence(self, boxes: Ints, unpredicted: Floats) -> Floats:
        """`unpredicted` is 1 for classes that the detector never predicts, where a miss is no evidence."""
        best = self.best_scores(boxes, len(unpredicted))
        compressed = np.log1p(best / 0.02) / 4
        strongest = compressed[:, :, SAME_OBJECT].max(axis=1)
        unreported = [np.broadcast_to(unpredicted, best.shape[:2]), np.outer(strongest, unpredicted)]
        return np.concatenate([compressed, best, np.stack(unreported, axis=-1)], axis=-1, dtype=np.float32)


@kernel()
def closest_annotations(offsets: Ints, shape: Floats, image: Ints) -> tuple[Ints, Floats]:
    """`shape` has the annotations, listed by `offsets`, and then the candidates, each in its `image`."""
    closest, iou = np.full(len(image), -1), np.zeros(len(image))
    for candidate in range(len(image)):
        for other in range(offsets[image[candidate]], offsets[image[candidate] + 1]):
            overlap = box_iou(shape, offsets[-1] + candidate, shape, other)
            if overlap > iou[candidate]:
                closest[candidate], iou[candidate] = other, overlap
    return closest, iou


@kernel()
def _best_scores(
    boxes: Ints,
    image: Ints,
    offsets: Ints,
    label: Ints,
    score: Floats,
    closest: Ints,
    iou: Floats,
    best: Floats,
) -> None:
    for row in range(len(boxes)):
        for candidate in range(offsets[image[row]], offsets[image[row] + 1]):
            for level in range(_ELSEWHERE + 1):
                if level == _ELSEWHERE or (
                    closest[candidate] == boxes[row] and iou[candidate] >= IOU_LEVELS[level]
                ):
                    best[row, label[candidate], level] = max(
                        best[row, label[candidate], level], score[candidate]
                    )


def table_evidence(tables: ContextTables, around: Neighbourhoods, boxes: Ints) -> Floats:
    """By annotation and class, a trained model's log ratios: shape, co-occurrence, mean and best layout."""
    return _look_up(around, boxes, tables.priors, tables.together[0], tables.pair_row, tables.pairs)


@kernel()
def _look_up(
    around: Neighbourhoods, boxes: Ints, priors: Floats, lift: Floats, pair_row: Ints, pairs: Ints
) -> Floats:
    evidence = np.zeros((len(boxes), len(priors), len(TABLE_WEIGHTS)), np.float32)
    for row in range(len(boxes)):
        box, count = boxes[row], 0
        for cell in prior_bins(around.shape, box):
            for label in range(len(priors) if cell >= 0 else 0):
                evidence[row, label, 0] += priors[label, cell]
        for other in around.nearest[box]:
            count += other >= 0
        for other in around.nearest[box, :count]:
            cells, reference = pair_bins(around.shape, box, other), around.label[other]
            for label in range(len(priors)):
                fit = 0.0
                for cell in cells:
                    fit += pairs[pair_row[label, reference], cell] * PAIR_STEP
                evidence[row, label, 1] += lift[label, reference] / count
                evidence[row, label, 2] += fit / count
                evidence[row, label, 3] = max(evidence[row, label, 3], fit + lift[label, reference])
    return evidence
