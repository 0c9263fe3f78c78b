"""The step `infer`: each object's class given all the others of its image.

The best labelling is found by the exact solver, and each class's probability by belief propagation.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints, kernel
from ctxdask.correction.layout.measures import NEIGHBOURS, Measures, measure_layout
from ctxdask.correction.layout.terms import LayoutTerms, log_density, own_terms, pair_term
from ctxdask.correction.propose import MOST_OPTIONS, neighbours_support, propose_options
from ctxdask.correction.shapes import Objects
from ctxdask.solver.exact import Solution, solve

OWN, COUNT, FIRST_NEIGHBOUR = range(3)
WEIGHTS = FIRST_NEIGHBOUR + NEIGHBOURS
"""The weights are of size and place, of the count, and of each neighbour by rank."""
ANCHOR_SHARE, MOST_ANCHORS = 0.4, 200
"""Objects with this share of their image's best score are labelled together. The others are judged against
these anchors, and do not affect them."""
_NO_OBJECT = 0.2
"""Scales the odds that a box is no object, which the detector judges better than the layout does."""
_ROUNDS = 6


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
        anchors = min(int((confidence >= ANCHOR_SHARE * confidence[0]).sum()), MOST_ANCHORS)
        measures = measure_layout(np.array([0, len(shape)]), shape, np.arange(len(shape)) < anchors)
        own = own_terms(terms.own, measures.own)
        likeliest = (log_likelihood + 1e-3 * own).argmax(axis=1)
        support = neighbours_support(terms.pairs, terms.pair_row, measures, likeliest)
        offsets, label = propose_options(own, log_likelihood, support)
        owner = np.repeat(np.arange(len(shape)), np.diff(offsets))
        exists = np.log(np.maximum(confidence, ANCHOR_SHARE) / (1.001 - confidence) / _NO_OBJECT)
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
        return _propagate(self.offsets, self.unary, self.pairwise, temperature, best)


@dataclass(frozen=True, eq=False)
class Inference:
    problem: Problem
    marginal: Floats
    """By option, its probability. An object's sum to less than one by the chance that it is nothing."""
    chosen: Bools
    """By option, whether the best labelling has it."""
    solution: Solution

    @cached_property
    def labels(self) -> Ints:
        """By object, its class in the best labelling; -1 if it is nothing."""
        labels = np.full(len(self.problem.offsets) - 1, -1)
        labels[self.problem.owner[self.chosen]] = self.problem.label[self.chosen]
        return labels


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
def _propagate(offsets: Ints, unary: Floats, pairwise: Floats, temperature: float, chosen: Bools) -> Floats:
    """Loopy belief propagation, started at the best labelling. Being nothing has the weight 1."""
    objects, anchors = len(offsets) - 1, int(np.searchsorted(offsets, len(chosen)))
    factor, linked = _factors(offsets, pairwise, temperature, anchors)
    message, odds = np.ones((anchors, len(unary))), np.exp(np.minimum(unary / temperature, 100))
    belief, cavity = odds.copy(), np.empty(MOST_OPTIONS)
    belief[: len(chosen)] = 100 * chosen + 1.0
    for round_ in range(_ROUNDS):
        # The other objects affect nothing, so they need only the last round.
        for one in range(objects if round_ == _ROUNDS - 1 else anchors):
            belief[offsets[one] : offsets[one + 1]] = odds[offsets[one] : offsets[one + 1]]
            for other in range(anchors):
                if not linked[one, other]:
                    continue
                start, count, total = offsets[other], offsets[other + 1] - offsets[other], 1.0
                for at in range(count):
                    cavity[at] = belief[start + at] / (message[one, start + at] if one < anchors else 1.0)
                    total += cavity[at]
                for first in range(offsets[one], offsets[one + 1]):
                    weighted = total
                    for at in range(count):
                        weighted += cavity[at] * factor[first, start + at]
                    message[other, first] = max(weighted / total, 1e-12)
                    belief[first] = min(belief[first] * message[other, first], 1e100)
    for one in range(objects):
        belief[offsets[one] : offsets[one + 1]] /= 1 + belief[offsets[one] : offsets[one + 1]].sum()
    marginal: Floats = belief
    return marginal


@kernel()
def _factors(offsets: Ints, pairwise: Floats, temperature: float, anchors: int) -> tuple[Floats, Bools]:
    """Each pair of options' factor less 1, and which objects have any term with which anchors."""
    factor, linked = np.zeros(pairwise.shape), np.zeros((len(offsets) - 1, anchors), np.bool_)
    owner = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    for first in range(len(pairwise)):
        for second in range(pairwise.shape[1]):
            if pairwise[first, second] != 0 and owner[first] != owner[second]:
                factor[first, second] = np.exp(pairwise[first, second] / temperature) - 1
                linked[owner[first], owner[second]] = True
    return factor, linked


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
