"""The rows of COCO's JSON, which a file of instances and a list of results share."""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import starmap
from typing import Any

import msgspec
import numpy as np

from ctxdask import masks
from ctxdask.arrays import TEXT, Bools, Floats, Ints, Strings
from ctxdask.errors import InputError
from ctxdask.formats import limits, polygons, rle
from ctxdask.formats.reading import sparse_masks
from ctxdask.formats.vocabulary import Id
from ctxdask.formats.writing import ExportBatch, ExportJob, require_pixels
from ctxdask.named_columns import Data, merged
from ctxdask.scenes import Images, Masks, Outlines, no_masks, no_outlines
from ctxdask.splits import stable_hash
from ctxdask.tables import Table

Row = dict[str, Any]

RESULT_FIELDS = (
    "image_id",
    "category_id",
    "bbox",
    "segmentation",
    "score",
    "kept",
    "file_name",
    "category_name",
)
"""What a row of results says in ctxdask's own terms. Any other field is a further named column."""


class RunLengths(msgspec.Struct, gc=False):
    size: tuple[int, int] = (0, 0)
    counts: str | list[int] | None = None


class Instance(msgspec.Struct, gc=False):
    """A row of `annotations`, or of a list of results."""

    image_id: Id
    category_id: Id
    bbox: tuple[float, ...] | None = None
    segmentation: list[list[float] | float] | RunLengths | None = None
    id: Id | None = None
    iscrowd: bool | float | None = None
    difficult: bool | float | None = None
    area: Any = None
    score: float | None = None
    kept: bool | None = None
    category_name: str | None = None
    file_name: Any = None
    poly: Any = None
    """The corners of an oriented box."""

    def box(self) -> tuple[float, ...] | None:
        """Some tools write a `bbox` of zeros beside a mask."""
        if self.poly and not self.bbox:
            x, y = np.array(msgspec.convert(self.poly, list[float], strict=False)).reshape(-1, 2).T
            return x.min(), y.min(), np.ptp(x), np.ptp(y)
        return None if self.segmentation and not any((self.bbox or ())[2:]) else self.bbox


@dataclass(frozen=True, eq=False)
class Shapes(Table):
    """Where some rows lie."""

    xywh: Floats
    boxless: Bools
    outlines: Outlines
    masks: Masks
    mask_size: Ints
    """The (width, height) that a run-length mask states; zeros for none."""

    @staticmethod
    def of_boxes(xywh: Floats) -> Shapes:
        rows = len(xywh)
        sizes = np.zeros((rows, 2), np.int32)
        return Shapes(xywh, np.zeros(rows, np.bool_), no_outlines(rows), no_masks(rows), sizes)


def box_array(boxes: Iterable[Sequence[float]]) -> Floats:
    """Twice as quick as NumPy's own conversion."""
    return np.frombuffer(bytearray().join(starmap(struct.Struct("4d").pack, boxes))).reshape(-1, 4)


def shapes_of(rows: Sequence[Instance]) -> Shapes:
    boxes = [(row.box() if row.poly or row.segmentation else row.bbox) or () for row in rows]
    if set(map(len, boxes)) <= {4} and not any(row.segmentation for row in rows):
        return Shapes.of_boxes(box_array(boxes))
    rings: list[Sequence[polygons.Ring]] = [()] * len(rows)
    given, runs, sizes = {}, Counter[Id](), np.zeros((len(rows), 2), np.int32)
    for at, row in enumerate(rows):
        if isinstance(mask := row.segmentation, list):
            # Some tools leave out the list around a single ring.
            flat = [value for value in mask if not isinstance(value, list)]
            rings[at] = [ring for ring in (*mask, flat) if isinstance(ring, list) and ring]
        elif mask and mask.counts is not None:
            given[at], sizes[at] = rle.runs_of(mask.counts, *mask.size), mask.size[::-1]
            runs[row.image_id] += len(given[at])
            limits.check_runs(runs[row.image_id])
        if not (boxes[at] or rings[at] or at in given):
            if not row.bbox:
                raise InputError(f"an object of image {row.image_id!r} has no `bbox` and no `segmentation`")
            boxes[at] = row.bbox
        if len(boxes[at]) not in (0, 4):
            raise InputError(f"a `bbox` of image {row.image_id!r} has {len(boxes[at])} numbers, not 4")
    xywh, boxless = box_array(box or (0, 0, 0, 0) for box in boxes), np.array([not box for box in boxes])
    return Shapes(xywh, boxless, polygons.outlines_of(rings), sparse_masks(given, len(rows)), sizes)


def typed_ids(ids: Strings, numeric: Bools) -> list[Id]:
    return [int(id) if number else id for id, number in zip(ids.tolist(), numeric.tolist(), strict=True)]


def image_numbers(names: Sequence[str]) -> list[int]:
    """Ids for images that have none: the name if it is a number, or else a hash that fits a JSON number.

    Unlike places in a list, they mean the same image when the dataset grows.
    """
    hashes = (stable_hash(names, "image id") >> np.uint64(11)).tolist()
    return [
        int(name) if name.isdecimal() and len(name) < 16 else hash
        for name, hash in zip(names, hashes, strict=True)
    ]


