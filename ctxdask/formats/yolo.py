"""YOLO labels: a text file an image, with a row an object, in fractions of the picture."""

import posixpath
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from ctxdask import files, masks
from ctxdask.arrays import TEXT, Floats, Ints
from ctxdask.errors import InputError
from ctxdask.formats import layout, limits, polygons
from ctxdask.formats.base import DatasetFiles, Format
from ctxdask.formats.detection_files import DetectionFile, scored_annotations
from ctxdask.formats.layout import FileTree, Folders, Listing, find_photograph
from ctxdask.formats.photographs import SUFFIXES, photograph_size
from ctxdask.formats.reading import Entry, ParsedScenes, plain_numbers
from ctxdask.formats.vocabulary import Vocabulary, declare
from ctxdask.formats.writing import ExportJob
from ctxdask.formats.yolo_legend import Legend, dataset_folder, find_legend, read_legend
from ctxdask.formats.yolo_project import list_photographs, list_project
from ctxdask.formats.yolo_writing import BOX_AS_RING, write_yolo
from ctxdask.scenes import Annotations, Images, Outlines, Scenes
from ctxdask.tables import Ragged, counting_up


@dataclass(frozen=True)
class Yolo(Format):
    legend: Legend | None = None
    scored: bool = False
    """The rows are a detector's, so a whole number after the confidence is a track's id."""
    suffixes = (".txt",)

    def recognises(self, location: str) -> bool:
        return bool(_looks_like_labels(location))

    def lists_images(self, location: str) -> bool:
        if files.suffix(location) != ".txt":
            return files.suffix(location) in (".yaml", ".yml")
        return files.suffix(layout.first_line(location).decode(errors="replace")) in SUFFIXES

    def candidates(self, tree: FileTree) -> Folders:
        return tree.only(
            layout.under(layout.label_texts(tree), "labels"), self.recognises, ask=layout.NOTES.fullmatch
        )

    def presumes(self, tree: FileTree, candidates: Folders) -> bool:
        in_labels = any("labels" in f"{files.stem(tree.root)}/{at}".lower().split("/") for at in candidates)
        all_empty = all(_looks_like_labels(one) is None for one in tree.sample(candidates))
        return tree.fits_photographs(candidates) and (bool(tree.photographs) or in_labels or all_empty)

    def open_folder(self, tree: FileTree, candidates: Folders) -> DatasetFiles:
        listing = None
        projects = [
            name
            for name in tree.with_suffix(".yaml", ".yml").get("", ())
            if files.stem(name).lower() in ("data", "dataset")
        ]
        if self.legend is None and projects:
            # Its paths may be stale, and the user has named the folder itself.
            with suppress(InputError):
                listing = list_project(f"{tree.root}/{projects[0]}", every_label=True)
        if listing is None or listing.root != tree.root:
            listing = super().open_folder(tree, candidates).listing
        return DatasetFiles(
            replace(self, legend=self.legend or find_legend(tree.root, next(iter(candidates), ""))), listing
        )

    def list_images(self, tree: FileTree, folders: Folders) -> Listing:
        # Every photograph is an image here, so plots and previews outside an `images` tree must not count.
        photographs = layout.photographs_by_name(tree.root, layout.under(tree.photographs, "images"))
        return Listing.of_annotations(tree.root, folders, photographs, keep_unannotated=True)

    def open_file(self, location: str) -> DatasetFiles:
        folder = posixpath.dirname(location)
        if not self.lists_images(location):
            return replace(super().open_file(location), format=replace(self, legend=find_legend(folder)))
        legend = Legend() if files.suffix(location) == ".txt" else read_legend(location)
        listing = list_photographs(location) if files.suffix(location) == ".txt" else list_project(location)
        own = legend if legend.names else None
        if listing is None:
            tree = FileTree.scan(dataset_folder(location))
            return replace(self, legend=own).open_folder(tree, self.candidates(tree))
        return DatasetFiles(
            replace(self, legend=own or find_legend(listing.root, listing.annotations[0])), listing
        )

    def read(self, root: str, entries: Sequence[Entry]) -> ParsedScenes:
        return _read_labels(root, entries, self.legend or Legend(), self.scored)

    def read_scored(
        self, location: str, dataset: DatasetFiles, skip_bad: bool, keypoints: int
    ) -> DetectionFile:
        # The dataset's sizes turn the fractions into pixels: a detector's folder may hold resized pictures.
        listing = replace(dataset.listing, photographs=np.full(len(dataset.listing), "", TEXT))
        legend = self.legend or Legend()
        reader = replace(self, legend=replace(legend, keypoints=legend.keypoints or keypoints), scored=True)
        reading = DatasetFiles(reader, listing).read_all(skip_bad)
        if (reading.scores % 1 == 0).all() and reading.scores.max(initial=0) > 1:
            raise InputError(
                f"{location}: its rows end in track ids, not scores; predict with save_conf=True"
            )
        found = scored_annotations(location, reading)
        classes = replace(found.categories, kind="name" if self.legend and self.legend.names else "position")
        return replace(
            found, categories=classes, outlines=reading.scenes.annotations.rows.outlines, fractions=True
        )

    def write(self, job: ExportJob) -> None:
        write_yolo(job)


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
    if data.isascii() and b"," not in data and b";" not in data and b"\0" not in data:
        return data
    return "\n".join(map(plain_numbers, files.text_of(data).replace("\xa0", " ").splitlines())).encode()


