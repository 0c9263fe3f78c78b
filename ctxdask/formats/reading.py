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
from ctxdask.tables import Ragged, offsets_of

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
    area: float = math.nan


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
    checked: str = ""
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


def assemble(pictures: Sequence[Picture], vocabulary: Vocabulary) -> ParsedScenes:
    """Turn records into arrays. Names that `vocabulary` lacks are added to it."""
    counts = [len(picture.shapes) for picture in pictures]
    limits.check(max(counts, default=0), limits.OBJECTS_AN_IMAGE, "objects in an image")
    shapes = [shape for picture in pictures for shape in picture.shapes]
    grouped = Ragged.from_counts(np.arange(len(shapes)), counts)
    owner = grouped.owner

    outlines = polygons.outlines_of([shape.rings for shape in shapes])
    xyxy = np.array([shape.xyxy for shape in shapes], np.float64).reshape(-1, 4)
    boxless = np.array([shape.xyxy is _NO_BOX for shape in shapes], np.bool_)
    xyxy[boxless] = polygons.extents(outlines)[boxless]
    polygons.check_coordinates(xyxy)

    images = _images(pictures, shapes, xyxy, owner)
    width, height = images.width[owner], images.height[owner]
    filled = _with_runs(polygons.fill(outlines, owner, width, height), shapes, width, height)
    limits.check_runs(np.bincount(owner, filled.counts).max(initial=0))
    within = np.clip(xyxy, 0, np.stack([width, height, width, height], axis=1))
    xyxy[boxless] = np.where(filled.counts[:, None] > 0, masks.bounding_boxes(filled), within)[boxless]

    # An outline that is only a part of its mask would be exported in the mask's place.
    outlines = outlines.where(np.array([shape.runs is None for shape in shapes], np.bool_)[outlines.owner])

    found = {shape.name for shape in shapes}.difference(vocabulary.names)
    vocabulary = replace(vocabulary, names=(*vocabulary.names, *sorted(found)))
    label = {name: index for index, name in enumerate(vocabulary.names)}
    places = (grouped.rows - grouped.offsets[owner]).tolist()
    annotations = Annotations.of(
        [label[shape.name] for shape in shapes],
        xyxy,
        id=[
            str(place if shape.id is None else shape.id) for place, shape in zip(places, shapes, strict=True)
        ],
        numeric_id=[isinstance(shape.id, int) for shape in shapes],
        crowd=[shape.crowd for shape in shapes],
        difficult=[shape.difficult for shape in shapes],
        area=[shape.area for shape in shapes],
        parent=[shape.parent for shape in shapes],
        masks=filled,
        outlines=outlines,
    )
    shapeless = sum(picture.shapeless for picture in pictures)
    return ParsedScenes(
        Scenes.of(vocabulary.names, images, Ragged(annotations, grouped.offsets)),
        vocabulary,
        np.array([shape.score for shape in shapes], np.float64),
        notes={"objects without a name or a place were left out": shapeless} if shapeless else {},
    )


def _images(pictures: Sequence[Picture], shapes: Sequence[Shape], xyxy: Floats, owner: Ints) -> Images:
    size = np.array([picture.size() for picture in pictures], np.float64).reshape(-1, 2)
    polygons.check_coordinates(size)
    sized = (size >= 1).all(axis=1)
    if not sized.all():
        # Never 1 x 1, the frame that says coordinates are fractions.
        extent = np.full_like(size, 2)
        np.maximum.at(extent, owner, np.ceil(xyxy[:, 2:]))
        for image, shape in zip(owner, shapes, strict=True):
            if shape.runs is not None and len(shape.runs):
                extent[image] = np.maximum(extent[image], (shape.runs[:, 2].max(), shape.runs[-1, 0] + 1))
        size[~sized] = extent[~sized]
    size = np.rint(size)
    if len(size):
        limits.check_size(*size[size.prod(axis=1).argmax()])
    return Images.of(
        np.array([picture.name for picture in pictures], TEXT),
        *size.T,
        id=[picture.name if picture.id is None else str(picture.id) for picture in pictures],
        numeric_id=[isinstance(picture.id, int) for picture in pictures],
        keyed=[picture.id is not None for picture in pictures],
        file_name=[picture.file_name for picture in pictures],
        photograph=[picture.photograph for picture in pictures],
        sized=sized,
        scene_type=[picture.scene_type for picture in pictures],
        split=[picture.split for picture in pictures],
        checked=[picture.checked for picture in pictures],
    )


def _with_runs(filled: Masks, shapes: Sequence[Shape], width: Ints, height: Ints) -> Masks:
    """Add the masks that were given as pixels, cut to their pictures."""
    given = [(index, shape.runs) for index, shape in enumerate(shapes) if shape.runs is not None]
    if not given:
        return filled
    all_runs = np.split(filled.rows, filled.offsets[1:-1])
    for index, runs in given:
        inside = runs[(runs[:, 0] >= 0) & (runs[:, 0] < height[index])]
        inside[:, 1:] = np.clip(inside[:, 1:], 0, width[index])
        all_runs[index] = polygons.union([all_runs[index], inside])
    return masks.stack(all_runs)


def in_fractions(images: Images) -> Bools:
    """Which images have coordinates that are fractions of the picture, as YOLO's are without photographs."""
    fractions: Bools = ~images.sized & (images.width == 1) & (images.height == 1)
    return fractions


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
