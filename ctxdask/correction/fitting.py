"""Fitting the learned model a step at a time, each on what the steps before made of held-out images."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from ctxdask.arrays import Bools, Floats, Ints
from ctxdask.context.counts import Counts
from ctxdask.correction.anchors import AnchorPrior
from ctxdask.correction.check import STEPS, SelfCheck, Step, StepCheck, gains
from ctxdask.correction.cuts import Cuts
from ctxdask.correction.features.evidence import DetectorOutput, Inputs
from ctxdask.correction.features.registry import EVIDENCE, columns, columns_of, describe
from ctxdask.correction.model import LearnedModel
from ctxdask.correction.reclassify_fitting import HeldOutClasses, fit_reclassifier
from ctxdask.correction.refine import REFINING_EVIDENCE, movable
from ctxdask.correction.refine_fitting import fit_refiner
from ctxdask.correction.resolution import Resolution
from ctxdask.correction.rule import TYPICAL_SHAPE, Rule, cautious_shift
from ctxdask.correction.scene_type import ScenePredictor
from ctxdask.correction.scorer import FOLDS, fit_scorer
from ctxdask.correction.tables import ContextTables, count_context, only_context
from ctxdask.correction.threshold import best_cut
from ctxdask.evaluation.matching import KEPT_BIT, Matches, has_bit, match
from ctxdask.evaluation.measures import Interval, f_beta, measure
from ctxdask.labelled import with_boxes
from ctxdask.learning.calibration import Calibration, sigmoid
from ctxdask.scenes import MOVED, Scenes
from ctxdask.splits import count_groups, deal_folds, group_numbers, shuffled

MOST_ROWS = 600_000
"""Proposed classes may multiply a sample's candidates. The later steps take only the images within this."""
LEAST_GROUPS = 20
"""With fewer groups of images that hold a correct detection, no check could tell a gain from luck."""


def fit_learned(
    scenes: Scenes,
    context: Counts,
    *,
    beta: float = 2.0,
    use_scene_type: bool = False,
    evidence: Sequence[str] | None = None,
    steps: Collection[Step] = tuple(STEPS),
) -> LearnedModel:
    """Fit the default model.

    Args:
        scenes: Annotated images, with a detector's output on them if there is any.
        context: The counts of other images.
        beta: The operating point is tuned for F-beta.
        use_scene_type: Whether each image's scene type is evidence.
        evidence: The kinds of evidence that scores are learned from; by default all.
        steps: Which of "reclassify", "refine", "rule" and "score" to try; by default all.
    """
    # One thread gives the same sums on every worker, and is the fastest for matrices this small.
    with threadpool_limits(1):
        draft = begin(scenes, context, beta, use_scene_type, "reclassify" in steps)
        if isinstance(draft, LearnedModel):
            return draft
        draft = replace(draft, model=replace(draft.model, evidence=tuple(evidence or EVIDENCE)))
        for step, add in ("refine", Draft.refined), ("rule", Draft.ruled), ("score", Draft.scored):
            draft = add(draft) if step in steps else draft
        return draft.finish()


