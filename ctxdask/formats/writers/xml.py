"""LabelMe XML and Pascal VOC: a file an image."""

import io
import posixpath
from collections.abc import Callable

import numpy as np
from lxml import etree
from PIL import Image

from ctxdask import files, masks
from ctxdask.formats import polygons
from ctxdask.formats.writers.base import Batch, Job, decimal, require_pixels
from ctxdask.formats.xml_files import Element

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def write_labelme(job: Job) -> None:
    _write(job, "Images", _add_labelme)


def write_voc(job: Job) -> None:
    _write(job, "JPEGImages", _add_voc)


def _write(job: Job, photographs: str, add: Callable[[Element, Job, Batch, int, str], None]) -> None:
    (job.folder / "Annotations").mkdir()
    for batch in job.batches():
        require_pixels(batch)
        for image, name in enumerate(batch.images.name.tolist()):
            path = job.path_for(name)
            file_name = job.photograph_name(batch.images, image, path, photographs)
            root = etree.Element("annotation")
            with files.naming(f"image {name}"):
                _add(root, folder=posixpath.dirname(path), filename=file_name)
                add(root, job, batch, image, path)
            job.write(f"Annotations/{path}.xml", etree.tostring(root, encoding="utf-8", pretty_print=True))


def _add(parent: Element, **texts: object) -> None:
    """A child for each value but None."""
    for tag, text in texts.items():
        if text is not None:
            etree.SubElement(parent, tag).text = decimal(text) if isinstance(text, float) else str(text)


def _nest(parent: Element, tag: str, **texts: object) -> Element:
    child = etree.SubElement(parent, tag)
    _add(child, **texts)
    return child


def _score(batch: Batch, row: int) -> str | None:
    return None if batch.scores is None else str(batch.scores[row])


def _add_voc(root: Element, job: Job, batch: Batch, image: int, path: str) -> None:
    images, objects, names = batch.images, batch.objects.rows, list(job.class_ids)
    width, height = (side[image] * images.sized[image] for side in (images.width, images.height))
    _nest(root, "size", width=width, height=height, depth=3)
    _add(root, segmented=0, scene_type=images.scene_type[image] or None)
    for place, row in enumerate(batch.rows_of(image)):
        element = _nest(
            root,
            "object",
            name=names[objects.label[row]],
            pose="Unspecified",
            truncated=0,
            difficult=int(objects.difficult[row]),
            iscrowd=1 if objects.crowd[row] else None,
            id=None if objects.id[row] == str(place) else objects.id[row],
            score=_score(batch, row),
        )
        _nest(element, "bndbox", **dict(zip(_CORNERS, objects.xyxy[row] + [1, 1, 0, 0], strict=True)))
        job.notes["masks were left out: Pascal VOC's annotations hold only boxes"] += int(
            objects.masks.counts[row] > 0
        )


def _add_labelme(root: Element, job: Job, batch: Batch, image: int, path: str) -> None:
    images, objects, names = batch.images, batch.objects.rows, list(job.class_ids)
    _add(root, scenedescription=images.scene_type[image] or None)
    if images.sized[image]:
        _nest(root, "imagesize", nrows=images.height[image], ncols=images.width[image])
    rows = batch.rows_of(image)
    ids = objects.id[rows.start : rows.stop].tolist()
    if len(set(ids)) < len(ids):
        # Parts name their wholes by id.
        ids = [str(place) for place in range(len(ids))]
    parents = objects.parent[rows.start : rows.stop]
    for place, row in enumerate(rows):
        flags = [
            f"{name}=true"
            for name, on in (("iscrowd", objects.crowd), ("difficult", objects.difficult))
            if on[row]
        ]
        element = _nest(
            root,
            "object",
            name=names[objects.label[row]],
            deleted=0,
            verified=0,
            occluded="no",
            attributes=", ".join(flags),
            id=ids[place],
            score=_score(batch, row),
        )
        parts = ",".join(ids[part] for part in np.flatnonzero(parents == place))
        _nest(element, "parts", hasparts=parts, ispartof=ids[parents[place]] if parents[place] >= 0 else "")
        _add_labelme_shape(element, job, batch, row, f"{path}_mask_{place}.png")


def _add_labelme_shape(element: Element, job: Job, batch: Batch, row: int, mask_path: str) -> None:
    objects, image = batch.objects.rows, batch.objects.owner[row]
    rings = polygons.rings_of(objects.outlines.at(row))
    if objects.masks.counts[row] and len(rings) != 1:
        pixels = masks.decode(
            objects.masks.at(row), int(batch.images.height[image]), int(batch.images.width[image])
        )
        Image.fromarray(pixels).convert("L").save(encoded := io.BytesIO(), "PNG")
        job.write(f"Masks/{mask_path}", encoded.getvalue())
        segment = _nest(element, "segm", username="", mask=posixpath.basename(mask_path))
        _nest(segment, "box", **dict(zip(_CORNERS, objects.xyxy[row], strict=True)))
        return
    if not objects.masks.counts[row]:
        _add(element, type="bounding_box")
        rings = [objects.xyxy[row][np.array([[0, 1], [2, 1], [2, 3], [0, 3]])]]
    polygon = _nest(element, "polygon", username="")
    for x, y in rings[0].tolist():
        _nest(polygon, "pt", x=x, y=y)
