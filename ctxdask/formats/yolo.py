"""YOLO labels: a text file an image, with a row an object, in fractions of the picture."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from ctxdask import files, masks
from ctxdask.arrays import TEXT, Floats, Ints
from ctxdask.errors import InputError
from ctxdask.formats import limits, polygons
from ctxdask.formats.class_file import parse_yaml, read_names
from ctxdask.formats.layout import find_photograph
from ctxdask.formats.photographs import photograph_size
from ctxdask.formats.reading import Entry, Reading
from ctxdask.formats.vocabulary import Vocabulary, declare
from ctxdask.scenes import Annotations, Images, Outlines, Scenes
from ctxdask.tables import Ragged, counting_up

NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "labels.txt", "_darknet.labels")

BOX_AS_RING = [0, 1, 0, 1, 2, 1, 2, 3, 0, 3]
"""How we write an `xyxy` among polygons. The doubled first corner tells it from a rectangular mask."""

# Boxes may pass the edge, but a centre or a size beyond this is in pixels.
_LARGEST_FRACTION = 4


@dataclass(frozen=True)
class Legend:
    """What the files beside the labels say about them."""

    names: dict[int, str] | None = None
    keypoints: int = 0
    """Numbers after the box in each row of a pose dataset."""


def read_legend(location: str) -> Legend:
    names = read_names(location)
    if files.suffix(location) not in (".yaml", ".yml") or not names:
        return Legend(names or None)
    with files.naming(location):
        shape = parse_yaml(location).get("kpt_shape") or [0, 0]
        points, numbers = msgspec.convert(shape, tuple[int, int], strict=False)
        return Legend(names, points * numbers)


def dataset_folder(location: str) -> str:
    """The `path` of a `data.yaml` where that is a folder here, and else the file's own folder."""
    with files.naming(location):
        document = parse_yaml(location)
    path = document.get("path") if isinstance(document, dict) else None
    if isinstance(path, str) and path:
        named = (
            path
            if path.startswith("/") and files.is_local(location)
            else files.beside(location, files.forward(path))
        )
        if files.is_folder(f"{named}/labels"):
            return named
    return posixpath.dirname(location)


def find_legend(folders: Sequence[str]) -> Legend:
    """The names in the first of these folders that has any."""
    for folder in dict.fromkeys(folders):
        names = _legend_files(folder)
        legends = {name: read_legend(f"{folder}/{name}") for name in names}
        named = {name: legend for name, legend in legends.items() if legend.names}
        first = next(iter(named.values()), None)
        if first and "data.yaml" not in named and any(one.names != first.names for one in named.values()):
            raise InputError(f"{folder}: {' and '.join(named)} give different class names; keep one")
        if first:
            return named.get("data.yaml", first)
    return Legend()


def _legend_files(folder: str) -> list[str]:
    if posixpath.basename(folder).lower() == "labels":
        # Listing every label a second time would cost more than asking.
        return [name for name in ("data.yaml", *NAME_LISTS) if files.is_file(f"{folder}/{name}")]
    with files.naming(folder):
        names = files.children(folder)[1]
    return [
        name
        for name in names
        if name.lower() in NAME_LISTS or name.lower().endswith((".yaml", ".yml", ".names"))
    ]


def _parse_rows(texts: Sequence[bytes]) -> tuple[Ragged[Floats], Ints]:
    """The numbers of every row of some files, and the file that each row is in."""
    joined = b"\n".join([b"", *texts, b""])
    characters = np.frombuffer(joined, np.uint8)
    blank = characters <= 32
    starts = np.flatnonzero(blank[:-1] > blank[1:])
    try:
        numbers = np.array(joined.split(), np.float64)
    except ValueError as error:
        word = str(error).partition(": b")[2][:60]
        raise InputError(f"{word} is not a number; expected rows of `class x y width height`") from None
    if len(numbers) != len(starts):
        raise InputError("it holds control characters, so it is not a file of YOLO labels")
    breaks = np.flatnonzero((characters == 10) | (characters == 13))
    before = np.searchsorted(starts, breaks)
    offsets = before[np.diff(before, prepend=-1) > 0]
    ends = np.cumsum([len(text) + 1 for text in texts], dtype=np.int64)
    return Ragged(numbers, offsets), np.searchsorted(ends, starts[offsets[:-1]], "right")


def _label_bytes(location: str) -> bytes:
    data = files.read(location) if location else b""
    return data if data.isascii() else " ".join(files.text_of(data).split("\xa0")).encode()


