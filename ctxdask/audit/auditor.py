"""What the audit learns of the classes, with a classifier a fold, and what that says of some images."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ctxdask.arrays import Floats, Ints
from ctxdask.audit.classifier import Classifier
from ctxdask.audit.evidence import MatchedDetections
from ctxdask.audit.layout import Layout, LayoutEvidence
from ctxdask.audit.neighbourhoods import ImageBoxes, Neighbourhoods
from ctxdask.correction.tables import ContextTables
from ctxdask.scenes import Scenes

FOLDS = 4
CONTEXT_EXAMPLES, FOLD_EXAMPLES = 2_000_000, 800_000
CELLS_AT_ONCE = 1 << 19
"""Of annotations times classes: the most that are scored at once, and that the weights are fitted on."""
RARE = 10
"""With about this many examples or fewer, a class's probability is shrunk toward its frequency."""


def learn_context(image_boxes: ImageBoxes, start: Classifier) -> Classifier:
    around = Neighbourhoods.of(image_boxes[np.argsort(image_boxes.key)])
    return start.trained(around, around.own, CONTEXT_EXAMPLES)


def learn_fold(fold: int, image_boxes: ImageBoxes, start: Classifier) -> Classifier:
    """The classifier for the images of one fold: it learns from all the others."""
    others = image_boxes[image_boxes.key % FOLDS != fold]
    around = Neighbourhoods.of(others[np.argsort(others.key)])
    return start.trained(around, around.own, FOLD_EXAMPLES)


@dataclass(frozen=True, eq=False)
class DetectorProfile:
    """What is known of a detector from all its output."""

    unpredicted: Floats
    """By class, 1 where it never reports that class."""
    margins: bool

    @staticmethod
    def of(candidates: Ints, margins: bool) -> DetectorProfile | None:
        """From the number of candidates of each class."""
        return DetectorProfile((candidates == 0).astype(np.float32), margins) if candidates.any() else None


@dataclass(frozen=True, eq=False)
class Auditor:
    scene_types: tuple[str, ...]
    classifiers: tuple[Classifier, ...]
    labels: Ints
    """The audited annotations, by class."""
    layout: Layout
    tables: ContextTables | None = None
    detector: DetectorProfile | None = None

    @cached_property
    def frequency(self) -> Floats:
        frequency: Floats = (self.labels + 1) / (self.labels + 1).sum()
        return frequency


@dataclass(frozen=True, eq=False)
class AuditBatch:
    """An auditor applied to some images. Annotations are numbered with the crowds left out."""

    auditor: Auditor
    scenes: Scenes

    @cached_property
    def annotated(self) -> Scenes:
        """Without the crowds."""
        return self.scenes.keep_annotations(~self.scenes.annotations.rows.crowd)

    @cached_property
    def image_boxes(self) -> ImageBoxes:
        return ImageBoxes.of(self.scenes, self.auditor.scene_types)

    @cached_property
    def detections(self) -> MatchedDetections | None:
        detector = self.auditor.detector
        return (
            MatchedDetections.of(self.scenes, Neighbourhoods.of(self.image_boxes), detector.margins)
            if detector
            else None
        )

    @cached_property
    def around(self) -> Neighbourhoods:
        return Neighbourhoods.of(self.image_boxes) if self.detections is None else self.detections.around

    @cached_property
    def layout(self) -> LayoutEvidence | None:
        layout = self.auditor.layout
        return LayoutEvidence.of(layout, self.scenes) if layout.joint else None

    @cached_property
    def image_fold(self) -> Ints:
        return (self.image_boxes.key % FOLDS).astype(np.int64)

    def in_pieces(self, count: int) -> Iterator[slice]:
        step = max(CELLS_AT_ONCE // len(self.auditor.frequency), 1)
        return (slice(start, start + step) for start in range(0, count, step))

    def fold(self, boxes: Ints) -> Ints:
        return self.image_fold[self.around.image[boxes]]

    def predict(self, boxes: Ints, hidden: Ints | None = None) -> Floats:
        """By box and class, the probability from its surroundings alone."""
        frequency = self.auditor.frequency
        fold = self.fold(boxes)
        probability = np.empty((len(boxes), len(frequency)), np.float32)
        for own, classifier in enumerate(self.auditor.classifiers):
            rows = fold == own
            predicted = classifier.predict(self.around, boxes[rows], None if hidden is None else hidden[rows])
            shrinkage = (RARE / (RARE + classifier.seen)) ** 2
            probability[rows] = (1 - shrinkage) * predicted + shrinkage * frequency
        return probability
