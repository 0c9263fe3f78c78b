"""COCO results: a JSON list with a row for each detection."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from ctxdask import files, masks
from ctxdask.arrays import Bools, Floats, Ints
from ctxdask.errors import InputError
from ctxdask.files import Spread
from ctxdask.formats import further, json_pieces, layout, polygons, undo
from ctxdask.formats.base import Format, Results
from ctxdask.formats.coco_rows import (
    RESULT_FIELDS,
    Instance,
    Row,
    Shapes,
    as_xywh,
    box_array,
    json_list,
    object_rows,
    shapes_of,
    with_distinct_ids,
)
from ctxdask.formats.detection_files import DetectionFile, FileKeys, Numbers
from ctxdask.formats.json_pieces import Fragment, Piece
from ctxdask.formats.vocabulary import Id
from ctxdask.formats.writing import ExportJob
from ctxdask.tables import concat


class CocoResults(Format):
    suffixes = (".json",)
    one_file = "annotations.json"

    def recognises(self, location: str) -> bool:
        return layout.head_of(location).startswith(b"[")

    def result_files(self, location: str, listed: Sequence[str]) -> list[str]:
        documents = [name for name in listed if files.suffix(name) in self.suffixes or name == location]
        return list(filter(self.recognises, documents[:40]))

    def open_results(
        self, location: str, parts: Sequence[str], skip_bad: bool, spread: Spread | None
    ) -> Sequence[Results]:
        if len(parts) > 1:
            raise InputError(f"{location} holds {len(parts)} lists of COCO results; name one")
        pieces = [json_pieces.whole(parts[0])] if spread is None else json_pieces.pieces(parts[0], spread)
        return [JsonResults(piece) for piece in pieces]

    def write(self, job: ExportJob) -> None:
        job = with_distinct_ids(job)
        rows = (row for batch in job.batches() for row in object_rows(job, batch, annotations=False))
        with (job.folder / self.one_file).open("wb") as stream:
            stream.writelines(json_list(rows))
            stream.write(b"\n")


class _Box(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    """The usual row, which is read four times as fast as one that may hold anything."""

    image_id: Id
    category_id: Id
    bbox: tuple[float, float, float, float]
    score: float
    file_name: str = ""


_BOXES = msgspec.json.Decoder(list[_Box])


@dataclass(frozen=True)
class JsonResults:
    piece: Piece

    def rows(self) -> Iterator[list[Row]]:
        """The detector's own rows, with all their fields, some at a time."""
        with files.naming(self.piece.location):
            for fragment in self.piece.fragments():
                yield undo.original_rows(fragment.parse(list[Row]))

    def __call__(self, original: bool, kinds: further.Kinds) -> DetectionFile:
        columns = _Columns()
        with files.naming(self.piece.location), files.without_gc():
            for fragment in self.piece.fragments():
                try:
                    columns.add_boxes(_BOXES.decode(fragment.text))
                except msgspec.DecodeError:
                    columns.add_any(fragment, original)
            return columns.file(self.piece.location, kinds)


class _Columns:
    """The rows of a piece, as its fragments are read."""

    def __init__(self) -> None:
        self.rows = 0
        self.images, self.categories = Numbers[Id | tuple[Id, str]](), Numbers[Id]()
        self.meant: dict[Id, str] = {}
        self.arrays: list[tuple[Shapes, Floats, Bools, Ints, Ints]] = []
        self.fields: dict[str, list[Any]] = defaultdict(list)

    def add_boxes(self, rows: Sequence[_Box]) -> None:
        shapes = Shapes.of_boxes(box_array([row.bbox for row in rows]))
        score = np.fromiter([row.score for row in rows], np.float64, len(rows))
        self._add(rows, shapes, score, np.ones(len(rows), np.bool_))

    def add_any(self, fragment: Fragment, original: bool) -> None:
        written = fragment.parse(list[Row])
        try:
            rows = msgspec.convert(written, list[Instance], strict=False)
        except msgspec.ValidationError as error:
            raise fragment.renumbered(error) from error
        names = set[str]().union(*written)
        if original and undo.DETECTOR_SCORE in names:
            written = undo.original_rows(written)
            rows, names = msgspec.convert(written, list[Instance], strict=False), set[str]().union(*written)
        names = names.difference(RESULT_FIELDS, [""])
        further.check_count(len(names | self.fields.keys()))
        for name in names:
            values = self.fields[name]
            values += [None] * (self.rows - len(values)) + [row.get(name) for row in written]
        self.meant |= {row.category_id: row.category_name for row in rows if row.category_name}
        kept = np.array([row.kept is not False for row in rows], np.bool_)
        self._add(rows, shapes_of(rows), np.array([row.score for row in rows], np.float64), kept)

    def _add(self, rows: Sequence[_Box | Instance], shapes: Shapes, score: Floats, kept: Bools) -> None:
        images: list[Any] = [row.image_id for row in rows]
        if rows and rows[0].file_name:
            names = [row.file_name for row in rows]
            named = set(map(type, names)) == {str} and all(names)
            images = list(zip(images, names, strict=True)) if named else images
        category = self.categories.of([row.category_id for row in rows])
        self.arrays.append((shapes, score, kept, self.images.of(images), category))
        self.rows += len(rows)

    def _image_keys(self) -> FileKeys:
        """File names count only if every row has one."""
        keys = self.images.keys()
        if not (pairs := [key for key in keys if isinstance(key, tuple)]) or len(pairs) < len(keys):
            return FileKeys(tuple(key[0] if isinstance(key, tuple) else key for key in keys), "id")
        by_stem = all(str(id).lstrip("0") == files.stem(name).lstrip("0") for id, name in pairs)
        return FileKeys(tuple(id for id, _ in pairs), "id", tuple(name for _, name in pairs), by_stem)

    def file(self, location: str, kinds: further.Kinds) -> DetectionFile:
        shapes, score, kept, image, category = (concat(column) for column in zip(*self.arrays, strict=True))
        if shapes.boxless.any():
            extents = masks.bounding_boxes(shapes.masks) + polygons.extents(shapes.outlines)
            shapes.xywh[shapes.boxless] = as_xywh(extents)[shapes.boxless]
        images, ids = self._image_keys(), self.categories.keys()
        fields = {name: own + [None] * (len(score) - len(own)) for name, own in self.fields.items()}
        kinds = kinds or further.kinds_of(fields)
        return DetectionFile(
            location,
            images,
            FileKeys(ids, "id", tuple(self.meant.get(id, "") for id in ids), images.ultralytics),
            image,
            category,
            shapes.xywh,
            score,
            kept,
            shapes.masks,
            shapes.outlines,
            data=further.columns(fields, kinds, len(score)),
            coco_ids=True,
            boxed=not shapes.boxless.all(),
            kinds=kinds,
        )
