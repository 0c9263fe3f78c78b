"""The result files of the Pascal VOC challenge: one for each class, with a row for each detection."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from posixpath import basename
from urllib.parse import unquote

import numpy as np

from ctxdask import files
from ctxdask.arrays import Floats
from ctxdask.errors import InputError
from ctxdask.formats import layout
from ctxdask.formats.base import Format
from ctxdask.formats.class_file import ClassFile
from ctxdask.formats.coco_rows import (
    as_xywh,
)
from ctxdask.formats.detection_files import DetectionFile, FileKeys, numbered
from ctxdask.formats.image_ids import find_images
from ctxdask.formats.image_keys import ImageKeys
from ctxdask.formats.reading import NUMBER, plain_numbers
from ctxdask.formats.vocabulary import Id
from ctxdask.formats.writing import ExportJob, decimal_rows, file_name_for, require_pixels
from ctxdask.scenes import Images, no_masks, no_outlines

_RESULT_PREFIX = re.compile(r"(comp\d+([-_][0-9a-f-]+)?_)?det_[a-z0-9]+_(?=.)", re.IGNORECASE)


class VocResults(Format):
    def result_files(self, location: str, listed: Sequence[str]) -> list[str]:
        texts = [name for name in listed if files.suffix(name) == ".txt"]
        texts = [one for one in texts if not layout.NOTES.fullmatch(basename(one)) or self.recognises(one)]
        return texts if any(map(self.recognises, texts[:40])) else []

    def recognises(self, location: str) -> bool:
        """A YOLO row with a confidence has six columns too, but no pixels; it may end in a track's id."""
        row = plain_numbers(layout.first_line(location).decode(errors="replace")).split()
        six = len(row) == 6 or (len(row) > 6 and not NUMBER.fullmatch(row[-6]))
        values = [float(value) for value in row[-5:] if NUMBER.fullmatch(value)]
        in_pixels = six and len(values) == 5 and max(values[1:]) > layout.LARGEST_FRACTION
        tracked = in_pixels and row[0].isdecimal() and max(values[:4]) <= 1 and len(row[0]) < 4
        return (in_pixels and not tracked) or bool(_RESULT_PREFIX.match(files.stem(location)))

    def read_results(self, location: str, parts: Sequence[str], skip_bad: bool) -> DetectionFile:
        names, images, tables, skipped = [], [], [], []
        for part in parts:
            try:
                with files.naming(part):
                    of_images, table = _voc_rows(files.read_text(part))
            except InputError as error:
                if not skip_bad:
                    raise
                skipped.append(str(error))
                continue
            prefix = _RESULT_PREFIX.match(files.stem(part))
            names.append(unquote(files.stem(part)[prefix.end() :]) if prefix else files.stem(part))
            images += of_images
            tables.append(table)
        if len(set(names)) < len(names):
            raise InputError(
                f"{location} has two result files for {max(names, key=names.count)}; keep one run"
            )
        # Only a start that all files share is a prefix: `hot_dog.txt` must not be taken for `dog`.
        unknown_prefix = len(names) > 1 and len({name.partition("_")[:2] for name in names}) == 1
        image_ids, image = numbered(images)
        values = np.concatenate([np.empty((0, 5)), *tables])
        return DetectionFile(
            location,
            FileKeys(image_ids, "id"),
            FileKeys(tuple(names), "ending" if unknown_prefix else "name", tuple(names)),
            image,
            np.repeat(np.arange(len(names), dtype=np.int32), [len(table) for table in tables]),
            as_xywh(values[:, 1:] - [1, 1, 0, 0]),
            values[:, 0].copy(),
            np.ones(len(image), np.bool_),
            no_masks(len(image)),
            no_outlines(len(image)),
            tuple(skipped),
            either_way=not any(_RESULT_PREFIX.match(files.stem(part)) for part in parts),
        )

    def write(self, job: ExportJob) -> None:
        paths = [job.folder / f"comp4_det_test_{file_name_for(name)}.txt" for name in job.class_ids]
        for path in paths:
            path.touch()
        for batch in job.batches():
            require_pixels(batch)
            assert batch.scores is not None
            names, objects, lines = (
                batch.images.name[batch.objects.owner],
                batch.objects.rows,
                defaultdict(list),
            )
            boxes = decimal_rows(objects.xyxy + np.array([1, 1, 0, 0]), 6)
            columns = names.tolist(), objects.label.tolist(), batch.scores.tolist(), boxes
            for name, label, score, box in zip(*columns, strict=True):
                lines[label].append(f"{name} {score} {box}\n")
            for label, own in lines.items():
                with paths[label].open("ab") as stream:
                    stream.write("".join(own).encode())


def the_right_way(file: DetectionFile, images: Images, class_files: Sequence[ClassFile]) -> DetectionFile:
    """The mAP tool's files look the same, but are named for an image, and their rows start with a class."""

    def fit(as_images: Sequence[Id], as_classes: Sequence[Id]) -> float:
        found = find_images(ImageKeys.of(as_images), images) != -1
        known = sum(any(one.find(str(name)) for one in class_files) for name in as_classes)
        return float(found.sum() / max(len(found), 1) + known / max(len(as_classes), 1))

    stems, words = file.categories.names, tuple(map(str, file.images.ids))
    if fit(words, stems) > fit(stems, words) or not fit(stems, words):
        return file
    numbers = all(word.isdecimal() for word in words)
    return replace(
        file,
        images=FileKeys(stems, "name", stems),
        categories=FileKeys(words, "position", ("",) * len(words))
        if numbers
        else FileKeys(words, "name", words),
        image=file.category,
        category=file.image,
        xywh=file.xywh + np.array([1, 1, -1, -1]),
    )


def _voc_rows(text: str) -> tuple[list[str], Floats]:
    lines = map(plain_numbers, text.splitlines()) if "," in text or ";" in text else text.splitlines()
    rows = [line.strip().rsplit(maxsplit=5) for line in lines]
    for number, row in enumerate(rows, 1):
        if 0 < len(row) < 6:
            raise InputError(f"line {number} is not `image score xmin ymin xmax ymax`")
    return [row[0] for row in rows if row], np.array([row[1:] for row in rows if row], np.float64).reshape(
        -1, 5
    )
