"""A store's images, objects and pairs as tables, a block of images at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ctxdask.arrays import TEXT, Ints
from ctxdask.labelled import moved_or
from ctxdask.named_columns import Array, free_name, merged, take
from ctxdask.scenes import MOVED, OBJECT
from ctxdask.store.outcomes import ANNOTATION_VARIABLES, CANDIDATE_VARIABLES
from ctxdask.store.reader import Store
from ctxdask.store.view import labels, outcomes
from ctxdask.tables import Index, Ragged

_OBJECTS_A_BLOCK = 1 << 16
_CORNERS = ("x0", "y0", "x1", "y1")


@dataclass(frozen=True, eq=False)
class ObjectRows:
    """Some of a block's annotations, or of its detections' candidates."""

    kind: str
    image: Ints
    row: Ints
    """Along the store's `annotation` or `detection`."""
    label: Ints
    columns: dict[str, Array]
    """What is already known of them."""
    setting: str = labels.DETECTOR

    def __getitem__(self, keep: Index) -> ObjectRows:
        return ObjectRows(
            self.kind,
            self.image[keep],
            self.row[keep],
            self.label[keep],
            take(self.columns, keep),
            self.setting,
        )


def blocks(store: Store, kind: str, images: slice) -> Iterator[slice]:
    """Runs of images with a bounded number of objects. There is at least one, so a table has its columns."""
    for start in range(images.start, max(images.stop, images.start + 1), _OBJECTS_A_BLOCK):
        counts = store.read(f"image_{kind}_count", slice(start, min(start + _OBJECTS_A_BLOCK, images.stop)))
        cuts = (start + 1 + np.flatnonzero(np.diff(np.cumsum(counts) // _OBJECTS_A_BLOCK))).tolist()
        yield from map(slice, [start, *cuts], [*cuts, start + len(counts)])


def _rows(store: Store, name: str, owners: slice) -> tuple[Ragged[Ints], slice]:
    offsets, rows = store.lists(name, owners)
    return Ragged(np.arange(rows.start, rows.stop), offsets), rows


def annotated(store: Store, images: slice, setting: str | None = None) -> ObjectRows:
    """With a setting, also whether it found them."""
    lists, rows = _rows(store, "image_annotation", images)
    columns = outcomes.read(store, images, rows, setting, ANNOTATION_VARIABLES) if setting else {}
    label = store.read("annotation_label", rows)
    return ObjectRows("annotation", images.start + lists.owner, lists.rows, label, columns)


def detected(store: Store, images: slice, setting: str, against: str) -> ObjectRows:
    by_image, rows = _rows(store, "image_detection", images)
    by_detection, candidates = _rows(store, "detection_candidate", rows)
    owner = by_detection.owner
    score, kept = labels.verdict(store, setting, candidates, owner)
    _, kept_before = labels.verdict(store, against, candidates, owner)
    image = by_image.owner[owner]
    # A scene type rules some detections out unscored; only an image left out altogether has no verdict.
    scored = np.bincount(image, np.isfinite(score))[image] > 0
    # Joint labelling may take several detections for one object.
    number = store.data(candidates, setting).get(OBJECT, np.full(len(owner), -1))
    first = by_detection.offsets[by_image.offsets[image]]
    same = np.unique(np.where(number >= 0, first + number, -1 - owner), return_inverse=True)[1]
    columns = {
        "id": owner - by_image.offsets[image],
        "score": score,
        "detector_score": store.read("candidate_score", candidates),
        "kept": kept,
        "change": labels.changes(kept, kept_before, scored, same),
        "proposed": store.read("candidate_proposed", candidates),
        "candidate": by_detection.rows,
    } | outcomes.read(store, images, candidates, setting, CANDIDATE_VARIABLES)
    label = store.read("candidate_label", candidates)
    return ObjectRows("detection", images.start + image, by_image.rows[owner], label, columns, setting)


def _text(values: Array) -> Any:
    return pd.array(values.astype(object), dtype="str")


def named(codes: Ints, names: Sequence[str]) -> Any:
    return pd.Categorical.from_codes(codes, categories=pd.Index(names, dtype="str"))


def of_images(store: Store, image: Ints) -> dict[str, Any]:
    first = np.diff(image, prepend=-1) > 0
    variables = {"image": "image_name", "scene_type": "image_scene_type"}
    return {
        name: _text(store.take(variable, image[first])).take(np.cumsum(first) - 1)
        for name, variable in variables.items()
    }


def image_table(store: Store, image: Ints) -> pd.DataFrame:
    texts = {name: _text(store.take(f"image_{name}", image)) for name in ("id", "file_name")}
    numbers = {name: store.take(f"image_{name}", image) for name in ("width", "height", "fold", "set_aside")}
    counts = {f"{kind}s": store.take(f"image_{kind}_count", image) for kind in ("annotation", "detection")}
    return pd.DataFrame(of_images(store, image) | texts | numbers | counts)


def ids_of(store: Store, objects: ObjectRows) -> Any:
    return (
        objects.columns["id"]
        if objects.kind == "detection"
        else _text(store.take("annotation_id", objects.row))
    )


def _matched(store: Store, image: Ints, outcome: Ints, place: Ints, iou: Array) -> dict[str, Any]:
    if (place >= store.take("image_annotation_count", image)).any():
        store.refuse("outcome_annotation names an object that its image lacks")
    rows = (store.take("image_annotation_start", image) + place)[matched := place >= 0]
    rows, at = np.unique(rows, return_inverse=True)
    index = np.zeros(len(place), np.int64)
    index[matched] = at + 1
    ids = np.concatenate([np.zeros(1, TEXT), store.take("annotation_id", rows)])
    label = np.concatenate([[-1], store.take("annotation_label", rows)])
    correct, error = outcomes.correct_and_error(outcome)
    return {"correct": correct, "error": error, "match": _text(ids).take(index)} | {
        "match_label": named(label[index], store.classes),
        "iou": iou,
    }


def object_table(store: Store, objects: ObjectRows) -> pd.DataFrame:
    columns = of_images(store, objects.image)
    columns |= {"id": ids_of(store, objects), "label": named(objects.label, store.classes)}
    if objects.kind == "detection":
        columns |= objects.columns | {"change": named(objects.columns["change"], labels.CHANGES)}
        columns |= _matched(store, objects.image, *map(columns.pop, CANDIDATE_VARIABLES))
    else:
        columns |= {flag: store.take(f"annotation_{flag}", objects.row) for flag in ("crowd", "difficult")}
        if objects.columns:
            outcome, score = (objects.columns[name] for name in ANNOTATION_VARIABLES)
            columns["found"], columns["error"] = outcomes.correct_and_error(outcome)
            columns["found_score"] = score.astype(np.float32)
    boxes, rows = store.take(f"{objects.kind}_xyxy", objects.row), columns.pop("candidate", None)
    results = {} if rows is None else store.data(rows, objects.setting)
    columns |= dict(zip(_CORNERS, moved_or(boxes, results).T, strict=True))
    if results.pop(MOVED, None) is not None:
        columns |= {f"detector_{corner}": values for corner, values in zip(_CORNERS, boxes.T, strict=True)}
    columns["has_mask"] = store.take(f"{objects.kind}_run_count", objects.row) > 0
    if rows is not None:
        for name, values in merged(results, store.data(rows)).items():
            cells = (
                {name: values}
                if values.ndim == 1
                else {f"{name}_{at}": one for at, one in enumerate(values.T)}
            )
            for cell, one in cells.items():
                columns[free_name(cell, columns)] = _text(one) if one.dtype == TEXT else one
    return pd.DataFrame(columns)
