"""Loose and misplaced boxes. Some boxes are moved on purpose, and learners tell which and move them back."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints
from ctxdask.audit.auditor import FOLDS, AuditBatch
from ctxdask.audit.box_evidence import Sightings, from_context, from_shape
from ctxdask.audit.classifier import ERROR_RATE
from ctxdask.audit.misplace import misplace, offsets
from ctxdask.correction.reclassify_fitting import layout_folds
from ctxdask.correction.refine import UNIT, boxes_and_frames, move
from ctxdask.correction.refine_fitting import EDGE_LOSS
from ctxdask.correction.shapes import Objects
from ctxdask.learning.calibration import sigmoid
from ctxdask.learning.losses import Loss
from ctxdask.learning.network import Networks, train
from ctxdask.learning.trees import Binned, Trees, boost

_ONE_IN = 8
"""The boxes that are moved at once. With more, a box's neighbours would too often be wrong as well."""
_UNMOVED = 2.5
"""Examples that stay, for each that is moved."""
_MOST_MOVED, _MOST_ROUNDS, _LEAST_EXAMPLES = 16_000, 24, 20
_TREES, _EPOCHS = 100, 8
_LEAST_SEEN = 40
"""With this many likely faults, a second fit learns from their kind."""
_HIDDEN_FAULTS = 0.08
"""The share of the misplaced examples that are taken to be the dataset's own, and so count as unmoved."""
_PRIOR_BOXES = 100
"""How many boxes `ERROR_RATE` is worth, against a lower share that is measured."""


def _derivatives(log_odds: Floats, moved: Floats) -> tuple[Floats, Floats]:
    """Of the logistic loss, where `_HIDDEN_FAULTS` of the true positives are labelled negative."""
    predicted = sigmoid(log_odds)
    faulty = _HIDDEN_FAULTS * predicted / (1 - (1 - _HIDDEN_FAULTS) * predicted)
    return np.maximum(moved, faulty) - predicted, predicted * (1 - predicted)


_LOSS = Loss(_derivatives, 1.0)


class BoxEvidence(NamedTuple):
    features: Floats
    start: Floats
    """The box to refine: a candidate's, or else the annotation's own."""
    score: Floats
    """That candidate's, or 0."""


class _Member(NamedTuple):
    trees: Trees
    network: Networks
    refiner: Networks

    @staticmethod
    def fit(features: Floats, label: Ints, classes: int, moved: Bools, offset: Floats) -> _Member | None:
        if min(moved.sum(), (~moved).sum()) < _LEAST_EXAMPLES:
            return None
        target, ones = moved.astype(np.float32), np.ones((len(label), 1), np.float32)
        prior = np.full(len(label), np.log(moved.sum() / (~moved).sum()), np.float32)
        trees = boost(Binned.of(features), np.arange(len(label)), prior, target, _TREES, 0, _LOSS, None, 0.5)
        network = train(features, label, classes, prior[:, None], target[:, None], ones, 0, _LOSS, _EPOCHS)
        examples = features[moved], label[moved], classes, 0 * offset[moved], offset[moved], ones[moved]
        return _Member(trees, network, train(*examples, 0, EDGE_LOSS, _EPOCHS))


