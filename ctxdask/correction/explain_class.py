"""Why joint labelling gave an object another class than the detector did."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ctxdask.arrays import Floats, Ints
from ctxdask.correction.features.evidence import DetectorOutput
from ctxdask.correction.infer import Inference
from ctxdask.correction.reclassify import Reclassifier
from ctxdask.correction.wording import relation

BETWEEN = "it lies between"
_OPPOSITE = -0.7
"""The cosine below which two neighbours are on opposite sides."""


class ClassChange(NamedTuple):
    old: int
    new: int
    reason: str
    neighbours: dict[int, int]
    """The objects that the reason names: each one's best-scored candidate, and its class."""


def class_changes(model: Reclassifier, found: DetectorOutput, names: Sequence[str]) -> dict[int, ClassChange]:
    """The objects of one image whose class changes, by their best-scored candidate."""
    changes, objects = {}, found.objects
    for image in model.joint.infer_each(objects, *model.group(found)) if model.joint else ():
        problem, given = image.inference.problem, image.inference.labels
        for one, leader in enumerate(image.leaders.tolist()):
            old = int(objects.label[leader])
            if given[one] not in (-1, old) and model.joint and model.joint.trusted[old]:
                taken = model.joint.terms.repeat[old] < -1 and old in given[: problem.anchors]
                reason = why_there(image.inference, objects.shape[image.leaders], one, names)
                reason += (
                    f", and another box is {names[old]}"
                    if taken and old not in given[problem.measures.nearest[one]]
                    else ""
                )
                named = {image.leaders[other]: given[other] for other in _in_favour(image.inference, one)}
                changes[leader] = ClassChange(old, int(given[one]), reason, named)
    return changes


def why_there(inference: Inference, shape: Floats, one: int, names: Sequence[str]) -> str:
    others, given = _in_favour(inference, one), inference.labels
    if len(others) > 1:
        return f"{BETWEEN} {' and '.join(names[label] for label in sorted(given[others]))}"
    if len(others):
        return f"it is {relation(shape, one, others[0])} {names[given[others[0]]]}"
    return f"its size and place suit {names[given[one]]}"


def _in_favour(inference: Inference, one: int) -> Ints:
    """The nearest neighbour whose terms favour the new class over the detector's, or two on either side."""
    problem, chosen, given = inference.problem, inference.chosen, inference.labels
    new, old = np.flatnonzero(chosen & (problem.owner == one))[0], problem.offsets[one]
    favour = (problem.pairwise[new] - problem.pairwise[old]) * chosen[: problem.pairwise.shape[1]]
    support = np.bincount(problem.owner[: len(favour)], favour, len(given))
    nearest, offset = problem.measures.nearest[one], problem.measures.pair[one, :, :2]
    ranks = [rank for rank, other in enumerate(nearest) if other >= 0 and support[other] > 0]
    for first, second in combinations(ranks, 2):
        if offset[first] @ offset[second] < _OPPOSITE * np.hypot(*offset[first]) * np.hypot(*offset[second]):
            return np.asarray(nearest[[first, second]])
    return np.asarray(nearest[ranks[:1]])
