"""Detector output as its file has it, before it is matched to a dataset."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Generic, Literal, TypeVar

import numpy as np

from ctxdask import files
from ctxdask.arrays import Bools, Floats, Ints
from ctxdask.errors import InputError
from ctxdask.formats import further, polygons
from ctxdask.formats.coco_rows import as_xywh, as_xyxy, typed_ids
from ctxdask.formats.further import Kinds
from ctxdask.formats.image_keys import ImageIndex, ImageKeys
from ctxdask.formats.reading import ParsedScenes
from ctxdask.formats.vocabulary import Id
from ctxdask.scenes import Images, Masks, Outlines, no_outlines
from ctxdask.tables import OpenTable, Ragged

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
    boxed: bool = True
    """False if its rows have masks, and no boxes of their own."""
    kinds: Kinds = field(default_factory=dict)
    """Of the further fields of JSON rows."""
    either_way: bool = False
    """Only the dataset can tell which of `images` and `categories` is which."""

    @property
    def xyxy(self) -> Floats:
        return as_xyxy(self.xywh)

    def image_keys(self) -> ImageKeys:
        keys = ImageKeys.of(self.images.ids, self.images.names, self.images.kind)
        return keys.counting(self.image, polygons.expected_runs(self.masks, self.outlines))

    def without_keys(self) -> DetectionFile:
        """Only what differs from row to row, to be stored or sent."""
        return replace(self, images=_NO_KEYS, categories=_NO_KEYS, skipped=(), kinds={})

    def in_pixels(self, images: Images | ImageIndex) -> DetectionFile:
        """For rows whose `image` is a place in `images`. One of -1 stays as it is."""
        if not self.fractions:
            return self
        size = np.where(self.image[:, None] >= 0, sizes_of(images)[self.image], 1)
        scale = np.column_stack([size, np.ones(len(size))])[self.outlines.owner]
        outlines = Ragged(self.outlines.rows * scale, self.outlines.offsets)
        return replace(self, xywh=self.xywh * np.tile(size, 2), outlines=outlines, fractions=False)


_NO_KEYS = FileKeys((), "id")


def sizes_of(images: Images | ImageIndex) -> Ints:
    return np.column_stack([images.width, images.height])


@dataclass(frozen=True, eq=False)
class Survey:
    """What holds for all the rows of a detector's output, or of a piece of it."""

    location: str
    rows: int
    image_kind: str
    image_keys: int
    categories: FileKeys
    by_category: Ints
    """Rows."""
    kinds: Kinds
    skipped: tuple[str, ...]
    unscored: int
    largest: float
    """Over 2 if any corner of a box is."""
    fractions: bool
    coco_ids: bool
    boxed: bool
    rejected: bool
    """Some rows are not `kept`."""
    columns: frozenset[str]

    @staticmethod
    def of(file: DetectionFile) -> Survey:
        with files.naming(file.location):
            polygons.check_coordinates(file.xywh)
        largest = file.xywh.max(initial=0)
        return Survey(
            file.location,
            len(file),
            file.images.kind,
            len(file.images.ids),
            file.categories,
            np.bincount(file.category, minlength=len(file.categories.ids)),
            file.kinds,
            file.skipped,
            int(np.count_nonzero(~np.isfinite(file.score))),
            float(largest if largest > 2 else file.xyxy.max(initial=0)),
            file.fractions,
            file.coco_ids,
            file.boxed,
            not file.kept.all(),
            frozenset(file.data),
        )

    @staticmethod
    def join(pieces: Sequence[Survey]) -> Survey:
        """Refuses a file that lacks scores."""
        filled = [piece for piece in pieces if piece.rows] or pieces[:1]
        counts, meant = Counter[Id](), dict[Id, str]()
        for keys, rows in ((piece.categories, piece.by_category.tolist()) for piece in pieces):
            counts.update(dict(zip(keys.ids, rows, strict=True)))
            meant |= {id: name for id, name in zip(keys.ids, keys.names, strict=True) if name}
        first, ultralytics = filled[0], all(piece.categories.ultralytics for piece in filled)
        total, unscored = sum(piece.rows for piece in pieces), sum(piece.unscored for piece in pieces)
        with files.naming(first.location):
            if unscored:
                raise InputError(
                    f"{unscored:,} of {total:,} detections have no score, or one that is no number"
                    + ("; predict with save_conf=True" if first.fractions else "")
                )
            kinds = further.join([piece.kinds for piece in filled])
        names = tuple(meant.get(id, "") for id in counts)
        return replace(
            first,
            rows=total,
            categories=FileKeys(tuple(counts), first.categories.kind, names, ultralytics),
            by_category=np.array(list(counts.values()), np.int64),
            kinds=kinds,
            skipped=tuple(line for piece in pieces for line in piece.skipped),
            largest=max(piece.largest for piece in pieces),
            boxed=any(piece.boxed for piece in filled),
            rejected=any(piece.rejected for piece in pieces),
            columns=frozenset().union(*(piece.columns for piece in pieces)),
        )


class Numbers(Generic[Key]):
    """Numbers values from 0, in order of first mention."""

    def __init__(self) -> None:
        self._places: dict[Key, int] = defaultdict(count().__next__)

    def of(self, values: Sequence[Key]) -> Ints:
        return np.fromiter(map(self._places.__getitem__, values), np.int32, len(values))

    def keys(self) -> tuple[Key, ...]:
        return tuple(self._places)


def numbered(values: Sequence[Key]) -> tuple[tuple[Key, ...], Ints]:
    places = (numbers := Numbers[Key]()).of(values)
    return numbers.keys(), places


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
