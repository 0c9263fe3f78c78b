"""What every reader gives back, and the plain records from which it is assembled."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np

from ctxdask import masks
from ctxdask.arrays import TEXT, Bools, Floats, Ints
from ctxdask.errors import InputError
from ctxdask.formats import limits, polygons
from ctxdask.formats.photographs import photograph_size
from ctxdask.formats.vocabulary import Id, Vocabulary
from ctxdask.named_columns import Data, gather
from ctxdask.scenes import Annotations, Images, Masks, Scenes
from ctxdask.tables import Ragged, Table, offsets_of

Item = TypeVar("Item")

NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?")
_NO_BOX = (math.nan,) * 4


@dataclass(frozen=True, eq=False)
class ParsedScenes:
    scenes: Scenes
    vocabulary: Vocabulary
    scores: Floats
    """For each annotation, the confidence written beside it; NaN for none."""
    skipped: tuple[str, ...] = ()
    """Each file that could not be read, as `location: cause`."""
    notes: dict[str, int] = field(default_factory=dict)
    """Warnings for the user, each with its count."""
    data: Data = field(default_factory=dict)
    """Further columns, with a row for each annotation."""

    def as_split(self, split: str) -> ParsedScenes:
        """As one of a dataset's several files, which may reuse each other's names."""
        if not split:
            return self
        images: Any = self.scenes.images
        named = replace(
            images, name=np.strings.add(f"{split}/", images.name), split=np.full_like(images.name, split)
        )
        return replace(self, scenes=replace(self.scenes, images=named))

    @staticmethod
    def join(parts: Sequence[ParsedScenes]) -> ParsedScenes:
        vocabulary = Vocabulary.join(part.vocabulary for part in parts)
        notes = {note for part in parts for note in part.notes}
        edges = offsets_of([len(part.scores) for part in parts]).tolist()
        return ParsedScenes(
            Scenes.join([part.scenes.with_classes(vocabulary.names) for part in parts]),
            vocabulary,
            np.concatenate([part.scores for part in parts]),
            tuple(line for part in parts for line in part.skipped),
            {note: sum(part.notes.get(note, 0) for part in parts) for note in sorted(notes)},
            gather(
                [(slice(*at), part.data) for at, part in zip(pairwise(edges), parts, strict=True)], edges[-1]
            ),
        )


class Entry(NamedTuple):
    """One image of a dataset that has a file for each."""

    name: str
    location: str
    """The annotation file; empty for a photograph without one."""
    photograph: str
    """The photograph of the same name; empty without one."""
    search: bool
    """The dataset has photographs, so one under another name is worth looking for."""
    split: str = ""


class Shape(msgspec.Struct, gc=False):
    """An object. Without a box, it gets that of its mask or rings."""

    name: str
    xyxy: Sequence[float] = _NO_BOX
    rings: Sequence[polygons.Ring] = ()
    runs: Ints | None = None
    id: Id | None = None
    crowd: bool = False
    difficult: bool = False
    parent: int = -1
    score: float = math.nan


class Picture(msgspec.Struct, gc=False):
    """An image. Without a size, it gets that of its photograph."""

    name: str
    shapes: list[Shape]
    file_name: str = ""
    photograph: str = ""
    width: float = 0
    height: float = 0
    id: Id | None = None
    scene_type: str = ""
    split: str = ""
    shapeless: int = 0
    """Objects left out for having no place or no name."""

    def size(self) -> tuple[float, float]:
        if min(self.width, self.height) < 1 and self.photograph:
            return photograph_size(self.photograph)
        return self.width, self.height


def read_each(
    items: Sequence[Item], read: Callable[[Sequence[Item]], ParsedScenes], skip_bad: bool
) -> ParsedScenes:
    """Read items together. On a failure, bisect them so that the message names one file."""
    try:
        return read(items)
    except InputError as error:
        if len(items) > 1:
            halves = items[: len(items) // 2], items[len(items) // 2 :]
            return ParsedScenes.join([read_each(half, read, skip_bad) for half in halves])
        if not skip_bad:
            raise
        return replace(read([]), skipped=(str(error),))


@dataclass(frozen=True, eq=False)
class Drawn(Table):
    """Objects as a file gives them: their outlines are not yet filled, nor their masks cut to the picture."""

    objects: Annotations
    keyed: Bools
    """It has an id."""
    boxless: Bools
    rastered: Bools
    """It has a mask that was given as pixels."""
    score: Floats

    @staticmethod
    def of(
        ids: Sequence[Id | None], xyxy: Floats, boxless: Bools, rastered: Bools, score: Any, **columns: Any
    ) -> Drawn:
        """`columns` are those of `Annotations.of`."""
        numeric = np.array([isinstance(id, int) for id in ids], np.bool_)
        keyed = numeric if numeric.all() else np.array([id is not None for id in ids], np.bool_)
        columns.setdefault("label", 0)
        objects = Annotations.of(xyxy=xyxy, id=list(map(str, ids)), numeric_id=numeric, **columns)
        return Drawn(objects, keyed, boxless, rastered, np.array(score, np.float64))


def assemble(pictures: Sequence[Picture], vocabulary: Vocabulary) -> ParsedScenes:
    """Turn records into arrays. Names that `vocabulary` lacks are added to it."""
    shapes = [shape for picture in pictures for shape in picture.shapes]
    found = {shape.name for shape in shapes}.difference(vocabulary.names)
    vocabulary = replace(vocabulary, names=(*vocabulary.names, *sorted(found)))
    label = {name: index for index, name in enumerate(vocabulary.names)}
    drawn = Drawn.of(
        [shape.id for shape in shapes],
        np.array([shape.xyxy for shape in shapes], np.float64),
        np.array([shape.xyxy is _NO_BOX for shape in shapes], np.bool_),
        np.array([shape.runs is not None for shape in shapes], np.bool_),
        [shape.score for shape in shapes],
        label=[label[shape.name] for shape in shapes],
        crowd=[shape.crowd for shape in shapes],
        difficult=[shape.difficult for shape in shapes],
        parent=[shape.parent for shape in shapes],
        masks=sparse_masks(
            {at: one.runs for at, one in enumerate(shapes) if one.runs is not None}, len(shapes)
        ),
        outlines=polygons.outlines_of([shape.rings for shape in shapes]),
    )
    by_image = Ragged.from_counts(drawn, [len(picture.shapes) for picture in pictures])
    shapeless = sum(picture.shapeless for picture in pictures)
    notes = {"objects without a name or a place were left out": shapeless} if shapeless else {}
    return replace(scenes_of(images_of(pictures), by_image, vocabulary), notes=notes)


def sparse_masks(runs: dict[int, Ints], objects: int) -> Masks:
    """From the masks of some objects, by their places in order."""
    given, counts = masks.stack(runs.values()), np.zeros(objects, np.int64)
    counts[list(runs)] = given.counts
    return Ragged.from_counts(given.rows, counts)


def images_of(pictures: Sequence[Picture]) -> Images:
    """With the sizes that the file states. `scenes_of` finds the others."""
    size = np.array([(picture.width, picture.height) for picture in pictures], np.float64).reshape(-1, 2)
    polygons.check_coordinates(size)
    return Images.of(
        np.array([picture.name for picture in pictures], TEXT),
        *np.rint(size).T,
        id=[picture.name if picture.id is None else str(picture.id) for picture in pictures],
        numeric_id=[isinstance(picture.id, int) for picture in pictures],
        keyed=[picture.id is not None for picture in pictures],
        file_name=[picture.file_name for picture in pictures],
        photograph=[picture.photograph for picture in pictures],
        sized=(size >= 1).all(axis=1),
        scene_type=[picture.scene_type for picture in pictures],
        split=[picture.split for picture in pictures],
    )


def scenes_of(images: Images, by_image: Ragged[Drawn], vocabulary: Vocabulary) -> ParsedScenes:
    """Give each image its size, and each object its mask, its box and an id."""
    limits.check(by_image.counts.max(initial=0), limits.OBJECTS_AN_IMAGE, "objects in an image")
    drawn, objects, owner = by_image.rows, by_image.rows.objects, by_image.owner
    xyxy, boxless, outlines, filled = objects.xyxy.copy(), drawn.boxless, objects.outlines, objects.masks
    xyxy[boxless] = polygons.extents(outlines)[boxless]
    polygons.check_coordinates(xyxy)
    images = _sized(images, xyxy, objects.masks, owner)
    if len(outlines.rows) or drawn.rastered.any():
        width, height = images.width[owner], images.height[owner]
        filled = _with_runs(polygons.fill(outlines, owner, width, height), objects.masks, width, height)
        limits.check_runs(np.bincount(owner, filled.counts).max(initial=0))
        within = np.clip(xyxy, 0, np.stack([width, height, width, height], axis=1))
        xyxy[boxless] = np.where(filled.counts[:, None] > 0, masks.bounding_boxes(filled), within)[boxless]
        # An outline that is only a part of its mask would be exported in the mask's place.
        outlines = outlines.where(~drawn.rastered[outlines.owner]) if drawn.rastered.any() else outlines
    ids = objects.id
    if not drawn.keyed.all():
        ids = ids.copy()
        ids[~drawn.keyed] = (np.arange(len(owner)) - by_image.offsets[owner])[~drawn.keyed]
    annotations = replace(objects, id=ids, xyxy=xyxy, masks=filled, outlines=outlines)
    scenes = Scenes.of(vocabulary.names, images, Ragged(annotations, by_image.offsets))
    return ParsedScenes(scenes, vocabulary, drawn.score)


def _sized(images: Images, xyxy: Floats, given: Masks, owner: Ints) -> Images:
    size, sized = np.column_stack([images.width, images.height]), images.sized.copy()
    if not sized.all():
        for image in np.flatnonzero(~sized & (images.photograph != "")).tolist():
            size[image], sized[image] = photograph_size(images.photograph[image]), True
        # Never 1 x 1, the frame that says coordinates are fractions.
        extent = np.full(size.shape, 2.0)
        np.maximum.at(extent, owner, np.maximum(np.ceil(xyxy), masks.bounding_boxes(given))[:, 2:])
        size[~sized] = extent[~sized]
    limits.check_frame(*size.max(axis=0, initial=0))
    return replace(images, width=size[:, 0].copy(), height=size[:, 1].copy(), sized=sized)


def _with_runs(filled: Masks, given: Masks, width: Ints, height: Ints) -> Masks:
    """Add the masks that were given as pixels, cut to their pictures."""
    if not len(given.rows):
        return filled
    inside = given.where((given.rows[:, 0] >= 0) & (given.rows[:, 0] < height[given.owner]))
    inside.rows[:, 1:] = np.clip(inside.rows[:, 1:], 0, width[inside.owner, None])
    return polygons.united(filled, inside)


def plain_numbers(line: str) -> str:
    """A row of five or more values, with spaces between them and with decimal points."""
    if "," not in line and ";" not in line:
        return line
    if len(line.split()) < 5 and ";" not in line:
        return line.replace(",", " ")
    words = [
        word.strip(",;") for word in (line if len(line.split()) >= 5 else line.replace(";", " ")).split()
    ]
    return " ".join(map(_plain_word, words))


def _plain_word(word: str) -> str:
    """A comma in a name stays. One in a number is its decimal mark, unless it has a point too."""
    if not re.fullmatch(r"[-+\d.,;eE]*", word):
        return word
    return word.replace(";", " ").replace(",", " " if "." in word else ".")


def ordered_box(x0: float, y0: float, x1: float, y1: float) -> tuple[float, float, float, float]:
    """A box from two opposite corners."""
    left, right = (x1, x0) if x1 < x0 else (x0, x1)
    top, bottom = (y1, y0) if y1 < y0 else (y0, y1)
    return left, top, right, bottom
