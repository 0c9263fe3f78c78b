"""The fitted model: scores and boxes for candidates, and labels for objects."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from ctxdask.arrays import Floats, Ints
from ctxdask.correction.anchors import AnchorPrior
from ctxdask.correction.check import SelfCheck
from ctxdask.correction.features.evidence import DetectorOutput, Inputs
from ctxdask.correction.features.registry import columns_of, describe
from ctxdask.correction.labelling import choose, labelling_problems
from ctxdask.correction.reclassify import Reclassified, Reclassifier
from ctxdask.correction.refine import Refiner, boxes_and_frames
from ctxdask.correction.resolution import Resolution
from ctxdask.correction.rule import Rule, cautious_shift
from ctxdask.correction.scene_type import ImageFacts, ScenePredictor, image_of
from ctxdask.correction.scorer import Scorer
from ctxdask.correction.shapes import Objects
from ctxdask.correction.tables import ContextTables
from ctxdask.labelled import moved_or
from ctxdask.learning.calibration import Calibration, logit, sigmoid
from ctxdask.named_columns import Data, take
from ctxdask.scenes import MOVED, OBJECT, Labelling, Proposals, Scenes
from ctxdask.solver.problems import Problems

Mode = Literal["rule", "calibration", "scorer"]
"""What gives the scores: the rule, calibration alone, or a scorer that corrects either of those."""


@dataclass(frozen=True, eq=False)
class LearnedModel:
    """The labels of what it is given must index `classes`."""

    classes: tuple[str, ...]
    reclassifier: Reclassifier | None
    """None where the detector's classes stand."""
    refiner: Refiner | None
    """None where the detector's boxes stand."""
    evidence: tuple[str, ...]
    """The kinds that make its features, in order."""
    tables: ContextTables
    scene: ScenePredictor | None
    """None where the training images had no scene types."""
    resolution: Resolution | None
    """None unless the training pictures were small."""
    calibration: Calibration
    anchors: AnchorPrior
    typical_shape: Floats
    """The mean prior features of correct detections, against which explanations measure a box's own."""
    rule: Rule | None
    scorer: Scorer | None
    operating_point: float
    """The score above which a candidate is kept, unless a rival takes its place."""
    check: SelfCheck | None
    """None without detections to learn from."""

    @property
    def mode(self) -> Mode:
        return "scorer" if self.scorer else "rule" if self.rule else "calibration"

    def summary(self) -> str:
        """What training found, in words."""
        if self.check:
            return str(self.check)
        joint = self.reclassifier.joint if self.reclassifier else None
        decided = f"{joint.trusted.sum()} of the {len(self.classes)} classes" if joint else "no class"
        return (
            "With no detections to learn from, relabel will change scores cautiously. "
            f"The layout decides {decided}."
        )

    def label(self, scenes: Scenes) -> Labelling:
        return self._label(DetectorOutput.of(scenes), *boxes_and_frames(scenes))

    def label_image(
        self, xyxy: Floats, label: Ints, score: Floats, size: tuple[int, int], scene_type: str = ""
    ) -> Labelling:
        """`label` for one image's boxes, each with one class, and no time spent on checking them."""
        objects = Objects.of_boxes(xyxy, label, size)
        family, proposed = np.full(len(label), -1, np.int16), np.zeros(len(label), np.bool_)
        found = DetectorOutput(
            objects, np.asarray(score, np.float64), family, proposed, [ImageFacts(max(size), scene_type)]
        )
        return self._label(found, np.asarray(xyxy, np.float64), np.full((len(label), 2), size, np.float64))

    def refine(self, scenes: Scenes) -> Floats:
        """The step `refine` alone: the box that it suggests for each candidate, in pixels."""
        xyxy, frame = boxes_and_frames(scenes)
        if self.refiner is None:
            return xyxy
        return moved_or(
            xyxy, {MOVED: self.refiner.apply(self.inputs(DetectorOutput.of(scenes)), xyxy, frame)}
        )

    def problems(self, scenes: Scenes) -> Problems:
        """What `label` gives the solver."""
        rows = self.reclassify(DetectorOutput.of(scenes))
        return self._problems(rows, self.scores(rows.found))

    def reclassify(self, found: DetectorOutput) -> Reclassified:
        return self.reclassifier.apply(found) if self.reclassifier else Reclassified.unchanged(found)

    def scores(self, found: DetectorOutput, typical_shapes: bool = False) -> Floats:
        """For the rows of `reclassify`. With `typical_shapes`, a box's own size and place are hidden."""
        return self._scores(self.inputs(found), typical_shapes)

    def inputs(self, found: DetectorOutput) -> Inputs:
        return Inputs(found, self.calibration, self.anchors, self.tables, self.scene)

    def _scores(self, inputs: Inputs, typical_shapes: bool = False) -> Floats:
        log_odds, label = inputs.log_odds, inputs.objects.label
        if self.mode != "calibration":
            features = describe(inputs, self.evidence)
            if typical_shapes:
                features[:, columns_of("priors", self.evidence)] = self.typical_shape
            if self.rule:
                log_odds = self.rule.log_odds(log_odds, cautious_shift(features, self.evidence))
            if self.scorer:
                log_odds = self.scorer.log_odds(features, label, log_odds)
        if self.resolution:
            side = np.array([image.side for image in inputs.found.images])[image_of(inputs.objects)]
            log_odds = log_odds + self.resolution.shift(side, label)
        return sigmoid(log_odds)

    def _problems(self, rows: Reclassified, score: Floats) -> Problems:
        unary = np.where(rows.allowed, logit(score) - self._least_log_odds, -np.inf)
        return labelling_problems(rows.found.objects, unary, self.tables)

    @cached_property
    def _least_log_odds(self) -> Floats:
        return logit(np.array(self.operating_point))

    def _label(self, found: DetectorOutput, xyxy: Floats, frame: Floats) -> Labelling:
        rows = self.reclassify(found)
        inputs = self.inputs(rows.found)
        score = self._scores(inputs)
        solved = choose(self._problems(rows, score))
        data: Data = {}
        if self.refiner:
            data[MOVED] = self.refiner.apply(inputs, xyxy.take(rows.source, 0), frame.take(rows.source, 0))
        if self.reclassifier and self.reclassifier.joint:
            offsets = found.objects.offsets
            data[OBJECT] = rows.leader - np.repeat(offsets[:-1], np.diff(offsets))[rows.leader]
        proposed, kept, optimal = rows.found.proposed, solved.chosen, solved.optimal & (rows.gap == 0)
        if len(proposed) == len(xyxy):
            return Labelling(score, kept, optimal, solved.gap + rows.gap, data)
        own, added, label = np.flatnonzero(~proposed), np.flatnonzero(proposed), rows.found.objects.label
        proposals = Proposals(
            rows.source[added], label[added], score[added], kept[added], data=take(data, added)
        )
        return Labelling(score[own], kept[own], optimal, solved.gap + rows.gap, take(data, own), proposals)
