"""Matching a detector's output to a dataset's images and classes."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ctxdask import files, masks
from ctxdask.arrays import Bools, Floats, Ints
from ctxdask.errors import InputError, some
from ctxdask.formats import class_ids, coco_rows, limits, polygons
from ctxdask.formats.class_file import ClassFile
from ctxdask.formats.datasets import read_detections, read_whole
from ctxdask.formats.detection_files import DetectionFile, FileKeys
from ctxdask.formats.image_ids import image_places
from ctxdask.formats.reading import in_fractions
from ctxdask.formats.voc_results import the_right_way
from ctxdask.formats.vocabulary import Id, Vocabulary
from ctxdask.scenes import Candidates, Detections, Images, Outlines, Scenes
from ctxdask.tables import Ragged

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Placed:
    scenes: Scenes
    """The dataset's images in their order, with detections and no annotations. Index it for a shard."""
    file: DetectionFile
    """The input in COCO's terms: pixels, and the dataset's ids where it had no COCO ids of its own."""
    warnings: tuple[str, ...]
    chosen: Bools
    """The images of the splits that the detections are for."""
    numbering: class_ids.Numbering
    """The ids that the file gives the classes; empty if it has none."""
    note: str = ""


def place(
    file: DetectionFile,
    images: Images,
    vocabulary: Vocabulary,
    classes: ClassFile,
    sample: Callable[[Ints], tuple[int, Scenes]] | None = None,
    split: str | None = None,
) -> Placed:
    """Give each detection its image and class. `images` and `vocabulary` are those of the whole dataset.

    `sample` is given the images that have detections. It returns the place of a stretch of images that has
    many of them, and their scenes with `classes` applied. Their annotations show what the class ids mean.
    """
    warnings = [f"Skipped {line}" for line in file.skipped]
    with files.naming(file.location):
        if file.either_way:
            file = the_right_way(file, images, (classes, vocabulary.class_file()))
        places, chosen = image_places(file, images, split, warnings)
        image, hits = places[file.image], _hits(file, images, places, sample)
        keys, keyed = file.categories, bool(images.keyed.any())
        numbering, note = class_ids.choose_numbering(keys, vocabulary, classes, hits, keyed)
        names = class_ids.category_names(keys, numbering, vocabulary, classes)
        class_ids.check_class_ids(names, classes, hits)
        label = _labels(file, names, vocabulary, classes, warnings)[file.category]
        source_row = np.flatnonzero((image >= 0) & (label >= 0))
        found = file if len(source_row) == len(file) else file[source_row]
        image, label = image[source_row], label[source_row]
        limits.check(np.bincount(image).max(initial=0), limits.OBJECTS_AN_IMAGE, "detections in an image")
        detections = _detections(found, images, image)
    if empty := int((found.xywh[:, 2:] <= 0).any(axis=1).sum()):
        warnings.append(f"{empty:,} detections have no width or no height; they are kept as empty boxes")
    candidates = Ragged(Candidates.of(label, found.score, data=found.data), np.arange(len(found) + 1))
    detections = replace(detections, source_row=source_row, candidates=candidates)
    by_image = Ragged.from_owners(detections, image, len(images))
    if (covered := np.count_nonzero(by_image.counts)) < 0.6 * chosen.sum():
        warnings.append(f"Only {covered:,} of the {chosen.sum():,} images have detections")
    scenes = Scenes.of(classes.names, images, None, by_image)
    with_ids = keys.kind == "id" and not any(keys.names) and any(str(id).isdecimal() for id in keys.ids)
    file = replace(
        file,
        yolo_numbers=class_ids.yolo_numbers(keys, numbering, vocabulary),
        image_names=tuple(images.name[at] if at >= 0 else "" for at in places.tolist()),
        class_names=tuple(names),
    )
    if not file.coco_ids:
        file = _in_coco_terms(file, images, places, vocabulary.ids_of(names, classes))
    return Placed(scenes, file, tuple(warnings), chosen, numbering if with_ids else {}, note)


def _hits(
    file: DetectionFile, images: Images, places: Ints, sample: Callable[[Ints], tuple[int, Scenes]] | None
) -> class_ids.Hits:
    if sample is None or file.categories.kind not in ("id", "position"):
        return np.empty(0, np.int64), []
    first, scenes = sample(places[places >= 0])
    image = places[file.image] - first
    rows = np.flatnonzero((places[file.image] >= 0) & (image >= 0) & (image < len(scenes)))
    xyxy = file.xyxy[rows]
    if file.fractions:
        xyxy *= np.tile(np.stack([images.width, images.height], axis=1)[image[rows] + first], 2)
    return class_ids.find_hits(scenes, image[rows], xyxy, file.score[rows], file.category[rows])


