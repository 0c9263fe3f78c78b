"""Any dataset, opened by listing its files and read a chunk at a time."""

from __future__ import annotations

import logging
import posixpath
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace

import numpy as np

from ctxdask import files
from ctxdask.errors import InputError
from ctxdask.formats import coco, labelme_json, labelme_xml, layout, recognition, voc, yolo
from ctxdask.formats.class_file import ClassFile, load_classes
from ctxdask.formats.layout import Folders, Listing
from ctxdask.formats.photographs import SUFFIXES, without_suffix
from ctxdask.formats.reading import Entry, Picture, Reading, assemble, read_each
from ctxdask.formats.vocabulary import Vocabulary, declare
from ctxdask.scenes import Scenes

log = logging.getLogger(__name__)

FORMATS = ("coco", "labelme", "labelme-json", "voc", "yolo", "photographs")


def _bare_picture(entry: Entry) -> Picture:
    return Picture(entry.name, [], *layout.find_photograph(entry, ""))


_READ_PICTURE: dict[str, Callable[[Entry], Picture]] = {
    "labelme": labelme_xml.read_picture,
    "labelme-json": labelme_json.read_picture,
    "voc": voc.read_picture,
    "photographs": _bare_picture,
}


@dataclass(frozen=True, eq=False)
class Source:
    """A dataset, or a chunk of one. It is small, and can be sent to a worker to be read there."""

    format: str
    listing: Listing
    legend: yolo.Legend = field(default_factory=yolo.Legend)

    @property
    def classes(self) -> tuple[str, ...]:
        """The declared names; none where they are only found by reading."""
        return tuple(declare((self.legend.names or {}).items()))

    @property
    def annotated(self) -> bool:
        return self.format != "photographs"

    @property
    def locations(self) -> list[str]:
        """The files that reading depends on."""
        return [
            location for entry in self.listing for location in (entry.location, entry.photograph) if location
        ]

    def chunks(self, size: int) -> Iterator[Source]:
        """Pieces of at most `size` files, in order of name. A COCO file is one piece."""
        for start in range(0, len(self.listing), size):
            yield replace(self, listing=self.listing[start : start + size])

    def read(self, skip_bad: bool = False) -> Reading:
        entries = list(self.listing)
        if self.format == "coco":
            return coco.read_instances(entries[0].location)
        return read_each(entries, self._read_entries, skip_bad)

    def _read_entries(self, entries: Sequence[Entry]) -> Reading:
        # Only the failure of a lone file reaches the user, so the first file is the one to name.
        location = entries[0].location if entries else "no files"
        with files.naming(location) if location or len(entries) > 1 else nullcontext():
            if self.format == "yolo":
                return yolo.read_labels(self.listing.root, entries, self.legend)
            pictures = files.map_near(_READ_PICTURE[self.format], entries, self.listing.root)
            return assemble(pictures, Vocabulary(free_text=self.format == "labelme"))

    def read_all(self, skip_bad: bool = False) -> Reading:
        return Reading.join([chunk.read(skip_bad) for chunk in self.chunks(2000)])


def open_dataset(location: files.Location, *, format: str | None = None) -> Source:
    """List a dataset's files and recognise their format, which `format` settles when in doubt."""
    if format is not None and format not in FORMATS:
        raise InputError(f"there is no format `{format}`; choose from {', '.join(FORMATS)}")
    path = files.absolute(location)
    if files.is_folder(path):
        return _open_folder(path, format)
    if files.is_file(path):
        return _open_file(path, format)
    raise InputError(f"{path}: no such file or folder")


def _open_folder(root: str, format: str | None, legend: yolo.Legend | None = None) -> Source:
    found = layout.scan(root)
    seen = {} if format == "photographs" else recognition.candidates(root, found, format)
    if len(seen) > 1:
        raise InputError(f"{root} holds {' and '.join(sorted(seen))} files; choose with --format")
    if not seen and found["photograph"]:
        return Source("photographs", Listing.of_photographs(root, found["photograph"]))
    if not any(seen.values()):
        wanted = f"{format} files" if format else "COCO, LabelMe, Pascal VOC or YOLO files, nor photographs"
        raise InputError(f"{root}: found no {wanted}")
    [(format, folders)] = seen.items()
    if format == "coco":
        if len(listed := layout.paths(folders)) > 1:
            raise InputError(f"{root} holds several COCO files ({', '.join(listed[:5])}); name one of them")
        return _open_file(f"{root}/{listed[0]}", format)
    return _of_files(root, folders, found["photograph"], format, legend)


def _of_files(
    root: str, folders: Folders, inside: Folders, format: str, legend: yolo.Legend | None = None
) -> Source:
    if format != "yolo":
        return Source(format, Listing.of_annotations(root, folders, layout.photographs_by_name(root, inside)))
    # Every photograph is an image here, so plots and previews outside an `images` tree must not count.
    photographs = layout.photographs_by_name(root, layout.under(inside, "images"))
    listing = Listing.of_annotations(root, folders, photographs, keep_unannotated=True)
    return Source(format, listing, legend or yolo.find_legend(_legend_folders(root, next(iter(folders)))))


