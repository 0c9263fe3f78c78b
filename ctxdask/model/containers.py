"""What Ultralytics, torchvision and transformers return, known by its shape: none of them is imported."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ctxdask import masks as run_masks
from ctxdask.arrays import Bools
from ctxdask.errors import InputError
from ctxdask.formats import polygons
from ctxdask.model.in_memory import ClassNames, named

Size = tuple[int, int]


class Unpacked(NamedTuple):
    boxes: Any
    classes: list[str]
    scores: Any
    masks: Bools | None


def is_container(value: Any) -> bool:
    """Whether `unpack` takes it."""
    return _is_results(value) or _is_pipeline_list(value) or isinstance(value, Mapping)


def _is_results(value: Any) -> bool:
    return hasattr(value, "orig_shape") and hasattr(value, "names")


def _is_pipeline_list(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(one, Mapping) and "box" in one for one in value)


def are_outputs(value: Any) -> bool:
    """Whether it is a list of outputs, as opposed to one output's boxes, classes and scores."""

    def is_output(one: Any) -> bool:
        arrays = isinstance(one, list | tuple) and len(one) in (3, 4) and np.ndim(one[2]) == 1
        return one is None or hasattr(one, "confidence") or is_container(one) or arrays

    if not isinstance(value, list | tuple) or all(isinstance(one, list) and not one for one in value):
        return False
    return not is_container(value) and all(map(is_output, value))


def sizes_of_batch(size: Any, images: int) -> Sequence[Size | None]:
    if size is None or np.shape(size) == (2,):
        return [size] * images
    if np.shape(size) != (images, 2):
        raise InputError(f"size is one (width, height) for all the {images} images, or one for each")
    return [tuple(one) for one in _plain(size)]


def size_of(value: Any, given: Size | None) -> Size:
    """Ultralytics' results know their image's size."""
    own = next(
        (one for one in (value if isinstance(value, list | tuple) else [value]) if _is_results(one)), None
    )
    if own is None:
        if given is None:
            raise InputError("give the image's size=(width, height)")
        return given
    height, width = own.orig_shape[:2]
    if given is not None and tuple(given) != (width, height):
        raise InputError(
            f"size is {tuple(given)}, but the results are of a (width, height) of {width, height}"
        )
    return width, height


def unpack(value: Any, class_names: ClassNames | None, size: Size) -> Unpacked:
    if _is_results(value):
        return _of_results(value, class_names or value.names, size)
    if not isinstance(value, Mapping):
        listed = [[one["box"][side] for side in ("xmin", "ymin", "xmax", "ymax")] for one in value]
        return Unpacked(listed, [one["label"] for one in value], [one["score"] for one in value], None)
    if lacking := [key for key in ("boxes", "scores") if key not in value]:
        raise InputError(f"the detections have no `{lacking[0]}`; give a detector's post-processed output")
    labels = value.get("text_labels") or value.get("labels", ())
    boxes, masks = np.array(_plain(value["boxes"]), np.float64), value.get("masks")
    if boxes.size and np.abs(boxes).max() <= 1.5 < min(size) / 8:
        raise InputError("the boxes are fractions, not pixels; post-process them with `target_sizes`")
    if masks is not None:
        # torchvision gives probabilities, with an axis for one channel.
        masks = np.asarray(masks.cpu() > 0.5 if hasattr(masks, "cpu") else np.asarray(masks) > 0.5)
        masks = masks[:, 0] if masks.ndim == 4 else masks
    return Unpacked(boxes, named(_plain(labels), class_names), _plain(value["scores"]), masks)


def _of_results(results: Any, class_names: ClassNames, size: Size) -> Unpacked:
    """An oriented box is taken as its extent."""
    found = results.boxes if results.boxes is not None else getattr(results, "obb", None)
    if found is None:
        raise InputError("these results have no boxes; they are not a detector's")
    masks = None
    if getattr(results, "masks", None) is not None and len(results.masks.xy):
        # Its pixels are of the padded input, but its outlines are of the picture.
        outlines = polygons.outlines_of([[np.ravel(ring).tolist()] for ring in results.masks.xy])
        count, (width, height) = len(outlines), size
        runs = polygons.fill(
            outlines, np.zeros(count, np.int64), np.full(count, width), np.full(count, height)
        )
        masks = np.stack([run_masks.decode(runs.at(row), height, width) for row in range(count)])
    return Unpacked(_plain(found.xyxy), named(_plain(found.cls), class_names), _plain(found.conf), masks)


def _plain(values: Any) -> Any:
    """`tolist` takes a tensor of any type, on any device, with or without a gradient."""
    return values.tolist() if hasattr(values, "tolist") else values