def begin(
    scenes: Scenes, context: Counts, beta: float = 2.0, use_scene_type: bool = False, reclassify: bool = True
) -> Draft | LearnedModel:
    """The tables, the step `reclassify` and the calibration. With no detections, that is the whole model."""
    detected, size = scenes[shuffled(scenes.images, "self-check")], len(scenes.classes)
    counts = only_context(context, scenes.classes) + count_context(detected)
    classes = fit_reclassifier(detected, counts) if reclassify else HeldOutClasses.unchanged(detected)
    if (most := np.searchsorted(classes.scenes.candidates.offsets[1:], MOST_ROWS) + 1) < len(detected):
        detected, first = detected[:most], classes.scenes[:most]
        classes = replace(classes, scenes=first, allowed=classes.allowed[: len(first.candidates.rows)])
    scenes, rows = classes.scenes, classes.scenes.candidates.rows
    model = LearnedModel(
        classes=scenes.classes,
        reclassifier=classes.reclassifier,
        refiner=None,
        evidence=tuple(EVIDENCE),
        tables=ContextTables.fit(counts, use_scene_type),
        scene=None,
        resolution=None,
        calibration=Calibration.identity(size),
        anchors=AnchorPrior.flat(),
        typical_shape=TYPICAL_SHAPE,
        rule=Rule(),
        scorer=None,
        operating_point=1 / (1 + beta),
        check=None,
    )
    plain = match(scenes, most=None)
    counted, correct = _counted_and_correct(plain)
    if not counted.any():
        return model

    calibration, found = Calibration.fit(rows[counted], correct[counted], size), DetectorOutput.of(scenes)
    log_odds = calibration.log_odds(rows.score, rows.label, rows.family)
    model = replace(
        model,
        scene=ScenePredictor.fit(found.images, found.objects, sigmoid(log_odds), model.tables),
        resolution=Resolution.fit(scenes, correct),
        calibration=calibration,
        anchors=AnchorPrior.fit(found.objects.shape, sigmoid(log_odds)),
        rule=None,
    )
    useful = np.bincount(scenes.candidates.owner[correct], minlength=len(scenes)) > 0
    fold, parts = deal_folds(scenes.images, FOLDS, useful), []
    for part in (scenes[fold == held] for held in range(FOLDS)):
        tables = ContextTables.fit(counts - count_context(part), use_scene_type)
        own = DetectorOutput.of(part)
        if model.scene:  # The model must serve with and without a given type, so half the images hide theirs.
            own.images[::2] = [one._replace(scene_type="") for one in own.images[::2]]
        parts.append(Inputs(own, calibration, model.anchors, tables, model.scene))
    detector = plain if classes.reclassifier is None else match(detected, most=None)
    matches = match(scenes, sigmoid(log_odds), most=None)
    enough = count_groups(scenes.images[useful]) >= LEAST_GROUPS
    fold = fold[scenes.candidates.owner]
    draft = Draft(model, beta, scenes, classes.allowed, fold, parts, enough, log_odds, matches, detector)
    if model.reclassifier is None or not correct.any():
        return draft._noting("reclassify") if reclassify else draft
    return replace(draft, checks=(StepCheck("reclassify", True, *gains(plain, detector)),))


