"""A trained model: one file, and a way to re-label detections in memory."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ctxdask import masks as run_masks
from ctxdask.arrays import Bools, Floats, Ints
from ctxdask.context.counts import Counts
from ctxdask.context.published import PublishedModel, Solver
from ctxdask.correction import LearnedModel
from ctxdask.correction.explain import Explanation, explain
from ctxdask.detectors.suite import DetectorSuite
from ctxdask.errors import InputError
from ctxdask.files import Location
from ctxdask.formats.class_file import ClassFile
from ctxdask.maps.map_set import MapSet
from ctxdask.model.file import read_model, write_model
from ctxdask.model.labeller import Labeller, check_settings, widen
from ctxdask.scenes import Candidates, Detections, Images, Labelling, Scenes
from ctxdask.tables import Ragged

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class FittedDetectors:
    suite: DetectorSuite
    photographs: Ints
    """Sorted hashes of the photographs that they were fitted on."""


@dataclass(frozen=True)
class Training:
    """What a model was trained on."""

    dataset: str
    images: int
    annotations: int
    candidates: int
    detections: str | None
    """The imported detections, if any."""
    context_from: str | None
    beta: float
    ctxdask: str


@dataclass(frozen=True, eq=False)
class Relabelled:
    """A value for each detection. One of a class that the model lacks keeps its score, and is kept."""

    score: Floats
    kept: Bools
    explanations: dict[int, Explanation] = field(default_factory=dict)
    """By detection, if asked for."""


@dataclass(frozen=True, eq=False)
class Model:
    class_file: ClassFile
    class_ids: dict[str, int | str]
    """The training set's category ids, which results for bare photographs are written with."""
    setting: str
    counts: Counts
    labeller: Labeller
    maps: MapSet
    detectors: FittedDetectors | None
    training: Training
    seen: Ints
    """Sorted fingerprints of the images counted, so that they are never scored against it by mistake."""

    def __repr__(self) -> str:
        return f"Model({len(self.classes)} classes, setting={self.setting!r}, {self.training})"

    @property
    def classes(self) -> tuple[str, ...]:
        return self.class_file.names

    @property
    def learned(self) -> LearnedModel:
        assert self.labeller.learned is not None
        return self.labeller.learned

    def save(self, location: Location) -> None:
        """Write the model to the file `location`, which may only replace another model."""
        write_model(self, location)

    def label(self, scenes: Scenes, setting: str | None = None, solver: Solver = "exact") -> Labelling:
        """Label a batch. Classes are joined by name, and candidates of any other are left as they are."""
        setting = setting or self.setting
        check_settings([setting])
        own, known = self._own(scenes)
        labelling = self.labeller.label(own, [setting], PublishedModel.fit(self.counts), solver)[setting]
        if labelling is None:
            raise InputError(f"the setting {setting} needs horizontality, in the model and in the detections")
        return widen(labelling, known, scenes.candidates.rows.score, True)

    def explain(self, image: Scenes, candidates: Ints | None = None) -> dict[int, Explanation]:
        """Why `learned` decides as it does for some candidates of one image; by default for all."""
        own, known = self._own(image)
        places = np.flatnonzero(known)
        wanted = None if candidates is None else np.flatnonzero(np.isin(places, candidates))
        return {int(places[one.candidate]): one for one in explain(self.learned, own, wanted)}

    def _own(self, scenes: Scenes) -> tuple[Scenes, Bools]:
        known = self._labels(scenes.classes)[scenes.candidates.rows.label] >= 0
        return scenes if scenes.classes == self.classes else self.class_file.apply(scenes), known

    @cached_property
    def _known_names(self) -> dict[str, int]:
        return {name: label for label, name in enumerate(self.classes)}

    def _labels(self, names: Sequence[str]) -> Ints:
        known = self._known_names
        for name in set(names) - known.keys():
            meant = self.class_file.find(name)
            known[name] = -1 if meant is None else known[meant]
            if meant is None:
                log.warning("The model has no class %r; detections of it are left as they are", name)
        return np.array([known[name] for name in names], np.int32)

    def relabel(
        self,
        detections: Any,
        classes: Sequence[str] | ArrayLike | None = None,
        scores: ArrayLike | None = None,
        *,
        size: tuple[int, int],
        class_names: Sequence[str] | Mapping[int, str] | None = None,
        masks: ArrayLike | None = None,
        scene_type: str = "",
        explain: bool = False,
    ) -> Any:
        """Correct one image's detections, in memory.

        Args:
            detections: (n, 4) `xyxy` boxes in pixels, or `supervision.Detections`.
            classes: With boxes, each one's class: a name, or a number that indexes `class_names`.
            scores: With boxes, each one's score, on the scale that the model was trained on.
            size: The image's (width, height) in pixels.
            class_names: A list or dict that names classes given as numbers.
            masks: Booleans of shape (n, height, width).
            scene_type: Such as "indoor", if the training images had one.
            explain: Also give the reasons for each decision, which is much slower.

        Returns:
            `Relabelled` for boxes. For `supervision.Detections`, a copy with the new confidence, and with
            `kept` and `detector_score` in its data.
        """
        if hasattr(detections, "confidence"):
            return self._relabel_supervision(detections, size, class_names, scene_type, explain)
        if classes is None or scores is None:
            raise InputError("boxes need their classes and scores")
        names = _names(classes, class_names)
        xyxy, score = _checked(detections, scores, len(names), size)
        label = self._labels(names)
        known = label >= 0
        if self.setting == "learned" and masks is None and not explain:
            labelling = self.learned.label_image(
                xyxy[known], label[known], score[known], size, scene_type.lower()
            )
            labelling = widen(labelling, known, score, True)
            return Relabelled(labelling.score, labelling.kept)
        runs = (
            None
            if masks is None
            else run_masks.stack(map(run_masks.encode, _checked_masks(masks, len(names), size)))
        )
        own_names, own_label = np.unique(np.array(names, str), return_inverse=True)
        found = Ragged.from_counts(
            Detections.of(xyxy, Candidates.of(own_label, score), masks=runs), [len(names)]
        )
        image = Scenes.of(
            own_names.tolist(), Images.of([""], *size, scene_type=scene_type.lower()), None, found
        )
        labelling = self.label(image)
        return Relabelled(labelling.score, labelling.kept, self.explain(image) if explain else {})

    def _relabel_supervision(
        self,
        detections: Any,
        size: tuple[int, int],
        class_names: Sequence[str] | Mapping[int, str] | None,
        scene_type: str,
        explain: bool,
    ) -> Any:
        result = detections[np.arange(len(detections))] if len(detections) else type(detections).empty()
        named = class_names is None and "class_name" in detections.data
        classes = detections.data["class_name"] if named else detections.class_id
        scores = detections.confidence
        if not len(detections):
            classes, scores = [], np.empty(0)
        relabelled = self.relabel(
            detections.xyxy,
            classes,
            scores,
            size=size,
            class_names=class_names,
            masks=detections.mask,
            scene_type=scene_type,
            explain=explain,
        )
        result.confidence = relabelled.score
        result.data = result.data | {"detector_score": np.array(scores), "kept": relabelled.kept}
        if explain:
            texts = {place: one.text for place, one in relabelled.explanations.items()}
            result.data["explanation"] = np.array([texts.get(place, "") for place in range(len(result))])
        return result


