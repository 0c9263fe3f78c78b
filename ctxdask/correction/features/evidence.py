"""What a kind of evidence is, and what it may read."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints
from ctxdask.correction.anchors import AnchorPrior
from ctxdask.correction.features.neighbours import choose_neighbours
from ctxdask.correction.scene_type import ImageFacts, ScenePredictor
from ctxdask.correction.shapes import Objects
from ctxdask.correction.tables import ContextTables
from ctxdask.learning.calibration import Calibration, sigmoid
from ctxdask.scenes import Scenes

Records = np.ndarray[Any, Any]
"""An array of `record`s, whose fields a kernel sets by name."""


class DetectorOutput(NamedTuple):
    """The model's input: candidates, listed by image."""

    objects: Objects
    score: Floats
    family: Ints
    proposed: Bools
    images: list[ImageFacts]

    @staticmethod
    def of(scenes: Scenes) -> DetectorOutput:
        rows, images = scenes.candidates.rows, ImageFacts.each_of(scenes)
        return DetectorOutput(Objects.of_candidates(scenes), rows.score, rows.family, rows.proposed, images)


class Inputs:
    """All that evidence is computed from. It holds no annotation of the images described."""

    def __init__(
        self,
        found: DetectorOutput,
        calibration: Calibration,
        anchors: AnchorPrior,
        tables: ContextTables,
        scene: ScenePredictor | None = None,
    ) -> None:
        self.found, self.calibration, self.anchors, self.tables = found, calibration, anchors, tables
        self.objects, self.scene = found.objects, scene
        self.log_odds = calibration.log_odds(found.score, found.objects.label, found.family)
        self.confidence = sigmoid(self.log_odds)
        self.computed: dict[str, Floats] = {}
        """By kind of evidence, since several steps read some kinds."""

    @cached_property
    def neighbours(self) -> Ints:
        return choose_neighbours(self.objects, self.confidence)


@dataclass(frozen=True)
class Evidence:
    """A named block of features. A model records all but `compute`, and is refused if any of it changes."""

    name: str
    columns: tuple[str, ...]
    compute: Callable[[Inputs], Sequence[Floats | Records]]
    """Arrays with a row a candidate, whose values side by side are the `columns`."""
    constants: Mapping[str, object] = field(default_factory=dict)
    """The plain values on which the meaning of the columns depends."""


def record(*names: str) -> np.dtype[Any]:
    """The type of a row with one float64 for each name."""
    return np.dtype([(name, np.float64) for name in names])


def names_of(row: np.dtype[Any], prefixes: Sequence[str] = ("",)) -> tuple[str, ...]:
    """The column names of one `record` for each prefix."""
    return tuple(prefix + name for prefix in prefixes for name in row.names or ())
