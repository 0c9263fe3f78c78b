"""The decisions file: a table that the review page writes, a spreadsheet may edit, and `apply` reads."""

import math
import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from hashlib import blake2b
from typing import NamedTuple

import numpy as np

from ctxdask import files
from ctxdask.arrays import Floats
from ctxdask.errors import InputError
from ctxdask.formats import table_files
from ctxdask.formats.class_file import without_modifiers
from ctxdask.formats.reading import NUMBER
from ctxdask.scenes import Scenes

ACTIONS = ("relabel", "move", "delete", "add", "drop_image")
EDGES = ("left", "top", "right", "bottom")
ACCEPTED = ("accept", "accepted", "yes", "y", "x", "true", "1")
REJECTED = ("reject", "rejected", "no", "n", "false", "0")
UNDECIDED = ("", "skip", "?")

_TEXTS = ("decision", "action", "image", "annotation_id", "label", "new_label", "key")
_KEY = re.compile(r"([a-p]{10})-([a-p]{12})(?:-(\d+))?")
_AS_LETTERS = str.maketrans("0123456789", "ghijklmnop")
_LIKE_A_DATE = re.compile(
    r"(?i)\d{1,4}([-/.:]\d{1,4}){1,2}|(jan|feb|mar|apr|may|ju[nl]|aug|sep|oct|nov|dec)\D{0,2}\d+"
)
_SAVED_DATE = re.compile(r"(\d+[-/.:]\d+[-/.:]\d+|\d\d?[-/. ]+[^\W\d]{3}\b|[^\W\d]{3}[- ]\d\d$|\d{5}$).*")


class Key(NamedTuple):
    """What a decision was made on. The hashes are letters, so that no spreadsheet takes them for numbers."""

    name: str
    state: str
    place: int | None
    """Among the image's annotations, as its file lists them."""


class Decision(NamedTuple):
    row: int
    action: str
    image: str
    annotation_id: str
    label: str
    new_label: str
    box: Floats | None
    key: Key | None


def _letters(content: bytes, size: int) -> str:
    return blake2b(content, digest_size=size).hexdigest().translate(_AS_LETTERS)


def composed(text: str) -> str:
    """macOS spells an accent as a character of its own."""
    return unicodedata.normalize("NFC", text)


def name_hash(image: str) -> str:
    """Without its folders, which depend on how much of a dataset is read."""
    return _letters(composed(image.rpartition("/")[2]).encode(errors="surrogatepass"), 5)


def state_hash(scenes: Scenes, row: int) -> str:
    """Of one image's size and annotations, which must have the dataset's own class names."""
    objects, images = scenes.annotations.at(row), scenes.images
    names = [without_modifiers(scenes.classes[label]) for label in objects.label]
    numbers = np.r_[images.width[row], images.height[row], objects.xyxy.ravel()].astype("<f4")
    return _letters(ascii([names, objects.id.tolist()]).encode() + numbers.tobytes(), 6)


def image_key(scenes: Scenes, row: int) -> str:
    """An annotation's key is this, a dash and its place."""
    return f"{name_hash(scenes.images.name[row])}-{state_hash(scenes, row)}"


def may_be(cell: str, text: str) -> bool:
    """Whether a spreadsheet may have made this cell of that text, by taking it for a number or a date."""
    if composed(cell.removeprefix("'")).casefold() == composed(text.strip()).casefold():
        return True
    return same_number(cell, text) or bool(_LIKE_A_DATE.fullmatch(text) and _SAVED_DATE.fullmatch(cell))


def same_number(cell: str, text: str) -> bool:
    if not NUMBER.fullmatch(text):
        return False
    readings = (cell.replace(",", "."), re.sub(r"[.,'\s](?=\d{3})", "", cell))
    return any(_is_rounded(reading, text) for reading in filter(NUMBER.fullmatch, readings))


def _is_rounded(cell: str, text: str) -> bool:
    """A spreadsheet keeps 15 digits, and saves a long number as it shows it: `1.23457E+17`."""
    digits = len(Decimal(cell).as_tuple().digits) if "e" in cell.lower() else 15
    return math.isclose(float(cell), float(text), rel_tol=10.0 ** (1 - min(digits, 15)))


def _column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip().lower())


def _is_header(row: Sequence[str]) -> bool:
    return {"decision", "action", "image"} <= set(map(_column_name, row))


def read_decisions(location: files.Location) -> list[Decision]:
    """The accepted rows."""
    with files.naming(path := files.absolute(location)):
        header, cells, rows, marks = table_files.read_columns(path, _is_header)
        if not _is_header(header):
            raise InputError("it lacks the columns decision, action and image; save it from audit.html")
        columns: dict[str, table_files.Cells] = {}
        for name, own in zip(map(_column_name, header), cells, strict=True):
            if columns.setdefault(name, own) != own and name in (*_TEXTS, *EDGES):
                raise InputError(f"two of its columns are called `{name}`")
        empty = [""] * len(rows)
        texts = [table_files.texts(columns.get(name, empty)) for name in _TEXTS]
        edges = [table_files.numbers(columns.get(name, empty), name, rows, marks) for name in EDGES]
        found = map(_decision, rows, zip(*texts, strict=True), np.column_stack(edges))
        return [one for one in found if one is not None]


def _decision(row: int, texts: Sequence[str], box: Floats) -> Decision | None:
    verdict, action, image, annotation_id, label, new_label, key = texts
    if verdict.lower() in REJECTED + UNDECIDED:
        return None
    action, boxed, parts = _column_name(action), not np.isnan(box).all(), _KEY.fullmatch(key.lower())
    faults = {
        f"`{verdict}` is no decision; write accept or reject": verdict.lower() not in ACCEPTED,
        f"`{action}` is no action; choose from {', '.join(ACTIONS)}": action not in ACTIONS,
        f"`{key}` is no key that audit.html wrote": key and not parts,
        "it names no image": not image,
        f"{action} needs a new_label": action in ("relabel", "add") and not new_label,
        f"{action} needs a box": action in ("move", "add") and not boxed,
        f"{action} takes no new_label or box": action in ("delete", "drop_image") and (new_label or boxed),
        "its box needs left < right and top < bottom": boxed and not (box[:2] < box[2:]).all(),
        "its box is not finite": boxed and not (np.abs(box) < 1e9).all(),
        "its new_label holds a control character": re.search(r"[\0-\x08\x0e-\x1f\x7f]", new_label),
    }
    if fault := next(filter(faults.get, faults), None):
        raise InputError(f"row {row}: {fault}")
    found = Key(parts[1], parts[2], int(parts[3]) if parts[3] else None) if parts else None
    return Decision(row, action, image, annotation_id, label, new_label, box if boxed else None, found)
