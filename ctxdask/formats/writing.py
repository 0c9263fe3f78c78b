"""What the exporters share: their input, and file names that stay inside the output folder."""

from __future__ import annotations

import io
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec
import numpy as np

from ctxdask import files
from ctxdask.arrays import Bools, Floats
from ctxdask.errors import InputError
from ctxdask.formats.photographs import photograph_bytes
from ctxdask.formats.vocabulary import Id
from ctxdask.labelled import moved_or
from ctxdask.named_columns import Data, merged, take
from ctxdask.scenes import MOVED, Annotations, Images, Scenes
from ctxdask.splits import stable_hash
from ctxdask.tables import Ragged

_PLAIN = re.compile(r"(?!(?i:con|prn|aux|nul|com|lpt))[\w-]{1,180}", re.ASCII)


@dataclass(frozen=True, eq=False)
class ExportBatch:
    images: Images
    objects: Ragged[Annotations]
    scores: Floats | None = None
    """One for each object, if they are detections."""
    data: Data = field(default_factory=dict)
    """Their further named columns."""

    @staticmethod
    def of_annotations(scenes: Scenes) -> ExportBatch:
        return ExportBatch(scenes.images, scenes.annotations)

    @staticmethod
    def of_detections(scenes: Scenes, score: Floats, keep: Bools, results: Data | None = None) -> ExportBatch:
        """An object for each candidate in `keep`. `results` are a setting's further columns."""
        candidates = scenes.candidates.where(keep)
        found = scenes.detections.rows[scenes.detections.rows.candidates.owner[keep]]
        places = np.arange(len(found)) - candidates.offsets[candidates.owner]
        results = take(results or {}, keep)
        xyxy = moved_or(found.xyxy, results)
        results.pop(MOVED, None)
        objects = Annotations.of(candidates.rows.label, xyxy, id=places, masks=found.masks)
        # Through text, so that a float32 of 0.1 is not written as 0.10000000149.
        scores = score[keep].astype(str).astype(np.float64)
        return ExportBatch(
            scenes.images,
            Ragged(objects, candidates.offsets),
            scores,
            merged(results, candidates.rows.data),
        )

    def without_masks(self) -> ExportBatch:
        plain = Annotations.of(0, self.objects.rows.xyxy)
        return replace(self, objects=self.objects.with_columns(masks=plain.masks, outlines=plain.outlines))

    def without_scores(self) -> ExportBatch:
        return ExportBatch(self.images, self.objects)

    def rows_of(self, image: int) -> range:
        return range(*self.objects.offsets[image : image + 2].tolist())


@dataclass(frozen=True, eq=False)
class ExportJob:
    batches: Callable[[], Iterator[ExportBatch]]
    """Gives the same batches each time it is called."""
    class_ids: dict[str, Id]
    """In the order of the labels."""
    folder: Path
    """A new folder to write into."""
    photographs: bool = False
    notes: Counter[str] = field(default_factory=Counter)
    """What the format could not hold, with how often."""
    _taken: set[str] = field(default_factory=set)
    _folders: set[str] = field(default_factory=set)

    def write(self, relative: str, content: bytes) -> None:
        """Unbuffered, which halves the cost of a hundred thousand small files."""
        if (folder := relative.rpartition("/")[0]) not in self._folders:
            (self.folder / folder).mkdir(parents=True, exist_ok=True)
            self._folders.add(folder)
        with io.FileIO(f"{self.folder}/{relative}", "w") as file:
            while content:
                content = content[file.write(content) :]

    def path_for(self, name: str) -> str:
        """An image's name as a relative path that every file system takes, and that no other image has."""
        path = "/".join(_safe(part) for part in name.split("/")[-16:] if part not in ("", ".")) or "_"
        if path.casefold() in self._taken:
            path += f"-{stable_hash([name])[0]:016x}"
        self._taken.add(path.casefold())
        return path

    def photograph_name(self, images: Images, image: int, path: str, folder: str) -> str:
        """What the annotation at `path` calls its photograph, which is copied to `folder` on request."""
        written, location = posixpath.basename(images.file_name[image]), images.photograph[image]
        if not (self.photographs and location):
            return str(written)
        name = path + photograph_suffix(images, image)
        with files.naming(location):
            self.write(f"{folder}/{name}", photograph_bytes(location))
        return posixpath.basename(name)


def photograph_suffix(images: Images, image: int) -> str:
    name = images.file_name[image]
    return "." + _safe(files.suffix(name)[1:9] or "jpg") if name else ".jpg"


def file_name_for(name: str) -> str:
    """A name for a file, from which `urllib.parse.unquote` gets the text back."""
    return re.sub(r'^\.|[%/<>:"\\|?*\x00-\x1f]', lambda found: f"%{ord(found[0]):02X}", name)


def _safe(part: str) -> str:
    """Windows is the strictest. A leading dot goes too: it climbs out of a folder, or hides the file."""
    if _PLAIN.fullmatch(part):
        return part
    part = re.sub(r'^\.|[<>:"\\|?*\x00-\x1f]|[. ]$', "_", part).encode()[:180].decode(errors="ignore")
    return re.sub(r"(?i)^(con|prn|aux|nul|com\d|lpt\d)(?=\.|$)", r"\1_", part)


def require_pixels(batch: ExportBatch) -> None:
    images = batch.images
    fractions = images.in_fractions & (batch.objects.counts > 0)
    if fractions.any():
        raise InputError(
            f"the size of image {images.name[fractions.argmax()]} is unknown, so its fractions cannot become "
            "pixels; ingest the labels together with their photographs, or export to yolo"
        )


def decimal(value: float, places: int = 6) -> str:
    text = f"{value:.{places}f}".rstrip("0").rstrip(".")
    return "0" if text == "-0" else text


def decimal_rows(values: Floats, places: int) -> list[str]:
    """Each row's `decimal`s, parted by spaces. JSON's encoder writes them ten times as fast."""
    text = msgspec.json.encode((np.round(values, places) + 0.0).tolist()).decode()
    rows = text.replace(".0,", ",").replace(".0]", "]")[2:-2].replace(",", " ").split("] [")[: len(values)]
    if "e" in text:
        for at in (at for at, row in enumerate(rows) if "e" in row):
            rows[at] = " ".join(decimal(value, places) for value in values[at].tolist())
    return rows
