"""COCO results: a JSON list with a row for each detection."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from ctxdask import files, masks
from ctxdask.arrays import Floats, Ints
from ctxdask.errors import InputError
from ctxdask.formats import layout, polygons, undo
from ctxdask.formats.base import Format
from ctxdask.formats.coco_rows import (
    Instance,
    as_xywh,
    further_columns,
    json_list,
    object_rows,
    shapes_of,
    with_distinct_ids,
)
from ctxdask.formats.detection_files import DetectionFile, FileKeys, numbered
from ctxdask.formats.writing import ExportJob
from ctxdask.scenes import no_masks, no_outlines


class CocoResults(Format):
    suffixes = (".json",)
    one_file = "annotations.json"

    def recognises(self, location: str) -> bool:
        return layout.head_of(location).startswith(b"[")

    def result_files(self, location: str, listed: Sequence[str]) -> list[str]:
        documents = [name for name in listed if files.suffix(name) in self.suffixes or name == location]
        return list(filter(self.recognises, documents[:40]))

    def read_results(self, location: str, parts: Sequence[str], skip_bad: bool) -> DetectionFile:
        if len(parts) > 1:
            raise InputError(f"{location} holds {len(parts)} lists of COCO results; name one")
        return _read(parts[0])

    def write(self, job: ExportJob) -> None:
        job = with_distinct_ids(job)
        rows = (row for batch in job.batches() for row in object_rows(job, batch, annotations=False))
        with (job.folder / self.one_file).open("wb") as stream:
            stream.writelines(json_list(rows))
            stream.write(b"\n")


def _image_keys(rows: Sequence[Instance]) -> tuple[FileKeys, Ints]:
    if not rows or not all(isinstance(row.file_name, str) and row.file_name for row in rows):
        ids, image = numbered([row.image_id for row in rows])
        return FileKeys(ids, "id"), image
    pairs, image = numbered([(row.image_id, row.file_name) for row in rows])
    ids, names = zip(*pairs, strict=True)
    by_stem = all(str(id).lstrip("0") == files.stem(name).lstrip("0") for id, name in pairs)
    return FileKeys(ids, "id", names, by_stem), image


def as_detected(file: DetectionFile) -> DetectionFile:
    """A model corrects the detector's output, not its own: what `relabel` did to a file is undone."""
    if undo.DETECTOR_SCORE not in file.data:
        return file
    if file.json_rows:
        return _read(file.location, True)
    with files.naming(file.location):
        return undo.original_table(file)


def _read(location: str, original: bool = False) -> DetectionFile:
    with files.naming(location), files.without_gc():
        written = files.parse_json(files.read(location), list[Any])
        written = undo.original_rows(written) if original else written
        rows, data = (
            msgspec.convert(written, list[Instance], strict=False),
            further_columns(written),
        )
        del written
        runs, outlines = no_masks(len(rows)), no_outlines(len(rows))
        boxes = [row.box() if row.poly or row.segmentation else row.bbox for row in rows]
        boxed = np.array([len(box or ()) == 4 for box in boxes], np.bool_)
        xywh: Floats = np.zeros((len(rows), 4))
        if not boxed.all() or any(row.segmentation for row in rows):
            shapes = list(shapes_of(rows))
            runs = masks.stack(runs.rows if shape.runs is None else shape.runs for shape in shapes)
            outlines = polygons.outlines_of([shape.rings for shape in shapes])
            xywh = as_xywh(masks.bounding_boxes(runs) + polygons.extents(outlines))
        xywh[boxed] = np.array(list(filter(None, boxes)), np.float64).reshape(-1, 4)
    images, image = _image_keys(rows)
    category_ids, category = numbered([row.category_id for row in rows])
    score = np.array([row.score for row in rows], np.float64)
    kept = np.array([row.kept is not False for row in rows], np.bool_)
    meant = {row.category_id: row.category_name for row in rows if row.category_name}
    keys = (
        images,
        FileKeys(category_ids, "id", tuple(meant.get(id, "") for id in category_ids), images.ultralytics),
    )
    return DetectionFile(
        location,
        *keys,
        image,
        category,
        xywh,
        score,
        kept,
        runs,
        outlines,
        data=data,
        coco_ids=True,
        json_rows=True,
    )
