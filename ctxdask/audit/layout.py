"""Evidence from joint labelling, which tells apart classes that look alike and differ only by their place."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from ctxdask.arrays import Floats, Ints
from ctxdask.context.counts import Counts
from ctxdask.correction.explain_class import why_there
from ctxdask.correction.infer import Problem, infer
from ctxdask.correction.joint import MOST_OBJECTS, JointModel
from ctxdask.correction.layout.counts import count_layout
from ctxdask.correction.reclassify_fitting import fit_layout, layout_folds
from ctxdask.correction.shapes import Objects
from ctxdask.scenes import Scenes

_LABEL_WEIGHT = 1.5
"""Annotations take the detector's place in the problem, and are wrong less often than it is."""
_LEAST_PROBABILITY = 1e-4


def fit_joint_models(sample: Scenes, context: Counts | None) -> tuple[JointModel, ...]:
    """One for each fold, counted without it; none if no class follows from the layout."""
    counts = count_layout(Objects.of_annotations(sample), sample.classes)
    joint, by_fold = fit_layout(sample, counts if context is None else counts + context)
    return tuple(replace(joint, terms=terms) for terms in by_fold) if joint else ()


@dataclass(frozen=True, eq=False)
class LayoutEvidence:
    log_probability: Floats
    """By annotation and class, given the image's boxes and its other labels; 0 for a class not trusted."""
    reasons: dict[tuple[int, int], str]
    """By annotation and class, where the best labelling has another class than the label."""

    @staticmethod
    def of(models: tuple[JointModel, ...], scenes: Scenes) -> LayoutEvidence:
        objects, reasons = Objects.of_annotations(scenes), {}
        evidence = np.zeros((len(objects.label), len(scenes.classes)), np.float32)
        for fold, (first, last) in zip(layout_folds(scenes), pairwise(objects.offsets.tolist()), strict=True):
            model, shape = models[fold], objects.shape[first:last]
            label: Ints = objects.label[first:last]
            if not (trusted := model.trusted[label]).any() or len(label) > MOST_OBJECTS:
                continue
            said = _LABEL_WEIGHT * np.log(model.spread[label] / model.spread[label, label, None])
            problem = Problem.of(model.terms, model.weights, shape, said, np.ones(len(label)))
            inference, options = infer(problem, model.temperature), (problem.owner, problem.label)
            # Dividing the label's own term out leaves what the rest of the image says.
            odds = np.zeros(said.shape)
            odds[options] = inference.marginal * np.exp(-said[options] / model.temperature)
            odds /= odds.sum(axis=1, keepdims=True) + 1e-300
            evidence[first:last] = np.log(odds + _LEAST_PROBABILITY) * trusted[:, None]
            for one, given in enumerate(inference.labels.tolist()):
                if given not in (-1, label[one]) and trusted[one]:
                    reasons[first + one, given] = why_there(inference, shape, one, scenes.classes)
        return LayoutEvidence(evidence, reasons)
