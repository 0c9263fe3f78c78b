"""Fitting the learned model, and checking it against the detector."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from ctxdask.arrays import Floats, Ints
from ctxdask.context.counts import Counts
from ctxdask.correction.anchors import AnchorPrior
from ctxdask.correction.features.evidence import DetectorOutput, Inputs
from ctxdask.correction.features.registry import EVIDENCE, columns, columns_of, describe
from ctxdask.correction.model import LearnedModel, SelfCheck
from ctxdask.correction.reclassify_fitting import HeldOutClasses, fit_reclassifier
from ctxdask.correction.rule import TYPICAL_SHAPE
from ctxdask.correction.scorer import FOLDS, fit_scorer
from ctxdask.correction.tables import ContextTables, count_context, only_context
from ctxdask.correction.threshold import best_cut
from ctxdask.evaluation.matching import KEPT_BIT, Matches, Overlaps, has_bit, match
from ctxdask.evaluation.measures import bootstrap, measure
from ctxdask.learning.calibration import Calibration, sigmoid
from ctxdask.scenes import Scenes
from ctxdask.splits import image_keys

LEAST_IMAGES = 20
"""With fewer images that hold a correct detection, no check could tell a gain from luck."""


def fit_learned(
    scenes: Scenes,
    context: Counts,
    *,
    beta: float = 2.0,
    use_scene_type: bool = False,
    evidence: Sequence[str] | None = None,
    reclassify: bool = True,
) -> LearnedModel:
    """Fit the default model.

    Args:
        scenes: Annotated images, with a detector's output on them if there is any.
        context: The counts of other images.
        beta: The operating point is tuned for F-beta.
        use_scene_type: Whether each image's scene type is evidence.
        evidence: The kinds of evidence to learn from; by default all.
        reclassify: Whether to try the steps group, propose and infer.
    """
    kinds = tuple(EVIDENCE if evidence is None else evidence)
    scenes = scenes[np.argsort(image_keys(scenes.images, "self-check"), kind="stable")]
    # One thread gives the same sums on every worker, and is the fastest for matrices this small.
    with threadpool_limits(1):
        return _fit(scenes, only_context(context, scenes.classes), beta, use_scene_type, kinds, reclassify)


def _fit(
    scenes: Scenes,
    context: Counts,
    beta: float,
    use_scene_type: bool,
    evidence: tuple[str, ...],
    reclassify: bool,
) -> LearnedModel:
    size, detected = len(scenes.classes), scenes
    counts = context + count_context(scenes)
    classes = fit_reclassifier(scenes, counts) if reclassify else HeldOutClasses.unchanged(scenes)
    scenes, rows = classes.scenes, classes.scenes.candidates.rows
    tables = ContextTables.fit(counts, use_scene_type)
    model = LearnedModel(
        classes=scenes.classes,
        reclassifier=classes.reclassifier,
        mode="rule",
        evidence=evidence,
        tables=tables,
        calibration=Calibration.identity(size),
        anchors=AnchorPrior.flat(),
        typical_shape=TYPICAL_SHAPE,
        scorer=None,
        operating_point=1 / (1 + beta),
        check=None,
    )
    overlaps = Overlaps.of(scenes)
    plain = match(scenes, None, None, overlaps)
    detector = plain if scenes is detected else match(detected)
    outcomes = plain.outcomes.rows
    counted, correct = ~has_bit(outcomes.ignored, KEPT_BIT), has_bit(outcomes.correct, KEPT_BIT)
    if not counted.any():
        return model

    calibration = Calibration.fit(rows[counted], correct[counted], size)
    start = calibration.log_odds(rows.score, rows.label, rows.family)
    calibrated = match(scenes, sigmoid(start), None, overlaps)
    check = SelfCheck(len(scenes), measure(detector).overall.ap or 0.0, None, None, True)
    model = replace(
        model,
        mode="calibration",
        calibration=calibration,
        operating_point=_cut(match(scenes, sigmoid(start), classes.allowed, overlaps), beta),
        check=check,
    )
    hits = has_bit(calibrated.outcomes.rows.correct, 0)
    useful = np.bincount(scenes.candidates.owner[hits], minlength=len(scenes)) > 0
    if useful.sum() < LEAST_IMAGES or evidence == ("detector",):
        return model

    # Dealt out in turn, so that every fold has its share of the images with something to learn from.
    fold = np.where(useful, np.cumsum(useful), np.cumsum(~useful)) % FOLDS
    anchors = AnchorPrior.fit(DetectorOutput.of(scenes).objects.shape, sigmoid(start))
    features = _held_out_features(scenes, fold, counts, use_scene_type, replace(model, anchors=anchors))
    scorer, log_odds = fit_scorer(
        features, start, calibrated.outcomes.rows, fold[scenes.candidates.owner], size
    )

    rescored = match(scenes, sigmoid(log_odds), None, overlaps)
    gains = bootstrap(rescored, plain, resamples=60, confidence=0.8)
    gain, coco_gain = gains["ap"], gains["coco_ap"]
    passed = min(gain.value, coco_gain.value) >= 0 and gain.low + coco_gain.low > 0
    if scenes is not detected:
        gains = bootstrap(rescored if passed else plain, detector, resamples=60, confidence=0.8)
        gain, coco_gain = gains["ap"], gains["coco_ap"]
    model = replace(model, check=replace(check, gain=gain, coco_gain=coco_gain, fell_back=not passed))
    if not passed:
        return model
    typical = features[correct][:, columns_of("priors", evidence)].mean(axis=0)
    return replace(
        model,
        mode="scorer",
        anchors=anchors,
        typical_shape=typical,
        scorer=scorer,
        operating_point=_cut(match(scenes, sigmoid(log_odds), classes.allowed, overlaps), beta),
    )


def _held_out_features(
    scenes: Scenes, fold: Ints, counts: Counts, use_scene_type: bool, model: LearnedModel
) -> Floats:
    """Each image is described by tables that leave out its fold, or they would hold its own answers."""
    features = np.empty((len(scenes.candidates.rows), len(columns(model.evidence))), np.float32)
    for held in range(FOLDS):
        part = scenes[fold == held]
        tables = ContextTables.fit(counts - count_context(part), use_scene_type)
        rows = scenes.candidates.row_index(fold == held)
        features[rows] = describe(
            Inputs(DetectorOutput.of(part), model.calibration, model.anchors, tables), model.evidence
        )
    return features


def _cut(matches: Matches, beta: float) -> float:
    rows = matches.outcomes.rows
    rows = rows[~has_bit(rows.ignored, KEPT_BIT)]
    cut = best_cut(rows.score, has_bit(rows.correct, KEPT_BIT), len(matches.truth.rows), beta)
    # Where keeping everything is best, the lowest score must clear the operating point too.
    return cut if cut > rows.score.min(initial=1) else cut / 2
