"""Annotations that repeat another: two boxes that lie closer than distinct objects of their classes do.

With `gap` for 1 less the IoU, distinct objects grow rare as `gap ** 3` toward 0, since four edges must agree
by chance. Their rate is counted where they overlap by about a half. A duplicate's gap is exponential.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ctxdask.arrays import Floats, Ints
from ctxdask.audit.overlaps import one_original_each, overlapping
from ctxdask.correction.shapes import PIXELS, Objects, mask_shares
from ctxdask.geometry import iou_of
from ctxdask.learning.calibration import sigmoid

LEAST_IOU = 0.5
_COUNTED_GAP = (0.45, 0.7)
_MEAN_GAP = 0.1
_USUAL_SHARE, _PRIOR_ANNOTATIONS = 0.005, 200
"""The share of annotations taken to be duplicates before looking, and how many annotations that is worth."""
_OTHER_CLASS = 0.1
"""Duplicates with another class than their original, for each with the same."""
_MOST_ODDS = 1.5
"""Of a duplicate with another class. Two objects may rightly share a box, as a quilt and its bed do."""
_CONVENTION = 0.25
"""If this share of a class shares its box with another class, that is how the dataset is meant to be."""


@dataclass(frozen=True, eq=False)
class DuplicateModel:
    distinct: Floats
    """By two classes, for an annotation of the rarer: the density of distinct objects, over `gap ** 3`."""
    most_odds: Floats
    share: float

    @staticmethod
    def fit(objects: Objects, classes: int) -> DuplicateModel:
        later, earlier, iou = _pairs(objects, 1 - _COUNTED_GAP[1])
        one, other, count = (
            objects.label[later],
            objects.label[earlier],
            np.bincount(objects.label, minlength=classes),
        )
        rarer, same = np.minimum.outer(count, count), np.eye(classes, dtype=np.bool_)

        def by_classes(weight: Floats) -> Floats:
            total = np.zeros((classes, classes))
            np.add.at(total, (one, other), weight)
            return np.where(same, total, total + total.T)

        counted = by_classes(1.0 * (1 - iou > _COUNTED_GAP[0]))
        # Each class is shrunk toward all, and all toward a little overlap.
        pooled = (counted.trace() + 1) / (count.sum() + 50)
        rate = (counted + 50 * pooled * np.where(same, 1, _OTHER_CLASS)) / (rarer + 50)
        twins = by_classes(1.0 * (iou > 0.8)) / (rarer + 5)
        model = DuplicateModel(
            (4 * rate / (_COUNTED_GAP[1] ** 4 - _COUNTED_GAP[0] ** 4)).astype(np.float32),
            np.where(same, np.inf, _MOST_ODDS / (1 + (twins / _CONVENTION) ** 4)).astype(np.float32),
            _USUAL_SHARE,
        )
        for _ in range(5):
            found = sigmoid(model._log_odds(one, other, iou))[(one == other) & (iou >= LEAST_IOU)].sum()
            share = (found + _USUAL_SHARE * _PRIOR_ANNOTATIONS) / (count.sum() + _PRIOR_ANNOTATIONS)
            model = DuplicateModel(model.distinct, model.most_odds, float(share))
        return model

    def judge(self, objects: Objects) -> tuple[Ints, Ints, Floats, Floats]:
        """Annotations, the earlier one that each may repeat, their IoU, and the log odds that it does.

        No annotation is both listed and another's original.
        """
        later, earlier, iou = _pairs(objects, LEAST_IOU)
        log_odds = self._log_odds(objects.label[later], objects.label[earlier], iou)
        # All sure pairs count as equal, so that of three copies the first is the original of both others.
        order = np.lexsort((-log_odds, np.where(log_odds > 0, earlier, 0), log_odds <= 0))
        pairs = np.sort(order[one_original_each(later[order], earlier[order])])
        return later[pairs], earlier[pairs], iou[pairs], log_odds[pairs]

    def _log_odds(self, one: Ints, other: Ints, iou: Floats) -> Floats:
        gap = 1.01 - iou
        repeated = self.share * np.where(one == other, 1, _OTHER_CLASS) * np.exp(-gap / _MEAN_GAP) / _MEAN_GAP
        log_odds: Floats = -np.log(
            self.distinct[one, other] * gap**3 / repeated + 1 / self.most_odds[one, other]
        )
        return log_odds


def _pairs(objects: Objects, least_iou: float) -> tuple[Ints, Ints, Floats]:
    """Two masks that lie apart are two objects, however well their boxes agree."""
    later, earlier, iou = overlapping(objects, objects, least_iou)
    keep, masked = later > earlier, objects.shape[:, PIXELS] > 0
    for pair in np.flatnonzero(keep & masked[later] & masked[earlier]).tolist():
        keep[pair] = iou_of(*mask_shares(objects, later[pair], earlier[pair])) >= iou[pair] / 2
    return later[keep], earlier[keep], iou[keep]
