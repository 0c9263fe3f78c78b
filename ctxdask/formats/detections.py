"""Matching a detector's output to a dataset's images and classes."""

from __future__ import annotations

import logging
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ctxdask import files, masks
from ctxdask.arrays import Ints
from ctxdask.errors import InputError, some
from ctxdask.formats import coco_rows, limits, polygons
from ctxdask.formats.class_file import ClassFile
from ctxdask.formats.datasets import read_detections, read_whole
from ctxdask.formats.detection_files import DetectionFile, FileKeys
from ctxdask.formats.photographs import without_suffix
from ctxdask.formats.reading import in_fractions
from ctxdask.formats.shifts import check_class_ids
from ctxdask.formats.vocabulary import Id, Vocabulary, id_order
from ctxdask.scenes import Candidates, Detections, Images, Scenes
from ctxdask.tables import Ragged

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Placed:
    scenes: Scenes
    """The dataset's images in their order, with detections and no annotations. Index it for a shard."""
    file: DetectionFile
    """The input in COCO's terms: pixels, and the dataset's ids where it had no COCO ids of its own."""
    warnings: tuple[str, ...]


def place(
    file: DetectionFile,
    images: Images,
    vocabulary: Vocabulary,
    classes: ClassFile,
    sample: Scenes | None = None,
) -> Placed:
    """Give each detection its image and class. `images` and `vocabulary` are those of the whole dataset.

    `sample` is some of its annotated images, with `classes` applied. It is used to detect shifted class ids.
    """
    warnings = [f"Skipped {line}" for line in file.skipped]
    with files.naming(file.location):
        places = _image_places(file, images, warnings)
        names = _category_names(file.categories, vocabulary, classes)
        image, label = places[file.image], _labels(file, names, vocabulary, classes, warnings)[file.category]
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
    if (covered := np.count_nonzero(by_image.counts)) < 0.6 * len(images):
        warnings.append(f"Only {covered:,} of the {len(images):,} images have detections")
    scenes = Scenes.of(classes.names, images, None, by_image)
    if sample is not None and file.categories.kind in ("id", "position"):
        with files.naming(file.location):
            check_class_ids(attach(sample, scenes))
    if not file.coco_ids:
        file = _in_coco_terms(file, images, places, vocabulary.ids_of(names, classes))
    return Placed(scenes, file, tuple(warnings))


def _in_coco_terms(
    file: DetectionFile, images: Images, places: Ints, category_ids: list[Id]
) -> DetectionFile:
    ours = coco_rows.typed_ids(images.id, images.numeric_id)
    image_ids = [id if at < 0 else ours[at] for id, at in zip(file.images.ids, places.tolist(), strict=True)]
    xywh = file.xywh
    if file.fractions:
        size = np.ones((len(places), 2))
        size[places >= 0] = np.stack([images.width, images.height], axis=1)[places[places >= 0]]
        xywh = xywh * np.tile(size, 2)[file.image]
    return replace(
        file,
        images=FileKeys(tuple(image_ids), "id"),
        categories=FileKeys(tuple(category_ids), "id"),
        xywh=xywh,
        fractions=False,
    )


def attach(scenes: Scenes, placed: Scenes) -> Scenes:
    """`scenes` with the detections that `placed` has for its images, which it must hold."""
    if not np.array_equal(scenes.images.name, placed.images.name):
        position = {name: index for index, name in enumerate(placed.images.name.tolist())}
        placed = placed[np.array([position[name] for name in scenes.images.name.tolist()], np.int64)]
    return replace(scenes, detections=placed.with_classes(scenes.classes).detections)


def read_scenes(
    dataset: files.Location, detections: files.Location, classes: ClassFile | files.Location | None = None
) -> Scenes:
    """Read a whole dataset with a detector's output, in this process.

    Args:
        dataset: A file or folder of annotations, or of photographs; a path or an fsspec URL.
        detections: The detector's results, or a dataset whose objects have scores.
        classes: A class file, or `thesis`. By default, the dataset's own names are the classes.
    """
    scenes, vocabulary, class_file = read_whole(dataset, classes)
    placed = place(read_detections(detections), scenes.images, vocabulary, class_file, scenes)
    for warning in placed.warnings:
        log.warning("%s", warning)
    return attach(scenes, placed.scenes)


def _detections(file: DetectionFile, images: Images, image: Ints) -> Detections:
    size = np.stack([images.width, images.height], axis=1)[image]
    sized = images.sized[image]
    fractions = in_fractions(images)[image]
    xyxy = np.hstack([file.xywh[:, :2], file.xywh[:, :2] + np.maximum(file.xywh[:, 2:], 0)])
    outlines = file.outlines
    if file.fractions:
        unscalable = ~sized & ~fractions
        xyxy *= np.tile(size, 2)
        scale = np.column_stack([size, np.ones(len(size))])[outlines.owner]
        outlines = Ragged(outlines.rows * scale, outlines.offsets)
    else:
        unscalable = fractions & (xyxy.max(initial=0) > 2)
    if unscalable.any():
        raise InputError(
            f"the size of image {images.name[image[unscalable][0]]} is unknown, and one side gives pixels "
            "and the other fractions; put the photographs with the dataset"
        )
    filled = polygons.fill(outlines, image, size[:, 0], np.where(fractions, 0, size[:, 1]))
    owners = np.concatenate([file.masks.owner, filled.owner])
    runs = Ragged.from_owners(np.concatenate([file.masks.rows, filled.rows]), owners, len(file))
    boxes = masks.bounding_boxes(file.masks)
    if (outside := sized & (boxes[:, 2:] > size).any(axis=1)).any():
        raise InputError(f"a mask is larger than its image, {images.name[image[outside][0]]}")
    return Detections.of(xyxy, Candidates.of(0, file.score), masks=runs)


