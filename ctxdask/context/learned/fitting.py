"""Fitting the learned model."""

from __future__ import annotations

from ctxdask.context.counts import Counts
from ctxdask.context.learned.calibration import Calibration, sigmoid
from ctxdask.context.learned.model import LearnedModel, SelfCheck
from ctxdask.context.threshold import best_cut
from ctxdask.evaluation.matching import KEPT_BIT, has_bit, match
from ctxdask.evaluation.measures import measure
from ctxdask.scenes import Scenes


def fit_learned(
    scenes: Scenes, context: Counts, *, beta: float = 2.0, use_scene_type: bool = False
) -> LearnedModel:
    matches, size = match(scenes), len(scenes.classes)
    rows = matches.outcomes.rows
    if not len(rows):
        return LearnedModel(scenes.classes, Calibration.identity(size), 0.3, None)
    correct = has_bit(rows.correct, KEPT_BIT)
    calibration = Calibration.fit(rows.score, rows.label, correct, size)
    cut = best_cut(
        sigmoid(calibration.log_odds(rows.score, rows.label)), correct, len(matches.truth.rows), beta
    )
    scores = measure(matches).overall
    ap, coco_ap = scores.ap or 0.0, scores.coco_ap or 0.0
    return LearnedModel(
        scenes.classes, calibration, cut, SelfCheck(len(scenes), ap, ap, coco_ap, coco_ap, True)
    )
