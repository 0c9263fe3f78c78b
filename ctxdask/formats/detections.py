"""Matching a detector's output to a dataset's images and classes.

A `Survey` of the whole file settles what its ids mean. Its rows can then be handled a few at a time.
"""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ctxdask import files, masks
from ctxdask.arrays import Ints
from ctxdask.errors import InputError, some
from ctxdask.formats import class_ids, limits, named_splits, polygons
from ctxdask.formats.class_file import ClassFile
from ctxdask.formats.datasets import read_detections, read_whole
from ctxdask.formats.detection_files import DetectionFile, FileKeys, Survey, sizes_of
from ctxdask.formats.image_ids import ask_here, choose_rule
from ctxdask.formats.voc_results import the_right_way
from ctxdask.formats.vocabulary import Vocabulary
from ctxdask.scenes import Candidates, Detections, Images, Masks, Scenes
from ctxdask.tables import Ragged, Table

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Placed(Table):
    """Rows whose `image` is a place among some images, and whose `category` is one in the `Survey`."""

    file: DetectionFile
    source_row: Ints

    @staticmethod
    def of(file: DetectionFile, places: Ints, first: int = 0) -> Placed:
        """Those of a piece, after `first` others, whose image keys have `places`."""
        image = places[file.image]
        placed = Placed(replace(file.without_keys(), image=image), first + np.arange(len(file)))
        return placed if (image >= 0).all() else placed[image >= 0]

    def of_rows(self, source_row: Ints) -> DetectionFile:
        """Some of these rows, which must be in the order of the input."""
        return self.file[np.searchsorted(self.source_row, source_row)]


@dataclass(frozen=True, eq=False)
class Meanings:
    """What each of a file's class ids stands for."""

    names: tuple[str, ...]
    labels: Ints
    """-1 for a name that is no class."""
    numbering: class_ids.Numbering
    """The ids that the file gives the classes; empty if it has none."""
    yolo_numbers: dict[str, int]
    note: str

    @staticmethod
    def of(
        survey: Survey,
        vocabulary: Vocabulary,
        classes: ClassFile,
        hits: class_ids.Hits,
        keyed: bool,
        warnings: list[str],
    ) -> Meanings:
        """`hits` show what the ids mean. `keyed` says that the dataset has COCO ids."""
        keys = survey.categories
        numbering, note = class_ids.choose_numbering(keys, vocabulary, classes, hits, keyed)
        names = class_ids.category_names(keys, numbering, vocabulary, classes)
        class_ids.check_class_ids(names, classes, hits)
        labels = _labels(survey.by_category, names, vocabulary, classes, warnings)
        with_ids = keys.kind == "id" and not any(keys.names) and any(str(id).isdecimal() for id in keys.ids)
        numbers = class_ids.yolo_numbers(keys, numbering, vocabulary)
        return Meanings(tuple(names), labels, numbering if with_ids else {}, numbers, note)


def find_hits(scenes: Scenes, file: DetectionFile, categories: FileKeys) -> class_ids.Hits:
    """Of the `Placed` rows of some scenes."""
    if categories.kind not in ("id", "position"):
        return np.empty(0, np.int64), []
    file = file.in_pixels(scenes.images)
    return class_ids.find_hits(scenes, file.image, file.xywh, file.score, file.category)


def detections_of(images: Images, placed: Placed, labels: Ints, largest: float) -> Ragged[Detections]:
    """The detections of some images, from all their rows. `largest` is that of the `Survey`."""
    if not (known := labels[placed.file.category] >= 0).all():
        placed = placed[known]
    placed = placed.sorted_by(placed.file.image, placed.source_row)
    file, fractions = placed.file, images.in_fractions
    counts = np.bincount(file.image, minlength=len(images))
    limits.check(counts.max(initial=0), limits.OBJECTS_AN_IMAGE, "detections in an image")
    unscalable = (counts > 0) & (~images.sized & ~fractions if file.fractions else fractions & (largest > 2))
    if unscalable.any():
        raise InputError(
            f"the size of image {images.name[unscalable.argmax()]} is unknown, and one side gives pixels "
            "and the other fractions; put the photographs with the dataset"
        )
    xyxy = file.xyxy * np.tile(sizes_of(images), 2)[file.image] if file.fractions else file.xyxy
    candidates = Candidates.of(labels[file.category], file.score, data=file.data)
    runs = _masks(file.in_pixels(images), images)
    return Ragged.from_counts(
        Detections.of(xyxy, candidates, source_row=placed.source_row, masks=runs), counts
    )


