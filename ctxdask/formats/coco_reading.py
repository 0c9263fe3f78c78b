"""Reading COCO instances in three steps, each of which needs only a part of the file.

`parse` reads a piece. An `Index` of what all the pieces hold then `place`s each annotation in its image, and
`assemble`s any stretch of images.
"""

from __future__ import annotations

import json
import posixpath
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from ctxdask import files
from ctxdask.arrays import Ints, Strings, strings
from ctxdask.errors import InputError
from ctxdask.formats import layout, named_splits, polygons
from ctxdask.formats.class_file import class_name
from ctxdask.formats.coco_rows import Instance, as_xyxy, shapes_of, typed_ids
from ctxdask.formats.detection_files import numbered
from ctxdask.formats.image_ids import Rule
from ctxdask.formats.image_keys import ImageKeys, repeated
from ctxdask.formats.json_pieces import Piece, whole
from ctxdask.formats.photographs import without_suffix
from ctxdask.formats.reading import Drawn, ParsedScenes, Picture, images_of, scenes_of
from ctxdask.formats.vocabulary import Id, Vocabulary, declare
from ctxdask.scenes import Images
from ctxdask.tables import Ragged, Table, concat


class _Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str | None = None
    coco_url: str | None = None
    width: float | None = None
    height: float | None = None
    scene_type: str | None = None
    split: Any = None
    neg_category_ids: list[Id] | None = None
    not_exhaustive_category_ids: list[Id] | None = None


class _Category(msgspec.Struct, gc=False):
    id: Id
    name: str | int
    supercategory: Any = None


class _Document(msgspec.Struct):
    images: list[_Image] | msgspec.UnsetType = msgspec.UNSET
    annotations: list[Instance] | None = None
    categories: list[_Category] | None = None


@dataclass(frozen=True, eq=False)
class ImageRows(Table):
    images: Images
    checks: Strings
    """LVIS's two lists of category ids, as JSON; empty without them."""


@dataclass(frozen=True, eq=False)
class AnnotationRows(Table):
    order: Ints
    image: Ints
    """With the label, its place among the piece's keys. Once placed, both are the dataset's."""
    drawn: Drawn
    mask_size: Ints
    """The (width, height) that a run-length mask states; zeros for none."""


@dataclass(frozen=True, eq=False)
class Contents:
    """What a piece holds."""

    images: int
    lists_images: bool
    categories: list[_Category]
    used: tuple[Id, ...]
    """The category ids of its annotations."""
    annotations: int
    keys: int


def parse(piece: Piece) -> tuple[Contents, ImageRows, AnnotationRows, ImageKeys]:
    """The keys are the images that its annotations name."""
    listed: list[_Image] = []
    categories: list[_Category] = []
    image_ids, category_ids, tables, lists_images = [], [], [], False
    with files.naming(piece.location), files.without_gc():
        for fragment in piece.fragments():
            document = fragment.parse(_Document)
            lists_images |= document.images is not msgspec.UNSET
            listed += document.images or []
            categories += document.categories or []
            rows = document.annotations or []
            image_ids += [row.image_id for row in rows]
            category_ids += [row.category_id for row in rows]
            tables.append(_drawn(rows))
        images = _image_rows(listed, piece.location)
    (ids, image), (used, label) = numbered(image_ids), numbered(category_ids)
    drawn, mask_size = (concat(column) for column in zip(*tables, strict=True))
    drawn = replace(drawn, objects=replace(drawn.objects, label=label))
    return (
        Contents(len(images), lists_images, categories, used, len(image), len(ids)),
        images,
        AnnotationRows(np.arange(len(image)), image, drawn, mask_size),
        ImageKeys.of(ids).counting(
            image, polygons.expected_runs(drawn.objects.masks, drawn.objects.outlines)
        ),
    )


def _drawn(rows: Sequence[Instance]) -> tuple[Drawn, Ints]:
    shapes = shapes_of(rows)
    drawn = Drawn.of(
        [row.id for row in rows],
        as_xyxy(shapes.xywh),
        shapes.boxless,
        shapes.mask_size[:, 0] > 0,
        [row.score for row in rows],
        crowd=[bool(row.iscrowd) for row in rows],
        difficult=[bool(row.difficult) for row in rows],
        area=[row.area if type(row.area) is float else _number(row.area) for row in rows],
        masks=shapes.masks,
        outlines=shapes.outlines,
    )
    return drawn, shapes.mask_size


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return np.nan


def _image_rows(images: Sequence[_Image], location: str) -> ImageRows:
    file_names = [files.forward(one.file_name or posixpath.basename(one.coco_url or "")) for one in images]
    photographs = layout.photographs_near(location, file_names) if images else []
    pictures = [
        Picture(
            without_suffix(file_name) or str(image.id),
            [],
            file_name,
            photograph,
            image.width or 0,
            image.height or 0,
            image.id,
            image.scene_type or "",
            ",".join(map(named_splits.name_of, image.split.split(",")))
            if isinstance(image.split, str)
            else "",
        )
        for image, file_name, photograph in zip(images, file_names, photographs, strict=True)
    ]
    checks = ((one.neg_category_ids, one.not_exhaustive_category_ids) for one in images)
    return ImageRows(
        images_of(pictures),
        strings([json.dumps(own) if own[0] is not None or own[1] else "" for own in checks]),
    )


