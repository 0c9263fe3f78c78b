"""An image's scene type: as given, or else as probabilities, from its photograph and its detections."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ctxdask.arrays import Floats, Ints
from ctxdask.correction.shapes import Objects
from ctxdask.correction.tables import ContextTables
from ctxdask.learning.logistic import fit_logistic, softmax
from ctxdask.scenes import SCENE, Scenes

_LEAST_CHANCE = 1e-3


class ImageFacts(NamedTuple):
    """What the model knows of an image besides its detections."""

    side: float
    """Its longer side in pixels; 0 where unknown."""
    scene_type: str
    """As given; empty where unknown."""
    seen: Mapping[str, float] = {}
    """Each type's probability from the photograph, where the detectors gave one."""

    @staticmethod
    def each_of(scenes: Scenes) -> list[ImageFacts]:
        given, candidates = scenes.images.scene_type.tolist(), scenes.candidates
        seen: list[dict[str, float]] = [{} for _ in given]
        for name, values in candidates.rows.data.items():
            if name.startswith(SCENE) and values.dtype.kind == "f" and values.ndim == 1:
                for image in np.flatnonzero(candidates.counts).tolist():
                    seen[image][name.removeprefix(SCENE)] = values[candidates.offsets[image]]
        side = np.maximum(scenes.images.width, scenes.images.height) * scenes.images.sized
        return list(map(ImageFacts, side.tolist(), given, seen))


@dataclass(frozen=True, eq=False)
class ScenePredictor:
    """A logistic regression over the types of some `ContextTables`."""

    log_prior: Floats
    weights: Floats
    """Of the photograph's log probability, the detected classes' log ratios, and `log_prior`."""

    @staticmethod
    def fit(
        images: Sequence[ImageFacts], objects: Objects, confidence: Floats, tables: ContextTables
    ) -> ScenePredictor | None:
        """None where there are not two types to tell apart."""
        given = _given(images, tables)
        typed = given >= 0
        if len(np.unique(given[typed])) < 2:
            return None
        counts = np.bincount(given[typed], minlength=len(tables.scene_types)) + 1
        start = ScenePredictor(np.log(counts / counts.sum()), np.array([0.5, 1, 1]))
        clues = start._clues(images, objects, confidence, tables)[typed]
        return ScenePredictor(start.log_prior, fit_logistic(clues, given[typed], [start.weights], 1)[0][0])

    def chances(
        self, images: Sequence[ImageFacts], objects: Objects, confidence: Floats, tables: ContextTables
    ) -> Floats:
        """By image and type, whatever type is given."""
        return softmax(self._clues(images, objects, confidence, tables), self.weights)

    def _clues(
        self, images: Sequence[ImageFacts], objects: Objects, confidence: Floats, tables: ContextTables
    ) -> Floats:
        present = np.zeros((len(images), len(tables.frequency)))
        np.maximum.at(present, (image_of(objects), objects.label), confidence)
        seen = np.array([[one.seen.get(kind, 1) for kind in tables.scene_types] for one in images])
        photograph = np.log(np.nan_to_num(seen, nan=1).clip(_LEAST_CHANCE, 1))
        clues = np.broadcast_arrays(photograph, present @ tables.scene_ratio[:-1].T, self.log_prior)
        return np.stack(clues, axis=2, dtype=np.float32)


def scene_log_ratio(
    images: Sequence[ImageFacts],
    objects: Objects,
    confidence: Floats,
    tables: ContextTables,
    predictor: ScenePredictor | None,
) -> Floats:
    """For each candidate, the log of how much likelier its class is in such a scene than in any."""
    if not tables.scene_types:
        return np.zeros(len(confidence))
    given = _given(images, tables)
    ratio = tables.scene_ratio[given]
    if predictor is not None:
        surplus = predictor.chances(images, objects, confidence, tables) @ np.expm1(tables.scene_ratio[:-1])
        ratio = np.where(given[:, None] >= 0, ratio, np.log1p(surplus))
    return ratio[image_of(objects), objects.label]


def _given(images: Sequence[ImageFacts], tables: ContextTables) -> Ints:
    place = {kind: number for number, kind in enumerate(tables.scene_types)}
    return np.array([place.get(one.scene_type, -1) for one in images], np.int64)


def image_of(objects: Objects) -> Ints:
    return np.repeat(np.arange(len(objects.offsets) - 1), np.diff(objects.offsets))
