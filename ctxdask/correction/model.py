"""The fitted model: scores for candidates, and labels for objects."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from ctxdask.arrays import Floats, Ints
from ctxdask.correction.anchors import AnchorPrior
from ctxdask.correction.features.evidence import DetectorOutput, Inputs
from ctxdask.correction.features.registry import columns, columns_of, describe
from ctxdask.correction.labelling import choose, labelling_problems
from ctxdask.correction.reclassify import Reclassified, Reclassifier
from ctxdask.correction.rule import cautious_shift
from ctxdask.correction.scorer import Scorer
from ctxdask.correction.shapes import Objects
from ctxdask.correction.tables import ContextTables
from ctxdask.evaluation.measures import Interval
from ctxdask.learning.calibration import Calibration, logit, sigmoid
from ctxdask.named_columns import Data, take
from ctxdask.scenes import OBJECT, Labelling, Proposals, Scenes
from ctxdask.solver.problems import Problems

Mode = Literal["rule", "calibration", "scorer"]
"""A fixed rule, with no detections to learn from; calibration alone, after a failed check; or the scorer."""


@dataclass(frozen=True)
class SelfCheck:
    """What context gained over the detector, on training images that were held out in turn."""

    images: int
    detector_ap: float
    gain: Interval | None
    """In AP at IoU 0.5, with an 80% interval. None where there was too little data to try."""
    coco_gain: Interval | None
    fell_back: bool
    """No gain from the scorer was certain, so the model only calibrates the scores."""

    def __str__(self) -> str:
        if self.gain is None or self.coco_gain is None:
            found = f"Too few correct detections in {self.images:,} images to learn context from."
        else:
            found = (
                f"On {self.images:,} held-out images, context changed the detector's AP50 of "
                f"{100 * self.detector_ap:.1f} by {_points(self.gain)}, "
                f"and its COCO AP by {_points(self.coco_gain)} (80% intervals)."
            )
        return f"{found} The model will only calibrate the scores." if self.fell_back else found


def _points(gain: Interval) -> str:
    return f"{100 * gain.value:+.1f} [{100 * gain.low:+.1f}, {100 * gain.high:+.1f}]"


@dataclass(frozen=True, eq=False)
class LearnedModel:
    """The labels of what it is given must index `classes`."""

    classes: tuple[str, ...]
    reclassifier: Reclassifier | None
    """None where the detector's classes stand."""
    mode: Mode
    evidence: tuple[str, ...]
    """The kinds that make its features, in order."""
    tables: ContextTables
    calibration: Calibration
    anchors: AnchorPrior
    typical_shape: Floats
    """The mean prior features of correct detections, against which explanations measure a box's own."""
    scorer: Scorer | None
    operating_point: float
    """The score above which a candidate is kept, unless a rival takes its place."""
    check: SelfCheck | None
    """None without detections to learn from."""

    def __post_init__(self) -> None:
        if (self.mode == "scorer") != (self.scorer is not None):
            raise ValueError(f"the mode is {self.mode}, and only the mode `scorer` has a scorer")

    def label(self, scenes: Scenes) -> Labelling:
        return self._label(DetectorOutput.of(scenes))

    def label_image(
        self, xyxy: Floats, label: Ints, score: Floats, size: tuple[int, int], scene_type: str = ""
    ) -> Labelling:
        """`label` for one image's boxes, each with one class, and no time spent on checking them."""
        objects = Objects.of_boxes(xyxy, label, size)
        family, proposed = np.full(len(label), -1, np.int16), np.zeros(len(label), np.bool_)
        return self._label(
            DetectorOutput(objects, np.asarray(score, np.float64), family, proposed, [scene_type])
        )

    def problems(self, scenes: Scenes) -> Problems:
        """What `label` gives the solver."""
        rows = self.reclassify(DetectorOutput.of(scenes))
        return self._problems(rows, self.scores(rows.found))

    def reclassify(self, found: DetectorOutput) -> Reclassified:
        return self.reclassifier.apply(found) if self.reclassifier else Reclassified.unchanged(found)

    def scores(self, found: DetectorOutput, typical_shapes: bool = False) -> Floats:
        """For the rows of `reclassify`. With `typical_shapes`, a box's own size and place are hidden."""
        inputs = Inputs(found, self.calibration, self.anchors, self.tables)
        if self.mode == "calibration":
            return inputs.confidence
        features = describe(inputs, self.evidence)
        if typical_shapes:
            features[:, columns_of("priors", self.evidence)] = self.typical_shape
        if self.mode == "rule":
            return sigmoid(inputs.log_odds + cautious_shift(features, columns(self.evidence)))
        assert self.scorer is not None
        return sigmoid(self.scorer.log_odds(features, found.objects.label, inputs.log_odds))

    def _problems(self, rows: Reclassified, score: Floats) -> Problems:
        unary = np.where(rows.allowed, logit(score) - self._least_log_odds, -np.inf)
        return labelling_problems(rows.found.objects, unary, self.tables)

    @cached_property
    def _least_log_odds(self) -> Floats:
        return logit(np.array(self.operating_point))

    def _label(self, found: DetectorOutput) -> Labelling:
        rows = self.reclassify(found)
        score = self.scores(rows.found)
        solved = choose(self._problems(rows, score))
        data: Data = {}
        if self.reclassifier and self.reclassifier.joint:
            offsets = found.objects.offsets
            data[OBJECT] = rows.leader - np.repeat(offsets[:-1], np.diff(offsets))[rows.leader]
        added, own, kept = rows.found.proposed, ~rows.found.proposed, solved.chosen
        label, optimal = rows.found.objects.label, solved.optimal & (rows.gap == 0)
        proposals = Proposals(
            rows.source[added], label[added], score[added], kept[added], data=take(data, added)
        )
        return Labelling(score[own], kept[own], optimal, solved.gap + rows.gap, take(data, own), proposals)
