"""Correcting Pascal VOC, MIT LabelMe and CVAT."""

import re
from collections.abc import Iterator, Sequence
from itertools import count
from xml.sax.saxutils import quoteattr

import numpy as np

from ctxdask import masks
from ctxdask.arrays import Floats
from ctxdask.errors import InputError
from ctxdask.formats import xml_files
from ctxdask.formats.editing import edits
from ctxdask.formats.editing.dataset_copy import DatasetCopy
from ctxdask.formats.editing.edits import Edit, ImageEdits, Plan, rounded
from ctxdask.formats.editing.xml_text import Content, Xml
from ctxdask.formats.xml_files import CORNERS, Element

_CVAT_CORNERS = ("xtl", "ytl", "xbr", "ybr")


def _is_whole(xml: Xml, *tags: str) -> bool:
    """Tools that write whole numbers often read nothing else."""
    return not any("." in (element.text or "") for element in xml.root.iter(*tags))


def _fresh_ids(objects: Sequence[Element]) -> Iterator[int]:
    ids = (xml_files.texts(element).get("id", "") for element in objects)
    return count(max([len(objects), *(int(id) + 1 for id in ids if id.isdecimal())]))


def _set_numbers(xml: Xml, elements: Sequence[Element], values: Sequence[float]) -> None:
    for element, value in zip(elements, values, strict=True):
        if float(element.text) != value:
            xml.set_text(element, value)


def _stretch(xml: Xml, coordinates: Sequence[Element], box: Floats, whole: bool) -> None:
    points = np.array([float(element.text) for element in coordinates]).reshape(-1, 2)
    _set_numbers(xml, coordinates, rounded(edits.stretched(points, box), whole))


def _voc_box(box: Floats, whole: bool) -> list[float]:
    first = box[:2] + 1
    return rounded(np.r_[first, np.maximum(box[2:], first if whole else 0)], whole)


