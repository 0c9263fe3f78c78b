"""Why joint labelling gave an object another class than the detector did, or doubts the detector's."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ctxdask.arrays import Floats, Ints
from ctxdask.correction.features.evidence import DetectorOutput
from ctxdask.correction.infer import OWN, Inference
from ctxdask.correction.layout.terms import own_terms
from ctxdask.correction.reclassify import Reclassifier
from ctxdask.correction.wording import relation

BETWEEN = "it lies between"
_OPPOSITE = -0.7
"""The cosine below which two neighbours are on opposite sides."""
_LEAST_TERM = 0.5
"""In log-odds, for a doubt to be named."""


class LayoutReason(NamedTuple):
    old: int
    new: int
    """The class in the best labelling; -1 for no object."""
    words: str
    """Why it is not `old`, or why that is in doubt."""
    neighbours: dict[int, int]
    """The objects that the words name: each one's best-scored candidate, and its class."""

    @property
    def changed(self) -> bool:
        return self.new not in (-1, self.old)


def layout_reasons(
    model: Reclassifier, found: DetectorOutput, names: Sequence[str]
) -> dict[int, LayoutReason]:
    """For one image's objects whose class changes or is in doubt, by their best-scored candidate."""
    reasons: dict[int, LayoutReason] = {}
    joint, objects = model.joint, found.objects
    if joint is None:
        return reasons
    for image in joint.infer_each(objects, *model.group(found)):
        inference, shape = image.inference, objects.shape[image.leaders]
        problem, given = inference.problem, inference.labels
        own = joint.weights[OWN] * own_terms(joint.terms.own, problem.measures.own)
        for one, leader in enumerate(image.leaders.tolist()):
            if not joint.trusted[old := int(objects.label[leader])]:
                continue
            if given[one] not in (-1, old):
                words, others = why_there(inference, shape, one, names), _in_favour(inference, one).tolist()
                taken = joint.terms.repeat[old] < -1 and old in given[: problem.anchors]
                if taken and old not in given[problem.measures.nearest[one]]:
                    words += f", and another box is {names[old]}"
            elif (other := _most_against(inference, one, own[one, old])) is None:
                continue
            elif other == one:
                words, others = f"its size and place are unusual for {names[old]}", []
            elif given[other] == old:
                words, others = f"another box is {names[old]}", [other]
            else:
                words, others = f"it is {relation(shape, one, other)} {names[given[other]]}", [other]
            named = dict(zip(image.leaders[others].tolist(), given[others].tolist(), strict=True))
            reasons[leader] = LayoutReason(old, int(given[one]), words, named)
    return reasons


def _support(inference: Inference, terms: Floats) -> Floats:
    """By object, what it adds in the best labelling to an option with these pairwise `terms`."""
    count, owner = len(terms), inference.problem.owner
    support = np.bincount(owner[:count], terms * inference.chosen[:count], len(inference.labels))
    return support.astype(np.float64)


def _most_against(inference: Inference, one: int, own: float) -> int | None:
    """The object whose term is most against the detector's class: `one` itself for that of its `own` box."""
    support = _support(inference, inference.problem.pairwise[inference.problem.offsets[one]])
    support[one] = own
    return int(support.argmin()) if support.min() < -_LEAST_TERM else None


def why_there(inference: Inference, shape: Floats, one: int, names: Sequence[str]) -> str:
    others, given = _in_favour(inference, one), inference.labels
    if len(others) > 1:
        return f"{BETWEEN} {' and '.join(names[label] for label in sorted(given[others]))}"
    if len(others):
        return f"it is {relation(shape, one, others[0])} {names[given[others[0]]]}"
    return f"its size and place suit {names[given[one]]}"


def _in_favour(inference: Inference, one: int) -> Ints:
    """The nearest neighbour whose terms favour the new class over the detector's, or two on either side."""
    problem, chosen = inference.problem, inference.chosen
    new, old = np.flatnonzero(chosen & (problem.owner == one))[0], problem.offsets[one]
    support = _support(inference, problem.pairwise[new] - problem.pairwise[old])
    nearest, offset = problem.measures.nearest[one], problem.measures.pair[one, :, :2]
    ranks = [rank for rank, other in enumerate(nearest) if other >= 0 and support[other] > 0]
    for first, second in combinations(ranks, 2):
        if offset[first] @ offset[second] < _OPPOSITE * np.hypot(*offset[first]) * np.hypot(*offset[second]):
            return np.asarray(nearest[[first, second]])
    return np.asarray(nearest[ranks[:1]])