def _looks_like_labels(location: str) -> bool | None:
    """None for an empty file, which could be anything."""
    first_line = plain_numbers(layout.first_line(location).decode(errors="replace")).encode()
    try:
        rows, _ = _parse_rows([first_line])
    except InputError:
        return False
    if not len(rows):
        return None
    return bool(rows.counts[0] >= 5 and (np.abs(rows.rows[1:5]) <= layout.LARGEST_FRACTION).all())


def _read_labels(root: str, entries: Sequence[Entry], legend: Legend, scored: bool) -> ParsedScenes:
    rows, owner = _parse_rows(files.map_near(_label_bytes, [entry.location for entry in entries], root))
    counts = np.bincount(owner, minlength=len(entries))
    limits.check(counts.max(initial=0), limits.OBJECTS_AN_IMAGE, "objects in an image")
    first, last = rows.offsets[:-1], rows.offsets[1:] - 1
    # A pose dataset may get plain boxes too.
    length = rows.counts - np.where(np.isin(rows.counts - legend.keypoints, (5, 6, 7)), legend.keypoints, 0)
    if legend.keypoints and (length > 7).any():
        raise InputError(f"a row has {length.max()} numbers, which does not fit `kpt_shape`")
    if (length < 5).any():
        raise InputError(f"a row has {rows.counts.min()} numbers; expected `class x y width height`")
    tracked = scored & (length > 5) & (length % 2 == 1) & (rows.rows[last] % 1 == 0)
    data = {"track_id": np.where(tracked, rows.rows[last], -1).astype(np.int64)} if tracked.any() else {}
    length = length - tracked
    scores = np.where(length % 2 == 0, rows.rows[last - tracked], np.nan)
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
    return ParsedScenes(
        Scenes.of(vocabulary.names, images, Ragged.from_counts(annotations, counts)),
        vocabulary,
        scores,
        data=data,
    )


def _check_fractions(values: Floats) -> None:
    polygons.check_coordinates(values)
    if (largest := np.abs(values).max(initial=0)) > layout.LARGEST_FRACTION:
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
    return Vocabulary(tuple(declared), declared, keypoints=legend.keypoints), np.searchsorted(
        list(names), numbers
    )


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
        split=[entry.split for entry in entries],
    )


def _outlines(rows: Ragged[Floats], points: Ints, size: Ints) -> Outlines:
    limits.check(points.max(initial=0), limits.POINTS_A_POLYGON, "points in a polygon")
    xy = rows.rows[counting_up(rows.offsets[:-1] + 1, 2 * points)].reshape(-1, 2)
    _check_fractions(xy)
    return Ragged.from_counts(
        np.column_stack([xy * np.repeat(size, points, axis=0), np.zeros(len(xy))]), points
    )
