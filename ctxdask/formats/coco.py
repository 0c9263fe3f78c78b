"""COCO instances: one JSON file with a dataset's images, categories and annotations."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from ctxdask import files
from ctxdask.errors import InputError
from ctxdask.formats import layout, named_splits
from ctxdask.formats.base import DatasetFiles, Format
from ctxdask.formats.class_file import class_name
from ctxdask.formats.coco_rows import (
    Instance,
    Row,
    RunLengths,
    exported_image_ids,
    json_list,
    object_rows,
    shapes_of,
    typed_ids,
    with_distinct_ids,
)
from ctxdask.formats.detection_files import DetectionFile
from ctxdask.formats.labelme_json import has_labelme_keys
from ctxdask.formats.layout import FileTree, Folders
from ctxdask.formats.photographs import without_suffix
from ctxdask.formats.reading import Entry, ParsedScenes, Picture, assemble
from ctxdask.formats.vocabulary import Id, Vocabulary, declare
from ctxdask.formats.writing import ExportJob


class _Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str | None = None
    coco_url: str | None = None
    width: float | None = None
    height: float | None = None
    scene_type: str | None = None
    split: Any = None
    neg_category_ids: list[Id] | None = None
    not_exhaustive_category_ids: list[Id] | None = None


class _Category(msgspec.Struct, gc=False):
    id: Id
    name: str | int
    supercategory: Any = None


class _CocoDocument(msgspec.Struct):
    images: list[_Image]
    annotations: list[Instance] | None = None
    categories: list[_Category] | None = None


class Coco(Format):
    suffixes = (".json",)
    one_file = "annotations.json"

    def recognises(self, location: str) -> bool:
        head = layout.head_of(location)
        # A long list of categories may hide the rest. A short one alone is Label Studio's note for YOLO.
        sections = b"images|annotations" + (b"|categories|licenses" if len(head) > 8192 else b"")
        other = head.startswith(b"[") or has_labelme_keys(head)
        return not other and bool(re.search(rb'"(%b)"\s*:\s*\[' % sections, head))

    def select(self, tree: FileTree, candidates: Folders) -> Folders:
        """COCO's own folder also has captions and keypoints."""
        found = super().select(tree, candidates)
        return tree.only(found, lambda path: files.stem(path).startswith("instances_")) or found

    def read_file(self, entry: Entry) -> ParsedScenes:
        return _read_instances(entry.location)

    def read_scored(
        self, location: str, dataset: DatasetFiles, skip_bad: bool, keypoints: int
    ) -> DetectionFile:
        return replace(super().read_scored(location, dataset, skip_bad, keypoints), coco_ids=True)

    def write(self, job: ExportJob) -> None:
        job = with_distinct_ids(job)
        categories = ({"id": id, "name": name} for name, id in job.class_ids.items())
        sections = {"images": _images(job), "categories": categories, "annotations": _annotations(job)}
        with (job.folder / self.one_file).open("wb") as stream:
            # pycocotools needs `info` to load results against the file.
            stream.write(b'{"info":{},"licenses":[]')
            for name, rows in sections.items():
                stream.write(f',\n"{name}":'.encode())
                stream.writelines(json_list(rows))
            stream.write(b"}\n")


def _read_instances(location: str) -> ParsedScenes:
    document = files.parse_json(files.read(location), _CocoDocument)
    rows = document.annotations or []
    # Ids are compared as text, since files mix 7 and "7".
    image_ids = [str(image.id) for image in document.images]
    _check_unique("images", image_ids)
    pictures = dict(zip(image_ids, _pictures(document.images, location), strict=True))
    declared = _declared(document.categories or [], rows)
    name_of = {str(id): name for name, id in declared.items()}
    for row, shape in zip(rows, shapes_of(rows), strict=True):
        picture, name = pictures.get(str(row.image_id)), name_of.get(str(row.category_id))
        if picture is None:
            raise InputError(f"annotation {row.id!r} is of image {row.image_id!r}, not one of `images`")
        if name is None:
            raise InputError(
                f"annotation {row.id!r} is of category {row.category_id!r}, not one of `categories`"
            )
        shape.name = name
        picture.shapes.append(shape)
        if isinstance(row.segmentation, RunLengths) and shape.runs is not None:
            _take_size(picture, row.segmentation)
    for image, picture in zip(document.images, pictures.values(), strict=True):
        picture.checked = _checked(image, picture, name_of)
    return assemble(list(pictures.values()), Vocabulary(tuple(declared), declared))


def _checked(image: _Image, picture: Picture, name_of: dict[str, str]) -> str:
    """LVIS checks an image only for the classes that it has or is said to lack, and not always in full."""
    if image.neg_category_ids is None and not image.not_exhaustive_category_ids:
        return ""
    absent = name_of if image.neg_category_ids is None else image.neg_category_ids
    names = {shape.name for shape in picture.shapes} | {name_of.get(str(id), "") for id in absent}
    names -= {name_of.get(str(id), "") for id in image.not_exhaustive_category_ids or ()}
    return "\n" + "\n".join(sorted(filter(None, names)))


