"""Correcting COCO instances."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import count
from typing import Any

import numpy as np

from ctxdask.arrays import Floats
from ctxdask.formats import rle
from ctxdask.formats.coco_rows import as_xywh, run_lengths
from ctxdask.formats.editing import edits
from ctxdask.formats.editing.dataset_copy import DatasetCopy
from ctxdask.formats.editing.edits import Edit, ImageEdits, Plan, rounded
from ctxdask.formats.editing.json_text import Json
from ctxdask.formats.vocabulary import Id


def edit(plan: Plan, copy: DatasetCopy) -> None:
    documents = {entry.location: Json.of(copy.patch(entry.location)) for entry in plan.source.listing}
    # The files of a dataset's splits number their classes alike, and often share one series of ids.
    class_ids, annotation_ids = (
        _fresh_ids(row.value.get("id") for one in documents.values() for row in _rows(one, section))
        for section in ("categories", "annotations")
    )
    ids = plan.vocabulary.declared | dict(zip(plan.new_classes, class_ids, strict=False))
    for location, document in documents.items():
        images = [image for image in plan.images if image.entry.location == location]
        names = {one.name for image in images for one in (*image.changed.values(), *image.added)}
        _add_categories(
            document, {name: ids[name] for name in ids if name in names or name in plan.new_classes}
        )
        _edit_images(document, images, ids, annotation_ids)


def _rows(document: Json, section: str) -> list[Json]:
    return document[section].items() if document.value.get(section) else []


def _text(id: Any) -> str:
    """As the reader compares ids."""
    return str(int(id) if isinstance(id, float) else id)


def _fresh_ids(used: Iterable[Any]) -> Iterator[Id]:
    listed = [id for id in used if id is not None]
    numbers = count(1 + max((int(text) for text in map(_text, listed) if text.isdecimal()), default=0))
    return map(str, numbers) if listed and isinstance(listed[-1], str) else numbers


def _add_categories(document: Json, ids: Mapping[str, Id]) -> None:
    rows = [row.value for row in _rows(document, "categories")]
    known, parents = {_text(row["id"]) for row in rows}, {str(row.get("supercategory")) for row in rows[1:]}
    more = {}
    if rows and "supercategory" in rows[-1]:
        more["supercategory"] = rows[-1]["supercategory"] if len(parents) == 1 else ""
    lacking = [{"id": id, "name": name} | more for name, id in ids.items() if str(id) not in known]
    document.add_list("categories", lacking)


def _edit_images(
    document: Json, images: list[ImageEdits], ids: Mapping[str, Id], fresh: Iterator[Id]
) -> None:
    pictures = {_text(row.value["id"]): row for row in _rows(document, "images")}
    by_image, every_row = defaultdict(list), _rows(document, "annotations")
    for row in every_row:
        by_image[_text(row.value["image_id"])].append(row)
    removed, added = set[Json](), []
    for image in images:
        picture, rows = pictures[image.scene.images.id[0]], by_image[image.scene.images.id[0]]
        if image.dropped:
            removed |= {picture, *rows}
            continue
        for row, one in image.among(rows):
            if one.deleted:
                removed.add(row)
            if one.name is not None:
                row.update(category_id=ids[one.name], category_name=one.name)
            if one.box is not None:
                one.note = _move(row, one.box)
        for one in image.added:
            like = (rows or every_row or [picture])[-1].value
            added.append(_new(one, next(fresh), picture.value["id"], ids, like))
        if picture.value.get("neg_category_ids"):
            present = {str(ids[one.name]) for one in (*image.changed.values(), *image.added) if one.name}
            absent = picture["neg_category_ids"]
            absent.splice([one for one in absent.items() if _text(one.value) in present])
    document["images"].splice(removed)
    if every_row:
        document["annotations"].splice(removed, added)
    else:
        document.add_list("annotations", added)


def _move(row: Json, box: Floats) -> str:
    """An outline that fits the new box better than the old is right, and stays. Keypoints always stay."""
    shape, old = row.value.get("segmentation"), np.array(row.value.get("bbox") or [0] * 4, np.float64)
    xywh, old[2:] = as_xywh(box[None])[0], old[:2] + old[2:]
    row.update(bbox=rounded(xywh))
    if row.value.get("poly"):
        row.update(poly=rounded(edits.stretched(np.reshape(row.value["poly"], (-1, 2)), box)))
    if not len(points := _points(shape)):
        row.update(area=rounded(xywh[2:].prod())[0])
        return ""
    extent = np.r_[points.min(axis=0), points.max(axis=0)]
    if (old[2:] > old[:2]).all() and np.abs(extent - box).sum() < np.abs(extent - old).sum():
        return "its outline fits the new box, and stays"
    if isinstance(shape, dict):
        height, width = shape["size"]
        inside = np.clip(box, 0, [width - 1, height - 1, width, height])
        runs = edits.stretched_runs(rle.runs_of(shape["counts"], height, width), inside)
        mask = run_lengths(runs, height, width, compress=isinstance(shape["counts"], str))
        row["segmentation"].update(counts=mask["counts"])
        row.update(area=int((runs[:, 2] - runs[:, 1]).sum()))
    else:
        values = iter(rounded(edits.stretched(points, box)))
        for ring in row["segmentation"].items() if isinstance(shape[0], list) else [row["segmentation"]]:
            ring.set([next(values) for _ in ring.value])
        growth = xywh[2:].prod() / max(np.ptp(points, axis=0).prod(), 1e-12)
        row.update(area=rounded(float(row.value.get("area") or 0) * growth)[0])
    return edits.STRETCHED


def _points(shape: Any) -> Floats:
    """Those of a segmentation's polygons, or the corners of its runs."""
    if isinstance(shape, dict) and shape.get("counts"):
        runs = rle.runs_of(shape["counts"], *shape["size"])
        return np.vstack([runs[:, [1, 0]], runs[:, [2, 0]] + [0, 1]]).astype(np.float64)
    return np.hstack([[], *(shape if isinstance(shape, list) else ())]).astype(np.float64).reshape(-1, 2)


def _new(edit: Edit, id: Id, image_id: Id, ids: Mapping[str, Id], like: dict[str, Any]) -> dict[str, Any]:
    """With the standard fields that a neighbour has, since loaders expect them in every row."""
    assert edit.box is not None and edit.name is not None  # noqa: PT018
    edit.id, xywh = str(id), as_xywh(edit.box[None])[0]
    edit.note = edits.BOX_AS_OUTLINE if like.get("segmentation") else ""
    row: dict[str, Any] = {
        "id": id,
        "image_id": image_id,
        "category_id": ids[edit.name],
        "bbox": rounded(xywh),
    }
    usual = {
        "segmentation": [rounded(edits.corners(edit.box))] if edit.note else [],
        "keypoints": [0] * len(like.get("keypoints") or ()),
        "num_keypoints": 0,
        "category_name": edit.name,
    }
    row |= {"area": rounded(xywh[2:].prod())[0], "iscrowd": 0}
    return row | {key: value for key, value in usual.items() if key in like}
