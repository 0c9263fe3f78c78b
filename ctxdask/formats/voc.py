"""Pascal VOC, whose pixels count from 1 and whose boxes include their last pixel."""

from ctxdask import files
from ctxdask.errors import InputError
from ctxdask.formats import xml_files
from ctxdask.formats.class_file import class_name
from ctxdask.formats.layout import find_photograph
from ctxdask.formats.reading import Entry, Picture, Shape, ordered_box


def read_picture(entry: Entry) -> Picture:
    root = xml_files.parse(entry.location)
    about, size = xml_files.texts(root), xml_files.texts(next(root.iterchildren("size"), None))
    file_name, photograph = find_photograph(entry, about.get("filename", ""))
    return Picture(
        entry.name,
        [_shape(element) for element in root.iterchildren("object")],
        file_name,
        photograph,
        xml_files.number(size, "width", 0),
        xml_files.number(size, "height", 0),
        scene_type=about.get("scene_type", ""),
    )


def _shape(element: xml_files.Element) -> Shape:
    """A `part` is not an object here: the VOC challenge does not score it."""
    about, box = xml_files.texts(element), next(element.iterchildren("bndbox"), None)
    if box is None or "name" not in about:
        raise InputError(f"the <object> on line {element.sourceline} needs a <name> and a <bndbox>")
    left, top, right, bottom = xml_files.corners(xml_files.texts(box))
    # An edge may lie less than a pixel before its opposite: that is a box under one pixel wide.
    if right < left - 1:
        left, right = right, left
    if bottom < top - 1:
        top, bottom = bottom, top
    return Shape(
        class_name(about["name"]),
        ordered_box(left - 1, top - 1, right, bottom),
        rings=[
            _ring(fields)
            for fields in map(xml_files.texts, element.iterchildren("polygon"))
            if "x1" in fields
        ],
        id=about.get("id"),
        crowd=xml_files.flag(about, "iscrowd"),
        difficult=xml_files.flag(about, "difficult"),
        score=xml_files.score(about),
    )


def _ring(fields: dict[str, str]) -> list[float]:
    """Roboflow and supervision add outlines as <x1>, <y1>, <x2> and so on, through pixels counted from 1."""
    points = range(1, len(fields) // 2 + 1)
    return [xml_files.number(fields, f"{axis}{point}") - 0.5 for point in points for axis in "xy"]


def read_split(location: str) -> list[str]:
    """The images of an `ImageSets` list. A class's own list ends each line with -1, 0 or 1."""
    with files.naming(location):
        lines = [line for line in map(files.forward, files.read_text(location).splitlines()) if line]
    rows = [line.rsplit(maxsplit=1) for line in lines]
    if all(len(row) == 2 and row[1] in ("-1", "0", "1") for row in rows):
        lines = [row[0] for row in rows]
    return sorted(set(lines))
