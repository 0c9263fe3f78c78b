"""Several detectors' outputs for one image, as a program holds them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints
from ctxdask.correction.fusion.objects import Fused, Pool
from ctxdask.errors import InputError
from ctxdask.model import containers, in_memory
from ctxdask.scenes import SOURCE_ROWS


class FusedOutput(NamedTuple):
    """One image's objects, as the output of one detector."""

    xyxy: Floats
    classes: list[str]
    score: Floats
    source_rows: Ints
    """By object and detector, the place of its member in that detector's output; -1 for none."""
    masks: Bools | None


class Output(NamedTuple):
    xyxy: Floats
    classes: list[str]
    score: Floats
    masks: Any


def listed_outputs(detections: Any, classes: Any, scores: Any, masks: Any) -> Sequence[Any] | None:
    """The outputs, if the arguments of `Model.relabel` hold a list of them."""
    if not isinstance(detections, list | tuple) or not detections or containers.is_container(detections):
        return None
    if classes is None or scores is None:
        whole = containers.are_outputs(detections) or all(
            isinstance(one, tuple | list | None) for one in detections
        )
        return detections if whole and classes is None and scores is None else None
    if np.shape(detections[0]) == (4,):
        return None
    columns = [detections, classes, scores, *([] if masks is None else [masks])]
    if len({len(one) for one in columns}) > 1:
        raise InputError("several detectors' boxes, classes and scores need one entry for each detector")
    return list(zip(*columns, strict=True))


def as_arguments(output: Any) -> tuple[Any, Any, Any, Any]:
    """One output as the detections, classes, scores and masks that `Model.relabel` takes."""
    if hasattr(output, "confidence") or containers.is_container(output):
        return output, None, None, None
    if output is None or not len(output):
        return (), (), (), None
    if len(output) not in (3, 4) or np.ndim(output[2]) != 1:
        raise InputError("boxes need their classes and scores")
    return output[0], output[1], output[2], output[3] if len(output) == 4 else None


def _names_for_each(class_names: Any, detectors: int) -> Sequence[Any]:
    if (
        class_names is None
        or isinstance(class_names, Mapping)
        or all(isinstance(one, str) for one in class_names)
    ):
        return [class_names] * detectors
    if len(class_names) != detectors:
        raise InputError(
            f"class_names must be one list for all, or a list for each of the {detectors} detectors"
        )
    return list(class_names)


def read_outputs(outputs: Sequence[Any], class_names: Any, size: tuple[int, int]) -> list[Output]:
    read = []
    for output, own_names in zip(outputs, _names_for_each(class_names, len(outputs)), strict=True):
        boxes, classes, scores, masks = as_arguments(output)
        if hasattr(output, "confidence"):
            output = in_memory.as_detected(output)
            (boxes, classes, scores), masks = in_memory.from_supervision(output, own_names), output.mask
        elif containers.is_container(output):
            boxes, classes, scores, masks = containers.unpack(output, own_names, size)
        if classes is None or scores is None:
            raise InputError("boxes need their classes and scores")
        names = in_memory.named(classes, own_names)
        xyxy, score = in_memory.checked(boxes, scores, len(names), size)
        read.append(Output(xyxy, names, score, masks))
    return read


def pool_of(outputs: Sequence[Output], label: Ints, size: tuple[int, int]) -> Pool:
    return Pool(
        np.array([0, len(label)]),
        np.concatenate([one.xyxy for one in outputs]),
        label,
        np.concatenate([one.score for one in outputs]),
        np.arange(len(outputs), dtype=np.int16).repeat([len(one.score) for one in outputs]),
        np.array([size], np.float64),
        np.ones(1, np.bool_),
    )


def as_output(objects: Fused, pool: Pool, outputs: Sequence[Output], names: Sequence[str]) -> FusedOutput:
    first = np.cumsum([0] + [len(one.score) for one in outputs[:-1]])
    xyxy, masks, found = objects.xyxy, None, [one for one in outputs if len(one.score)]
    if any(one.masks is not None for one in found):
        if any(one.masks is None or len(one.masks) != len(one.score) for one in found):
            raise InputError("give a mask for every box of every detector, or none")
        xyxy, masks = pool.xyxy[objects.leader], np.concatenate([one.masks for one in found])[objects.leader]
    classes = [names[row] for row in objects.leader.tolist()]
    return FusedOutput(xyxy, classes, objects.score, np.maximum(objects.members - first, -1), masks)


def as_supervision(kind: Any, fused: FusedOutput, class_names: Any, own: Sequence[str]) -> Any:
    """Classes are numbered by `class_names` if all detectors share them, or else by the model's `own`."""
    shared = class_names is not None and _names_for_each(class_names, len(class_names))[0] is class_names
    numbering = in_memory.by_number(class_names if shared else own)
    number = {name: place for place, name in numbering.items()}
    return kind(
        xyxy=fused.xyxy,
        mask=fused.masks,
        confidence=fused.score,
        class_id=np.array([number.get(name, -1) for name in fused.classes], np.int64),
        data={"class_name": np.array(fused.classes, str), SOURCE_ROWS: fused.source_rows},
    ), numbering
