"""A table with a row for each box, under the column names that common tools use."""

from __future__ import annotations

import csv
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from ctxdask import files
from ctxdask.arrays import Bools, Floats
from ctxdask.errors import InputError, some
from ctxdask.formats import further, layout, named_splits, table_files
from ctxdask.formats.base import Format
from ctxdask.formats.class_file import class_name
from ctxdask.formats.coco_rows import RESULT_FIELDS, as_xywh
from ctxdask.formats.detection_files import DetectionFile, FileKeys, numbered
from ctxdask.formats.layout import FileTree, Folders
from ctxdask.formats.photographs import without_suffix
from ctxdask.formats.reading import NUMBER, Entry, ParsedScenes, Picture, Shape, assemble, ordered_box
from ctxdask.formats.table_files import Cells
from ctxdask.formats.vocabulary import Id, Vocabulary
from ctxdask.scenes import no_masks, no_outlines

# Names are compared in lower case, by their letters and digits alone. The first that is there counts.
_IMAGE = ("image", "filename", "imagename", "imagepath", "filepath", "path", "file", "img", "imageid")
_CLASS = (
    "name",
    "classname",
    "categoryname",
    "labelname",
    "class",
    "label",
    "category",
    "cls",
    "classid",
    "categoryid",
)
_SCORE = ("score", "confidence", "conf")
_BOXES = {
    ("xmin", "ymin", "xmax", "ymax"): "corners",
    ("x1", "y1", "x2", "y2"): "corners",
    ("x0", "y0", "x1", "y1"): "corners",
    ("left", "top", "right", "bottom"): "corners",
    ("xtl", "ytl", "xbr", "ybr"): "corners",
    **{
        (x, y, width, height): kind
        for x, y, kind in (
            ("bboxx", "bboxy", "corner"),
            ("xcenter", "ycenter", "centre"),
            ("centerx", "centery", "centre"),
            ("cx", "cy", "centre"),
            ("xmin", "ymin", "corner"),
            ("left", "top", "corner"),
            ("x", "y", "corner"),
        )
        for width, height in (
            ("bboxwidth", "bboxheight"),
            ("bboxw", "bboxh"),
            ("w", "h"),
            ("width", "height"),
        )
    },
}
_LARGEST_FRACTION = 1.5


