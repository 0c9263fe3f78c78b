"""The result files of the Pascal VOC challenge: one for each class, with a row for each detection."""

from __future__ import annotations

import re
from collections.abc import Sequence
from posixpath import basename

import numpy as np

from ctxdask import files
from ctxdask.arrays import Floats
from ctxdask.errors import InputError
from ctxdask.formats import layout
from ctxdask.formats.base import Format
from ctxdask.formats.coco_rows import (
    as_xywh,
)
from ctxdask.formats.detection_files import DetectionFile, FileKeys, numbered
from ctxdask.scenes import no_masks, no_outlines

_RESULT_PREFIX = re.compile(r"(comp\d+([-_][0-9a-f-]+)?_)?det_[a-z0-9]+_(?=.)", re.IGNORECASE)


class VocResults(Format):
    def result_files(self, location: str, listed: Sequence[str]) -> list[str]:
        texts = [name for name in listed if files.suffix(name) == ".txt"]
        texts = [one for one in texts if not layout.NOTES.fullmatch(basename(one)) or self.recognises(one)]
        return texts if any(map(self.recognises, texts[:40])) else []

    def recognises(self, location: str) -> bool:
        """A YOLO row with a confidence has six columns too, but its last four are never pixels."""
        row = layout.first_line(location).split()
        in_pixels = len(row) == 6 and any(
            re.fullmatch(rb"([1-9]\d+|[5-9])(\.\d*)?", value) for value in row[2:]
        )
        return in_pixels or bool(_RESULT_PREFIX.match(files.stem(location)))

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
            names.append(files.stem(part)[prefix.end() if prefix else 0 :])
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
        )


def _voc_rows(text: str) -> tuple[list[str], Floats]:
    rows = [line.strip().rsplit(maxsplit=5) for line in text.splitlines()]
    for number, row in enumerate(rows, 1):
        if 0 < len(row) < 6:
            raise InputError(f"line {number} is not `image score xmin ymin xmax ymax`")
    return [row[0] for row in rows if row], np.array([row[1:] for row in rows if row], np.float64).reshape(
        -1, 5
    )