@dataclass(frozen=True, eq=False)
class Draft:
    """A model with some of its steps, and the training images as those steps leave them when held out."""

    model: LearnedModel
    beta: float
    scenes: Scenes
    allowed: Bools
    fold: Ints
    """For each candidate, like `allowed` and `log_odds`."""
    parts: list[Inputs]
    """Each fold, with tables that leave it out, or they would hold its own answers."""
    enough: bool
    """There are enough images to learn more than the rule from."""
    log_odds: Floats
    matches: Matches
    detector: Matches
    checks: tuple[StepCheck, ...] = ()
    described: dict[tuple[str, ...], Floats] = field(default_factory=dict)
    """The features that were last asked for. They take more memory than all else."""

    def refined(self) -> Draft:
        """With a refiner, if it surely brings boxes closer to their objects."""
        if not self.enough:
            return self._noting("refine")
        inputs = self.model.inputs(DetectorOutput.of(self.scenes))
        features = self._features(REFINING_EVIDENCE)
        fitted = fit_refiner(self.scenes, features, inputs.confidence, movable(inputs), self.fold)
        if fitted is None:
            return self._noting("refine")
        refiner, moved = fitted
        return self._tried("refine", with_boxes(self.scenes, {MOVED: moved}), self.log_odds, refiner=refiner)

    def ruled(self) -> Draft:
        """With the rule, calibrated."""
        counted, correct = _counted_and_correct(self.matches)
        shift = cautious_shift(self._features(self.model.evidence), self.model.evidence)
        copies = len(self.scenes) / count_groups(self.scenes.images)
        # Calibration stretches the detector's log-odds. To rank as the fixed rule does, so must the shift be.
        calibration = self.model.calibration
        usual = 1.0 if calibration.margins else float(np.median(calibration.line[:, 0]))
        rule = Rule.fit(self.log_odds[counted], shift[counted], correct[counted], usual, copies)
        return self._tried("rule", self.scenes, rule.log_odds(self.log_odds, shift), rule=rule)

    def scored(self) -> Draft:
        """With a scorer, if it surely predicts better than the steps before."""
        if not self.enough:
            return self._noting("score")
        scenes, evidence, outcomes = self.scenes, self.model.evidence, self.matches.outcomes.rows
        features, group = self._features(evidence), group_numbers(scenes.images)[scenes.candidates.owner]
        best_f = partial(_best_f, self.matches, self.beta)
        fitted = fit_scorer(features, self.log_odds, outcomes, self.fold, group, len(scenes.classes), best_f)
        if fitted is None:
            return self._noting("score")
        scorer, log_odds = fitted
        correct = has_bit(outcomes.correct, KEPT_BIT)
        typical = features[correct][:, columns_of("priors", evidence)].mean(axis=0)
        return self._tried("score", scenes, log_odds, scorer=scorer, typical_shape=typical)

    def finish(self) -> LearnedModel:
        """The model, with its operating point and its self-check."""
        self.described.clear()
        gain, coco_gain = gains(self.matches, self.detector) if self.enough else (None, None)
        detector_ap, fell_back = measure(self.detector).overall.ap or 0.0, self.model.scorer is None
        matches = match(self.scenes, sigmoid(self.log_odds), self.allowed, most=None)
        point = _cut(matches, self.beta)
        cuts = Cuts.of(self.detector, self.matches, matches, point)
        check = SelfCheck(len(self.scenes), detector_ap, gain, coco_gain, fell_back, self.checks, cuts)
        return replace(self.model, operating_point=point, check=check)

    def _features(self, kinds: tuple[str, ...]) -> Floats:
        if kinds not in self.described:
            self.described.clear()
            features = np.empty((len(self.fold), len(columns(kinds))), np.float32)
            for held, inputs in enumerate(self.parts):
                rows = np.flatnonzero(self.fold == held)
                for kind in kinds:
                    own = columns_of(kind, kinds)
                    features[rows, own[0] : own[-1] + 1] = describe(inputs, (kind,))
                    inputs.computed.clear()
            self.described[kinds] = features
        return self.described[kinds]

    def _tried(self, step: Step, scenes: Scenes, log_odds: Floats, **fitted: Any) -> Draft:
        """With a step's result and the model's fields that give it, unless AP speaks against it."""
        matches = match(scenes, sigmoid(log_odds), most=None)
        model = replace(self.model, **fitted)
        after = replace(self, model=model, scenes=scenes, log_odds=log_odds, matches=matches)
        if not self.enough:
            return after._noting(step, True)
        gain, coco_gain = gains(matches, self.matches)
        # A user's boxes are moved only for a gain. Scores change in any case, so only a sure loss counts.
        used = gain.high + coco_gain.high >= 0 and (step != "refine" or coco_gain.value > 0)
        return (after if used else self)._noting(step, used, gain, coco_gain)

    def _noting(self, step: Step, used: bool = False, *found: Interval) -> Draft:
        return replace(self, checks=(*self.checks, StepCheck(step, used, *found)))


def _counted_and_correct(matches: Matches) -> tuple[Bools, Bools]:
    outcomes = matches.outcomes.rows
    return ~has_bit(outcomes.ignored, KEPT_BIT), has_bit(outcomes.correct, KEPT_BIT)


def _best_f(matches: Matches, beta: float, score: Floats) -> float:
    """The F-beta of the best cut on other scores for the same rows."""
    (counted, correct), truths = _counted_and_correct(matches), len(matches.truth.rows)
    kept = counted & (score >= best_cut(score[counted], correct[counted], truths, beta))
    return float(f_beta(np.sum(kept & correct), np.sum(kept), truths, beta))


def _cut(matches: Matches, beta: float) -> float:
    counted, correct = _counted_and_correct(matches)
    score = matches.outcomes.rows.score[counted]
    cut = best_cut(score, correct[counted], len(matches.truth.rows), beta)
    # Where keeping everything is best, the lowest score must clear the operating point too.
    return cut if cut > score.min(initial=1) else cut / 2
