"""Joint labelling of a detector's objects, for classes that follow from the layout."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints
from ctxdask.correction.infer import Inference, Problem, infer
from ctxdask.correction.layout.terms import LayoutTerms
from ctxdask.correction.shapes import Objects

MOST_OBJECTS = 1000
"""Of an image, the best-scored. Any others are left as they are."""


class ImageInference(NamedTuple):
    image: int
    rows: Ints
    """The candidates of its objects."""
    leaders: Ints
    """The best-scored candidate of each object of `inference`."""
    member: Ints
    """For each of `rows`, its object."""
    offered: Floats
    """By object and class, the detector's best score."""
    inference: Inference

    def by_class(self, values: Floats | Bools) -> Floats:
        """A value for each option, laid out as `offered` is; 0 for a class that was not tried."""
        table = np.zeros(self.offered.shape)
        table[self.inference.problem.owner, self.inference.problem.label] = values
        return table


@dataclass(frozen=True, eq=False)
class JointModel:
    terms: LayoutTerms
    weights: Floats
    temperature: float
    detector_weight: float
    """What the detector's log-likelihood counts for. A detector's errors come in runs, such as a row numbered
    one off, so this is well under 1 where the layout alone gets nearly every class right."""
    trusted: Bools
    """By the detector's class, whether its objects take the joint result."""
    spread: Floats
    """From `spread_of_belief`."""

    def infer_each(self, objects: Objects, score: Floats, leader: Ints) -> Iterator[ImageInference]:
        """The images that hold an object of a trusted class, one at a time. Scores are probabilities."""
        label = objects.label
        for image, (first, last) in enumerate(pairwise(objects.offsets.tolist())):
            rows = np.arange(first, last)
            leaders = rows[leader[rows] == rows]
            if not self.trusted[label[leaders]].any():
                continue
            leaders = leaders[np.argsort(-score[leaders], kind="stable")[:MOST_OBJECTS]]
            place = np.full(last - first, -1)
            place[leaders - first] = np.arange(len(leaders))
            rows = rows[place[leader[rows] - first] >= 0]
            member, offered = place[leader[rows] - first], np.zeros((len(leaders), len(self.trusted)))
            np.maximum.at(offered, (member, label[rows]), np.maximum(score[rows], 1e-12))
            likelihood = offered / offered.sum(axis=1, keepdims=True) @ self.spread
            log_likelihood = self.detector_weight * np.log(likelihood / likelihood.max(axis=1, keepdims=True))
            problem = Problem.of(
                self.terms, self.weights, objects.shape[leaders], log_likelihood, score[leaders]
            )
            yield ImageInference(image, rows, leaders, member, offered, infer(problem, self.temperature))
