"""Detector output as its file has it, before it is matched to a dataset."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ctxdask import files, masks
from ctxdask.arrays import TEXT, Bools, Floats, Ints
from ctxdask.errors import InputError
from ctxdask.formats import coco, polygons, recognition
from ctxdask.formats.datasets import Source, open_dataset
from ctxdask.formats.vocabulary import Id
from ctxdask.scenes import Masks, Outlines, no_masks
from ctxdask.tables import Ragged, Table

DETECTION_FORMATS = ("coco-results", "voc-results", "coco", "labelme", "labelme-json", "voc", "yolo")


@dataclass(frozen=True, eq=False)
class Keys:
    """What a file calls its images, or its classes."""

    ids: tuple[Id, ...]
    kind: Literal["id", "name", "ending", "position"]
    """How they join a dataset: by its ids, by `names` or their endings, or by place among its classes."""
    names: tuple[str, ...] = ()
    """Beside ids, what the file says that each means; empty where it does not."""


@dataclass(frozen=True, eq=False)
class DetectionFile(Table):
    """A row a detection, in the order of the input."""

    location: str
    format: str
    images: Keys
    categories: Keys
    image: Ints
    category: Ints
    xywh: Floats
    """As given, so a size may be negative. Fractions of the picture for YOLO, and pixels otherwise."""
    score: Floats
    kept: Bools
    """What `relabel` wrote; True where the file does not say."""
    masks: Masks
    outlines: Outlines
    skipped: tuple[str, ...] = ()


def read_detections(
    location: files.Location, *, format: str | None = None, skip_bad: bool = False
) -> DetectionFile:
    """COCO results, VOC's result files, YOLO rows with a confidence, or any annotations with scores."""
    if format is not None and format not in DETECTION_FORMATS:
        raise InputError(f"there is no format `{format}`; choose from {', '.join(DETECTION_FORMATS)}")
    path = files.absolute(location)
    format, parts = _recognise(path, format)
    if format == "coco-results":
        found = _read_coco_results(parts[0])
    elif format == "voc-results":
        found = _read_voc_results(path, parts, skip_bad)
    else:
        found = _read_scored_annotations(path, open_dataset(path, format=format), skip_bad)
    with files.naming(found.location):
        polygons.check_coordinates(found.xywh)
        if unscored := int((~np.isfinite(found.score)).sum()):
            raise InputError(
                f"{unscored:,} of {len(found):,} detections have no score, or one that is no number"
            )
    return found


def _recognise(path: str, format: str | None) -> tuple[str | None, list[str]]:
    """One of the two formats that hold only results, with its files; else what the user said."""
    if files.is_folder(path):
        with files.naming(path):
            listed = [f"{path}/{name}" for name in files.children(path)[1]]
    else:
        listed = [path] if files.is_file(path) else []
    texts = [
        name
        for name in listed
        if files.suffix(name) == ".txt"
        and (
            _looks_like_voc_results(name)
            if recognition.NOT_LABELS.fullmatch(name.rpartition("/")[2])
            else True
        )
    ]
    if format == "voc-results" or (format is None and any(map(_looks_like_voc_results, texts[:40]))):
        if not texts:
            raise InputError(f"{path}: found no result files of Pascal VOC")
        return "voc-results", texts
    documents = [name for name in listed if files.suffix(name) == ".json" or listed == [path]]
    results = [name for name in documents[:40] if recognition.json_format(name) == "coco-results"]
    if format == "coco-results" or (format is None and results):
        if len(results) != 1:
            raise InputError(f"{path} holds {len(results)} lists of COCO results; name one")
        return "coco-results", results
    return format, []


def _looks_like_voc_results(location: str) -> bool:
    """A YOLO row with a confidence has six columns too, but its last four are never pixels."""
    row = recognition.first_line(location).split()
    in_pixels = len(row) == 6 and any(re.fullmatch(rb"([1-9]\d+|[5-9])(\.\d*)?", value) for value in row[2:])
    return in_pixels or bool(_RESULT_PREFIX.match(files.stem(location)))


def _numbered(values: Sequence[Id]) -> tuple[tuple[Id, ...], Ints]:
    place = {value: index for index, value in enumerate(dict.fromkeys(values))}
    return tuple(place), np.fromiter(map(place.__getitem__, values), np.int32, len(values))


def _no_outlines(length: int) -> Outlines:
    return Ragged(np.empty((0, 3)), np.zeros(length + 1, np.int64))