class BoxTable(Format):
    suffixes = (".csv", ".tsv", ".parquet")
    one_file = "annotations.csv"
    last_resort = True

    def recognises(self, location: str) -> bool:
        return files.suffix(location) == ".parquet" or _has_header(location, _is_header)

    def presumes(self, tree: FileTree, candidates: Folders) -> bool:
        """Photographs beside a table of detections are only photographs."""
        return any(
            _has_header(one, lambda row: _is_header(row) and set(_SCORE).isdisjoint(map(_key, row)))
            for one in tree.sample(candidates)
        )

    def result_files(self, location: str, listed: Sequence[str]) -> list[str]:
        return [location] if location in listed and files.suffix(location) in self.suffixes else []

    def read_results(self, location: str, parts: Sequence[str], skip_bad: bool) -> DetectionFile:
        with files.naming(location):
            table = _Columns.read(location)
            _, written = table.texts(_IMAGE)
            xyxy, boxed = table.boxes()
            (column, labels), score = table.texts(_CLASS, boxed), table.numbers(_SCORE)
            if score is None:
                raise InputError(f"it has no column of scores, such as {some(_SCORE)}")
            kept = table.flags(("kept",), True)
            images, image = numbered(written)
            ids, category = numbered([label for label, has in zip(labels, boxed, strict=True) if has])
            data = table.further(boxed)
        return DetectionFile(
            location,
            FileKeys(tuple(map(_typed, images)), "id"),
            _class_keys(column, ids),
            image[boxed],
            category,
            as_xywh(xyxy[boxed]),
            score[boxed],
            kept[boxed],
            no_masks(len(category)),
            no_outlines(len(category)),
            fractions=_are_fractions(xyxy[boxed]),
            data=data,
        )

    def read_file(self, entry: Entry) -> ParsedScenes:
        table = _Columns.read(entry.location)
        file_names = list(map(files.forward, table.texts(_IMAGE)[1]))
        xyxy, boxed = table.boxes()
        _, labels = table.texts(_CLASS, boxed)
        sides = [table.numbers((f"image{side}", f"img{side}", side)) for side in ("width", "height")]
        splits = table.texts(("split", "subset"), required=False)[1]
        listed, image = numbered(file_names)
        size = np.zeros((len(listed), 2))
        np.fmax.at(
            size, image, np.column_stack([np.zeros(len(image)) if one is None else one for one in sides])
        )
        names = [without_suffix(name) for name in listed]
        suffixed = np.array([name != whole for name, whole in zip(names, listed, strict=True)], np.bool_)[
            image
        ]
        if suffixed[boxed].all() and suffixed.any() and not suffixed.all():
            raise InputError(f"row {table.rows[int(suffixed.argmin())]} has no box, and names no photograph")
        names = names if len(set(names)) == len(names) else list(listed)
        pictures = [
            Picture(name, [], file_name, photograph)
            for name, file_name, photograph in zip(
                names, listed, layout.photographs_near(entry.location, listed), strict=True
            )
        ]
        for row in np.unique(image, return_index=True)[1].tolist():
            picture = pictures[image[row]]
            picture.width, picture.height = size[image[row]]
            picture.split = named_splits.name_of(splits[row])
        if _are_fractions(xyxy[boxed]):
            size = np.array([picture.size() for picture in pictures])
            if (size < 1).any():
                raise InputError(
                    "its boxes are fractions, so it needs its photographs, or `width` and `height`"
                )
            xyxy *= np.tile(size, 2)[image]
        flags = table.flags(("iscrowd", "crowd", "isgroupof"), False), table.flags(("difficult",), False)
        for row, box in zip(np.flatnonzero(boxed).tolist(), xyxy[boxed].tolist(), strict=True):
            shape = Shape(
                class_name(labels[row]), ordered_box(*box), crowd=flags[0][row], difficult=flags[1][row]
            )
            pictures[image[row]].shapes.append(shape)
        # Classes that are only numbers are their own ids.
        found = {shape.name for picture in pictures for shape in picture.shapes}
        declared: dict[str, Id] = {}
        if all(isinstance(_typed(name), int) for name in found):
            declared = {name: int(name) for name in sorted(found, key=int)}
        return assemble(pictures, Vocabulary(tuple(declared), declared))


def _key(name: str) -> str:
    return re.sub(r"\(.*\)|[\W_]", "", name[:100].lower())


def _is_header(row: Sequence[str]) -> bool:
    keys = set(map(_key, row))
    return any(map(keys.issuperset, _BOXES)) or "bbox" in keys


def _has_header(location: str, is_header: table_files.IsHeader) -> bool:
    with suppress(csv.Error):
        return bool(table_files.find_header(layout.head_of(location).decode(errors="replace"), is_header))
    return False


def _typed(text: str) -> Id:
    return int(text) if re.fullmatch(r"0|[1-9][0-9]{0,17}", text) else text


def _are_fractions(xyxy: Floats) -> bool:
    return bool(len(xyxy) and xyxy.max() <= _LARGEST_FRACTION)


def _class_keys(column: str, written: Sequence[str]) -> FileKeys:
    """Numbers under `class` are YOLO's. Under `label` or `category_id`, they are the dataset's ids."""
    ids = tuple(map(_typed, written))
    if "name" in column or not all(isinstance(id, int) for id in ids):
        return FileKeys(tuple(written), "name", tuple(map(class_name, written)))
    return FileKeys(ids, "position" if column in ("class", "cls", "classid") else "id", ("",) * len(ids))


