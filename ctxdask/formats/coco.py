"""COCO instances: one JSON file with a dataset's images, categories and annotations."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ctxdask import files
from ctxdask.errors import InputError
from ctxdask.formats import layout
from ctxdask.formats.base import DatasetFiles, Format
from ctxdask.formats.coco_reading import read_instances
from ctxdask.formats.coco_rows import (
    Row,
    exported_image_ids,
    json_list,
    object_rows,
    typed_ids,
    with_distinct_ids,
)
from ctxdask.formats.detection_files import DetectionFile
from ctxdask.formats.labelme_json import has_labelme_keys
from ctxdask.formats.layout import FileTree, Folders
from ctxdask.formats.reading import Entry, ParsedScenes
from ctxdask.formats.vocabulary import Id
from ctxdask.formats.writing import ExportJob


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
        return read_instances(entry.location)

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
