"""Opening any dataset or detection file: recognising its format, reading it, and reporting on it."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from ctxdask import files
from ctxdask.errors import InputError, some
from ctxdask.files import Spread
from ctxdask.formats import browse, named_splits
from ctxdask.formats.base import DatasetFiles, Format, Results, WholeResults
from ctxdask.formats.class_file import ANY_CLASS, ClassFile, load_classes
from ctxdask.formats.detection_files import DetectionFile, Survey
from ctxdask.formats.layout import FileTree
from ctxdask.formats.reading import ParsedScenes
from ctxdask.formats.registry import format_names, formats, get_format
from ctxdask.formats.vocabulary import Vocabulary
from ctxdask.scenes import Scenes

log = logging.getLogger(__name__)

_FILES_A_PIECE = 4096


def open_dataset(location: files.Location, *, format: str | None = None) -> DatasetFiles:
    """List a dataset's files and recognise their format, which `format` settles when in doubt."""
    given, path = None if format is None else get_format(format, "dataset"), files.absolute(location)
    if files.is_file(path):
        return (given or _format_of_file(path)).open_file(path)
    if not files.is_folder(path):
        raise InputError(f"{path}: no such file or folder")
    tree = FileTree.scan(path)
    if given:
        return given.open_folder(tree, given.candidates(tree))
    found = {one: one.candidates(tree) for one in formats("dataset")}
    asked = (one for one in found if not one.last_resort)
    seen = [one for one in asked if any(map(one.recognises, tree.sample(found[one])))]
    if len(seen) > 1:
        raise InputError(
            f"{path} holds {' and '.join(sorted(one.name for one in seen))} files; choose with --format"
        )
    chosen = seen[0] if seen else next((one for one in found if one.presumes(tree, found[one])), None)
    if chosen is None:
        raise InputError(f"{path}: found no files of a known format ({_known()})")
    return chosen.open_folder(tree, found[chosen])


def _known() -> str:
    return ", ".join(format_names("dataset"))


def _format_of_file(path: str) -> Format:
    known = formats()
    suffixed = [one for one in known if files.suffix(path) in one.suffixes]
    # JSON is often saved under another suffix, or none.
    asked = suffixed or [one for one in known if ".json" in one.suffixes]
    found = [one for one in known if one.lists_images(path)] or [one for one in asked if one.recognises(path)]
    if not (found := found or suffixed):
        raise InputError(f"{path} is in no known format ({_known()}); an archive must be unpacked")
    if found[0].name not in format_names("dataset"):
        raise InputError(f"{path} is a list of detections, not a dataset; give it as --detections")
    return found[0]


def open_detections(
    location: files.Location, skip_bad: bool, keypoints: int, spread: Spread | None = None
) -> Sequence[Results]:
    """A detector's results, or any dataset whose objects have scores. `keypoints` are the `Vocabulary`'s."""
    path = files.absolute(location)
    with files.naming(path):
        inside = browse.children(path)[1] if files.is_folder(path) else []
    listed = [path] if files.is_file(path) else [f"{path}/{name}" for name in inside]
    for format in formats("results"):
        if parts := format.result_files(path, listed):
            return format.open_results(path, parts, skip_bad, spread)
    dataset = open_dataset(path)
    whole = spread is None or dataset.format.one_file or not len(dataset.listing)
    chunks = [dataset] if whole else dataset.chunks(_FILES_A_PIECE)
    return [
        WholeResults(partial(dataset.format.read_scored, path, one, skip_bad, keypoints), one)
        for one in chunks
    ]


def read_detections(location: files.Location, *, skip_bad: bool = False, keypoints: int = 0) -> DetectionFile:
    """All of `open_detections`, as it is written, in this process."""
    file = open_detections(location, skip_bad, keypoints)[0](False, {})
    Survey.join([Survey.of(file)])
    return file


def read_dataset(
    location: files.Location,
    classes: ClassFile | files.Location | None = None,
    *,
    format: str | None = None,
    skip_bad: bool = False,
    split: str | None = None,
) -> Scenes:
    """Read a whole dataset in this process.

    Args:
        location: A file or folder of annotations, or of photographs; a path or an fsspec URL.
        classes: A class file, or `thesis`. By default, the dataset's own names are the classes.
        format: The format's name, for a folder that holds several. By default it is recognised.
        skip_bad: Report files that cannot be read and go on, where the default is to raise `InputError`.
        split: The split to read, such as `val`. By default, all.
    """
    scenes = read_whole(location, classes, format, skip_bad)[0]
    if split is None:
        return scenes
    names = named_splits.asked_for(split, named_splits.counted(scenes.images.split))
    return scenes[named_splits.within(scenes.images.split, names)]


def read_whole(
    location: files.Location,
    classes: ClassFile | files.Location | None,
    format: str | None = None,
    skip_bad: bool = False,
) -> tuple[Scenes, Vocabulary, ClassFile]:
    source = open_dataset(location, format=format)
    if source.listing.warning:
        log.warning("%s", source.listing.warning)
    reading = source.read_all(skip_bad)
    class_file = choose_classes(location, classes, reading.vocabulary, [ReadReport.of(reading)])
    return class_file.apply(reading.scenes), reading.vocabulary, class_file


@dataclass(frozen=True)
class ReadReport:
    """What reading a dataset, or a chunk of one, found. Unlike its `ParsedScenes`, this is small."""

    images: int
    objects: Counter[str]
    """By the dataset's own class names."""
    skipped: Sequence[str] = ()
    notes: dict[str, int] = field(default_factory=dict)

    @staticmethod
    def of(reading: ParsedScenes) -> ReadReport:
        scenes = reading.scenes
        counts = np.bincount(scenes.annotations.rows.label, minlength=len(scenes.classes)).tolist()
        objects = +Counter(dict(zip(scenes.classes, counts, strict=True)) | {ANY_CLASS: 0})
        return ReadReport(len(scenes), objects, reading.skipped, reading.notes)


def choose_classes(
    location: files.Location,
    given: ClassFile | files.Location | None,
    vocabulary: Vocabulary,
    reports: Sequence[ReadReport],
) -> ClassFile:
    """The given classes, or else the dataset's own. Logs all that reading and this choice leave out."""
    skipped = [line for report in reports for line in report.skipped]
    for line in skipped:
        log.warning("Skipped %s", line)
    if skipped:
        log.warning("%s: files skipped: %d", location, len(skipped))
    for note, count in sum((Counter(report.notes) for report in reports), Counter[str]()).items():
        log.warning("%s: %s %s", location, f"{count:,}", note)
    if not any(report.images for report in reports):
        raise InputError(f"{location} holds no image that can be read")
    if given is None:
        return vocabulary.class_file()
    class_file = given if isinstance(given, ClassFile) else load_classes(given)
    objects = sum((report.objects for report in reports), Counter[str]())
    if unmatched := {name: count for name, count in objects.most_common() if class_file.find(name) is None}:
        share = f"{sum(unmatched.values()):,} of {objects.total():,}"
        log.info(
            "%s: %s objects have names that match no class, and are left out: %s",
            location,
            share,
            some(unmatched),
        )
    return class_file
