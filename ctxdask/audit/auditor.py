"""The audit's model: a classifier for each fold of the images, and the weights of all the evidence."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ctxdask.arrays import Floats, Ints
from ctxdask.audit import missed
from ctxdask.audit.classifier import ERROR_RATE, Classifier
from ctxdask.audit.evidence import (
    DETECTOR_WEIGHTS,
    L2_PENALTY,
    TABLE_WEIGHTS,
    MatchedDetections,
    table_evidence,
)
from ctxdask.audit.layout import LayoutEvidence, fit_joint_models
from ctxdask.audit.neighbourhoods import ImageBoxes, Neighbourhoods
from ctxdask.context.counts import Counts
from ctxdask.correction.joint import JointModel
from ctxdask.correction.tables import ContextTables
from ctxdask.learning.logistic import fit_logistic, softmax
from ctxdask.scenes import Scenes

FOLDS = 4
CONTEXT_EXAMPLES, FOLD_EXAMPLES = 2_000_000, 800_000
CELLS_AT_ONCE = 1 << 19
"""Of annotations times classes: the most that are scored at once, and that the weights are fitted on."""
CONFUSED = 0.3
"""The share of wrong labels assumed to name a similar class. The rest name any, by its frequency."""
RARE = 10
"""With about this many examples or fewer, a class's probability is shrunk toward its frequency."""


def learn_context(image_boxes: ImageBoxes, start: Classifier) -> Classifier:
    around = Neighbourhoods.of(image_boxes[np.argsort(image_boxes.key)])
    return start.trained(around, around.own, CONTEXT_EXAMPLES)


def learn_fold(fold: int, image_boxes: ImageBoxes, start: Classifier) -> Classifier:
    """The classifier for the images of one fold: it learns from all the others."""
    others = image_boxes[image_boxes.key % FOLDS != fold]
    around = Neighbourhoods.of(others[np.argsort(others.key)])
    return start.trained(around, around.own, FOLD_EXAMPLES)


@dataclass(frozen=True, eq=False)
class DetectorProfile:
    """What is known of a detector from all its output."""

    unpredicted: Floats
    """By class, 1 where it never reports that class."""
    margins: bool

    @staticmethod
    def of(candidates: Ints, margins: bool) -> DetectorProfile | None:
        """From the number of candidates of each class."""
        return DetectorProfile((candidates == 0).astype(np.float32), margins) if candidates.any() else None


@dataclass(frozen=True, eq=False)
class Auditor:
    scene_types: tuple[str, ...]
    classifiers: tuple[Classifier, ...]
    frequency: Floats
    """Of each class among the audited labels."""
    tables: ContextTables | None
    detector: DetectorProfile | None
    joint: tuple[JointModel, ...]
    weights: Floats
    """By fold and kind of evidence."""
    missed_weights: Floats
    swaps: Floats
    """The chance that a wrong label on an object of the row's class names the column's."""

    @staticmethod
    def fit(
        sample: Scenes,
        scene_types: Sequence[str],
        classifiers: Sequence[Classifier],
        labels: Ints,
        tables: ContextTables | None = None,
        detector: DetectorProfile | None = None,
        layouts: Counts | None = None,
    ) -> Auditor:
        """`labels` counts the audited annotations by class, and `layouts` those of other images.

        A few weights are fitted on `sample`.
        """
        sample = sample[np.argsort(sample.images.name)]
        joint = fit_joint_models(sample, layouts)
        prior = [1.0, 0.0, *(TABLE_WEIGHTS if tables else ()), *(DETECTOR_WEIGHTS if detector else ())]
        prior += [0.5] if joint else []
        frequency = (labels + 1) / (labels + 1).sum()
        random_swaps = _off_diagonal(np.tile(frequency, (len(labels), 1)))
        auditor = Auditor(
            tuple(scene_types),
            tuple(classifiers),
            frequency,
            tables,
            detector,
            joint,
            np.tile(prior, (FOLDS, 1)),
            missed.WEIGHTS,
            random_swaps,
        )
        batch = AuditBatch(auditor, sample)
        label = batch.around.label
        if len(label):
            every = np.arange(len(label))
            evidence, fold, noise = batch.evidence(every), batch.fold(every), ERROR_RATE * frequency[label]
            weights = np.vstack(
                [
                    fit_logistic(evidence[seen], label[seen], [prior], L2_PENALTY, label_noise=noise[seen])[0]
                    for seen in fold != np.arange(FOLDS)[:, None]
                ]
            )
            # Classes are similar if the evidence is often split between them.
            probability = softmax(evidence, weights[fold])
            confused = _off_diagonal(probability.T @ probability + random_swaps)
            auditor = replace(
                auditor, weights=weights, swaps=CONFUSED * confused + (1 - CONFUSED) * random_swaps
            )
        if batch.detections is not None:
            fitted = missed.fit(batch.scenes, batch.detections, batch.predict)
            auditor = replace(auditor, missed_weights=fitted)
        return auditor


