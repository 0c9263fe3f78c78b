"""MIT LabelMe XML, as its own tools and CVAT write it."""

import io
import posixpath
import re

import numpy as np
from lxml import etree
from PIL import Image

from ctxdask import files, masks
from ctxdask.errors import InputError
from ctxdask.formats import layout, limits, polygons, xml_files
from ctxdask.formats.base import Format
from ctxdask.formats.class_file import class_name
from ctxdask.formats.layout import FileTree, Folders, find_photograph, mirrors
from ctxdask.formats.photographs import load_mask
from ctxdask.formats.reading import Entry, Picture, Shape, ordered_box
from ctxdask.formats.writing import ExportBatch, ExportJob
from ctxdask.formats.xml_files import CORNERS, Element, add, nest, score_text

_XS, _YS = (etree.XPath(f"pt/{axis}/text()", smart_strings=False) for axis in "xy")


class LabelMeXml(Format):
    suffixes = (".xml",)
    free_text = True

    def recognises(self, location: str) -> bool:
        return xml_files.telling_tag(location) in ("pt", "segm", "imagesize")

    def candidates(self, tree: FileTree) -> Folders:
        return layout.under(tree.with_suffix(".xml"), "annotations")

    def presumes(self, tree: FileTree, candidates: Folders) -> bool:
        return tree.fits_photographs(candidates)

    def read_picture(self, entry: Entry) -> Picture:
        root = xml_files.parse(entry.location)
        about = xml_files.texts(root)
        sizes = map(xml_files.texts, root.iterchildren("imagesize"))
        size: dict[str, str] = next(filter(None, sizes), {})
        file_name, photograph = find_photograph(entry, about.get("filename", ""))
        scene_types = re.findall(r"\b(indoor|outdoor)s?\b", about.get("scenedescription", "").lower())
        picture = Picture(
            entry.name,
            [],
            file_name,
            photograph,
            xml_files.number(size, "ncols", 0),
            xml_files.number(size, "nrows", 0),
            scene_type=scene_types[-1] if scene_types else "",
        )
        _add_objects(picture, root, entry.location)
        return picture

    def write(self, job: ExportJob) -> None:
        xml_files.write_images(job, "Images", _add_labelme)


def _add_objects(picture: Picture, root: xml_files.Element, location: str) -> None:
    elements = list(root.iter("object"))
    limits.check(len(elements), limits.OBJECTS_AN_IMAGE, "objects in an image")
    kept = []
    for element in elements:
        about = xml_files.texts(element)
        if xml_files.flag(about, "deleted"):
            continue
        shape = _shape(element, about, location)
        if shape is None:
            picture.shapeless += 1
        else:
            picture.shapes.append(shape)
            kept.append(element)

    place = {shape.id: index for index, shape in enumerate(picture.shapes) if shape.id is not None}
    place_of_element = {element: index for index, element in enumerate(kept)}
    for index, (shape, element) in enumerate(zip(picture.shapes, kept, strict=True)):
        # Older files nest a part inside its whole; newer ones name the whole by its id.
        whole = xml_files.texts(next(element.iterchildren("parts"), None)).get("ispartof", "")
        parent = place.get(whole, place_of_element.get(next(element.iterancestors("object"), None), -1))
        shape.parent = -1 if parent == index else parent


def _shape(element: xml_files.Element, about: dict[str, str], location: str) -> Shape | None:
    if "name" not in about:
        return None
    attributes = dict(re.findall(r"(\w+)\s*=\s*([^,\s]+)", about.get("attributes", "")))
    shape = Shape(
        class_name(about["name"]),
        id=about.get("id"),
        crowd=xml_files.flag(attributes, "iscrowd"),
        difficult=xml_files.flag(attributes, "difficult"),
        score=xml_files.score(about),
    )
    rings = [ring for ring in map(_ring, element.iterchildren("polygon")) if ring]
    if rings and about.get("type") == "bounding_box":
        xs, ys = rings[0][::2], rings[0][1::2]
        shape.xyxy = min(xs), min(ys), max(xs), max(ys)
    elif rings:
        shape.rings = rings
    elif (segment := element.find("segm")) is not None:
        _add_segment(shape, segment, location)
    elif element.find("bndbox") is not None:
        raise InputError("it has a <bndbox>, so it is Pascal VOC and not LabelMe")
    else:
        return None
    return shape


