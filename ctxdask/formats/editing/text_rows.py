"""Correcting the formats with a row of text for each object: YOLO, KITTI and the mAP tool's."""

import posixpath
import re
from collections.abc import Sequence
from itertools import count

import numpy as np

from ctxdask import files
from ctxdask.arrays import Floats
from ctxdask.errors import InputError
from ctxdask.formats.editing import edits, yolo_project
from ctxdask.formats.editing.dataset_copy import DatasetCopy
from ctxdask.formats.editing.edits import Edit, ImageEdits, Plan, rounded
from ctxdask.formats.editing.patches import Patch
from ctxdask.formats.reading import NUMBER, plain_numbers
from ctxdask.formats.writing import decimal
from ctxdask.formats.yolo_project import label_folders


class _Row:
    """A line's values, which keep what stands between them, and their decimal mark."""

    def __init__(self, patch: Patch, line: re.Match[str]) -> None:
        self.patch, self.line, self.words = patch, line, plain_numbers(line[1].replace("\xa0", " ")).split()

    def set(self, first: int, last: int, words: Sequence[str]) -> None:
        """Replace the words from `first` to before `last`: one by one, or all by one."""
        text, spans, end = self.line[1].replace(",", "."), [], 0
        for word in self.words[:last]:
            end = text.index(word.replace(",", "."), end) + len(word)
            spans.append((self.line.start() + end - len(word), self.line.start() + end))
        if len(words) == 1:
            self.patch.put(spans[first][0], spans[-1][1], words[0])
            return
        mark = "," if any("," in self.patch.text[start:end] for start, end in spans[first:]) else "."
        for place, word in enumerate(words, first):
            if float(word) != float(self.words[place]):
                self.patch.put(*spans[place], word.replace(".", mark))


def _changed_rows(rows: Sequence[_Row], image: ImageEdits) -> list[tuple[_Row, Edit]]:
    """Deletes those that are to go, and gives the rest."""
    for row, one in image.among(rows):
        if one.deleted:
            row.patch.put(*row.line.span(), "")
    return [(row, one) for row, one in image.among(rows) if not one.deleted]


def edit_yolo(plan: Plan, copy: DatasetCopy) -> None:
    numbers, keypoints = _class_numbers(plan, copy), plan.vocabulary.keypoints
    for image in plan.edited:
        patch = copy.patch(image.entry.location or _label_file(image.entry.photograph))
        rows = [_Row(patch, line) for line in patch.lines()]
        for row, one in _changed_rows(rows, image):
            if one.name is not None:
                row.set(0, 1, [numbers[one.name]])
            if one.box is not None:
                points = 0 if keypoints or len(row.words) < 7 else (len(row.words) - 1) // 2
                outline = np.array(row.words[1 : 1 + 2 * points], np.float64).reshape(-1, 2)
                values = _fractions(one.box / image.size, outline)
                row.set(1, 1 + len(values), values)
                one.note = edits.STRETCHED if points else ""
        # Ultralytics reads all of a file's rows as outlines, or none.
        lengths = [len(row.words) - keypoints for row in rows]
        outlined = not keypoints and (max(lengths) > 6 if rows else plan.outlined)
        score, lines = ["1"] * (set(lengths) == {6}), []
        for one in image.added:
            assert one.box is not None and one.name is not None  # noqa: PT018
            box, one.note = one.box / image.size, edits.BOX_AS_OUTLINE if outlined else ""
            values = _fractions(box, edits.corners(box)[: 4 * outlined])
            lines.append(" ".join([numbers[one.name], *values, *["0"] * keypoints, *score]))
        patch.add_lines(lines)
    yolo_project.edit(plan, copy)


def _fractions(box: Floats, outline: Floats) -> list[str]:
    centred = np.r_[(box[:2] + box[2:]) / 2, box[2:] - box[:2]]
    return list(map(decimal, (edits.stretched(outline, box) if len(outline) else centred).ravel().tolist()))


def _label_file(photograph: str) -> str:
    folder = next(filter(files.is_folder, label_folders(posixpath.dirname(photograph))))
    return f"{folder}/{files.stem(photograph)}.txt"


def _class_numbers(plan: Plan, copy: DatasetCopy) -> dict[str, str]:
    numbers = {name: str(id) for name, id in plan.vocabulary.declared.items()}
    if not yolo_project.names_of(plan) and all(map(str.isdecimal, plan.new_classes)):
        return numbers | {name: name for name in plan.new_classes}
    fresh = dict(zip(plan.new_classes, count(max(map(int, numbers.values()), default=-1) + 1)))
    yolo_project.name_classes(plan, copy, fresh)
    return numbers | {name: str(number) for name, number in fresh.items()}


def edit_pixel_text(plan: Plan, copy: DatasetCopy) -> None:
    # KITTI's marks for a value that is not known stand around the box.
    kitti = plan.source.format.name == "kitti"
    before, after = ("-1 -1 -10", "-1 -1 -1 -1000 -1000 -1000 -10") if kitti else ("", "")
    for image in plan.edited:
        patch = copy.patch(image.entry.location)
        for row, one in _changed_rows([_Row(patch, line) for line in patch.lines()], image):
            words = row.words[: -1 if row.words[-1] == "difficult" else None]
            named = max(place for place, word in enumerate(words, 1) if not NUMBER.fullmatch(word))
            if one.name is not None:
                row.set(0, named, [_row_name(one)])
            if one.box is not None:
                first = named + len(before.split())
                row.set(first, first + 4, list(map(str, rounded(one.box))))
        rows = ([_row_name(one), before, *rounded(np.asarray(one.box)), after] for one in image.added)
        patch.add_lines([" ".join(filter(None, map(str, row))) for row in rows])


def _row_name(edit: Edit) -> str:
    if not edit.name or NUMBER.fullmatch(edit.name.split()[-1]):
        raise InputError(f"row {edit.row}: in this format, the name of a class cannot end in a number")
    return edit.name