def _off_diagonal(odds: Floats) -> Floats:
    """Each row as probabilities of the other classes."""
    others = odds * (1 - np.eye(len(odds)))
    shares: Floats = others / others.sum(axis=1, keepdims=True)
    return shares


@dataclass(frozen=True, eq=False)
class AuditBatch:
    """An auditor applied to some images. Annotations are numbered with the crowds left out."""

    auditor: Auditor
    scenes: Scenes

    @cached_property
    def image_boxes(self) -> ImageBoxes:
        return ImageBoxes.of(self.scenes, self.auditor.scene_types)

    @cached_property
    def detections(self) -> MatchedDetections | None:
        detector = self.auditor.detector
        return (
            MatchedDetections.of(self.scenes, Neighbourhoods.of(self.image_boxes), detector.margins)
            if detector
            else None
        )

    @cached_property
    def around(self) -> Neighbourhoods:
        return Neighbourhoods.of(self.image_boxes) if self.detections is None else self.detections.around

    @cached_property
    def layout(self) -> LayoutEvidence | None:
        return LayoutEvidence.of(self.auditor.joint, self.scenes) if self.auditor.joint else None

    def in_pieces(self, count: int) -> Iterator[slice]:
        step = max(CELLS_AT_ONCE // len(self.auditor.frequency), 1)
        return (slice(start, start + step) for start in range(0, count, step))

    def fold(self, boxes: Ints) -> Ints:
        return self.image_boxes.key[self.around.image[boxes]] % FOLDS

    def predict(self, boxes: Ints, hidden: Ints | None = None) -> Floats:
        """By box and class, the probability from its surroundings alone."""
        frequency = self.auditor.frequency
        fold = self.fold(boxes)
        probability = np.empty((len(boxes), len(frequency)), np.float32)
        for own, classifier in enumerate(self.auditor.classifiers):
            rows = fold == own
            predicted = classifier.predict(self.around, boxes[rows], None if hidden is None else hidden[rows])
            shrinkage = (RARE / (RARE + classifier.seen)) ** 2
            probability[rows] = (1 - shrinkage) * predicted + shrinkage * frequency
        return probability

    def evidence(self, boxes: Ints) -> Floats:
        """By annotation, class and kind: the log probability and frequency, tables, detector and layout."""
        predicted = np.log(self.predict(boxes))
        usual = np.broadcast_to(np.log(self.auditor.frequency), predicted.shape)
        kinds = [predicted[..., None], usual[..., None]]
        if self.auditor.tables is not None:
            kinds.append(table_evidence(self.auditor.tables, self.around, boxes))
        if self.detections is not None and self.auditor.detector is not None:
            kinds.append(self.detections.evidence(boxes, self.auditor.detector.unpredicted))
        if self.layout is not None:
            kinds.append(self.layout.log_probability[boxes, :, None])
        return np.concatenate(kinds, axis=-1, dtype=np.float32)

    def label_errors(self) -> tuple[Floats, Ints]:
        """For each annotation, the log odds that its label is wrong, and the likeliest other class."""
        label = self.around.label
        log_odds, suggested = np.empty(len(label)), np.empty(len(label), np.int32)
        for piece in self.in_pieces(len(label)):
            boxes = np.arange(len(label))[piece]
            probability = softmax(self.evidence(boxes), self.auditor.weights[self.fold(boxes)])
            right = (1 - ERROR_RATE) * probability[np.arange(len(probability)), label[piece]]
            wrong = ERROR_RATE * probability * self.auditor.swaps.T[label[piece]]
            log_odds[piece], suggested[piece] = np.log(wrong.sum(axis=1) / right), wrong.argmax(axis=1)
        return log_odds, suggested
