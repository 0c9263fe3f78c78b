"""COCO's JSON: a file of instances, or a list of results."""

import math
import posixpath
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any

import msgspec
import numpy as np

from ctxdask import files
from ctxdask.arrays import Bools, Floats, Ints, Strings
from ctxdask.errors import InputError
from ctxdask.formats import limits, rle
from ctxdask.formats.class_file import class_name
from ctxdask.formats.photographs import without_suffix
from ctxdask.formats.reading import Picture, Reading, Shape, assemble
from ctxdask.formats.vocabulary import Id, Vocabulary, declare
from ctxdask.splits import stable_hash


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
    score: float | None = None
    kept: bool | None = None
    category_name: str | None = None

    def shape(self) -> Shape:
        shape = Shape("", id=self.id, crowd=bool(self.iscrowd), difficult=bool(self.difficult))
        shape.score = math.nan if self.score is None else self.score
        if self.bbox:
            if len(self.bbox) != 4:
                raise InputError(f"a `bbox` of image {self.image_id!r} has {len(self.bbox)} numbers, not 4")
            x, y, width, height = self.bbox
            shape.xyxy = x, y, x + max(width, 0), y + max(height, 0)
        if isinstance(self.segmentation, RunLengths):
            if self.segmentation.counts is not None:
                shape.runs = rle.runs_of(self.segmentation.counts, *self.segmentation.size)
        elif self.segmentation:
            # Some tools leave out the list around a single ring.
            flat = [value for value in self.segmentation if not isinstance(value, list)]
            shape.rings = [ring for ring in (*self.segmentation, flat) if isinstance(ring, list) and ring]
        if not (self.bbox or shape.rings or shape.runs is not None):
            raise InputError(f"an object of image {self.image_id!r} has no `bbox` and no `segmentation`")
        return shape


def shapes_of(rows: Sequence[Instance]) -> Iterator[Shape]:
    runs = Counter[Id]()
    for row in rows:
        shape = row.shape()
        if shape.runs is not None:
            runs[row.image_id] += len(shape.runs)
            limits.check_runs(runs[row.image_id])
        yield shape


class _Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str | None = None
    coco_url: str | None = None
    width: float | None = None
    height: float | None = None
    scene_type: str | None = None


class _Category(msgspec.Struct, gc=False):
    id: Id
    name: str | int


class _Document(msgspec.Struct):
    images: list[_Image]
    annotations: list[Instance] | None = None
    categories: list[_Category] | None = None


def read_instances(location: str) -> Reading:
    with files.naming(location):
        document = files.parse_json(files.read(location), _Document)
        rows = document.annotations or []
        # Ids are compared as text, since files mix 7 and "7".
        image_ids = [str(image.id) for image in document.images]
        _check_unique("images", image_ids)
        pictures = dict(zip(image_ids, _pictures(document.images, location), strict=True))
        declared = _declared(document.categories or [], rows)
        name_of = {str(id): name for name, id in declared.items()}
        for row, shape in zip(rows, shapes_of(rows), strict=True):
            picture, name = pictures.get(str(row.image_id)), name_of.get(str(row.category_id))
            if picture is None:
                raise InputError(f"annotation {row.id!r} is of image {row.image_id!r}, not one of `images`")
            if name is None:
                raise InputError(
                    f"annotation {row.id!r} is of category {row.category_id!r}, not one of `categories`"
                )
            shape.name = name
            picture.shapes.append(shape)
            if isinstance(row.segmentation, RunLengths) and shape.runs is not None:
                _take_size(picture, row.segmentation)
        return assemble(list(pictures.values()), Vocabulary(tuple(declared), declared))


def _declared(categories: Sequence[_Category], rows: Sequence[Instance]) -> dict[str, Id]:
    _check_unique("categories", [str(category.id) for category in categories])
    named = [(category.id, class_name(str(category.name))) for category in categories]
    # Roboflow lists an unused parent category under the name of a real one.
    used = set(map(str, {row.category_id for row in rows}))
    used_names = {name for id, name in named if str(id) in used}
    return declare((id, name) for id, name in named if str(id) in used or name not in used_names)


def _take_size(picture: Picture, mask: RunLengths) -> None:
    height, width = mask.size
    if picture.width and picture.height and (picture.width, picture.height) != (width, height):
        raise InputError(
            f"image {picture.id!r} is {picture.width:g} x {picture.height:g}, "
            f"but one of its masks is {width} x {height}"
        )
    picture.width, picture.height = width, height


def _check_unique(section: str, ids: Sequence[str]) -> None:
    if len(set(ids)) < len(ids):
        raise InputError(f"two of `{section}` have the id {Counter(ids).most_common(1)[0][0]}")


def _pictures(images: Sequence[_Image], location: str) -> list[Picture]:
    file_names = [
        files.forward(image.file_name or posixpath.basename(image.coco_url or "")) for image in images
    ]
    names = [without_suffix(name) or str(image.id) for name, image in zip(file_names, images, strict=True)]
    uses = Counter(names)
    return [
        Picture(
            name if uses[name] == 1 else f"{name}#{image.id}",
            [],
            file_name,
            photograph,
            image.width or 0,
            image.height or 0,
            image.id,
            image.scene_type or "",
        )
        for image, name, file_name, photograph in zip(
            images, names, file_names, _photographs(file_names, location), strict=True
        )
    ]


def _photographs(file_names: Sequence[str], location: str) -> list[str]:
    """Look in the folders where COCO itself, CVAT, FiftyOne and Roboflow put photographs."""
    split = files.stem(location).rpartition("_")[2]
    near = [f"images/{split}", split, "images", "Images", "JPEGImages", "data", "."]
    candidates = [files.beside(location, up + folder) for up in ("", "../") for folder in near]

    @cache
    def names_in(folder: str) -> frozenset[str]:
        try:
            return frozenset(files.children(folder)[1])
        except OSError:
            return frozenset()

    roots = [folder for folder in candidates if files.is_folder(folder)]

    @cache
    def places(written: str) -> list[str]:
        """A folder on the annotator's machine says nothing here, but its files may lie in a root."""
        foreign = written.startswith("/") or ":" in written
        return roots if foreign or not written else [files.beside(f"{root}/", written) for root in roots]

    def found(file_name: str) -> str:
        written, _, name = file_name.rpartition("/")
        return next((f"{folder}/{name}" for folder in places(written) if name in names_in(folder)), "")

    return [found(file_name) for file_name in file_names]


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


def json_list(rows: Iterable[object]) -> Iterator[bytes]:
    """A JSON list with a row a line."""
    encode, separator = msgspec.json.Encoder().encode, b"\n"
    yield b"["
    for row in rows:
        yield separator + encode(row)
        separator = b",\n"
    yield b"\n]"