def looks_like_labels(first_line: bytes) -> bool | None:
    """None for an empty file, which could be anything."""
    try:
        rows, _ = _parse_rows([first_line])
    except InputError:
        return False
    if not len(rows):
        return None
    return bool(rows.counts[0] >= 5 and (np.abs(rows.rows[1:5]) <= _LARGEST_FRACTION).all())


def read_labels(root: str, entries: Sequence[Entry], legend: Legend) -> Reading:
    rows, owner = _parse_rows(files.map_near(_label_bytes, [entry.location for entry in entries], root))
    counts = np.bincount(owner, minlength=len(entries))
    limits.check(counts.max(initial=0), limits.OBJECTS_AN_IMAGE, "objects in an image")
    first, length = rows.offsets[:-1], rows.counts - legend.keypoints
    if (length < 5).any():
        raise InputError(f"a row has {rows.counts.min()} numbers; expected `class x y width height`")
    scores = np.where(length % 2 == 0, rows.rows[rows.offsets[1:] - 1], np.nan)
    vocabulary, label = _labels(rows.rows[first], legend)

    images = _images(root, entries)
    size = np.stack([images.width, images.height], axis=1)[owner]
    values = rows.rows[first[:, None] + np.arange(1, 5)]
    _check_fractions(values)
    centre, half = values[:, :2], np.maximum(values[:, 2:], 0) / 2
    xyxy = np.hstack([(centre - half) * size, (centre + half) * size])

    points = np.where(length > 6, (length - 1) // 2, 0)
    five = np.flatnonzero(points == 5)
    rings = rows.rows[first[five, None] + np.arange(1, 11)]
    corners = rings[:, [0, 1, 6, 7]]
    boxed = (rings == corners[:, BOX_AS_RING]).all(axis=1) & (corners[:, :2] <= corners[:, 2:]).all(axis=1)
    xyxy[five[boxed]], points[five[boxed]] = (corners * np.tile(size[five], 2))[boxed], 0

    outlines = _outlines(rows, points, size)
    filled = polygons.fill(outlines, owner, size[:, 0], np.where(images.sized[owner], size[:, 1], 0))
    if len(outlines.rows):
        drawn = np.where(filled.counts[:, None] > 0, masks.bounding_boxes(filled), polygons.extents(outlines))
        xyxy = np.where(outlines.counts[:, None] > 0, drawn, xyxy)
    places = counting_up(np.zeros_like(counts), counts)
    place_names = np.arange(counts.max(initial=0)).astype(TEXT)
    annotations = Annotations.of(label, xyxy, id=place_names[places], masks=filled, outlines=outlines)
    return Reading(
        Scenes.of(vocabulary.names, images, Ragged.from_counts(annotations, counts)), vocabulary, scores
    )


def _check_fractions(values: Floats) -> None:
    polygons.check_coordinates(values)
    if (largest := np.abs(values).max(initial=0)) > _LARGEST_FRACTION:
        raise InputError(f"{largest:g} is no fraction of the picture; YOLO labels are not in pixels")


def _labels(numbers: Floats, legend: Legend) -> tuple[Vocabulary, Ints]:
    used = np.unique(numbers)
    for number in used:
        if not (number >= 0 and number.is_integer()):
            raise InputError(f"a row starts with {number:g}, which is not a class number")
        if legend.names is not None and number not in legend.names:
            raise InputError(f"class {number:g} has no name; the names end at {max(legend.names)}")
    names = legend.names or {int(number): str(int(number)) for number in used}
    declared = declare(names.items())
    return Vocabulary(tuple(declared), declared), np.searchsorted(list(names), numbers)


def _images(root: str, entries: Sequence[Entry]) -> Images:
    photographs = [entry.photograph for entry in entries]
    sized = np.array(list(map(bool, photographs)), np.bool_)
    size = np.ones((len(entries), 2), np.int32)
    size[sized] = np.reshape(files.map_near(photograph_size, list(filter(None, photographs)), root), (-1, 2))
    return Images.of(
        [entry.name for entry in entries],
        *size.T,
        file_name=[entry.photograph and find_photograph(entry, "")[0] for entry in entries],
        photograph=photographs,
        sized=sized,
    )


def _outlines(rows: Ragged[Floats], points: Ints, size: Ints) -> Outlines:
    limits.check(points.max(initial=0), limits.POINTS_A_POLYGON, "points in a polygon")
    xy = rows.rows[counting_up(rows.offsets[:-1] + 1, 2 * points)].reshape(-1, 2)
    _check_fractions(xy)
    return Ragged.from_counts(
        np.column_stack([xy * np.repeat(size, points, axis=0), np.zeros(len(xy))]), points
    )
