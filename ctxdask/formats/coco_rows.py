"""The rows of COCO's JSON, which a file of instances and a list of results share."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from ctxdask import masks
from ctxdask.arrays import TEXT, Bools, Floats, Ints, Strings
from ctxdask.errors import InputError
from ctxdask.formats import limits, polygons, rle
from ctxdask.formats.reading import Shape
from ctxdask.formats.vocabulary import Id
from ctxdask.formats.writing import ExportBatch, ExportJob, require_pixels
from ctxdask.named_columns import Data, as_data, merged
from ctxdask.scenes import Images
from ctxdask.splits import stable_hash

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

    def shape(self) -> Shape:
        shape = Shape("", id=self.id, crowd=bool(self.iscrowd), difficult=bool(self.difficult))
        shape.score = math.nan if self.score is None else self.score
        with suppress(TypeError, ValueError, OverflowError):
            shape.area = float(self.area)
        if bbox := self.box():
            if len(bbox) != 4:
                raise InputError(f"a `bbox` of image {self.image_id!r} has {len(bbox)} numbers, not 4")
            x, y, width, height = bbox
            shape.xyxy = x, y, x + max(width, 0), y + max(height, 0)
        if isinstance(self.segmentation, RunLengths):
            if self.segmentation.counts is not None:
                shape.runs = rle.runs_of(self.segmentation.counts, *self.segmentation.size)
        elif self.segmentation:
            # Some tools leave out the list around a single ring.
            flat = [value for value in self.segmentation if not isinstance(value, list)]
            shape.rings = [ring for ring in (*self.segmentation, flat) if isinstance(ring, list) and ring]
        if not (bbox or shape.rings or shape.runs is not None):
            if not self.bbox:
                raise InputError(f"an object of image {self.image_id!r} has no `bbox` and no `segmentation`")
            shape.xyxy = self.bbox[:2] * 2
        return shape


def shapes_of(rows: Sequence[Instance]) -> Iterator[Shape]:
    runs = Counter[Id]()
    for row in rows:
        shape = row.shape()
        if shape.runs is not None:
            runs[row.image_id] += len(shape.runs)
            limits.check_runs(runs[row.image_id])
        yield shape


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


def bboxes(xyxy: Floats) -> list[list[float]]:
    """Rounded, so that a width read as 24.7 is not written as 24.69999999999999."""
    rounded: list[list[float]] = np.round(as_xywh(xyxy), 9).tolist()
    return rounded


def run_lengths(runs: Ints, height: int, width: int, compress: bool = True) -> dict[str, Any]:
    lengths = rle.lengths_of(runs, int(height), int(width))
    return {"size": [int(height), int(width)], "counts": rle.pack(lengths) if compress else lengths.tolist()}


def further_columns(rows: Sequence[dict[str, Any]]) -> Data:
    """The other scalar fields of some results. A number that a row lacks is NaN, and text is empty."""
    names = set[str]().union(*rows).difference(RESULT_FIELDS, [""])
    limits.check(len(names), limits.FURTHER_COLUMNS, "further fields in the results")
    columns: dict[str, Any] = {}
    for name in sorted(names):
        values = [row.get(name) for row in rows]
        kinds = set(map(type, values))
        if kinds & {list, dict} or kinds == {type(None)}:
            continue
        # A float would round a long id.
        exact = 1 << 63 if kinds == {int} else 1 << 53
        if str in kinds or (int in kinds and any(type(one) is int and abs(one) >= exact for one in values)):
            columns[name] = np.array(["" if value is None else str(value) for value in values], TEXT)
        else:
            columns[name] = values if len(kinds) == 1 else np.array(values, np.float64)
    return as_data(columns, len(rows))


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
