"""The fitted model: scores for candidates, and labels for objects."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ctxdask.arrays import Floats, Ints
from ctxdask.correction.features.priors import Habits
from ctxdask.correction.features.registry import EVIDENCE, Batch, describe
from ctxdask.correction.labelling import choose, labelling_problems
from ctxdask.correction.rule import cautious_shift
from ctxdask.correction.scorer import Scorer
from ctxdask.correction.shapes import Objects
from ctxdask.correction.tables import ContextTables
from ctxdask.evaluation.measures import Interval
from ctxdask.learning.calibration import Calibration, logit, sigmoid
from ctxdask.scenes import Labelling, Scenes
from ctxdask.solver.problems import Problems


@dataclass(frozen=True)
class SelfCheck:
    """What context gained over the detector, on training images that were held out in turn."""

    images: int
    detector_ap: float
    gain: Interval | None
    """In AP at IoU 0.5, with an 80% interval. None where there was too little data to try."""
    coco_gain: Interval | None
    fell_back: bool
    """No gain was certain, so the model only calibrates the detector's scores."""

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
    tables: ContextTables
    calibration: Calibration
    habits: Habits
    typical_shape: Floats
    """The mean prior features of correct detections, against which explanations measure a box's own."""
    scorer: Scorer | None
    """None after a failed check, or without detections to learn from."""
    operating_point: float
    """The score above which a candidate is kept, unless a rival takes its place."""
    check: SelfCheck | None
    """None without detections to learn from. A fixed, cautious rule then applies the tables."""

    def label(self, scenes: Scenes) -> Labelling:
        return self._label(Batch.of(scenes))

    def label_image(
        self, xyxy: Floats, label: Ints, score: Floats, size: tuple[int, int], scene_type: str = ""
    ) -> Labelling:
        """`label` for one image's boxes, each with one class, and no time spent on checking them."""
        objects = Objects.of_boxes(xyxy, label, size)
        no_family = np.full(len(label), -1, np.int16)
        return self._label(Batch(objects, np.asarray(score, np.float64), no_family, [scene_type]))

    def problems(self, scenes: Scenes) -> Problems:
        """What `label` gives the solver."""
        batch = Batch.of(scenes)
        return self._problems(batch, self.scores(batch))

    def scores(self, batch: Batch, typical_shapes: bool = False) -> Floats:
        """With `typical_shapes`, a box's own size and place are hidden from the model."""
        label = batch.objects.label
        if self.check and not self.scorer:
            return sigmoid(self.calibration.log_odds(batch.score, label, batch.family))
        start, features = describe(batch, self.calibration, self.habits, self.tables)
        if typical_shapes:
            features[:, EVIDENCE["priors"]] = self.typical_shape
        if self.scorer:
            return sigmoid(self.scorer.log_odds(features, label, start))
        return sigmoid(start + cautious_shift(features))

    def _problems(self, batch: Batch, score: Floats) -> Problems:
        return labelling_problems(batch.objects, logit(score) - self._least_log_odds, self.tables)

    @cached_property
    def _least_log_odds(self) -> Floats:
        return logit(np.array(self.operating_point))

    def _label(self, batch: Batch) -> Labelling:
        score = self.scores(batch)
        solved = choose(self._problems(batch, score))
        return Labelling(score, solved.chosen, solved.optimal, solved.gap)