@dataclass(frozen=True, eq=False)
class BoxModel:
    members: tuple[_Member | None, ...]
    """For each fold, fitted on the others; None where those are too few."""
    prior: float
    """The log odds that a box is misplaced."""
    alone: BoxModel | None
    """In a model that reads detections, the one that does not."""

    @staticmethod
    def fit(batch: AuditBatch, alone: BoxModel | None = None) -> BoxModel:
        """A kind of fault that is common in the dataset would pass for usual.

        So a second fit leaves out the first one's findings, and moves boxes as those are moved.
        """
        true = batch.annotated.annotations.rows.xyxy
        first = BoxModel((), 0.0, alone)._fitted(batch, np.ones(len(true), np.bool_))
        log_odds, suggested, _ = first.judge(batch)
        if (likely := log_odds > -0.3).sum() < _LEAST_SEEN:
            return first
        return first._fitted(batch, ~likely, offsets(true, suggested)[likely])

    def _fitted(self, batch: AuditBatch, usable: Bools, faults: Floats | None = None) -> BoxModel:
        features, offset, row, moved = self._examples(batch, usable, faults)
        label, classes = batch.around.label[row], len(batch.scenes.classes)
        members = (
            _Member.fit(features[seen], label[seen], classes, moved[seen], offset[seen])
            for seen in batch.fold(row) != np.arange(FOLDS)[:, None]
        )
        model = replace(self, members=tuple(members))
        ratio, share = model._log_ratio(batch, model.evidence(batch).features), ERROR_RATE
        for _ in range(30):
            found = sigmoid(ratio + np.log(share / (1 - share))).sum()
            share = min((found + _PRIOR_BOXES * ERROR_RATE) / (len(ratio) + _PRIOR_BOXES), ERROR_RATE)
        return replace(model, prior=float(np.log(share / (1 - share))))

    def judge(self, batch: AuditBatch) -> tuple[Floats, Floats, Floats]:
        """For each annotation: the log odds that it is misplaced, a better box, and the score behind it."""
        features, start, score = self.evidence(batch)
        label, every = batch.around.label, np.arange(len(score))
        moves = np.zeros((len(label), 4, 1))
        for held, member in enumerate(self.members):
            if member is not None:
                rows = batch.fold(every) == held
                moves[rows, :, 0] = member.refiner.apply(features[rows], label[rows])
        suggested = move(start, _frames(batch), every, moves, np.ones((4, 1)))
        return self._log_ratio(batch, features) + self.prior, suggested, score

    def evidence(self, batch: AuditBatch, xyxy: Floats | None = None) -> BoxEvidence:
        """With the annotations at `xyxy`, if not where they are."""
        scenes = batch.annotated
        if xyxy is not None:
            scenes = replace(scenes, annotations=scenes.annotations.with_columns(xyxy=xyxy))
        objects, fold = Objects.of_annotations(scenes), layout_folds(scenes)[scenes.annotations.owner]
        shape, start, score = from_shape(objects), scenes.annotations.rows.xyxy.copy(), np.zeros(len(fold))
        features = np.hstack([shape, from_context(objects, batch.auditor.layout.terms, fold)])
        if self.alone is None or (detections := batch.detections) is None:
            return BoxEvidence(features, start, score)
        sightings = Sightings(objects, detections.objects, detections.score)
        seen, candidate = sightings.likeliest
        start[seen], score[seen] = boxes_and_frames(scenes)[0][candidate], detections.score[candidate]
        alone = self.alone._log_ratio(batch, features)
        return BoxEvidence(np.hstack([shape, alone[:, None], sightings.features()]), start, score)

    def _log_ratio(self, batch: AuditBatch, features: Floats) -> Floats:
        """How much likelier each annotation's features are for a misplaced box than for a right one."""
        label = batch.around.label
        ratio, fold = np.zeros(len(label), np.float32), batch.fold(np.arange(len(label)))
        for held, member in enumerate(self.members):
            if member is not None:
                rows = fold == held
                ratio[rows] = member.trees.apply(np.ascontiguousarray(features[rows].T)) / 2
                ratio[rows] += member.network.apply(features[rows], label[rows])[:, 0] / 2
        return ratio

    def _examples(
        self, batch: AuditBatch, usable: Bools, faults: Floats | None
    ) -> tuple[Floats, Floats, Ints, Bools]:
        """Features, the offsets that restore the box, its annotation, and whether it was moved."""
        true, random, pieces = batch.annotated.annotations.rows.xyxy, np.random.default_rng(0), []
        turn, most = random.permutation(len(true)) % _ONE_IN, _MOST_MOVED // (2 if faults is None else 1)
        for number in range(np.clip(round(most * _ONE_IN / max(len(true), 1)), 1, _MOST_ROUNDS)):
            moved, xyxy = turn == number % _ONE_IN, true.copy()
            xyxy[moved] = misplace(true[moved], _frames(batch)[moved], random, faults)
            rows = np.flatnonzero(usable & (moved | (random.random(len(true)) < _UNMOVED / _ONE_IN)))
            features, start, _ = (column[rows] for column in self.evidence(batch, xyxy))
            offset = offsets(true[rows], start) / UNIT
            pieces.append((features, offset.clip(-10, 10).astype(np.float32), rows, moved[rows]))
        features, offset, rows, moved = map(np.concatenate, zip(*pieces, strict=True))
        return features, offset, rows, moved


def _frames(batch: AuditBatch) -> Floats:
    images = batch.scenes.images
    sizes = np.stack([images.width, images.height], axis=1, dtype=np.float64)
    return sizes[batch.annotated.annotations.owner]