def as_xywh(xyxy: Floats) -> Floats:
    return np.hstack([xyxy[:, :2], xyxy[:, 2:] - xyxy[:, :2]])


def as_xyxy(xywh: Floats) -> Floats:
    """A size below zero counts as zero."""
    xyxy = xywh.copy()
    for axis in (0, 1):
        xyxy[:, axis + 2] = xywh[:, axis] + np.maximum(xywh[:, axis + 2], 0)
    return xyxy


def bboxes(xyxy: Floats) -> list[list[float]]:
    """Rounded, so that a width read as 24.7 is not written as 24.69999999999999."""
    rounded: list[list[float]] = np.round(as_xywh(xyxy), 9).tolist()
    return rounded


def run_lengths(runs: Ints, height: int, width: int, compress: bool = True) -> dict[str, Any]:
    lengths = rle.lengths_of(runs, int(height), int(width))
    return {"size": [int(height), int(width)], "counts": rle.pack(lengths) if compress else lengths.tolist()}


def further_fields(data: Data, rows: int) -> list[dict[str, Any]]:
    """Each row's further columns as JSON fields, without those that are NaN or empty text."""
    fields: list[dict[str, Any]] = [{} for _ in range(rows)]
    for name, values in data.items():
        # Through text, so that a float32 of 0.1 is not written as 0.10000000149.
        plain = values.astype(str).astype(np.float64) if values.dtype == np.float32 else values
        missing = values == "" if values.dtype == TEXT else np.isnan(values)
        given = np.flatnonzero(~(missing.all(axis=1) if values.ndim > 1 else missing))
        for row, value in zip(given.tolist(), plain[given].tolist(), strict=True):
            fields[row][name] = value
    return fields


def json_items(rows: Iterable[object]) -> bytes:
    """The inside of a JSON list, with a row a line."""
    return b",\n".join(map(msgspec.json.Encoder().encode, rows))


def json_list(rows: Iterable[object]) -> Iterator[bytes]:
    """A JSON list with a row a line."""
    encode, separator = msgspec.json.Encoder().encode, b"\n"
    yield b"["
    for row in rows:
        yield separator + encode(row)
        separator = b",\n"
    yield b"\n]"


def exported_image_ids(images: Images) -> list[Id]:
    own, numbers = typed_ids(images.id, images.numeric_id), image_numbers(images.name.tolist())
    return [id if keyed else number for id, number, keyed in zip(own, numbers, images.keyed, strict=True)]


def with_distinct_ids(job: ExportJob) -> ExportJob:
    """Where each split numbers its images anew, one file cannot keep their ids."""
    splits: dict[Id, str] = {}
    for images in (batch.images for batch in job.batches()):
        if not (images.keyed & (images.split != "")).any():
            return job
        pairs = zip(exported_image_ids(images), images.split.tolist(), strict=True)
        if any(splits.setdefault(id, split) != split for id, split in pairs):
            break
    else:
        return job

    def batches() -> Iterator[ExportBatch]:
        for batch in job.batches():
            yield replace(batch, images=replace(batch.images, keyed=np.zeros_like(batch.images.keyed)))

    job.notes["set of image ids was replaced, since the splits reuse each other's"] = 1
    return replace(job, batches=batches)


def object_rows(job: ExportJob, batch: ExportBatch, annotations: bool) -> Iterator[Row]:
    """A row for each object: of `annotations` but for its id, or else of a list of results."""
    require_pixels(batch)
    images, objects = batch.images, batch.objects.rows
    image_ids, category_ids = exported_image_ids(images), list(job.class_ids.values())
    names, reserved = list(job.class_ids), ("id", "area", "iscrowd", "difficult") if annotations else ()
    further = further_fields(merged(batch.data, reserved=RESULT_FIELDS + reserved), len(objects))
    box_areas = np.round(as_xywh(objects.xyxy)[:, 2:].prod(axis=1), 6)
    areas = np.where(objects.masks.counts > 0, masks.areas(objects.masks), box_areas)
    areas = np.where(np.isfinite(objects.area), objects.area, areas).tolist()
    shaped = objects.masks.counts > 0
    columns = (
        batch.objects.owner.tolist(),
        objects.label.tolist(),
        bboxes(objects.xyxy),
        objects.crowd.tolist(),
    )
    for index, (image, label, bbox, crowd) in enumerate(zip(*columns, strict=True)):
        row = {
            "image_id": image_ids[image],
            "category_id": category_ids[label],
            "bbox": bbox,
        }
        if annotations:
            row |= {"area": areas[index], "iscrowd": int(crowd)}
        if shaped[index]:
            size = int(images.height[image]), int(images.width[image])
            rings = polygons.rings_of(objects.outlines.at(index))
            # COCO itself writes crowds as plain counts.
            row["segmentation"] = [ring.ravel().tolist() for ring in rings] or run_lengths(
                objects.masks.at(index), *size, compress=not crowd
            )
        if objects.difficult[index]:
            row["difficult"] = True
        if batch.scores is not None:
            row["score"] = float(batch.scores[index])
        if not annotations:
            row["category_name"] = names[label]
        yield row | further[index]
