"""The steps group, propose and infer, as one change to a detector's output."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints
from ctxdask.correction.features.evidence import DetectorOutput
from ctxdask.correction.group import SAME_OBJECT, find_leaders
from ctxdask.correction.joint import ImageInference, JointModel
from ctxdask.correction.propose import LEAST_SCORE, propose_confused
from ctxdask.learning.calibration import sigmoid

_OWN_SHARE = 0.02
"""The share of the detector's score that a candidate keeps, whatever the layout says."""
_DUPLICATE = 0.5
"""The share of its score that a second box of the same object and class keeps."""

_Rows = tuple[Ints, Ints, Floats, Bools]
"""The source, label, score and `allowed` of some rows."""


class Reclassified(NamedTuple):
    """A detector's output with new scores, and with each proposed class after the row whose box it has."""

    found: DetectorOutput
    source: Ints
    """For each row, the detector's candidate that it is, or whose box it has."""
    leader: Ints
    """For each row, the detector's best-scored candidate of its object."""
    allowed: Bools
    """For each row, whether it may be kept: joint labelling allows one class an object."""
    gap: Floats
    """For each image, the solver's bound less the joint labelling's objective."""

    @staticmethod
    def unchanged(found: DetectorOutput) -> Reclassified:
        rows = np.arange(len(found.score))
        return Reclassified(found, rows, rows, rows >= 0, np.zeros(len(found.images)))


@dataclass(frozen=True, eq=False)
class Reclassifier:
    joinable: Bools
    """By class and class: False where annotations show two objects in one place, as a bed and its cover."""
    margins: bool
    """The detector's scores are raw margins."""
    joint: JointModel | None
    rates: Floats | None
    """By the detector's class and the true one, how often it is mistaken so, for each unit of its score.
    Objects that joint labelling leaves alone get proposals from these."""

    def group(self, found: DetectorOutput) -> tuple[Floats, Ints]:
        """Each candidate's score as a probability, and the best-scored candidate of its object."""
        score, objects = sigmoid(found.score) if self.margins else found.score.clip(0, 1), found.objects
        return score, find_leaders(
            objects.offsets, objects.shape, objects.label, score, self.joinable, SAME_OBJECT
        )

    def apply(self, found: DetectorOutput) -> Reclassified:
        objects, (score, leader) = found.objects, self.group(found)
        own: _Rows = np.arange(len(score)), objects.label, score.copy(), np.ones(len(score), np.bool_)
        pieces, gap = [own], np.zeros(len(found.images))
        trusted = self.joint.trusted[objects.label[leader]] if self.joint else ~own[3]
        for image in self.joint.infer_each(objects, score, leader) if self.joint else ():
            pieces.append(_take_joint_result(image, score, trusted, own))
            gap[image.image] = image.inference.solution.bound - image.inference.solution.score
        if self.rates is not None:
            confused = propose_confused(objects.offsets, objects.label, score, leader, ~trusted, self.rates)
            pieces.append((*confused, confused[0] >= 0))
        source, label, score, allowed = (np.concatenate(column) for column in zip(*pieces, strict=True))
        order = np.argsort(source, kind="stable")
        source = source[order]
        objects = objects._replace(
            offsets=np.searchsorted(source, objects.offsets),
            label=label[order].astype(np.int32),
            owner=objects.owner[source],
            shape=objects.shape[source],
        )
        found = DetectorOutput(
            objects, score[order], found.family[source], order >= len(leader), found.images
        )
        return Reclassified(found, source, leader[source], allowed[order], gap)


def _take_joint_result(image: ImageInference, score: Floats, trusted: Bools, own: _Rows) -> _Rows:
    """Rescore the image's trusted candidates in `own`, and return the classes proposed for their objects."""
    _, label, new_score, allowed = own
    rows = image.rows[trusted[image.rows]]
    cells = image.member[trusted[image.rows]], label[rows]
    joint = (1 - _OWN_SHARE) * image.by_class(image.inference.marginal) * score[image.leaders, None]
    chosen = image.by_class(image.inference.chosen) > 0
    share = np.maximum(score[rows], 1e-12) / image.offered[cells]
    new_score[rows] = _OWN_SHARE * score[rows] + joint[cells] * np.where(share < 1, _DUPLICATE * share, 1)
    allowed[rows] = chosen[cells] & (share == 1)
    added = np.nonzero((joint >= LEAST_SCORE) & (image.offered == 0) & trusted[image.leaders, None])
    return image.leaders[added[0]], added[1], joint[added], chosen[added]
