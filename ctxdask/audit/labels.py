"""Wrong labels: the weights of all the evidence on a box's class, and which classes are taken for which."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ctxdask.arrays import Floats, Ints
from ctxdask.audit.auditor import FOLDS, AuditBatch
from ctxdask.audit.classifier import ERROR_RATE
from ctxdask.audit.evidence import DETECTOR_WEIGHTS, L2_PENALTY, TABLE_WEIGHTS, table_evidence
from ctxdask.learning.logistic import fit_logistic, softmax

CONFUSED = 0.3
"""The share of wrong labels first assumed to name a similar class. The rest name any, by its frequency."""
_ASSUMED_SWAPS = 10
"""For each class, how many observed swaps that assumption is worth."""
_ROUNDS = 4
_LAYOUT_DECIDES = 0.9
"""If this share of the labels follow from the layout, the classifier is not asked. It judges one label at a
time, so it learns that two neighbours with exchanged labels confirm each other."""


@dataclass(frozen=True, eq=False)
class LabelModel:
    weights: Floats
    """By fold and kind of evidence."""
    swaps: Floats
    """By fold, the chance that a wrong label on an object of the row's class names the column's."""

    @staticmethod
    def fit(batch: AuditBatch) -> LabelModel:
        label, frequency = batch.around.label, batch.auditor.frequency
        evidence, prior = gather_evidence(batch, np.arange(len(label)))
        others = batch.fold(np.arange(len(label))) != np.arange(FOLDS)[:, None]
        weights, swaps = zip(
            *(_fit(evidence[seen], label[seen], frequency, prior) for seen in others), strict=True
        )
        return LabelModel(np.array(weights), np.array(swaps, np.float32))

    def judge(self, evidence: Floats, label: Ints, fold: Ints) -> tuple[Floats, Ints]:
        """For each annotation, the log odds that its label is wrong, and the likeliest other class.

        A model that was fitted without detections reads only the first kinds of `evidence`.
        """
        probability = softmax(evidence[..., : self.weights.shape[1]], self.weights[fold])
        right, wrong = _explain(probability, label, self.swaps[fold, :, label])
        return np.log(wrong.sum(axis=1) / right), wrong.argmax(axis=1)


def gather_evidence(batch: AuditBatch, boxes: Ints) -> tuple[Floats, list[float]]:
    """By annotation, class and kind, with the detector's kinds last; and each kind's prior weight."""
    auditor, joint = batch.auditor, batch.auditor.layout.joint
    kinds: list[tuple[Floats, tuple[float, ...]]] = []
    decides = joint is not None and joint.trusted @ auditor.frequency >= _LAYOUT_DECIDES
    if not decides:
        kinds.append((np.log(batch.predict(boxes))[..., None], (1.0,)))
        if auditor.tables is not None:
            kinds.append((table_evidence(auditor.tables, batch.around, boxes), TABLE_WEIGHTS))
    usual = np.broadcast_to(np.log(auditor.frequency)[:, None], (len(boxes), len(auditor.frequency), 1))
    kinds.append((usual, (0.0,)))
    if batch.layout is not None:
        kinds.append((batch.layout.log_probability[boxes, :, None], (1.0 if decides else 0.5,)))
    if batch.detections is not None and auditor.detector is not None:
        kinds.append((batch.detections.evidence(boxes, auditor.detector.unpredicted), DETECTOR_WEIGHTS))
    evidence = np.concatenate([values for values, _ in kinds], axis=-1, dtype=np.float32)
    return evidence, [weight for _, weights in kinds for weight in weights]


def _explain(probability: Floats, label: Ints, swapped_from: Floats) -> tuple[Floats, Floats]:
    """The chance of each label as a right one, and by true class as a wrong one."""
    right = (1 - ERROR_RATE) * probability[np.arange(len(label)), label]
    return right, ERROR_RATE * probability * swapped_from


def _fit(evidence: Floats, label: Ints, frequency: Floats, prior: list[float]) -> tuple[Floats, Floats]:
    """Weights and swaps by turns, since wrong labels of a kind that is not expected flatten the weights."""
    at_random = _off_diagonal(np.tile(frequency, (len(frequency), 1)))
    noise = ERROR_RATE * frequency[label]
    for _ in range(2):
        [weights], _ = fit_logistic(evidence, label, [prior], L2_PENALTY, label_noise=noise)
        probability = softmax(evidence, weights)
        # Classes are similar if the evidence is often split between them.
        confused = _off_diagonal(probability.T @ probability + at_random)
        swaps = assumed = CONFUSED * confused + (1 - CONFUSED) * at_random
        for _ in range(_ROUNDS):
            right, wrong = _explain(probability, label, swaps.T[label])
            noise, seen = wrong.sum(axis=1), np.zeros_like(swaps)
            np.add.at(seen, label, wrong / (right + noise)[:, None])
            swaps = _off_diagonal(seen.T + _ASSUMED_SWAPS * assumed)
    return weights, swaps


def _off_diagonal(odds: Floats) -> Floats:
    """Each row as probabilities of the other classes."""
    others = odds * (1 - np.eye(len(odds)))
    shares: Floats = others / others.sum(axis=1, keepdims=True)
    return shares
