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
from ctxdask.correction.layout.terms import LayoutTerms
from ctxdask.correction.reclassify_fitting import fit_layout, layout_folds
from ctxdask.correction.shapes import Objects
from ctxdask.scenes import Scenes

_LABEL_WEIGHT = 0.9
"""Annotations take the detector's place in the problem. At much more, two exchanged labels stay exchanged."""
_LEAST_PROBABILITY = 1e-5


@dataclass(frozen=True, eq=False)
class Layout:
    terms: list[LayoutTerms]
    """For each of the `layout_folds`, counted without it."""
    joint: JointModel | None
    """None if no class follows from the layout."""

    @property
    def usual_log_height(self) -> Floats:
        """By class."""
        return self.terms[0].own[:, -1, 3]

    @staticmethod
    def fit(sample: Scenes, context: Counts | None) -> Layout:
        """Wrong labels blur the very terms that would show them, so a second fit has them corrected."""
        sample = sample.keep_annotations(~sample.annotations.rows.crowd)
        if (first := Layout._fit_once(sample, context)).joint is None:
            return first
        label = sample.annotations.rows.label.copy()
        for row, better in LayoutEvidence.of(first, sample).reasons:
            label[row] = better
        return Layout._fit_once(
            replace(sample, annotations=sample.annotations.with_columns(label=label)), context
        )

    @staticmethod
    def _fit_once(sample: Scenes, context: Counts | None) -> Layout:
        counts = count_layout(Objects.of_annotations(sample), sample.classes)
        joint, terms = fit_layout(sample, counts if context is None else counts + context)
        return Layout(terms, joint)


@dataclass(frozen=True, eq=False)
class LayoutEvidence:
    log_probability: Floats
    """By annotation and class, given the image's boxes and its other labels; 0 for a class not trusted."""
    reasons: dict[tuple[int, int], str]
    """By annotation and class, where the best labelling has another class than the label."""

    @staticmethod
    def of(layout: Layout, scenes: Scenes) -> LayoutEvidence:
        objects, reasons, model = Objects.of_annotations(scenes), {}, layout.joint
        assert model is not None
        evidence = np.zeros((len(objects.label), len(scenes.classes)), np.float32)
        for fold, (first, last) in zip(layout_folds(scenes), pairwise(objects.offsets.tolist()), strict=True):
            terms, shape = layout.terms[fold], objects.shape[first:last]
            label: Ints = objects.label[first:last]
            if not (trusted := model.trusted[label]).any() or len(label) > MOST_OBJECTS:
                continue
            said = _LABEL_WEIGHT * np.log(model.spread[label] / model.spread[label, label, None])
            problem = Problem.of(terms, model.weights, shape, said, np.ones(len(label)))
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
