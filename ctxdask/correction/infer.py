"""The step `infer`: each object's class given all the others of its image.

The best labelling is found by the exact solver, and each class's probability by belief propagation.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints, kernel
from ctxdask.correction.layout.measures import NEIGHBOURS, Measures, measure_layout
from ctxdask.correction.layout.terms import LayoutTerms, log_density, own_terms, pair_term
from ctxdask.correction.propose import propose_options
from ctxdask.correction.shapes import Objects
from ctxdask.solver.exact import Solution, solve

OWN, COUNT, FIRST_NEIGHBOUR = range(3)
WEIGHTS = FIRST_NEIGHBOUR + NEIGHBOURS
"""The weights are of size and place, of the count, and of each neighbour by rank."""
ANCHOR_CONFIDENCE, MOST_ANCHORS = 0.25, 200
"""Objects this sure are labelled together. The others are judged against them, and do not affect them."""
_NO_OBJECT = 0.2
"""Scales the odds that a box is no object, which the detector judges better than the layout does."""
_ROUNDS = 10


class Problem(NamedTuple):
    """One image's objects, the anchors first, each with the classes that are tried for it: its options."""

    offsets: Ints
    """Where each object's options start."""
    label: Ints
    owner: Ints
    unary: Floats
    """By option, its log-odds against its object being nothing."""
    pairwise: Floats
    """By option and anchor's option."""
    measures: Measures
    anchors: int

    @staticmethod
    def of(
        terms: LayoutTerms, weights: Floats, shape: Floats, log_likelihood: Floats, confidence: Floats
    ) -> Problem:
        """Objects must be listed surest first. `log_likelihood` is the detector's, by object and class."""
        anchors = min(max(int((confidence >= ANCHOR_CONFIDENCE).sum()), 1), MOST_ANCHORS, len(shape))
        measures = measure_layout(np.array([0, len(shape)]), shape, np.arange(len(shape)) < anchors)
        own = own_terms(terms.own, measures.own)
        offsets, label = propose_options(own, log_likelihood)
        owner = np.repeat(np.arange(len(shape)), np.diff(offsets))
        exists = np.log(np.maximum(confidence, ANCHOR_CONFIDENCE) / (1.001 - confidence) / _NO_OBJECT)
        unary = weights[OWN] * own[owner, label] + weights[COUNT] * terms.presence[label]
        unary += log_likelihood[owner, label] + exists[owner]
        pairwise = _pair_terms(
            terms.pairs,
            terms.pair_row,
            weights[COUNT] * terms.repeat,
            weights,
            measures,
            offsets,
            label,
            anchors,
        )
        return Problem(offsets, label, owner, unary, pairwise, measures, anchors)

    def joint(self) -> tuple[Floats, Floats, Ints]:
        """What the solver gets: the terms and owners of the anchors' options."""
        options = self.pairwise.shape[1]
        return self.unary[:options], self.pairwise[:options], self.owner[:options]

    def marginals(self, best: Bools, temperature: float) -> Floats:
        """Each option's probability. `best` is the solver's answer, from which the search for them starts."""
        return _propagate(self.offsets, self.unary / temperature, self.pairwise / temperature, best)


@dataclass(frozen=True, eq=False)
class Inference:
    problem: Problem
    marginal: Floats
    """By option, its probability. An object's sum to less than one by the chance that it is nothing."""
    chosen: Bools
    """By option, whether the best labelling has it."""
    solution: Solution


def infer(problem: Problem, temperature: float) -> Inference:
    """A `temperature` above 1 makes the marginals less sure. It leaves the best labelling as it is."""
    solution = solve(*problem.joint())
    chosen = _best_options(problem.offsets, problem.unary + problem.pairwise @ solution.chosen)
    chosen[: len(solution.chosen)] = solution.chosen
    return Inference(problem, problem.marginals(solution.chosen, temperature), chosen, solution)


@kernel()
def _pair_terms(
    pairs: Floats,
    pair_row: Ints,
    repeat: Floats,
    weights: Floats,
    measures: Measures,
    offsets: Ints,
    label: Ints,
    anchors: int,
) -> Floats:
    pairwise = np.zeros((len(label), offsets[anchors]))
    for one in range(len(offsets) - 1):
        for rank, other in enumerate(measures.nearest[one]):
            if other < 0:
                break
            values = measures.pair[one, rank]
            background = log_density(pairs, 0, values)
            # Anchors are also their neighbours' neighbours. The other objects are not, so theirs count twice.
            weight = weights[FIRST_NEIGHBOUR + rank] * (1 if one < anchors else 2)
            for first in range(offsets[one], offsets[one + 1]):
                for second in range(offsets[other], offsets[other + 1]):
                    row = pair_row[label[first], label[second]]
                    pairwise[first, second] += weight * pair_term(pairs, row, values, background)
                    if one < anchors:
                        pairwise[second, first] = pairwise[first, second]
    for first in range(len(label)):
        for second in range(offsets[anchors]):
            if label[first] == label[second] and first != second:
                pairwise[first, second] += repeat[label[first]]
    return pairwise


