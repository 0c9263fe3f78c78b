"""COCO instances, and COCO results."""

import posixpath
from collections.abc import Iterator
from typing import Any

import numpy as np

from ctxdask import masks
from ctxdask.errors import InputError
from ctxdask.formats import coco, polygons
from ctxdask.formats.vocabulary import Id
from ctxdask.formats.writers.base import Batch, Job, require_pixels
from ctxdask.scenes import Images

FILE_NAME = "annotations.json"

Row = dict[str, Any]


def write_instances(job: Job) -> None:
    categories = ({"id": id, "name": name} for name, id in job.class_ids.items())
    sections = {"images": _images(job), "categories": categories, "annotations": _annotations(job)}
    with (job.folder / FILE_NAME).open("wb") as stream:
        # pycocotools needs `info` to load results against the file.
        stream.write(b'{"info":{},"licenses":[]')
        for name, rows in sections.items():
            stream.write(f',\n"{name}":'.encode())
            stream.writelines(coco.json_list(rows))
        stream.write(b"}\n")


def write_results(job: Job) -> None:
    names = {id: name for name, id in job.class_ids.items()}
    wanted = ("image_id", "category_id", "bbox", "segmentation", "score")
    rows = (
        {key: row[key] for key in wanted if key in row} | {"category_name": names[row["category_id"]]}
        for batch in job.batches()
        for row in _objects(job, batch)
    )
    with (job.folder / FILE_NAME).open("wb") as stream:
        stream.writelines(coco.json_list(rows))
        stream.write(b"\n")


def _image_ids(images: Images) -> list[Id]:
    own, numbers = coco.typed_ids(images.id, images.numeric_id), coco.image_numbers(images.name.tolist())
    return [id if keyed else number for id, number, keyed in zip(own, numbers, images.keyed, strict=True)]


def _images(job: Job) -> Iterator[Row]:
    names: dict[Id, str] = {}
    for batch in job.batches():
        images = batch.images
        job.notes["images of unknown size were given the extent of their objects"] += int(
            (~images.sized).sum()
        )
        for image, id in enumerate(_image_ids(images)):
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
            yield row | {"scene_type": images.scene_type[image]} if images.scene_type[image] else row


def _ids_are_unique(job: Job) -> bool:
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


def _annotations(job: Job) -> Iterator[Row]:
    keep_ids, written = _ids_are_unique(job), 0
    for batch in job.batches():
        objects = batch.objects.rows
        digits = np.strings.isdecimal(objects.id) & ~np.strings.startswith(objects.id, "0")
        numeric = objects.numeric_id | (digits & ~batch.images.keyed[batch.objects.owner])
        ids = (
            coco.typed_ids(objects.id, numeric)
            if keep_ids
            else range(written + 1, written + len(objects) + 1)
        )
        written += len(objects)
        yield from ({"id": id} | row for id, row in zip(ids, _objects(job, batch), strict=True))


def _objects(job: Job, batch: Batch) -> Iterator[Row]:
    require_pixels(batch)
    images, objects = batch.images, batch.objects.rows
    image_ids, category_ids = _image_ids(images), list(job.class_ids.values())
    box_areas = np.round(coco.as_xywh(objects.xyxy)[:, 2:].prod(axis=1), 6)
    areas = np.where(objects.masks.counts > 0, masks.areas(objects.masks), box_areas).tolist()
    shaped = objects.masks.counts > 0
    columns = (
        batch.objects.owner.tolist(),
        objects.label.tolist(),
        coco.bboxes(objects.xyxy),
        objects.crowd.tolist(),
    )
    for index, (image, label, bbox, crowd) in enumerate(zip(*columns, strict=True)):
        row = {
            "image_id": image_ids[image],
            "category_id": category_ids[label],
            "bbox": bbox,
            "area": areas[index],
            "iscrowd": int(crowd),
        }
        if shaped[index]:
            size = int(images.height[image]), int(images.width[image])
            rings = polygons.rings_of(objects.outlines.at(index))
            # COCO itself writes crowds as plain counts.
            row["segmentation"] = [ring.ravel().tolist() for ring in rings] or coco.run_lengths(
                objects.masks.at(index), *size, compress=not crowd
            )
        if objects.difficult[index]:
            row["difficult"] = True
        if batch.scores is not None:
            row["score"] = float(batch.scores[index])
        yield row