def _in_coco_terms(
    file: DetectionFile, images: Images, places: Ints, category_ids: list[Id]
) -> DetectionFile:
    ours = coco_rows.typed_ids(images.id, images.numeric_id)
    image_ids = [id if at < 0 else ours[at] for id, at in zip(file.images.ids, places.tolist(), strict=True)]
    xywh, outlines = file.xywh, file.outlines
    if file.fractions:
        size = np.ones((len(places), 2))
        size[places >= 0] = np.stack([images.width, images.height], axis=1)[places[places >= 0]]
        xywh, outlines = xywh * np.tile(size, 2)[file.image], _scaled(outlines, size[file.image])
    return replace(
        file,
        images=FileKeys(tuple(image_ids), "id"),
        categories=FileKeys(tuple(category_ids), "id"),
        xywh=xywh,
        outlines=outlines,
        fractions=False,
    )


def _scaled(outlines: Outlines, size: Floats | Ints) -> Outlines:
    scale: Floats = np.column_stack([size, np.ones(len(size))])
    return Ragged(outlines.rows * scale[outlines.owner], outlines.offsets)


def attach(scenes: Scenes, placed: Scenes) -> Scenes:
    """`scenes` with the detections that `placed` has for its images, which it must hold."""
    if not np.array_equal(scenes.images.name, placed.images.name):
        position = {name: index for index, name in enumerate(placed.images.name.tolist())}
        placed = placed[np.array([position[name] for name in scenes.images.name.tolist()], np.int64)]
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
    placed = place(
        read_detections(detections, keypoints=vocabulary.keypoints),
        scenes.images,
        vocabulary,
        class_file,
        lambda _: (0, scenes),
        split,
    )
    for warning in placed.warnings:
        log.warning("%s", warning)
    scenes = attach(scenes, placed.scenes).framed_by_detections()
    return scenes if placed.chosen.all() else scenes[placed.chosen]


def _detections(file: DetectionFile, images: Images, image: Ints) -> Detections:
    size = np.stack([images.width, images.height], axis=1)[image]
    sized = images.sized[image]
    fractions = in_fractions(images)[image]
    xyxy = file.xyxy
    outlines = file.outlines
    if file.fractions:
        unscalable = ~sized & ~fractions
        xyxy *= np.tile(size, 2)
        outlines = _scaled(outlines, size)
    else:
        unscalable = fractions & (xyxy.max(initial=0) > 2)
    if unscalable.any():
        raise InputError(
            f"the size of image {images.name[image[unscalable][0]]} is unknown, and one side gives pixels "
            "and the other fractions; put the photographs with the dataset"
        )
    # The frame of an image of unknown size is its annotations' extent, which must not cut a detection.
    frame = np.where(sized[:, None], size, np.ceil(polygons.extents(outlines)[:, 2:]).clip(1)).astype(
        size.dtype
    )
    filled = polygons.fill(outlines, image, frame[:, 0], np.where(fractions, 0, frame[:, 1]))
    owners = np.concatenate([file.masks.owner, filled.owner])
    runs = Ragged.from_owners(np.concatenate([file.masks.rows, filled.rows]), owners, len(file))
    boxes = masks.bounding_boxes(file.masks)
    if (outside := sized & (boxes[:, 2:] > size).any(axis=1)).any():
        raise InputError(f"a mask is larger than its image, {images.name[image[outside][0]]}")
    return Detections.of(xyxy, Candidates.of(0, file.score), masks=runs)


def _labels(
    file: DetectionFile, names: Sequence[str], vocabulary: Vocabulary, classes: ClassFile, warnings: list[str]
) -> Ints:
    position: dict[str | None, int] = {name: index for index, name in enumerate(classes.names)}
    labels = np.array([position.get(classes.find(name), -1) for name in names], np.int32)
    counts = np.bincount(file.category, minlength=len(names))
    unmatched = [name for name, lost in zip(names, (labels < 0) & (counts > 0), strict=True) if lost]
    if unmatched and not (labels >= 0).any() and not any(map(vocabulary.class_file().find, unmatched)):
        raise InputError(f"none of its classes ({some(unmatched)}) is one of {some(classes.names)}")
    if unmatched:
        warnings.append(f"{counts[labels < 0].sum():,} detections are of other classes: {some(unmatched)}")
    return labels
