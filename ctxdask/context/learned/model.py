"""The fitted model: scores for candidates, and labels for objects."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ctxdask.arrays import Floats, Ints
from ctxdask.context.learned.calibration import Calibration, sigmoid
from ctxdask.context.threshold import ThresholdModel
from ctxdask.scenes import Candidates, Detections, Images, Labelling, Scenes
from ctxdask.tables import Ragged


@dataclass(frozen=True)
class SelfCheck:
    """The detector against the model, on training images that the model in question had not seen."""

    images: int
    detector_ap: float
    model_ap: float
    detector_coco_ap: float
    model_coco_ap: float
    fell_back: bool
    """Context gained nothing certain, so the model only calibrates the scores."""

    def __str__(self) -> str:
        return f"AP {self.detector_ap:.3f} -> {self.model_ap:.3f}"


@dataclass(frozen=True, eq=False)
class LearnedModel:
    classes: tuple[str, ...]
    calibration: Calibration
    operating_point: float
    check: SelfCheck | None

    def detector_log_odds(self, rows: Candidates) -> Floats:
        return self.calibration.log_odds(rows.score, rows.label)

    def label(self, scenes: Scenes) -> Labelling:
        found = scenes.detections.rows.candidates
        score = sigmoid(self.calibration.log_odds(found.rows.score, found.rows.label))
        scenes = replace(
            scenes, detections=scenes.detections.with_columns(candidates=found.with_columns(score=score))
        )
        return ThresholdModel(self.classes, np.full(len(self.classes), self.operating_point)).label(scenes)

    def label_image(
        self, xyxy: Floats, label: Ints, score: Floats, size: tuple[int, int], scene_type: str = ""
    ) -> Labelling:
        found = Ragged.from_counts(Detections.of(xyxy, Candidates.of(label, score)), [len(score)])
        return self.label(Scenes.of(self.classes, Images.of([""], *size), None, found))
