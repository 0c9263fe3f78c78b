"""One image's detections as a program holds them: checked on the way in, and corrected on the way out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ctxdask import masks as run_masks
from ctxdask.arrays import Bools, Floats, Ints
from ctxdask.correction.explain import Explanation
from ctxdask.errors import InputError
from ctxdask.formats.class_file import ClassFile
from ctxdask.formats.undo import DETECTOR_SCORE, FUSED
from ctxdask.labelled import moved_or
from ctxdask.model.input_check import Expected, Tally, check_input
from ctxdask.scenes import SOURCE_ROWS, Labelling, Masks

ClassNames = Sequence[str] | Mapping[int, str]


class Proposed(NamedTuple):
    """Classes that the detector did not offer, with a value for each."""

    source: Ints
    """The detection whose object it is."""
    xyxy: Floats
    classes: list[str]
    score: Floats
    kept: Bools


@dataclass(frozen=True, eq=False)
class Relabelled:
    """A value for each detection. One of a class that the model lacks keeps its score, and is kept."""

    xyxy: Floats
    classes: list[str]
    score: Floats
    kept: Bools
    proposed: Proposed
    explanations: dict[int, Explanation] = field(default_factory=dict)
    """If asked for: by detection, and then by proposed class, numbered on from the last detection."""
    source_rows: Ints | None = None
    """With several detectors, the rows are fused objects. This gives each one's row in each output, or -1."""

    @staticmethod
    def of(
        xyxy: Floats,
        names: list[str],
        labelling: Labelling,
        classes: Sequence[str],
        why: dict[int, Explanation],
    ) -> Relabelled:
        added = labelling.proposals
        boxes = moved_or(xyxy[added.source], added.data)
        proposed = Proposed(
            added.source, boxes, [classes[one] for one in added.label], added.score, added.kept
        )
        return Relabelled(
            moved_or(xyxy, labelling.data), names, labelling.score, labelling.kept, proposed, why
        )

    def best(self) -> tuple[Floats, list[str], Floats]:
        """The boxes, classes and scores of the best labelling: all that is kept, proposed or not."""
        xyxy, classes, score, kept = self.all()
        return xyxy[kept], [classes[one] for one in np.flatnonzero(kept)], score[kept]

    def as_array(self, class_names: ClassNames) -> Floats:
        """`best()` as rows of corners, score and class number, which Ultralytics' `Results.update` takes.

        Args:
            class_names: The detector's list or dict of names. A class that it lacks is left out.
        """
        xyxy, classes, score = self.best()
        numbers = {name: number for number, name in by_number(class_names).items()}
        own = ClassFile.of(numbers)
        rows = np.column_stack([xyxy, score, [numbers.get(own.find(name) or "", -1) for name in classes]])
        known: Floats = rows[rows[:, 5] >= 0]
        return known

    def all(self) -> tuple[Floats, list[str], Floats, Bools]:
        """The boxes, classes, scores and `kept` of the detections, followed by the proposed classes."""
        added = self.proposed
        return (
            np.concatenate([self.xyxy, added.xyxy]),
            self.classes + added.classes,
            np.concatenate([self.score, added.score]),
            np.concatenate([self.kept, added.kept]),
        )


def named(classes: Any, class_names: ClassNames | None) -> list[str]:
    listed: list[Any] = classes.tolist() if hasattr(classes, "tolist") else list(classes)
    if all(isinstance(name, str) for name in listed):
        return listed
    if class_names is None:
        raise InputError("classes given as numbers need class_names, since detectors number them differently")
    meaning = by_number(class_names)
    try:
        return [meaning[number] for number in listed]
    except KeyError as error:
        raise InputError(f"class_names has no class {error}") from None


def by_number(class_names: ClassNames) -> Mapping[int, str]:
    return class_names if isinstance(class_names, Mapping) else dict(enumerate(class_names))


def checked(
    boxes: ArrayLike, scores: ArrayLike, count: int, size: tuple[int, int], expected: Expected = "margins"
) -> tuple[Floats, Floats]:
    xyxy, score = np.array(boxes, np.float64), np.asarray(scores, np.float64)
    if score.shape != (count,) or (xyxy.shape != (count, 4) and (count or xyxy.size)):
        raise InputError(f"{count} classes need boxes of shape ({count}, 4) and {count} scores")
    if not (np.isfinite(xyxy).all() and np.isfinite(score).all()):
        raise InputError("boxes and scores must be finite")
    if len(size) != 2 or not min(size) >= 1:
        raise InputError(f"size is the image's (width, height), not {size}")
    xyxy = xyxy.reshape(-1, 4)
    check_input(Tally.of_image(xyxy, score, size), expected)
    np.maximum(xyxy[:, 2:], xyxy[:, :2], out=xyxy[:, 2:])
    return xyxy, score


def encoded(masks: ArrayLike, count: int, size: tuple[int, int]) -> Masks:
    pixels = np.asarray(masks, np.bool_)
    if count and pixels.shape != (count, size[1], size[0]):
        raise InputError(f"masks must have shape ({count}, {size[1]}, {size[0]}), not {pixels.shape}")
    return run_masks.stack(map(run_masks.encode, pixels))


def as_detected(detections: Any) -> Any:
    """`supervision.Detections` as they were before `to_supervision`, if they have been through it."""
    if DETECTOR_SCORE not in detections.data or not len(detections):
        return detections
    if SOURCE_ROWS in detections.data:
        raise InputError(FUSED)
    found = detections[np.asarray(detections.data.get("source_row", np.full(len(detections), -1))) < 0]
    data = {name: values for name, values in found.data.items() if name not in ("kept", "explanation")}
    found.confidence, found.xyxy = data.pop(DETECTOR_SCORE), data.pop("detector_xyxy", found.xyxy)
    found.data = data
    return found


def from_supervision(detections: Any, class_names: ClassNames | None) -> tuple[Any, Any, Any]:
    """Its boxes, classes and scores."""
    if not len(detections):
        return detections.xyxy, [], np.empty(0)
    by_name = class_names is None and "class_name" in detections.data
    return (
        detections.xyxy,
        detections.data["class_name"] if by_name else detections.class_id,
        detections.confidence,
    )


def to_supervision(given: Any, found: Relabelled, class_names: ClassNames | None, explain: bool) -> Any:
    """A copy with every detection, followed by the proposed classes. One that has no number gets -1."""
    count, added = len(given), found.proposed
    rows = np.concatenate([np.arange(count), added.source])
    result = given[rows] if count else type(given).empty()
    xyxy, classes, result.confidence, kept = found.all()
    detector_score = np.concatenate([given.confidence if count else [], np.zeros(len(added.source))])
    data = {"detector_score": detector_score, "kept": kept}
    data["source_row"] = np.concatenate([np.full(count, -1), added.source])
    if (xyxy != np.maximum(result.xyxy, np.tile(result.xyxy[:, :2], 2))).any():
        data["detector_xyxy"], result.xyxy = result.xyxy, xyxy.astype(np.result_type(result.xyxy, np.float32))
    if len(added.source) and "class_name" in given.data:
        data["class_name"] = np.array([*given.data["class_name"], *classes[count:]])
    if len(added.source) and given.class_id is not None:
        known = dict(zip(found.classes, given.class_id.tolist(), strict=True))
        known |= {name: number for number, name in by_number(class_names or {}).items()}
        result.class_id[count:] = [known.get(name, -1) for name in added.classes]
    if explain:
        texts = {place: one.text for place, one in found.explanations.items()}
        data["explanation"] = np.array([texts.get(place, "") for place in range(len(result))])
    result.data = result.data | data
    return result