AMBIGUOUS = -2


def _index(keys: Iterable[str]) -> dict[str, int]:
    index: dict[str, int] = {}
    for position, key in enumerate(keys):
        index[key] = AMBIGUOUS if key in index else position
    return index


def _last_part(name: str) -> str:
    return posixpath.basename(without_suffix(files.forward(name)))


def _as_number(name: str) -> str:
    return name.lstrip("0") if name.isdecimal() else name


def _ways_to_match(keys: FileKeys, images: Images) -> Iterator[tuple[Sequence[str], Sequence[str]]]:
    """The file's keys and the dataset's, from the strictest reading to the loosest."""
    written, names = keys.names or [str(id) for id in keys.ids], images.name.tolist()
    if keys.kind == "id":
        yield written, images.id.tolist()
        if images.keyed.any() and all(isinstance(id, int) for id in keys.ids):
            return
        yield written, [str(number) for number in coco_rows.image_numbers(names)]
    yield [without_suffix(files.forward(key)) for key in written], names
    yield [_last_part(key) for key in written], [_last_part(name) for name in names]
    yield [_last_part(key) for key in written], [_last_part(name) for name in images.file_name.tolist()]
    yield [_as_number(_last_part(key)) for key in written], [_as_number(_last_part(name)) for name in names]


def find_images(keys: FileKeys, images: Images) -> Ints:
    """The place of each key's image; -1 for none, and `AMBIGUOUS` for several.

    All keys are matched by the same rule, so that a stray key cannot match an image by chance.
    """
    best = np.full(len(keys.ids), -1)
    paths = [without_suffix(files.forward(str(key))) for key in keys.names or keys.ids]
    for theirs, ours in _ways_to_match(keys, images):
        if (best >= 0).all():
            break
        index = _index(ours)
        # Without their folders, two of the file's images must not become one.
        uses = _index(key for key, _ in set(zip(theirs, paths, strict=True)))
        found = np.array(
            [AMBIGUOUS if uses[key] == AMBIGUOUS and key in index else index.get(key, -1) for key in theirs]
        )
        adds_ambiguity = (best >= 0).any() and (found == AMBIGUOUS).any()
        if (found != -1).sum() > (best != -1).sum() and not adds_ambiguity:
            best = found
    return best


def _image_places(file: DetectionFile, images: Images, warnings: list[str]) -> Ints:
    keys, best = file.images, find_images(file.images, images)
    used = np.bincount(file.image, minlength=len(keys.ids)) > 0
    if (ambiguous := used & (best == AMBIGUOUS)).any():
        raise InputError(f"`{keys.ids[ambiguous.argmax()]}` could be several images; give each its folder")
    unknown = [id for id, absent in zip(keys.ids, used & (best < 0), strict=True) if absent]
    # Results for more images than the dataset has are ordinary. They then cover most of it.
    if unknown and len(np.unique(best[best >= 0])) <= len(images) * 0.6:
        raise InputError(
            f"it names images that the dataset lacks ({some(unknown)}), and misses many that it has "
            f"(the dataset's are {some(images.id.tolist())}); are these detections of this dataset?"
        )
    if unknown:
        count = int((best[file.image] < 0).sum())
        warnings.append(f"{count:,} detections are of images that the dataset lacks: {some(unknown)}")
    return best


def _known_ending(name: str, class_files: Sequence[ClassFile]) -> str:
    """`run2_traffic_light` is `traffic_light`, or failing that `light`."""
    endings = [name, *(name[place + 1 :] for place, letter in enumerate(name) if letter == "_")]
    return next((ending for ending in endings if any(one.find(ending) for one in class_files)), name)


def _category_names(keys: FileKeys, vocabulary: Vocabulary, classes: ClassFile) -> Sequence[str]:
    if keys.kind == "name":
        return keys.names
    if keys.kind == "ending":
        return [_known_ending(name, (classes, vocabulary.class_file())) for name in keys.names]
    own = vocabulary.own_ids()
    known = {id: name for name, id in own.items()}
    if keys.kind == "position" and 0 not in known:
        known = dict(enumerate(sorted(own, key=lambda name: id_order(own[name])) or classes.names))
    by_text, own_classes = {str(id): name for id, name in known.items()}, vocabulary.class_file()
    ids_are_text = any(isinstance(id, str) for id in own.values())

    def meaning(id: Id, written: str) -> str | None:
        """A `category_name` must agree with its id, or name a class that the dataset has no id for."""
        if written and keys.kind == "id":
            same = own_classes.find(written)
            return None if same and same != by_text.get(str(id)) else same or written
        if str(id) in by_text:
            return by_text[str(id)]
        if isinstance(id, str) and (classes.find(id) or not (ids_are_text or id.lstrip("-").isdecimal())):
            return id
        return None

    names = list(map(meaning, keys.ids, keys.names))
    if misfits := sorted((id for id, name in zip(keys.ids, names, strict=True) if not name), key=id_order):
        meanings = some(f"{id} {known[id]}" for id in sorted(known, key=id_order)) or "it has none"
        raise InputError(
            f"its class ids {some(misfits)} are not the dataset's ({meanings}). The others may be "
            "shifted too: renumber them, or write class names in their place"
        )
    return list(filter(None, names))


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
