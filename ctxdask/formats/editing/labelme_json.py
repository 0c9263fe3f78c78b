"""Correcting the JSON of the labelme drawing program."""

import base64
import io
from collections import defaultdict
from itertools import count
from typing import Any

import numpy as np
from PIL import Image

from ctxdask.arrays import Floats
from ctxdask.formats.editing import edits
from ctxdask.formats.editing.dataset_copy import DatasetCopy
from ctxdask.formats.editing.edits import Edit, ImageEdits, Plan, rounded
from ctxdask.formats.editing.json_text import Json
from ctxdask.formats.labelme_json import WITHOUT_AREA
from ctxdask.formats.photographs import load_mask


def edit(plan: Plan, copy: DatasetCopy) -> None:
    for image in plan.edited:
        _edit_shapes(Json.of(copy.patch(image.entry.location))["shapes"], image)


def _edit_shapes(listed: Json, image: ImageEdits) -> None:
    objects, grouped = defaultdict(list), defaultdict(list)
    for shape in listed.items():
        label, group = shape.value["label"], shape.value.get("group_id")
        drawn = shape.value["points"] and shape.value.get("shape_type") not in WITHOUT_AREA
        if drawn and str(label).strip():
            objects[shape if group is None else (label, group)].append(shape)
        elif group is not None:
            grouped[group].append(shape)
    taken = [key for key in objects if isinstance(key, tuple)]
    groups = [group for _, group in taken]
    fresh = (number for number in count() if number not in groups and number not in grouped)
    removed = set[Json]()
    for shapes, one in image.among(list(objects.values())):
        group = shapes[0].value.get("group_id")
        if one.deleted:
            # Points and lines in its group are its keypoints, unless another object has a claim to them.
            removed |= {*shapes, *(grouped[group] if groups.count(group) == 1 else ())}
        if one.name is not None:
            # Shapes with one label and one group would become one object.
            group = next(fresh) if group is not None and (one.name, group) in taken else group
            taken.append((one.name, group))
            for shape in shapes:
                shape.update(label=one.name, group_id=group)
        if one.box is not None:
            one.note = _move(shapes, one.box)
    listed.splice(removed, [_new(one, (listed.value or [{}])[-1]) for one in image.added])


def _move(shapes: list[Json], box: Floats) -> str:
    outlines = [_reach(shape.value) for shape in shapes]
    moved = np.split(edits.stretched(np.concatenate(outlines), box), np.cumsum(list(map(len, outlines))))
    for shape, points in zip(shapes, moved, strict=False):
        if shape.value.get("shape_type") == "circle":
            points = points.mean(axis=0) + np.array([[0, 0], [np.ptp(points, axis=0).mean() / 2, 0]])
        elif shape.value.get("mask"):
            left, top, width, height = edits.whole_pixels(points.ravel())
            mask = Image.fromarray(load_mask(base64.b64decode(shape.value["mask"]))).convert("L")
            mask.resize((width, height), Image.Resampling.NEAREST).save(encoded := io.BytesIO(), "PNG")
            shape.update(mask=base64.b64encode(encoded.getvalue()).decode())
            points = np.array([[left, top], [left + width - 1, top + height - 1]])
        shape.update(points=list(map(rounded, points)))
    kinds = {shape.value.get("shape_type") for shape in shapes}
    return "" if kinds == {"rectangle"} else "it stays a circle" if kinds == {"circle"} else edits.STRETCHED


def _reach(shape: dict[str, Any]) -> Floats:
    """Points that have the shape's extent. Those of a mask name its first and its last pixel."""
    points = np.array(shape["points"], np.float64)
    if shape.get("shape_type") == "circle":
        points = points[0] + np.linalg.norm(points[1] - points[0]) * np.array([[-1], [1]])
    elif shape.get("mask"):
        points = np.array([points.min(axis=0), points.max(axis=0) + 1])
    return points


def _new(edit: Edit, like: dict[str, Any]) -> dict[str, Any]:
    assert edit.box is not None
    # Some of labelme's relatives save all four corners, and expect them.
    four = like.get("shape_type") == "rectangle" and len(like["points"]) == 4
    points = list(map(rounded, edits.corners(edit.box)[:: 1 if four else 2]))
    more = {key: value for key, value in (("description", ""), ("mask", None)) if key in like}
    return {
        "label": edit.name,
        "points": points,
        "group_id": None,
        "shape_type": "rectangle",
        "flags": {},
    } | more
