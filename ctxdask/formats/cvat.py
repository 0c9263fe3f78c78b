"""CVAT for images: one XML file with every image's shapes."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from ctxdask import files, masks
from ctxdask.errors import InputError
from ctxdask.formats import layout, limits, named_splits, xml_files
from ctxdask.formats.base import Format
from ctxdask.formats.class_file import class_name
from ctxdask.formats.photographs import without_suffix
from ctxdask.formats.reading import Entry, ParsedScenes, Picture, Shape, assemble, ordered_box
from ctxdask.formats.vocabulary import Vocabulary, declare
from ctxdask.formats.xml_files import Element, number

_ELLIPSE_POINTS = 64


class Cvat(Format):
    suffixes = (".xml",)
    one_file = "annotations.xml"

    def recognises(self, location: str) -> bool:
        head = layout.head_of(location)
        return bool(
            re.search(rb"<(\w+:)?annotations[\s>]", head) and re.search(rb"<(\w+:)?(meta|image)\b", head)
        )

    def read_file(self, entry: Entry) -> ParsedScenes:
        root = xml_files.parse(entry.location, "annotations")
        if root.find("track") is not None:
            raise InputError("it holds the tracks of a video; export the task as `CVAT for images`")
        # The numbers of CVAT's own COCO export.
        names = dict.fromkeys(
            class_name(name.text or "") for name in root.iterfind("meta/*/labels/label/name")
        )
        pictures = _pictures(list(root.iterchildren("image")), entry.location)
        used = {shape.name for picture in pictures for shape in picture.shapes}
        declared = declare(enumerate([*names, *sorted(used.difference(names))], 1)) if names else {}
        return assemble(pictures, Vocabulary(tuple(declared), declared))


def _pictures(images: Sequence[Element], location: str) -> list[Picture]:
    """A project keeps each subset's photographs in a folder of that name."""
    file_names = [files.forward(image.get("name", "")) for image in images]
    subsets = [image.get("subset", "") for image in images]
    paths = [f"{subset}/{name}".lstrip("/") for subset, name in zip(subsets, file_names, strict=True)]
    several = len(set(subsets)) > 1
    names = list(map(without_suffix, paths if several else file_names))
    uses = Counter(names)
    found = zip(*(layout.photographs_near(location, one) for one in (paths, file_names)), strict=True)
    pictures = []
    for place, (image, name, photographs) in enumerate(zip(images, names, found, strict=True)):
        with files.naming(f"the <image> on line {image.sourceline}"):
            shapes = [_shape(element) for element in image.iterchildren() if element.tag != "tag"]
            size = number(image.attrib, "width", 0), number(image.attrib, "height", 0)
        picture = Picture(
            name if name and uses[name] == 1 else f"{name}#{place}",
            list(filter(None, shapes)),
            file_names[place],
            photographs[0] or photographs[1],
            *size,
            shapeless=shapes.count(None),
        )
        picture.split = named_splits.name_of(subsets[place]) if several else ""
        pictures.append(picture)
    return pictures


def _shape(element: Element) -> Shape | None:
    """None for points, lines, skeletons and cuboids."""
    about = element.attrib
    if element.tag not in ("box", "polygon", "ellipse", "mask"):
        return None
    shape = Shape(class_name(about.get("label", "")))
    if element.tag == "polygon":
        shape.rings = [list(map(float, re.split("[,;]", about.get("points", "").strip("; "))))]
    elif element.tag == "mask":
        left, top, width, height = (int(number(about, key)) for key in ("left", "top", "width", "height"))
        limits.check_size(width, height)
        lengths = np.array(about.get("rle", "").split(","), np.int64)
        if lengths.min() < 0 or lengths.max() > width * height or lengths.sum() != width * height:
            raise InputError(f"a mask's runs do not fill its {width} x {height} pixels")
        pixels = np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(height, width)
        shape.runs = masks.encode(pixels) + np.array([top, left, left], np.int32)
    elif element.tag == "ellipse":
        x, y, across, down = (number(about, key) for key in ("cx", "cy", "rx", "ry"))
        angles = np.linspace(0, 2 * np.pi, _ELLIPSE_POINTS, endpoint=False)
        shape.rings = [_turned(complex(x, y), across * np.cos(angles) + 1j * down * np.sin(angles), about)]
    else:
        box = ordered_box(*(number(about, key) for key in ("xtl", "ytl", "xbr", "ybr")))
        if number(about, "rotation", 0) % 360:
            corners = np.array(box)[[0, 2, 2, 0]] + 1j * np.array(box)[[1, 1, 3, 3]]
            shape.rings = [_turned(corners.mean(), corners - corners.mean(), about)]
        else:
            shape.xyxy = box
    return shape


def _turned(centre: complex, offsets: np.ndarray, about: dict[str, str]) -> list[float]:
    """CVAT turns a shape clockwise about its centre, in degrees."""
    points = centre + offsets * np.exp(1j * np.radians(number(about, "rotation", 0)))
    ring: list[float] = np.column_stack([points.real, points.imag]).ravel().tolist()
    return ring