@dataclass(frozen=True, eq=False)
class Index:
    """What a part of a file needs to know of the whole."""

    location: str
    repeated: frozenset[str]
    """The names that several images have."""
    declared: dict[str, Id]

    @staticmethod
    def of(location: str, pieces: Sequence[Contents], repeats: Callable[[str], list[str]]) -> Index:
        """`repeats` gives the values of a column that several images have."""
        with files.naming(location):
            if not any(piece.lists_images for piece in pieces):
                raise InputError("Object missing required field `images`")
            categories = list(chain.from_iterable(piece.categories for piece in pieces))
            declared = _declared(categories, {str(id) for piece in pieces for id in piece.used})
        if twice := repeats("id"):
            raise InputError(f"{location}: two of `images` have the id {twice[0]}")
        return Index(location, frozenset(repeats("name")), declared)

    @property
    def _labels(self) -> dict[str, int]:
        return {str(id): label for label, id in enumerate(self.declared.values())}

    def place(
        self, rows: AnnotationRows, keys: ImageKeys, places: Ints, used: Sequence[Id], first: int
    ) -> AnnotationRows:
        """A piece's annotations, after `first` others, with their labels and the `places` of their keys."""
        objects, labels = rows.drawn.objects, self._labels
        image = places[rows.image]
        label = np.array([labels.get(str(id), -1) for id in used], np.int32)[objects.label]
        if (lost := (image < 0) | (label < 0)).any():
            row = int(lost.argmax())
            id = typed_ids(objects.id, objects.numeric_id)[row] if rows.drawn.keyed[row] else None
            owner = (
                f"image {typed_ids(keys.id, keys.numeric_id)[rows.image[row]]!r}, not one of `images`"
                if image[row] < 0
                else f"category {used[objects.label[row]]!r}, not one of `categories`"
            )
            raise InputError(f"{self.location}: annotation {id!r} is of {owner}")
        drawn = replace(rows.drawn, objects=replace(objects, label=label))
        return replace(rows, order=first + rows.order, image=image, drawn=drawn)

    def assemble(self, listed: ImageRows, rows: AnnotationRows, first: int = 0) -> ParsedScenes:
        """The images from the place `first` on, with all their annotations in any order."""
        images = listed.images
        if len(self.repeated):
            names, twice = (
                images.name.copy(),
                np.array([name in self.repeated for name in images.name], np.bool_),
            )
            names[twice] = [f"{name}#{id}" for name, id in zip(names[twice], images.id[twice], strict=True)]
            images = replace(images, name=names)
        rows = rows.sorted_by(rows.image, rows.order)
        drawn = Ragged.from_counts(rows.drawn, np.bincount(rows.image - first, minlength=len(images)))
        with files.naming(self.location):
            images = _sized_by_masks(images, drawn.owner, rows.mask_size)
            images = replace(images, checked=self._checked(listed.checks, drawn))
            return scenes_of(images, drawn, Vocabulary(tuple(self.declared), self.declared))

    def _checked(self, checks: Strings, drawn: Ragged[Drawn]) -> Strings:
        """LVIS checks an image only for the classes that it has or is said to lack, not always in full."""
        checked, names, labels = np.zeros_like(checks), list(self.declared), self._labels
        for image in np.flatnonzero(checks != "").tolist():
            absent, partial = json.loads(checks[image])
            own = set(drawn.rows.objects.label[slice(*drawn.offsets[image : image + 2])].tolist())
            own |= {labels.get(str(id), -1) for id in (labels if absent is None else absent)}
            own -= {-1, *(labels.get(str(id), -1) for id in partial or ())}
            checked[image] = "\n" + "\n".join(sorted(names[label] for label in own))
        return checked


NO_ANNOTATIONS = AnnotationRows(np.zeros(0, np.int64), np.zeros(0, np.int64), *_drawn([]))


def read_instances(location: str) -> ParsedScenes:
    """All three steps, in this process."""
    contents, images, rows, keys = parse(whole(location))
    index = Index.of(location, [contents], lambda column: repeated(getattr(images.images, column)))
    return index.assemble(
        images, index.place(rows, keys, Rule().look_up(keys, images.images), contents.used, 0)
    )


def _declared(categories: Sequence[_Category], used: set[str]) -> dict[str, Id]:
    for id, times in Counter(str(category.id) for category in categories).most_common(1):
        if times > 1:
            raise InputError(f"two of `categories` have the id {id}")
    named = [(category.id, class_name(str(category.name))) for category in categories]
    # Roboflow lists an unused parent of all the categories, often under the name of a real one.
    used_names = {name for id, name in named if str(id) in used}
    parents = {str(one.supercategory) for one in categories[1:]} & {str(one.name) for one in categories[:1]}
    if parents and categories[0].supercategory in ("none", "", None) and str(categories[0].id) not in used:
        del named[0]
    return declare((id, name) for id, name in named if str(id) in used or name not in used_names)


def _sized_by_masks(images: Images, owner: Ints, mask_size: Ints) -> Images:
    """An image without a size gets that of its first run-length mask. All its masks must agree."""
    owner, mask_size = owner[mask_size[:, 0] > 0], mask_size[mask_size[:, 0] > 0]
    size, sized = np.column_stack([images.width, images.height]), images.sized.copy()
    masked, first = np.unique(owner, return_index=True)
    size[masked] = np.where(sized[masked, None], size[masked], mask_size[first])
    sized[masked] = True
    if (wrong := (size[owner] != mask_size).any(axis=1)).any():
        image, (width, height) = owner[wrong][0], mask_size[wrong][0]
        raise InputError(
            f"image {typed_ids(images.id, images.numeric_id)[image]!r} is {size[image, 0]} x "
            f"{size[image, 1]}, but one of its masks is {width} x {height}"
        )
    return replace(images, width=size[:, 0].copy(), height=size[:, 1].copy(), sized=sized)