def _legend_folders(root: str, first_labels: str) -> list[str]:
    """From the dataset's folder down to its labels, then up to where a `labels` tree starts."""
    parts = first_labels.split("/")[:-1]
    folders = ["/".join([root, *parts[:depth]]) for depth in range(len(parts) + 1)]
    above = [posixpath.dirname(root), posixpath.dirname(posixpath.dirname(root))]
    names = [posixpath.basename(folder).lower() for folder in (root, above[0])]
    if "labels" in names:
        return folders + above
    return folders + above[:1] if names[0] in ("train", "val", "valid", "test") else folders


def _open_file(path: str, format: str | None) -> Source:
    folder, name = posixpath.split(path)
    suffix = files.suffix(name)
    if suffix in (".yaml", ".yml"):
        legend = yolo.read_legend(path)
        return _open_folder(yolo.dataset_folder(path), "yolo", legend if legend.names else None)
    if suffix == ".txt" and (format == "voc" or "imagesets" in folder.lower().split("/")[-2:]):
        return _open_split(path)
    if suffix == ".txt" and files.suffix(recognition.first_line(path).decode(errors="replace")) in SUFFIXES:
        return _open_list(path)
    if suffix in SUFFIXES:
        return Source("photographs", Listing.of_photographs(folder, {"": [name]}))
    format = format or _format_of_file(path)
    if format == "coco":
        return Source(format, Listing.of(folder, [name], [name], [""], False))
    with files.naming(folder):
        places = [
            place
            for place in (folder, *layout.mirrors(folder, layout.PHOTOGRAPH_FOLDERS))
            if files.is_folder(place)
        ]
        photographs = {
            files.stem(name): f"{place}/{other}"
            for place in reversed(places)
            for other in files.children(place)[1]
            if without_suffix(other) == files.stem(name)
        }
    listing = replace(Listing.of_annotations(folder, {"": [name]}, photographs), any_photographs=True)
    return Source(
        format, listing, yolo.find_legend(_legend_folders(folder, "")) if format == "yolo" else yolo.Legend()
    )


def _format_of_file(path: str) -> str:
    suffix = files.suffix(path)
    if suffix == ".txt":
        return "yolo"
    if suffix == ".xml":
        return "voc" if recognition.xml_format(path) == "voc" else "labelme"
    format = recognition.json_format(path) or ("coco" if suffix == ".json" else None)
    if format == "coco-results":
        raise InputError(f"{path} is a list of detections, not a dataset; give it as --detections")
    if format is None:
        raise InputError(
            f"{path} is not a COCO, LabelMe, Pascal VOC or YOLO file; an archive must be unpacked"
        )
    return format


def _open_split(path: str) -> Source:
    places = (
        files.beside(path, up + name)
        for up in ("../../", "../", "")
        for name in ("Annotations", "annotations")
    )
    folder = next(filter(files.is_folder, places), None)
    if folder is None:
        raise InputError(f"{path} lists images, but there is no Annotations folder above it")
    names = sorted({without_suffix(line).removesuffix(".xml") for line in voc.read_split(path)})
    if not names:
        raise InputError(f"{path} lists no images")
    photographs = layout.photographs_by_name(folder, {})
    found = [photographs.get(name, "") for name in names]
    return Source(
        "voc", Listing.of(folder, names, [f"{name}.xml" for name in names], found, bool(photographs))
    )


def _open_list(path: str) -> Source:
    """Darknet's `train.txt`: paths of photographs, often those of another machine."""
    whole = _open_folder(posixpath.dirname(path), "yolo")
    place = {name: index for index, name in enumerate(whole.listing.names.tolist())}
    chosen = set()
    for line in voc.read_split(path):
        parts = layout.image_name(line).split("/")
        name = next(
            filter(place.__contains__, ("/".join(parts[start:]) for start in range(len(parts)))), None
        )
        if name is None:
            raise InputError(f"{path} lists {line}, which has no labels and no photograph in that folder")
        chosen.add(place[name])
    return replace(whole, listing=whole.listing[np.array(sorted(chosen))])


def read_dataset(
    location: files.Location,
    classes: ClassFile | files.Location | None = None,
    *,
    format: str | None = None,
    skip_bad: bool = False,
) -> Scenes:
    """A whole dataset, in this process. Without `classes`, its own names are the classes."""
    reading = read_reported(location, format, skip_bad)
    return choose_classes(classes, reading.vocabulary).apply(reading.scenes)


def read_reported(location: files.Location, format: str | None = None, skip_bad: bool = False) -> Reading:
    reading = open_dataset(location, format=format).read_all(skip_bad)
    for line in reading.skipped:
        log.warning("Skipped %s", line)
    for note, count in reading.notes.items():
        log.warning("%s %s", f"{count:,}", note)
    return reading


def choose_classes(given: ClassFile | files.Location | None, vocabulary: Vocabulary) -> ClassFile:
    if given is None:
        return vocabulary.class_file()
    return given if isinstance(given, ClassFile) else load_classes(given)