def edit_voc(plan: Plan, copy: DatasetCopy) -> None:
    for image in plan.edited:
        xml = Xml(copy, image.entry.location)
        objects, whole = xml.root.findall("object"), _is_whole(xml, *CORNERS)
        for element, one in image.among(objects):
            if one.deleted:
                xml.remove(element)
            if one.name is not None:
                xml.set_text(element.find("name"), one.name)
            if one.box is not None:
                _set_numbers(xml, list(map(element.find("bndbox").find, CORNERS)), _voc_box(one.box, whole))
                outline = [
                    ring.find(f"{axis}{point + 1}")
                    for ring in element.iterfind("polygon[x1]")
                    for point in range(len(ring) // 2)
                    for axis in "xy"
                ]
                if outline:
                    _stretch(xml, outline, np.array(_voc_box(one.box, whole)), whole)
                    one.note = edits.STRETCHED
        fresh = _fresh_ids(objects) if xml.root.find("object/id") is not None else None
        added = [("object", _new_voc(one, whole, fresh)) for one in image.added]
        xml.append(xml.root, added, objects[-1] if objects else None)


def _new_voc(edit: Edit, whole: bool, ids: Iterator[int] | None) -> Content:
    assert edit.box is not None
    edit.id = str(next(ids)) if ids else ""
    about = [("name", edit.name), ("pose", "Unspecified"), ("truncated", 0), ("difficult", 0)]
    box = list(zip(CORNERS, _voc_box(edit.box, whole), strict=True))
    return [*about, *([("id", edit.id)] if ids else []), ("bndbox", box)]


def _is_labelme_object(element: Element) -> bool:
    about = xml_files.texts(element)
    placed = element.xpath("polygon/pt/x/text() | segm")
    return bool(placed) and "name" in about and not xml_files.flag(about, "deleted")


def edit_labelme(plan: Plan, copy: DatasetCopy) -> None:
    for image in plan.edited:
        xml = Xml(copy, image.entry.location)
        objects, whole = list(xml.root.iter("object")), _is_whole(xml, "x", "y")
        for element, one in image.among(list(filter(_is_labelme_object, objects))):
            # LabelMe itself only marks an object, so that ids and parts stay valid.
            if one.deleted and (flag := element.find("deleted")) is not None:
                xml.set_text(flag, 1)
            elif one.deleted:
                xml.append(element, [("deleted", 1)], element.find("name"))
            if one.name is not None:
                xml.set_text(element.find("name"), one.name)
            if one.box is not None:
                if not (points := element.xpath("polygon/pt[x/text()]")):
                    raise InputError(
                        f"row {one.row}: a box cannot move a mask that LabelMe keeps as a picture"
                    )
                _stretch(xml, [point.find(axis) for point in points for axis in "xy"], one.box, whole)
                one.note = "" if xml_files.texts(element).get("type") == "bounding_box" else edits.STRETCHED
        fresh, outermost = _fresh_ids(objects), xml.root.findall("object")
        added = [("object", _new_labelme(one, whole, next(fresh))) for one in image.added]
        xml.append(xml.root, added, outermost[-1] if outermost else None)


def _new_labelme(edit: Edit, whole: bool, id: int) -> Content:
    assert edit.box is not None
    edit.id = str(id)
    points = [
        ("pt", list(zip("xy", rounded(point, whole), strict=True))) for point in edits.corners(edit.box)
    ]
    about = [("name", edit.name), ("deleted", 0), ("verified", 0), ("id", id), ("type", "bounding_box")]
    return [*about, ("polygon", points)]


def edit_cvat(plan: Plan, copy: DatasetCopy) -> None:
    for entry in plan.source.listing:
        xml = Xml(copy, entry.location, "annotations")
        if (labels := xml.root.find("meta/*/labels")) is not None:
            xml.append(labels, [("label", [("name", name), ("type", "any")]) for name in plan.new_classes])
        pictures = xml.root.findall("image")
        for image in (image for image in plan.images if image.entry == entry):
            if image.dropped:
                xml.remove(pictures[image.place])
            else:
                _edit_cvat_image(xml, pictures[image.place], image)


def _edit_cvat_image(xml: Xml, picture: Element, image: ImageEdits) -> None:
    shapes = list(picture.iterchildren("box", "polygon", "ellipse", "mask"))
    for element, one in image.among(shapes):
        if one.deleted:
            xml.remove(element)
        if one.name is not None:
            xml.set_attributes(element, label=one.name)
        if one.box is None:
            continue
        if float(element.get("rotation", 0)) % 360:
            raise InputError(f"row {one.row}: an upright box cannot move a rotated shape")
        values: dict[str, object] = dict(zip(_CVAT_CORNERS, rounded(one.box), strict=True))
        if element.tag == "polygon":
            points = np.array(re.split("[,;]", element.get("points").strip("; ")), float).reshape(-1, 2)
            moved = map(rounded, edits.stretched(points, one.box))
            values = {"points": ";".join(f"{x},{y}" for x, y in moved)}
        elif element.tag == "ellipse":
            halves = np.r_[one.box[2:] + one.box[:2], one.box[2:] - one.box[:2]] / 2
            values = dict(zip(("cx", "cy", "rx", "ry"), rounded(halves), strict=True))
        elif element.tag == "mask":
            left, top, width, height = edits.whole_pixels(one.box)
            runs = image.scene.annotations.rows.masks.at(shapes.index(element))
            pixels = masks.decode(edits.stretched_runs(runs, np.array([0, 0, width, height])), height, width)
            lengths = np.diff(np.r_[0, np.flatnonzero(np.diff(pixels.ravel(), prepend=False)), pixels.size])
            values = {"left": left, "top": top, "width": width, "height": height}
            values["rle"] = ", ".join(map(str, lengths))
        xml.set_attributes(element, **values)
        one.note = "" if element.tag == "box" else edits.STRETCHED
    xml.append(picture, [(_new_cvat(one), "") for one in image.added])


def _new_cvat(edit: Edit) -> str:
    assert edit.box is not None and edit.name is not None  # noqa: PT018
    box = " ".join(f'{name}="{value}"' for name, value in zip(_CVAT_CORNERS, rounded(edit.box), strict=True))
    return f'box label={quoteattr(edit.name)} source="manual" occluded="0" {box} z_order="0"'
