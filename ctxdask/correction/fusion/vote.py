"""An object's box: a weighted mean of its members' edges, with weights and biases that can be learned.

With no learned terms, a member's weight is a power of its confidence and it has no bias.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints, kernel
from ctxdask.correction.fusion.objects import Pool

TERMS = ("constant", "log_confidence", "excess_log_odds", "disagreement", "log_width", "log_height")
"""What a member's log weight and bias are linear in, for each detector and edge."""
_POWER = 1.5
_TYPICAL_ERROR = 0.03
"""Of an edge, in units of the box's size. It is the unit of the biases, and the scale of the Cauchy loss."""
_L2_PENALTY, _CLASS_UNIT = 10.0, 0.3
SHORTEST = 1e-6


class Ballots(NamedTuple):
    """The fixed rule's result for each object, and what each detector says against it."""

    xyxy: Floats
    size: Floats
    """Width, height, width, height."""
    score: Floats
    """The mean confidence of the detectors that know the class, with 0 for one that missed the object."""
    label: Ints
    terms: Floats
    """By object, detector and `TERMS`; zeros for a detector with no member."""
    offset: Floats
    """By object, detector and edge, in units of `size`."""


def cast_ballots(
    pool: Pool, log_odds: Floats, confidence: Floats, knows: Bools, offsets: Ints, leader: Ints, members: Ints
) -> Ballots:
    listed = offsets, leader, members
    return Ballots(*_cast(pool.xyxy, pool.label, pool.frame, log_odds, confidence, knows, listed))


@kernel()
def _cast(
    boxes: Floats,
    label: Ints,
    frame: Floats,
    log_odds: Floats,
    confidence: Floats,
    knows: Bools,
    listed: tuple[Ints, Ints, Ints],
) -> tuple[Floats, Floats, Floats, Ints, Floats, Floats]:
    offsets, leader, members = listed
    count, detectors = members.shape
    xyxy, size, score = np.zeros((count, 4)), np.empty((count, 4)), np.empty(count)
    terms, offset = np.zeros((count, detectors, len(TERMS)), np.float32), np.zeros((count, detectors, 4))
    for image in range(len(frame)):
        for one in range(offsets[image], offsets[image + 1]):
            first, total, summed, voters = leader[one], 0.0, 0.0, 0
            for detector in range(detectors):
                row = members[one, detector]
                voters += row >= 0 or knows[detector, label[first]]
                if row >= 0:
                    weight = 1.0 if row == first else (confidence[row] / confidence[first]) ** _POWER
                    total, summed = total + weight, summed + confidence[row]
                    for edge in range(4):
                        xyxy[one, edge] += weight * (boxes[row, edge] - boxes[first, edge])
            score[one] = summed / voters
            for edge in range(4):
                xyxy[one, edge] = boxes[first, edge] + xyxy[one, edge] / total
            for edge in range(4):
                size[one, edge] = max(xyxy[one, 2 + edge % 2] - xyxy[one, edge % 2], SHORTEST)
            # The constants bring each term to about -1 to 1, so that one penalty suits them all.
            log_width = max(np.log(size[one, 0] / frame[image, 0]), -7) + 1.5
            log_height = max(np.log(size[one, 1] / frame[image, 1]), -7) + 1.5
            for detector in range(detectors):
                row = members[one, detector]
                if row >= 0:
                    disagreement = 0.0
                    for edge in range(4):
                        offset[one, detector, edge] = (boxes[row, edge] - xyxy[one, edge]) / size[one, edge]
                        disagreement += 3 * abs(offset[one, detector, edge])
                    excess = min(max(log_odds[row], 0), 8) / 3
                    own = 1.0, max(np.log(confidence[row]), -12), excess, disagreement, log_width, log_height
                    for term in range(len(TERMS)):
                        terms[one, detector, term] = own[term]
    return xyxy, size, score, label[leader], terms, offset


@dataclass(frozen=True, eq=False)
class Vote:
    weights: Floats
    """By detector, term and edge."""
    biases: Floats
    by_class: Floats
    """By class and detector, a further log weight."""

    def boxes(self, ballots: Ballots) -> Floats:
        return ballots.xyxy + ballots.size * self._count(ballots)[0]

    def _count(self, ballots: Ballots) -> tuple[Floats, Floats, Floats]:
        return _count(ballots.label, ballots.terms, ballots.offset, self.weights, self.biases, self.by_class)

    @staticmethod
    def fit(ballots: Ballots, truth: Floats, classes: int) -> Vote:
        """Fit to each object's annotated box, shrunk toward the fixed rule."""
        from scipy.optimize import minimize

        target, weight = (truth - ballots.xyxy) / ballots.size, np.sqrt(ballots.score)[:, None]
        terms = np.ascontiguousarray(ballots.terms.transpose(1, 2, 0), np.float64)
        shape = (len(terms), len(TERMS), 4)
        size = int(np.prod(shape))

        def vote_of(flat: Floats) -> Vote:
            weights, biases, by_class = np.split(flat, [size, 2 * size])
            by_class = _CLASS_UNIT * by_class.reshape(classes, -1)
            return Vote(weights.reshape(shape), _TYPICAL_ERROR * biases.reshape(shape), by_class)

        def loss(flat: Floats) -> tuple[float, Floats]:
            mean, share, said = vote_of(flat)._count(ballots)
            error = (mean - target) / _TYPICAL_ERROR
            by_bias = (2 * weight * error / (1 + error**2))[:, None] * share
            by_weight = by_bias * (said - mean[:, None]) / _TYPICAL_ERROR
            by_class = [np.bincount(ballots.label, own, classes) for own in by_weight.sum(axis=2).T]
            gradient = [terms @ one.transpose(1, 0, 2) for one in (by_weight, by_bias)]
            gradient.append(_CLASS_UNIT * np.transpose(by_class))
            value = float((weight * np.log1p(error**2)).sum() + _L2_PENALTY * flat @ flat)
            return value, np.concatenate(gradient, axis=None) + 2 * _L2_PENALTY * flat

        start = np.zeros(2 * size + classes * len(terms))
        return vote_of(minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 50}).x)


@kernel()
def _count(
    label: Ints, terms: Floats, offset: Floats, weights: Floats, biases: Floats, by_class: Floats
) -> tuple[Floats, Floats, Floats]:
    """Each edge's mean offset, and each detector's share of it and own offset, its bias included."""
    count, detectors, _ = terms.shape
    mean, share, said = np.zeros((count, 4)), np.zeros((count, detectors, 4)), offset.copy()
    for one in range(count):
        voters = 0.0
        for detector in range(detectors):
            voters += terms[one, detector, 0]
        for edge in range(4):
            total = 0.0
            for detector in range(detectors):
                if terms[one, detector, 0]:
                    log_weight, bias = _POWER * terms[one, detector, 1] + by_class[label[one], detector], 0.0
                    for term in range(len(TERMS)):
                        log_weight += terms[one, detector, term] * weights[detector, term, edge]
                        bias += terms[one, detector, term] * biases[detector, term, edge]
                    said[one, detector, edge] += bias
                    share[one, detector, edge] = np.exp(min(max(log_weight, -60), 60)) if voters > 1 else 1
                    total += share[one, detector, edge]
            for detector in range(detectors):
                if terms[one, detector, 0]:
                    share[one, detector, edge] /= total
                    mean[one, edge] += share[one, detector, edge] * said[one, detector, edge]
    return mean, share, said