def _declared(categories: Sequence[_Category], rows: Sequence[Instance]) -> dict[str, Id]:
    _check_unique("categories", [str(category.id) for category in categories])
    named = [(category.id, class_name(str(category.name))) for category in categories]
    # Roboflow lists an unused parent of all the categories, often under the name of a real one.
    used = set(map(str, {row.category_id for row in rows}))
    used_names = {name for id, name in named if str(id) in used}
    parents = {str(one.supercategory) for one in categories[1:]} & {str(one.name) for one in categories[:1]}
    if parents and categories[0].supercategory in ("none", "", None) and str(categories[0].id) not in used:
        del named[0]
    return declare((id, name) for id, name in named if str(id) in used or name not in used_names)


def _take_size(picture: Picture, mask: RunLengths) -> None:
    height, width = mask.size
    if picture.width and picture.height and (picture.width, picture.height) != (width, height):
        raise InputError(
            f"image {picture.id!r} is {picture.width:g} x {picture.height:g}, "
            f"but one of its masks is {width} x {height}"
        )
    picture.width, picture.height = width, height


def _check_unique(section: str, ids: Sequence[str]) -> None:
    if len(set(ids)) < len(ids):
        raise InputError(f"two of `{section}` have the id {Counter(ids).most_common(1)[0][0]}")


def _pictures(images: Sequence[_Image], location: str) -> list[Picture]:
    file_names = [
        files.forward(image.file_name or posixpath.basename(image.coco_url or "")) for image in images
    ]
    names = [without_suffix(name) or str(image.id) for name, image in zip(file_names, images, strict=True)]
    uses = Counter(names)
    return [
        Picture(
            name if uses[name] == 1 else f"{name}#{image.id}",
            [],
            file_name,
            photograph,
            image.width or 0,
            image.height or 0,
            image.id,
            image.scene_type or "",
            ",".join(map(named_splits.name_of, image.split.split(",")))
            if isinstance(image.split, str)
            else "",
        )
        for image, name, file_name, photograph in zip(
            images, names, file_names, layout.photographs_near(location, file_names), strict=True
        )
    ]


def _images(job: ExportJob) -> Iterator[Row]:
    names: dict[Id, str] = {}
    classes = list(job.class_ids)
    for batch in job.batches():
        images = batch.images
        job.notes["images of unknown size were given the extent of their objects"] += int(
            (~images.sized).sum()
        )
        for image, id in enumerate(exported_image_ids(images)):
            name = images.name[image]
            if names.setdefault(id, name) != name:
                raise InputError(f"the images {names[id]} and {name} would share the id {id}; rename one")
            file_name = images.file_name[image] or f"{name}.jpg"
            if job.photographs and images.photograph[image]:
                path = job.path_for(name)
                file_name = posixpath.join(
                    posixpath.dirname(path), job.photograph_name(images, image, path, "images")
                )
            row = {
                "id": id,
                "file_name": file_name,
                "width": int(images.width[image]),
                "height": int(images.height[image]),
            }
            row |= {key: text for key in ("scene_type", "split") if (text := getattr(images, key)[image])}
            if images.checked[image]:
                checked = set(images.checked[image].split("\n")) & job.class_ids.keys()
                present = {classes[label] for label in batch.objects.rows.label[batch.rows_of(image)]}
                row["neg_category_ids"] = [job.class_ids[one] for one in sorted(checked - present)]
                row["not_exhaustive_category_ids"] = [job.class_ids[one] for one in sorted(present - checked)]
            yield row


def _ids_are_unique(job: ExportJob) -> bool:
    """COCO's ids count through the whole file, where those of the other formats start anew in each image."""
    seen: set[str] = set()
    for batch in job.batches():
        objects, before = batch.objects.rows, len(seen)
        seen.update(objects.id.tolist())
        # An id that is only the object's place is no id, and pycocotools takes 0 for "no match".
        places = (
            batch.scores is not None or (objects.id[~batch.images.keyed[batch.objects.owner]] == "0").any()
        )
        if places or len(seen) - before < len(objects):
            return False
    return True


def _annotations(job: ExportJob) -> Iterator[Row]:
    keep_ids, written = _ids_are_unique(job), 0
    for batch in job.batches():
        objects = batch.objects.rows
        digits = np.strings.isdecimal(objects.id) & ~np.strings.startswith(objects.id, "0")
        numeric = objects.numeric_id | (digits & ~batch.images.keyed[batch.objects.owner])
        ids = typed_ids(objects.id, numeric) if keep_ids else range(written + 1, written + len(objects) + 1)
        written += len(objects)
        rows = object_rows(job, batch, annotations=True)
        yield from ({"id": id} | row for id, row in zip(ids, rows, strict=True))
