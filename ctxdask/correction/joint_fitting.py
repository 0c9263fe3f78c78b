"""Fitting joint labelling: how well the layout predicts a hidden label, and so how far to trust it."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ctxdask.arrays import Floats, Ints
from ctxdask.correction.infer import MOST_ANCHORS, Problem, conditional_terms, infer
from ctxdask.correction.joint import JointModel
from ctxdask.correction.layout.terms import LayoutTerms
from ctxdask.correction.propose import spread_of_belief
from ctxdask.correction.shapes import Objects
from ctxdask.learning.logistic import fit_logistic, softmax

LEAST_OBJECTS, LEAST_EXAMPLES = 100, 20
EXPLAINED, EXPLAINED_IN_ALL = 0.75, 0.97
"""The share of the information in a hidden label that context must give, for a class and for the whole set.
The second is needed only for a class that an image may hold any number of: such a class is a kind of thing,
which a detector tells by its looks, and seldom a place in the layout."""
_BOUNDED = -2.0
"""A class whose `repeat` is below this has a bounded count."""
_USUAL_WEIGHTS = (0.4, 0.8, 0.25, 0.15, 0.1, 0.05)
_TEMPERATURES = (1.0, 1.5, 2.0, 3.0)
_HIDDEN_IMAGES = 20
"""Of each fold, how many are labelled with every label hidden."""
_WRONG_LABELS = 0.01

HeldOut = Sequence[tuple[LayoutTerms, Objects]]
"""For each fold, terms counted without it, and its annotations."""


def fit_joint(terms: LayoutTerms, held_out: HeldOut, examples: Ints) -> JointModel | None:
    """None if no class follows from the layout, or there are too few annotations to tell.

    `examples` is the number of annotations of each class that `terms` were counted on.
    """
    label, classes = np.concatenate([objects.label for _, objects in held_out]), len(terms.own)
    if len(label) < LEAST_OBJECTS or len(np.unique(label)) < 2:
        return None
    features = np.concatenate([conditional_terms(*fold) for fold in held_out])
    [weights], _ = fit_logistic(features, label, [_USUAL_WEIGHTS], 50.0, label_noise=_WRONG_LABELS / classes)
    weights = np.maximum(weights, 0)
    overall, explained = _explained(softmax(features, weights)[np.arange(len(label)), label], label, classes)
    placed = (terms.repeat <= _BOUNDED) | (overall >= EXPLAINED_IN_ALL)
    if not (trusted := placed & (explained >= EXPLAINED) & (examples >= LEAST_EXAMPLES)).any():
        return None
    temperature, error = _with_all_hidden(held_out, weights)
    detector_weight = float(np.clip(8 * error, 1 / 3, 2))
    spread = spread_of_belief(terms.own, np.zeros((classes, classes)))
    return JointModel(terms, weights, temperature, detector_weight, trusted, spread)


def hidden_problem(terms: LayoutTerms, weights: Floats, shape: Floats) -> Problem:
    """The problem of one image's true boxes, with every label hidden."""
    return Problem.of(terms, weights, shape, np.zeros((len(shape), len(terms.own))), np.ones(len(shape)))


def _explained(probability: Floats, label: Ints, classes: int) -> tuple[float, Floats]:
    """Overall and by class: 1 less the loss on hidden labels over that of guessing by frequency."""
    count = np.bincount(label, minlength=classes)
    surprise = -np.log((count + 0.5) / (count + 0.5).sum())
    # A wrong label counts as unexplained, and no worse.
    loss = np.minimum(-np.log(probability), surprise[label])
    # Each class is shrunk toward the whole set, and the whole set toward nothing.
    overall = (loss.sum() + 2 * surprise[label].mean()) / surprise[label].sum()
    explained: Floats = 1 - (np.bincount(label, loss, classes) / surprise + 20 * overall) / (count + 20)
    return 1 - float(overall), explained


def _with_all_hidden(held_out: HeldOut, weights: Floats) -> tuple[float, float]:
    """The likeliest temperature, and the share of wrong classes, when only the boxes are given.

    Weights fitted with the other labels known are too sure when none is, and the temperature corrects that.
    """
    likelihood, right, total = np.zeros(len(_TEMPERATURES)), 0, 1
    for terms, objects in held_out:
        images = [rows for rows in pairwise(objects.offsets) if 0 < rows[1] - rows[0] <= MOST_ANCHORS]
        for first, last in images[:_HIDDEN_IMAGES]:
            problem = hidden_problem(terms, weights, objects.shape[first:last])
            true = problem.label == objects.label[first:last][problem.owner]
            inference = infer(problem, 1.0)
            marginals = (problem.marginals(inference.solution.chosen, one) for one in _TEMPERATURES)
            likelihood += [np.log(marginal[true] + 1e-4).sum() for marginal in marginals]
            right, total = right + int(inference.chosen[true].sum()), total + last - first
    return _TEMPERATURES[likelihood.argmax()], 1 - right / total
