"""Named relations: a CSV of them in, and scene graphs out."""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from ctxdask import files
from ctxdask.arrays import TEXT, Bools, Ints, Strings
from ctxdask.context.relations import Triples
from ctxdask.errors import InputError
from ctxdask.formats import coco_rows, limits
from ctxdask.formats.class_file import ClassFile
from ctxdask.formats.image_ids import find_images
from ctxdask.formats.image_keys import AMBIGUOUS, ImageKeys
from ctxdask.scenes import Images, Scenes
from ctxdask.tables import Ragged, Table

MOST_RELATIONS = 1_000
"""Distinct names. Visual Genome's usual subset has 50."""

_COLUMNS = {
    "image": ("image", "image id", "image name", "file", "file name", "filename"),
    "subject": ("subject", "subject id"),
    "object": ("object", "object id"),
    "relation": ("relation", "relationship", "predicate"),
}
_DELIMITERS = ",;\t|"
_MOST_ROWS_ABOVE_HEADER = 50
_WHOLE_NUMBER = re.compile(r"^0*(\d+?)(?:[.,]0+)?$")


@dataclass(frozen=True, eq=False)
class Statements(Table):
    """The rows of a CSV. Subject and object are as written: an annotation's id, or its class."""

    names: tuple[str, ...]
    line: Ints
    subject: Strings
    object: Strings
    relation: Ints


def read_statements(location: files.Location, images: Images) -> tuple[Ragged[Statements], list[str]]:
    """The rows for each of a dataset's images, and what is wrong with the other rows."""
    faults, rows = [], []
    with files.naming(str(location)):
        for line, cells in _rows(files.read_text(location)):
            if all(cells):
                rows.append((line, *cells[:3], _plain(cells[3])))
            else:
                faults.append(f"line {line}: the {list(_COLUMNS)[cells.index('')]} is missing")
        if not rows:
            raise InputError(faults[0] if faults else "it holds no relations")
        lines, written, subjects, objects, relations = zip(*rows, strict=True)
        names, relation = np.unique(np.array(relations, TEXT), return_inverse=True)
        limits.check(len(names), MOST_RELATIONS, "different relations")
    keys, key = np.unique(np.array(written, TEXT), return_inverse=True)
    image = find_images(ImageKeys.of(keys.tolist()), images)[key]
    for row in np.flatnonzero(image < 0):
        problem = "is not an image of the dataset" if image[row] != AMBIGUOUS else "could be several images"
        faults.append(f"line {lines[row]}: `{written[row]}` {problem}")
    ends: Any = np.array([subjects, objects], TEXT)
    statements = Statements(tuple(names.tolist()), np.array(lines), ends[0], ends[1], relation)
    return Ragged.from_owners(statements[image >= 0], image[image >= 0], len(images)), faults


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("_", " ").split()).rstrip(".")


def _rows(text: str) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number and its four cells. The delimiter is the one that shows the header."""
    for delimiter in _DELIMITERS:
        rows = _split(text, delimiter)
        for _, header in islice(rows, _MOST_ROWS_ABOVE_HEADER):
            if (places := _column_places(header)) is not None:
                for line, cells in rows:
                    if any(cells[len(header) :]):
                        raise InputError(
                            f"line {line} has more cells than the header; quote any `{delimiter}`"
                        )
                    picked = [cells[place] if place < len(cells) else "" for place in places]
                    if any("\n" in cell for cell in picked):
                        raise InputError(
                            f"a cell that ends on line {line} spans lines; is a quote left open?"
                        )
                    if any(picked) and cells != header:
                        yield line, picked
                return
    raise InputError(f"it needs a header row with the columns {', '.join(_COLUMNS)}")


def _split(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            yield reader.line_num, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise InputError(f"line {reader.line_num}: {error}") from error


def _column_places(header: list[str]) -> list[int] | None:
    plain = [_plain(cell) for cell in header]
    found = [next((name for name in names if name in plain), None) for names in _COLUMNS.values()]
    if None in found:
        return None
    if repeated := [name for name in found if name and plain.count(name) > 1]:
        raise InputError(f"it has two columns called {repeated[0]}")
    return [plain.index(name) for name in found if name]


def find_triples(
    statements: Ragged[Statements], scenes: Scenes, classes: ClassFile
) -> tuple[Triples, list[str]]:
    """Join the rows to the annotations of `scenes`, which have their own class names still.

    The triples number the annotations that `classes` keeps, and leave out those with any other. Also returns
    what is wrong with each row that fits nothing.
    """
    annotations, found, faults = scenes.annotations, [], []
    renamed = [classes.find(name) for name in scenes.classes]
    for image in np.flatnonzero(statements.counts).tolist():
        by_id, by_class = defaultdict(list), defaultdict(list)
        for row in range(*annotations.offsets[image : image + 2]):
            label = annotations.rows.label[row]
            by_id[_WHOLE_NUMBER.sub(r"\1", annotations.rows.id[row])].append(row)
            by_class[renamed[label] or _plain(scenes.classes[label])].append(row)
        own = statements.at(image)
        for line, *written, relation in zip(own.line, own.subject, own.object, own.relation, strict=True):
            ends = [
                by_id.get(_WHOLE_NUMBER.sub(r"\1", key)) or by_class[classes.find(key) or _plain(key)]
                for key in written
            ]
            if misfits := [
                (key, len(rows)) for key, rows in zip(written, ends, strict=True) if len(rows) != 1
            ]:
                key, count = misfits[0]
                problem = f"fits {count} objects" if count else "is not the id or class of an object"
                faults.append(f"line {line}: `{key}` {problem} in {scenes.images.name[image]}")
            elif ends[0] == ends[1]:
                faults.append(f"line {line}: the subject and the object are the same")
            else:
                found.append((ends[0][0], ends[1][0], relation))
    subject, other, relations = np.array(found, np.int64).reshape(-1, 3).T
    kept = np.array([name is not None for name in renamed], np.bool_)[annotations.rows.label]
    new_row = np.cumsum(kept) - 1
    triples = Triples(statements.rows.names, new_row[subject], new_row[other], relations, np.ones(len(found)))
    return triples[kept[subject] & kept[other]], faults


def scene_graphs(
    scenes: Scenes, kept: Bools, score: list[float], ids: list[Any], triples: Triples
) -> list[dict[str, Any]]:
    """Each image's kept candidates and their relations. `score` and `ids` have one value a candidate."""
    images, candidates, detections = scenes.images, scenes.candidates, scenes.detections.rows
    graphs: list[dict[str, Any]] = [
        {"image": name, "image_id": id, "objects": [], "relations": []}
        for name, id in zip(
            images.name.tolist(), coco_rows.typed_ids(images.id, images.numeric_id), strict=True
        )
    ]
    rows = np.flatnonzero(kept)
    for row, bbox in zip(
        rows, coco_rows.bboxes(detections.xyxy[detections.candidates.owner[rows]]), strict=True
    ):
        name = scenes.classes[candidates.rows.label[row]]
        graphs[candidates.owner[row]]["objects"].append(
            {"id": ids[row], "class": name, "bbox": bbox, "score": score[row]}
        )
    for subject, other, relation, probability in zip(*triples.columns().values(), strict=True):
        graphs[candidates.owner[subject]]["relations"].append(
            {
                "subject": ids[subject],
                "relation": triples.names[relation],
                "object": ids[other],
                "probability": round(float(probability), 4),
            }
        )
    return graphs