def _read_coco_results(location: str) -> DetectionFile:
    with files.naming(location):
        rows = files.parse_json(files.read(location), list[coco.Instance])
        runs, outlines = no_masks(len(rows)), _no_outlines(len(rows))
        boxed = np.array([len(row.bbox or ()) == 4 for row in rows], np.bool_)
        xywh: Floats = np.zeros((len(rows), 4))
        if not boxed.all() or any(row.segmentation for row in rows):
            shapes = list(coco.shapes_of(rows))
            runs = masks.stack(runs.rows if shape.runs is None else shape.runs for shape in shapes)
            outlines = polygons.outlines_of([shape.rings for shape in shapes])
            xywh = coco.as_xywh(masks.bounding_boxes(runs) + polygons.extents(outlines))
        xywh[boxed] = np.array([row.bbox for row in rows if row.bbox], np.float64).reshape(-1, 4)
    image_ids, image = _numbered([row.image_id for row in rows])
    category_ids, category = _numbered([row.category_id for row in rows])
    score = np.array([row.score for row in rows], np.float64)
    kept = np.array([row.kept is not False for row in rows], np.bool_)
    written = {row.category_id: row.category_name for row in rows if row.category_name}
    keys = Keys(image_ids, "id"), Keys(category_ids, "id", tuple(written.get(id, "") for id in category_ids))
    return DetectionFile(location, "coco-results", *keys, image, category, xywh, score, kept, runs, outlines)


_RESULT_PREFIX = re.compile(r"(comp\d+([-_][0-9a-f-]+)?_)?det_[a-z0-9]+_(?=.)", re.IGNORECASE)


def _read_voc_results(location: str, parts: Sequence[str], skip_bad: bool) -> DetectionFile:
    names, images, tables, skipped = [], [], [], []
    for part in parts:
        try:
            with files.naming(part):
                of_images, table = _voc_rows(files.read_text(part))
        except InputError as error:
            if not skip_bad:
                raise
            skipped.append(str(error))
            continue
        prefix = _RESULT_PREFIX.match(files.stem(part))
        names.append(files.stem(part)[prefix.end() if prefix else 0 :])
        images += of_images
        tables.append(table)
    if len(set(names)) < len(names):
        raise InputError(f"{location} has two result files for {max(names, key=names.count)}; keep one run")
    # Only a start that all files share is a prefix: `hot_dog.txt` must not be taken for `dog`.
    unknown_prefix = len(names) > 1 and len({name.partition("_")[:2] for name in names}) == 1
    image_ids, image = _numbered(images)
    values = np.concatenate([np.empty((0, 5)), *tables])
    return DetectionFile(
        location,
        "voc-results",
        Keys(image_ids, "id"),
        Keys(tuple(names), "ending" if unknown_prefix else "name", tuple(names)),
        image,
        np.repeat(np.arange(len(names), dtype=np.int32), [len(table) for table in tables]),
        coco.as_xywh(values[:, 1:] - [1, 1, 0, 0]),
        values[:, 0].copy(),
        np.ones(len(image), np.bool_),
        no_masks(len(image)),
        _no_outlines(len(image)),
        tuple(skipped),
    )


def _voc_rows(text: str) -> tuple[list[str], Floats]:
    rows = [line.strip().rsplit(maxsplit=5) for line in text.splitlines()]
    for number, row in enumerate(rows, 1):
        if 0 < len(row) < 6:
            raise InputError(f"line {number} is not `image score xmin ymin xmax ymax`")
    return [row[0] for row in rows if row], np.array([row[1:] for row in rows if row], np.float64).reshape(
        -1, 5
    )


def _read_scored_annotations(location: str, source: Source, skip_bad: bool) -> DetectionFile:
    if not source.annotated:
        raise InputError(f"{location} holds photographs, and no detections")
    if source.format == "yolo":
        # The dataset's sizes turn the fractions into pixels: a detector's folder may hold resized pictures.
        listing = source.listing
        source = replace(source, listing=replace(listing, photographs=np.full(len(listing), "", TEXT)))
    reading = source.read_all(skip_bad)
    scenes, objects = reading.scenes, reading.scenes.annotations.rows
    images = scenes.images
    image_ids = coco.typed_ids(images.id, images.numeric_id)
    unnamed = source.format == "yolo" and not source.classes
    category_ids = tuple(reading.class_ids.get(name, name) for name in scenes.classes)
    return DetectionFile(
        location,
        source.format,
        Keys(tuple(image_ids), "name", tuple(images.name.tolist())),
        Keys(category_ids, "position" if unnamed else "name", scenes.classes),
        scenes.annotations.owner,
        objects.label,
        coco.as_xywh(objects.xyxy),
        reading.scores,
        np.ones(len(objects), np.bool_),
        objects.masks,
        objects.outlines if source.format == "yolo" else _no_outlines(len(objects)),
        reading.skipped,
    )
