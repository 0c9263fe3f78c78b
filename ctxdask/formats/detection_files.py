"""Detector output as its file has it, before it is matched to a dataset."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeVar

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints
from ctxdask.formats.coco_rows import as_xywh, typed_ids
from ctxdask.formats.reading import ParsedScenes
from ctxdask.formats.vocabulary import Id
from ctxdask.scenes import Masks, Outlines, no_outlines
from ctxdask.tables import OpenTable

Key = TypeVar("Key")


@dataclass(frozen=True, eq=False)
class FileKeys:
    """What a file calls its images, or its classes."""

    ids: tuple[Id, ...]
    kind: Literal["id", "name", "ending", "position"]
    """How they join a dataset: by its ids, by `names` or their endings, or by place among its classes."""
    names: tuple[str, ...] = ()
    """Beside ids, what the file says that each means; empty where it does not."""
    ultralytics: bool = False
    """The file is laid out as Ultralytics' `predictions.json`, which has its own ids for classes."""


@dataclass(frozen=True, eq=False)
class DetectionFile(OpenTable):
    """A row a detection, in the order of the input."""

    location: str
    images: FileKeys
    categories: FileKeys
    image: Ints
    category: Ints
    xywh: Floats
    """As given, so a size may be negative."""
    score: Floats
    kept: Bools
    """What `relabel` wrote; True where the file does not say."""
    masks: Masks
    outlines: Outlines
    skipped: tuple[str, ...] = ()
    fractions: bool = False
    """Boxes and outlines are fractions of the picture, not pixels."""
    coco_ids: bool = False
    """The file has COCO ids of its own, which re-labelled rows keep."""
    json_rows: bool = False
    """The file is a JSON list of these rows, whose other fields re-labelled rows keep."""
    either_way: bool = False
    """Only the dataset can tell which of `images` and `categories` is which."""
    yolo_numbers: dict[str, int] = field(default_factory=dict)
    """The detector's own class numbers, from 0, by name."""
    image_names: tuple[str, ...] = ()
    """What the dataset calls each of `images`; empty for one that it lacks."""
    class_names: tuple[str, ...] = ()
    """What each of `categories` stands for."""

    @property
    def xyxy(self) -> Floats:
        return np.hstack([self.xywh[:, :2], self.xywh[:, :2] + np.maximum(self.xywh[:, 2:], 0)])


def numbered(values: Sequence[Key]) -> tuple[tuple[Key, ...], Ints]:
    place = {value: index for index, value in enumerate(dict.fromkeys(values))}
    return tuple(place), np.fromiter(map(place.__getitem__, values), np.int32, len(values))


def scored_annotations(location: str, reading: ParsedScenes) -> DetectionFile:
    scenes, objects = reading.scenes, reading.scenes.annotations.rows
    images = scenes.images
    image_ids = typed_ids(images.id, images.numeric_id)
    category_ids = tuple(reading.vocabulary.declared.get(name, name) for name in scenes.classes)
    return DetectionFile(
        location,
        FileKeys(tuple(image_ids), "name", tuple(images.name.tolist())),
        FileKeys(category_ids, "name", scenes.classes),
        scenes.annotations.owner,
        objects.label,
        as_xywh(objects.xyxy),
        reading.scores,
        np.ones(len(objects), np.bool_),
        objects.masks,
        no_outlines(len(objects)),
        reading.skipped,
        data=reading.data,
    )
