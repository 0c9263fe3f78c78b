"""The step `propose`: classes that the detector did not offer, but that it confuses or that sit alike."""

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints, kernel
from ctxdask.correction.layout.measures import Measures
from ctxdask.correction.layout.terms import log_density, own_terms, pair_term

DOUBTED = 0.3
"""For joint labelling, the share of a detector's belief that is spread over other classes."""
MOST_OPTIONS = 7
_SUPPORTING = 2
_LEAST_LOG_RATIO = -10.0
_ALIKE_OBSERVATIONS = 5
LEAST_SCORE = 0.003
"""A class that the detector did not offer gets a row from this score on."""


def spread_of_belief(own: Floats, mistakes: Floats) -> Floats:
    """By the detector's class and the true one, how joint labelling spreads the detector's belief.

    Args:
        own: The `LayoutTerms.own`. Classes sit alike if one is likely at the other's usual size and place.
        mistakes: By the detector's class and the true one, how many objects it has been seen to mistake.
    """
    others = 1 - np.eye(len(own))
    alike = _shares(np.exp(own_terms(own, np.ascontiguousarray(own[:, -1, :-1])) / 2) * others)
    confused = _shares(mistakes * others + _ALIKE_OBSERVATIONS * (alike + _shares(others)) / 2)
    spread: Floats = (1 - DOUBTED) * np.eye(len(own)) + DOUBTED * confused
    return spread


def _shares(weights: Floats) -> Floats:
    shares: Floats = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
    return shares


@kernel()
def neighbours_support(pairs: Floats, pair_row: Ints, measures: Measures, label: Ints) -> Floats:
    """By object and class, the most that one neighbour says for it, if the neighbour's `label` is right."""
    support = np.zeros((len(label), len(pair_row)))
    for one in range(len(label)):
        for rank in range(_SUPPORTING):
            other, values = measures.nearest[one, rank], measures.pair[one, rank]
            background = log_density(pairs, 0, values)
            for tried in range(len(pair_row) if other >= 0 else 0):
                term = pair_term(pairs, pair_row[tried, label[other]], values, background)
                support[one, tried] = max(support[one, tried], term)
    return support


@kernel()
def propose_options(own: Floats, log_likelihood: Floats, support: Floats) -> tuple[Ints, Ints]:
    """The classes that joint labelling tries for each object, as (offsets, label), the detector's first.

    The arguments are by object and class. `support` is from `neighbours_support`.
    """
    offsets, label = np.zeros(len(own) + 1, np.int64), np.empty(len(own) * MOST_OPTIONS, np.int64)
    count = 0
    for one in range(len(own)):
        merit = own[one] + log_likelihood[one]
        least, best = merit.max() + _LEAST_LOG_RATIO, log_likelihood[one].argmax()
        merit += support[one]
        for _ in range(MOST_OPTIONS):
            label[count], merit[best] = best, -np.inf
            count, best = count + 1, merit.argmax()
            if merit[best] < least:
                break
        offsets[one + 1] = count
    return offsets, label[:count]


@kernel()
def propose_confused(
    offsets: Ints, label: Ints, score: Floats, leader: Ints, wanted: Bools, rates: Floats
) -> tuple[Ints, Ints, Floats]:
    """For each `wanted` leader, the classes that the detector tends to mistake for its, and did not offer.

    Returns the leader, the class and the score of each. `rates` are by the detector's class and the true one.
    """
    sources, labels, scores = [0][:0], [0][:0], [0.0][:0]
    for image in range(len(offsets) - 1):
        for one in range(offsets[image], offsets[image + 1]):
            for other in range(len(rates) if leader[one] == one and wanted[one] else 0):
                fresh = score[one] * rates[label[one], other] >= LEAST_SCORE
                for member in range(offsets[image], offsets[image + 1] if fresh else 0):
                    fresh &= leader[member] != one or label[member] != other
                if fresh:
                    sources.append(one)
                    labels.append(other)
                    scores.append(score[one] * rates[label[one], other])
    return np.array(sources), np.array(labels), np.array(scores)
