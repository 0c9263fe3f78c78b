"""Fitting the steps group, propose and infer, and checking each on held-out images."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints
from ctxdask.context.counts import Counts
from ctxdask.correction.features.evidence import DetectorOutput
from ctxdask.correction.group import SAME_OBJECT, find_leaders
from ctxdask.correction.joint import JointModel
from ctxdask.correction.joint_fitting import fit_joint
from ctxdask.correction.layout.counts import OWN, count_layout
from ctxdask.correction.layout.terms import LayoutTerms
from ctxdask.correction.propose import spread_of_belief
from ctxdask.correction.reclassify import Reclassifier
from ctxdask.correction.shapes import Objects
from ctxdask.evaluation.matching import Overlaps, match
from ctxdask.evaluation.measures import Interval, bootstrap, measure
from ctxdask.labelled import add_proposed
from ctxdask.scenes import Scenes
from ctxdask.splits import assign_folds

FOLDS = 4
MOST_TERMS = 400_000
"""Of annotations times classes, the most that the layout's weights are fitted on."""
_MOST_ANNOTATIONS = 4000
_OFTEN = 0.05
_LEAST_GAIN = 0.001
"""The AP50 that proposals must add to be worth their rows."""


@dataclass(frozen=True, eq=False)
class HeldOutClasses:
    """The training images as a `Reclassifier` that never saw them leaves them."""

    reclassifier: Reclassifier | None
    scenes: Scenes
    """With the proposed candidates, and every candidate's new score."""
    allowed: Bools

    @staticmethod
    def unchanged(scenes: Scenes) -> HeldOutClasses:
        return HeldOutClasses(None, scenes, np.ones(len(scenes.candidates.rows), np.bool_))


def fit_layout(scenes: Scenes, counts: Counts) -> tuple[JointModel | None, list[LayoutTerms]]:
    """The joint model, and its terms without each fold. `counts` must include those of `scenes`."""
    fold, most = (
        layout_folds(scenes),
        min(_MOST_ANNOTATIONS, MOST_TERMS // max(len(scenes.classes), 1)) / FOLDS,
    )
    counts, held_out = counts.named("learned/layout/"), []
    for part in (scenes[fold == held] for held in range(FOLDS)):
        terms = LayoutTerms.fit(counts - count_layout(Objects.of_annotations(part), scenes.classes))
        held_out.append((terms, Objects.of_annotations(part[part.annotations.offsets[:-1] < most])))
    examples = counts.by_class[OWN][:, [0]].toarray().ravel()
    return fit_joint(LayoutTerms.fit(counts), held_out, examples), [terms for terms, _ in held_out]


def fit_reclassifier(scenes: Scenes, counts: Counts) -> HeldOutClasses:
    """Without detections, the layout alone decides. With them, each step must not lose on held-out images."""
    score, fold = scenes.candidates.rows.score, layout_folds(scenes)
    best = HeldOutClasses.unchanged(scenes)
    if not len(scenes.annotations.rows):
        return best
    # Joint labelling believes the best-scored box, and a family's score is no probability of an object.
    joint, terms = (None, []) if (scenes.candidates.rows.family >= 0).any() else fit_layout(scenes, counts)
    plain = Reclassifier(_joinable(scenes), bool(((score < 0) | (score > 1)).any()), None, None)
    if not len(score):
        return replace(best, reclassifier=replace(plain, joint=joint) if joint else None)

    by_fold = np.array([_count_mistakes(plain, scenes[fold == held]) for held in range(FOLDS)])
    # The last of each is for the model itself.
    seen = by_fold.sum(axis=0) - np.concatenate([by_fold, 0 * by_fold[:1]])
    models = [plain] * (FOLDS + 1)
    if joint is not None:
        joints = [
            replace(joint, terms=own, spread=spread_of_belief(own.own, mistakes))
            for own, mistakes in zip([*terms, joint.terms], seen, strict=True)
        ]
        tried = [replace(plain, joint=one) for one in joints]
        result = _apply_by_fold(tried, scenes, fold)
        if _precision(result.scenes) >= _precision(scenes):
            best, models = result, tried
    tried = [replace(model, rates=_rates(mistakes)) for model, mistakes in zip(models, seen, strict=True)]
    result = _apply_by_fold(tried, scenes, fold)
    gain: Interval | None = bootstrap(
        match(result.scenes, most=None), match(best.scenes, most=None), resamples=20, confidence=0.8
    ).get("ap")
    return result if gain and gain.low > _LEAST_GAIN else best


def layout_folds(scenes: Scenes) -> Ints:
    return assign_folds(scenes.images, FOLDS, "layout")


def _precision(scenes: Scenes) -> float:
    scores = measure(match(scenes, most=None)).overall
    return (scores.ap or 0) + (scores.coco_ap or 0)


def _joinable(scenes: Scenes) -> Bools:
    """False for classes whose annotations the step `group` would often take for one object."""
    objects, size = Objects.of_annotations(scenes), len(scenes.classes)
    label, anything = objects.label, np.ones((size, size), np.bool_)
    leader = find_leaders(objects.offsets, objects.shape, label, np.zeros(len(label)), anything, SAME_OBJECT)
    merged, count = np.zeros((size, size)), np.bincount(label, minlength=size)
    np.add.at(merged, (label, label[leader]), leader != np.arange(len(label)))
    joinable: Bools = merged + merged.T <= _OFTEN * (np.minimum.outer(count, count) + 20)
    return joinable


def _count_mistakes(model: Reclassifier, scenes: Scenes) -> Floats:
    """By the class of an object's best box and its true class, the objects whose class was not offered.

    The diagonal has the sum of each class's best scores.
    """
    score, leader = model.group(DetectorOutput.of(scenes))
    label, truth, size = scenes.candidates.rows.label, scenes.annotations.rows, len(scenes.classes)
    leads = leader == np.arange(len(leader))
    overlaps = Overlaps.of(scenes.with_classes([""], dict.fromkeys(scenes.classes, "")))
    one, other = np.repeat(np.arange(len(label)), np.diff(overlaps.offsets)), overlaps.annotation
    right = label[one] == truth.label[other]
    mistaken = leads[one] & ~np.isin(other, other[right]) & ~truth.crowd[other] & ~truth.difficult[other]
    counts: Floats = np.diag(np.bincount(label, score * leads, size).astype(np.float64))
    # A weak box that happens to lie on an object says little of what a sure one is mistaken for.
    np.add.at(counts, (label[one], truth.label[other]), mistaken * np.sqrt(score[one]))
    return counts


def _rates(mistakes: Floats) -> Floats:
    """One mistake of a kind may be chance, so half of one is taken off."""
    rates = np.maximum(mistakes - 0.5, 0) / (mistakes.diagonal()[:, None] + 20)
    np.fill_diagonal(rates, 0)
    capped: Floats = np.minimum(rates, 0.5).astype(np.float32)
    return capped


def _apply_by_fold(models: list[Reclassifier], scenes: Scenes, fold: Ints) -> HeldOutClasses:
    pieces = []
    for held in range(FOLDS):
        result = models[held].apply(DetectorOutput.of(scenes[fold == held]))
        found, source = result.found, scenes.candidates.row_index(fold == held)[result.source]
        pieces.append((source, found.proposed, found.objects.label, found.score, result.allowed))
    source, proposed, label, score, allowed = (np.concatenate(column) for column in zip(*pieces, strict=True))
    extended, _ = add_proposed(scenes, source[proposed], label[proposed])
    order = np.argsort(source, kind="stable")
    return HeldOutClasses(models[-1], extended.with_scores(score[order]), allowed[order])
