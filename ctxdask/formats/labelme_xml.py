"""MIT LabelMe XML, as its own tools and CVAT write it."""

import posixpath
import re

from lxml import etree

from ctxdask import files, masks
from ctxdask.errors import InputError
from ctxdask.formats import limits, xml_files
from ctxdask.formats.class_file import class_name
from ctxdask.formats.layout import find_photograph, mirrors
from ctxdask.formats.photographs import load_mask
from ctxdask.formats.reading import Entry, Picture, Shape, ordered_box

_XS, _YS = (etree.XPath(f"pt/{axis}/text()", smart_strings=False) for axis in "xy")


def read_picture(entry: Entry) -> Picture:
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