def _names(classes: Any, class_names: Sequence[str] | Mapping[int, str] | None) -> list[str]:
    listed: list[Any] = classes.tolist() if hasattr(classes, "tolist") else list(classes)
    if all(isinstance(name, str) for name in listed):
        return listed
    if class_names is None:
        raise InputError("classes given as numbers need class_names, since detectors number them differently")
    meaning = class_names if isinstance(class_names, Mapping) else dict(enumerate(class_names))
    try:
        return [meaning[number] for number in listed]
    except KeyError as error:
        raise InputError(f"class_names has no class {error}") from None


def _checked(boxes: ArrayLike, scores: ArrayLike, count: int, size: tuple[int, int]) -> tuple[Floats, Floats]:
    xyxy, score = np.array(boxes, np.float64), np.asarray(scores, np.float64)
    if score.shape != (count,) or (xyxy.shape != (count, 4) and (count or xyxy.size)):
        raise InputError(f"{count} classes need boxes of shape ({count}, 4) and {count} scores")
    if not (np.isfinite(xyxy).all() and np.isfinite(score).all()):
        raise InputError("boxes and scores must be finite")
    if len(size) != 2 or not min(size) >= 1:
        raise InputError(f"size is the image's (width, height), not {size}")
    xyxy = xyxy.reshape(-1, 4)
    np.maximum(xyxy[:, 2:], xyxy[:, :2], out=xyxy[:, 2:])
    return xyxy, score


def _checked_masks(masks: ArrayLike, count: int, size: tuple[int, int]) -> Bools:
    pixels = np.asarray(masks, np.bool_)
    if count and pixels.shape != (count, size[1], size[0]):
        raise InputError(f"masks must have shape ({count}, {size[1]}, {size[0]}), not {pixels.shape}")
    return pixels


def load_model(location: Location) -> Model:
    """Open a model of any released format. Raises `StoreError` if it is damaged or too new.

    Args:
        location: A model file, or a registry, which stands for its current model.
    """
    return read_model(location, Model)