def _masks(file: DetectionFile, images: Images) -> Masks:
    if not len(file.masks.rows) and not len(file.outlines.rows):
        return file.masks
    image, outlines = file.image, file.outlines
    size, sized = sizes_of(images)[image], images.sized[image]
    if (outside := sized & (masks.bounding_boxes(file.masks)[:, 2:] > size).any(axis=1)).any():
        raise InputError(f"a mask is larger than its image, {images.name[image[outside][0]]}")
    limits.check_runs(np.bincount(image, file.masks.counts).max())
    # The frame of an image of unknown size is its annotations' extent, which must not cut a detection.
    extent = np.ceil(polygons.extents(outlines)[:, 2:]).clip(1)
    width, height = np.where(sized[:, None], size, extent).astype(size.dtype).T
    filled = polygons.fill(outlines, image, width, np.where(images.in_fractions[image], 0, height))
    owners = np.concatenate([file.masks.owner, filled.owner])
    return Ragged.from_owners(np.concatenate([file.masks.rows, filled.rows]), owners, len(file))


def _labels(
    counts: Ints, names: Sequence[str], vocabulary: Vocabulary, classes: ClassFile, warnings: list[str]
) -> Ints:
    position: dict[str | None, int] = {name: index for index, name in enumerate(classes.names)}
    labels = np.array([position.get(classes.find(name), -1) for name in names], np.int32)
    unmatched = [name for name, lost in zip(names, (labels < 0) & (counts > 0), strict=True) if lost]
    if unmatched and not (labels >= 0).any() and not any(map(vocabulary.class_file().find, unmatched)):
        raise InputError(f"none of its classes ({some(unmatched)}) is one of {some(classes.names)}")
    if unmatched:
        warnings.append(f"{counts[labels < 0].sum():,} detections are of other classes: {some(unmatched)}")
    return labels


def count_empty(found: Ragged[Detections]) -> int:
    x0, y0, x1, y1 = found.rows.xyxy.T
    return int(np.count_nonzero((x1 <= x0) | (y1 <= y0)))


def closing_warnings(empty: int, covered: int, chosen: int) -> list[str]:
    """From the counts of empty boxes, of images with detections, and of those that the file is for."""
    boxes = [f"{empty:,} detections have no width or no height; they are kept as empty boxes"] * (empty > 0)
    return boxes + [f"Only {covered:,} of the {chosen:,} images have detections"] * (covered < 0.6 * chosen)


def attach(scenes: Scenes, placed: Scenes) -> Scenes:
    """`scenes` with the detections that `placed` has for the same images."""
    return replace(scenes, detections=placed.with_classes(scenes.classes).detections)


def read_scenes(
    dataset: files.Location,
    detections: files.Location,
    classes: ClassFile | files.Location | None = None,
    *,
    split: str | None = None,
) -> Scenes:
    """Read a whole dataset with a detector's output, in this process.

    Args:
        dataset: A file or folder of annotations, or of photographs; a path or an fsspec URL.
        detections: The detector's results, or a dataset whose objects have scores.
        classes: A class file, or `thesis`. By default, the dataset's own names are the classes.
        split: The split to read, such as `val`. By default, those that the detections cover.
    """
    scenes, vocabulary, class_file = read_whole(dataset, classes)
    file, images = read_detections(detections, keypoints=vocabulary.keypoints), scenes.images
    if file.either_way:
        file = the_right_way(file, images, (class_file, vocabulary.class_file()))
    survey = Survey.of(file)
    warnings = [f"Skipped {line}" for line in survey.skipped]
    with files.naming(file.location):
        keys, counts = file.image_keys(), named_splits.counted(images.split)
        rule, names = choose_rule(ask_here(keys, images), keys.kind, counts, split, warnings)
        placed, chosen = Placed.of(file, rule.look_up(keys, images)), named_splits.within(images.split, names)
        hits = find_hits(scenes, placed.file, survey.categories)
        meanings = Meanings.of(survey, vocabulary, class_file, hits, bool(images.keyed.any()), warnings)
        found = detections_of(scenes.images, placed, meanings.labels, survey.largest)
    warnings += closing_warnings(count_empty(found), int(np.count_nonzero(found.counts)), int(chosen.sum()))
    for warning in warnings:
        log.warning("%s", warning)
    scenes = replace(scenes, detections=found).framed_by_detections()
    return scenes if chosen.all() else scenes[chosen]