def _ring(polygon: xml_files.Element) -> list[float]:
    xs, ys = _XS(polygon), _YS(polygon)
    if len(xs) != len(ys):
        raise InputError(f"a point of the <polygon> on line {polygon.sourceline} lacks its <x> or <y>")
    ring = xs + ys
    ring[::2], ring[1::2] = xs, ys
    return list(map(float, ring))


def _add_segment(shape: Shape, segment: xml_files.Element, location: str) -> None:
    """The mask's picture where it was kept, and else its box."""
    box = ordered_box(*xml_files.corners(xml_files.texts(segment.find("box"))))
    name = posixpath.basename(files.forward(xml_files.texts(segment).get("mask", "")))
    folder = posixpath.dirname(location)
    places = (f"{place}/{name}" for place in (*mirrors(folder, ["Masks"]), f"{folder}/Masks", folder))
    found = next(filter(files.is_file, places), None) if name else None
    pixels = None if found is None else load_mask(found)
    if pixels is None or not pixels.any():
        shape.xyxy = box
        return
    # LabelMe and CVAT save the whole frame; some tools save only the box.
    cropped = pixels.shape[1] < box[2] - 1 or pixels.shape[0] < box[3] - 1
    shape.runs = masks.encode(pixels, *((round(box[0]), round(box[1])) if cropped else (0, 0)))


def _add_labelme(root: Element, job: ExportJob, batch: ExportBatch, image: int, path: str) -> None:
    images, objects, names = batch.images, batch.objects.rows, list(job.class_ids)
    add(root, scenedescription=images.scene_type[image] or None)
    if images.sized[image]:
        nest(root, "imagesize", nrows=images.height[image], ncols=images.width[image])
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
        element = nest(
            root,
            "object",
            name=names[objects.label[row]],
            deleted=0,
            verified=0,
            occluded="no",
            attributes=", ".join(flags),
            id=ids[place],
            score=score_text(batch, row),
        )
        parts = ",".join(ids[part] for part in np.flatnonzero(parents == place))
        nest(element, "parts", hasparts=parts, ispartof=ids[parents[place]] if parents[place] >= 0 else "")
        _add_labelme_shape(element, job, batch, row, f"{path}_mask_{place}.png")


def _add_labelme_shape(
    element: Element, job: ExportJob, batch: ExportBatch, row: int, mask_path: str
) -> None:
    objects, image = batch.objects.rows, batch.objects.owner[row]
    rings = polygons.rings_of(objects.outlines.at(row))
    if objects.masks.counts[row] and len(rings) != 1:
        runs, box = objects.masks.at(row), objects.xyxy[row]
        left, top, right, bottom = 0, 0, int(batch.images.width[image]), int(batch.images.height[image])
        if right * bottom > limits.PIXELS_AN_IMAGE:
            # Only the mask's box is drawn. One that starts at 1 would read back as a whole frame.
            box = masks.bounding_boxes(masks.stack([runs]))[0]
            left, top, right, bottom = (box := np.where(box > [1, 1, 0, 0], box, 0)).astype(int).tolist()
            limits.check_size(right - left, bottom - top)
        pixels = masks.decode(runs - np.array([top, left, left], np.int32), bottom - top, right - left)
        Image.fromarray(pixels).convert("L").save(encoded := io.BytesIO(), "PNG")
        job.write(f"Masks/{mask_path}", encoded.getvalue())
        segment = nest(element, "segm", username="", mask=posixpath.basename(mask_path))
        nest(segment, "box", **dict(zip(CORNERS, box, strict=True)))
        return
    if not objects.masks.counts[row]:
        add(element, type="bounding_box")
        rings = [objects.xyxy[row][np.array([[0, 1], [2, 1], [2, 3], [0, 3]])]]
    polygon = nest(element, "polygon", username="")
    for x, y in rings[0].tolist():
        nest(polygon, "pt", x=x, y=y)