@kernel()
def _best_options(offsets: Ints, gain: Floats) -> Bools:
    chosen = np.zeros(len(gain), np.bool_)
    for one in range(len(offsets) - 1):
        best = offsets[one] + gain[offsets[one] : offsets[one + 1]].argmax()
        chosen[best] = gain[best] > 0
    return chosen


@kernel(fastmath=True)
def _propagate(offsets: Ints, unary: Floats, pairwise: Floats, chosen: Bools) -> Floats:
    """Damped loopy belief propagation, started at the best labelling. Being nothing has the weight 1."""
    anchors = int(np.searchsorted(offsets, len(chosen)))
    factor = np.zeros(pairwise.shape)
    linked = np.zeros((len(offsets) - 1, anchors), np.bool_)
    for one in range(len(offsets) - 1):
        for other in range(anchors):
            for first in range(offsets[one], offsets[one + 1]):
                for second in range(offsets[other], offsets[other + 1]):
                    if pairwise[first, second] != 0 and one != other:
                        factor[first, second], linked[one, other] = np.expm1(pairwise[first, second]), True
    message, odds = np.ones((len(pairwise), anchors)), np.exp(np.minimum(unary, 100))
    belief = odds.copy()
    belief[: len(chosen)] = 100 * chosen + 1.0
    for round_ in range(_ROUNDS + 1):
        # The other objects affect nothing, so they need only the last round.
        for one in range(anchors if round_ < _ROUNDS else len(offsets) - 1):
            belief[offsets[one] : offsets[one + 1]] = odds[offsets[one] : offsets[one + 1]]
            for other in range(anchors):
                if linked[one, other]:
                    _receive(offsets, factor, message, belief, one, other, round_ > 0 and one < anchors)
    for one in range(len(offsets) - 1):
        belief[offsets[one] : offsets[one + 1]] /= 1 + belief[offsets[one] : offsets[one + 1]].sum()
    return belief


@kernel(forceinline=True, fastmath=True)
def _receive(
    offsets: Ints, factor: Floats, message: Floats, belief: Floats, one: int, other: int, damp: bool
) -> None:
    """Update the message from `other` to `one`, and multiply it into the belief of `one`."""
    for first in range(offsets[one], offsets[one + 1]):
        total, weighted = 1.0, 0.0
        for second in range(offsets[other], offsets[other + 1]):
            cavity = belief[second] / (message[second, one] if one < message.shape[1] else 1.0)
            total, weighted = total + cavity, weighted + cavity * factor[first, second]
        fresh = max(1 + weighted / total, 1e-12)
        message[first, other] = np.sqrt(fresh * message[first, other]) if damp else fresh
        belief[first] = min(max(belief[first] * message[first, other], 1e-100), 1e100)


def conditional_terms(terms: LayoutTerms, objects: Objects) -> Floats:
    """By annotation, class and weight: the terms that it would have, given every other one's label."""
    label, classes = objects.label, len(terms.own)
    measures = measure_layout(objects.offsets, objects.shape, np.ones(len(label), np.bool_))
    image = np.repeat(np.arange(len(objects.offsets) - 1), np.diff(objects.offsets))
    held = np.zeros((len(objects.offsets), classes))
    np.add.at(held, (image, label), 1)
    features = np.zeros((len(label), classes, WEIGHTS), np.float32)
    features[:, :, OWN] = own_terms(terms.own, measures.own)
    features[:, :, COUNT] = terms.presence + terms.repeat * (
        held[image] - (label[:, None] == np.arange(classes))
    )
    _add_neighbour_terms(terms.pairs, terms.pair_row, measures, label, features)
    return features


@kernel()
def _add_neighbour_terms(
    pairs: Floats, pair_row: Ints, measures: Measures, label: Ints, features: Floats
) -> None:
    for one in range(len(label)):
        for rank, other in enumerate(measures.nearest[one]):
            if other < 0:
                break
            values, weight = measures.pair[one, rank], FIRST_NEIGHBOUR + rank
            background = log_density(pairs, 0, values)
            for tried in range(len(pair_row)):
                features[one, tried, weight] += pair_term(
                    pairs, pair_row[tried, label[other]], values, background
                )
                features[other, tried, weight] += pair_term(
                    pairs, pair_row[label[one], tried], values, background
                )
