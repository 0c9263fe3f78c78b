"""Fitting the fusion, and checking it against the best single detector."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from ctxdask.arrays import Floats, Ints
from ctxdask.correction.fusion.model import Fusion, FusionCheck, Voted, starting_log_odds
from ctxdask.correction.fusion.objects import Pool
from ctxdask.correction.fusion.order import check_mirrors
from ctxdask.correction.fusion.vote import Ballots, Vote
from ctxdask.correction.model import LearnedModel
from ctxdask.evaluation.matching import COCO_IOUS, Outcomes, Overlaps, has_bit, match
from ctxdask.evaluation.measures import bootstrap, measure
from ctxdask.learning.calibration import fit_lines
from ctxdask.learning.losses import huber
from ctxdask.learning.trees import Binned, Trees, boost
from ctxdask.scenes import Scenes
from ctxdask.splits import count_groups, deal_folds, shuffled

FOLDS = 4
_LEAST_GROUPS = 20
"""Fewer groups of images than this cannot show that fusing does worse."""
_PRIOR_HITS = 30
"""With this many correct detections, a detector's calibration lies halfway between the rule's and its own."""
_HITS_A_TREE, _MOST_SCORE_TREES, _MOST_EDGE_TREES = 40, 250, 120
_EDGE_ERROR = 0.03


def fit_fusion(
    scenes: Scenes, names: Sequence[str], correct: Callable[[Scenes], LearnedModel] | None
) -> tuple[Fusion, LearnedModel | None]:
    """Fit the fusion, and the model that corrects its output.

    Args:
        scenes: Annotated images, with every detector's output on them if there is any.
        names: Of the detectors.
        correct: Fits a model to one detector's output. With None, only the best detector is chosen.
    """
    scenes = scenes[shuffled(scenes.images, "fusion")]
    pool = Pool.of(scenes)
    check_mirrors(pool, names, len(scenes.classes))
    rule = Fusion.rule(pool, names, len(scenes.classes))
    singles = [scenes.keep_candidates(pool.detector == detector) for detector in range(len(names))]
    alone = tuple(map(_coco_ap, singles))
    rule = replace(rule, best=(best := int(np.argmax(alone))))
    if correct is None or not max(alone):
        return rule, correct and correct(scenes.keep_candidates(pool.detector < 0))

    # One thread gives the same sums on every worker.
    with threadpool_limits(1):
        fold = deal_folds(scenes.images, FOLDS, scenes.annotations.counts > 0)
        fused = Scenes.join(
            [_fit(scenes[fold != held], rule).fuse(scenes[fold == held]) for held in range(FOLDS)]
        )
        fusion = _fit(scenes, rule)
    model, rival = correct(fused), correct(singles[best])
    check = FusionCheck(len(scenes), alone, alone[best] + _gain(rival), _coco_ap(fused) + _gain(model))
    if check.fused < check.best_corrected and count_groups(scenes.images) >= _LEAST_GROUPS:
        # On a few dozen images, chance alone often puts the single detector ahead.
        noise = bootstrap(match(fused), match(singles[best]), resamples=60)["coco_ap"]
        if check.best_corrected - check.fused > (noise.high - noise.low) / 2:
            return replace(rule, alone=True, check=check), rival
    return replace(fusion, check=check), model


def _coco_ap(scenes: Scenes) -> float:
    return measure(match(scenes, most=None)).overall.coco_ap or 0.0


def _gain(model: LearnedModel) -> float:
    check = model.check
    return check.coco_gain.value if check and check.coco_gain else 0.0


def _fit(scenes: Scenes, rule: Fusion) -> Fusion:
    pool = Pool.of(scenes)
    fusion = replace(rule, lines=_calibrate(scenes, pool, rule), clips=_ends_at_frame(scenes))
    voted = fusion.by_vote(pool)
    rows, truth = _nearest_truth(voted.objects.as_scenes(scenes))
    if not len(rows):
        return fusion
    ballots = Ballots._make(column[rows] for column in voted.ballots)
    fusion = replace(fusion, vote=Vote.fit(ballots, truth, len(scenes.classes)))
    voted = fusion.by_vote(pool)
    outcomes = match(voted.objects.as_scenes(scenes), most=None).outcomes.rows
    trees = int(has_bit(outcomes.correct, 0).sum()) // _HITS_A_TREE
    if not trees:
        return fusion
    return replace(
        fusion,
        score_trees=_fit_score(voted, outcomes, min(trees, _MOST_SCORE_TREES)),
        edge_trees=_fit_edges(voted, rows, truth, min(trees, _MOST_EDGE_TREES)),
    )


def _calibrate(scenes: Scenes, pool: Pool, rule: Fusion) -> Floats:
    lines, evidence = rule.lines.copy(), rule.evidence(pool)
    for detector, line in enumerate(lines):
        own = pool.detector == detector
        outcomes = match(scenes.keep_candidates(own), most=None).outcomes.rows
        counted = ~has_bit(outcomes.ignored, 0)
        correct = has_bit(outcomes.correct, 0)[counted]
        if len(correct):
            fitted = fit_lines(evidence[own][counted], outcomes.label[counted], correct, len(line))
            # A detector that is sure and never right has shown as much as one that is right.
            shown = max(correct.sum(), len(correct) / 20)
            line += (fitted - line) * shown / (shown + _PRIOR_HITS)
    return lines


def _ends_at_frame(scenes: Scenes) -> bool:
    """False for annotations that run on outside the photograph, as whole bodies in a crowd may."""
    images, truth = scenes.images[scenes.annotations.owner], scenes.annotations.rows.xyxy
    place = truth / np.column_stack([images.width, images.height] * 2)
    return bool((np.abs(place - 0.5) > 0.51).any(axis=1).sum() < 0.005 * len(truth))


def _nearest_truth(scenes: Scenes) -> tuple[Ints, Floats]:
    """The candidates that overlap an annotation of their class, and the box of the closest one."""
    overlaps, truth = Overlaps.of(scenes), scenes.annotations.rows
    row = np.repeat(np.arange(len(overlaps.offsets) - 1), np.diff(overlaps.offsets))
    pairs = np.flatnonzero(~truth.crowd[overlaps.annotation])
    pairs = pairs[np.argsort(-overlaps.iou[pairs], kind="stable")]
    rows, first = np.unique(row[pairs], return_index=True)
    return rows, truth.xyxy[overlaps.annotation[pairs[first]]]


def _fit_score(voted: Voted, outcomes: Outcomes, count: int) -> Trees:
    """The target is the share of COCO's overlaps at which the object is correct."""
    score = voted.objects.score
    target = np.bitwise_count(outcomes.correct & (2 ** len(COCO_IOUS) - 1)) / len(COCO_IOUS)
    # Most objects are plain misses. A sample of them, with the odds shifted to match, teaches as much.
    chance = np.clip(10 * score, 0.05, 1)
    drawn = (target > 0) | (np.random.default_rng(0).random(len(score)) < chance)
    rows = np.flatnonzero(drawn & ~has_bit(outcomes.ignored, 0))
    start = starting_log_odds(score[rows]) - np.log(chance[rows])
    return boost(Binned.of(voted.describe(rows).T), np.arange(len(rows)), start, target[rows], count, 0)


def _fit_edges(voted: Voted, rows: Ints, truth: Floats, count: int) -> tuple[Trees, ...]:
    target = (truth - voted.objects.xyxy[rows]) / voted.ballots.size[rows]
    binned, weight = Binned.of(voted.describe(rows).T), np.sqrt(voted.objects.score[rows])
    weight, every = weight / weight.mean(), np.arange(len(rows))
    return tuple(
        boost(binned, every, np.zeros(len(rows)), own, count, edge, huber(_EDGE_ERROR), weight)
        for edge, own in enumerate(target.T)
    )