@dataclass(frozen=True)
class _Columns:
    """Each column is taken once, so those that remain are further columns."""

    left: dict[str, tuple[str, Cells]]
    rows: Sequence[int]
    decimal_marks: str

    @staticmethod
    def read(location: str) -> _Columns:
        header, columns, rows, marks = table_files.read_columns(location, _is_header)
        left: dict[str, tuple[str, Cells]] = {}
        for name, cells in zip(header, columns, strict=True):
            if (key := _key(name)) and left.setdefault(key, (name.strip(), cells))[1] != cells:
                raise InputError(f"two of its columns are called `{name}`")
        return _Columns(left, rows, marks)

    def _take(self, keys: Sequence[str]) -> tuple[str, Cells] | None:
        return next((self.left.pop(key) for key in keys if key in self.left), None)

    def texts(
        self, keys: Sequence[str], needed: Bools | None = None, required: bool = True
    ) -> tuple[str, list[str]]:
        if (column := self._take(keys)) is None:
            if required:
                raise InputError(f"it has none of the columns {', '.join(keys)}")
            return "", [""] * len(self.rows)
        texts = table_files.texts(column[1])
        if (
            required
            and (empty := (np.array(texts, object) == "") & (True if needed is None else needed)).any()
        ):
            raise InputError(f"row {self.rows[int(empty.argmax())]} has nothing under `{column[0]}`")
        return _key(column[0]), texts

    def numbers(self, keys: Sequence[str]) -> Floats | None:
        column = self._take(keys)
        return (
            None
            if column is None
            else table_files.numbers(column[1], column[0], self.rows, self.decimal_marks)
        )

    def flags(self, keys: Sequence[str], default: bool) -> Bools:
        meaning = (
            {"": default}
            | dict.fromkeys(("1", "true", "yes"), True)
            | dict.fromkeys(("0", "false", "no"), False)
        )
        name, texts = self.texts(keys, required=False)
        if others := {text.lower() for text in texts}.difference(meaning):
            raise InputError(f"`{name}` holds `{min(others)}`, where true or false should be")
        return np.array([meaning[text.lower()] for text in texts], np.bool_)

    def boxes(self) -> tuple[Floats, Bools]:
        """Corners, and which rows have any. A row without a box names an image with no objects."""
        names = next((names for names in _BOXES if self.left.keys() >= set(names)), None)
        if names is not None:
            values, kind = np.column_stack([self.numbers([name]) for name in names]), _BOXES[names]  # type: ignore[misc]
        elif column := self._take(["bbox"]):
            values, kind = np.array(list(map(_four_numbers, column[1])), np.float64).reshape(-1, 4), "corner"
        else:
            raise InputError("it has no columns for a box, such as xmin, ymin, xmax and ymax")
        missing = np.isnan(values)
        if (partial := missing.any(axis=1) & ~missing.all(axis=1)).any():
            raise InputError(f"row {self.rows[int(partial.argmax())]} has only a part of a box")
        if kind != "corners":
            values[:, :2] -= values[:, 2:] / 2 if kind == "centre" else 0
            values[:, 2:] += values[:, :2]
        return values, ~missing[:, 0]

    def further(self, rows: Bools) -> dict[str, Any]:
        """Without those that say the image or the class again, which re-labelling would make wrong."""
        columns = {}
        for key, (name, cells) in self.left.items():
            if (
                key not in (*_IMAGE, *_CLASS)
                and name not in ("", *RESULT_FIELDS)
                and not key.startswith("unnamed")
            ):
                columns[name] = [_value(cell) for cell, wanted in zip(cells, rows, strict=True) if wanted]
        further.check_count(len(columns))
        return further.columns(columns, further.kinds_of(columns), int(rows.sum()))


def _four_numbers(cell: Any) -> list[float]:
    """COCO's `bbox`, as a list or as its text."""
    values = cell if isinstance(cell, list) else re.findall(r"[^\s,\[\]()]+", str(cell))
    if table_files.is_empty(cell) or not values:
        return [np.nan] * 4
    if len(values) != 4:
        raise InputError(f"the bbox `{cell!s:.60}` is not four numbers")
    return list(map(float, values))


def _value(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell if cell is None or isinstance(cell, int | float | list | dict) else str(cell)
    if re.fullmatch(r"-?[0-9]+", cell):
        # With a leading zero, or too long for an integer, it is a name.
        return cell if isinstance(_typed(cell.lstrip("-")), str) else int(cell)
    if NUMBER.fullmatch(number := cell.replace(",", ".")):
        return float(number)
    return {"": None, "true": True, "false": False}.get(cell.lower(), cell)
