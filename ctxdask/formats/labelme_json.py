"""The JSON of the labelme drawing program, which shares only its name with MIT's LabelMe."""

import base64
import math
import re
from typing import Any

import msgspec
import numpy as np

from ctxdask import files, masks
from ctxdask.errors import InputError
from ctxdask.formats import layout, limits, polygons
from ctxdask.formats.base import Format
from ctxdask.formats.class_file import class_name
from ctxdask.formats.layout import FileTree, Folders, find_photograph
from ctxdask.formats.photographs import load_mask, photograph_size
from ctxdask.formats.reading import Entry, Picture, Shape

_CIRCLE_ANGLES = np.linspace(0, 2 * np.pi, 128, endpoint=False)
WITHOUT_AREA = ("point", "points", "line", "linestrip")


class _Drawn(msgspec.Struct):
    label: str | int
    points: list[tuple[float, float]]
    shape_type: str | None = None
    group_id: int | str | None = None
    mask: str | None = None
    score: float | None = None
    flags: dict[str, Any] | None = None

    def is_object(self) -> bool:
        return bool(self.points and str(self.label).strip()) and self.shape_type not in WITHOUT_AREA

    def is_rectangle(self) -> bool:
        return self.shape_type == "rectangle" or (self.shape_type == "mask" and not self.mask)

    def extent(self) -> tuple[float, float, float, float]:
        xs, ys = zip(*self.points, strict=True)
        return min(xs), min(ys), max(xs), max(ys)

    def ring(self) -> list[float]:
        if self.is_rectangle():
            left, top, right, bottom = self.extent()
            return [left, top, right, top, right, bottom, left, bottom]
        if self.shape_type == "circle":
            if len(self.points) != 2:
                raise InputError("a circle needs two points: its centre, and one on its rim")
            around = np.column_stack([np.cos(_CIRCLE_ANGLES), np.sin(_CIRCLE_ANGLES)])
            return list((self.points[0] + math.dist(*self.points) * around).ravel())
        return [value for point in self.points for value in point]


class _LabelmeDocument(msgspec.Struct, rename="camel"):
    shapes: list[_Drawn]
    image_path: str | None = None
    image_data: str | None = None
    image_width: float | None = None
    image_height: float | None = None


class LabelmeJson(Format):
    suffixes = (".json",)

    def recognises(self, location: str) -> bool:
        return has_labelme_keys(layout.head_of(location))

    def presumes(self, tree: FileTree, candidates: Folders) -> bool:
        return tree.fits_photographs(self.select(tree, candidates))

    def select(self, tree: FileTree, candidates: Folders) -> Folders:
        """Other JSON may lie among them. Opening all is slow, so one named like a photograph is trusted."""
        return tree.only(
            candidates, lambda one: files.stem(one) in tree.photograph_stems or _may_be_ours(one)
        )

    def read_picture(self, entry: Entry) -> Picture:
        document = files.parse_json(files.read(entry.location), _LabelmeDocument)
        limits.check(len(document.shapes), limits.OBJECTS_AN_IMAGE, "objects in an image")
        path = files.forward(document.image_path or "")
        if path and files.is_file(named := files.beside(entry.location, path)):
            entry = entry._replace(photograph=named)
        file_name, photograph = find_photograph(entry, path)

        size = document.image_width or 0, document.image_height or 0
        if photograph and all(size) and photograph_size(photograph) == size[::-1]:
            # Converters copy the stored size, but the points are on the upright picture.
            size = size[::-1]

        placed = [drawn for drawn in document.shapes if drawn.is_object()]
        groups: dict[object, list[_Drawn]] = {}
        for place, drawn in enumerate(placed):
            groups.setdefault(place if drawn.group_id is None else (drawn.label, drawn.group_id), []).append(
                drawn
            )
        return Picture(
            entry.name,
            [_shape(group) for group in groups.values()],
            file_name,
            photograph or (entry.location if document.image_data else ""),
            *size,
            shapeless=len(document.shapes) - len(placed),
        )


def has_labelme_keys(head: bytes) -> bool:
    return not head.startswith(b"[") and bool(re.search(rb'"(shapes|imageData|imagePath)"\s*:', head))


def _may_be_ours(location: str) -> bool:
    """A file that does not parse may be, and is kept so that it is reported."""
    if has_labelme_keys(head := layout.head_of(location)) or head.startswith(b"["):
        return has_labelme_keys(head)
    try:
        with files.naming(location):
            files.parse_json(files.read(location), object)
    except InputError:
        return True
    return False


def _shape(group: list[_Drawn]) -> Shape:
    first = group[0]
    flags = first.flags or {}
    shape = Shape(
        class_name(str(first.label)),
        crowd=bool(flags.get("iscrowd")),
        difficult=bool(flags.get("difficult")),
        score=math.nan if first.score is None else first.score,
    )
    if len(group) == 1 and first.is_rectangle():
        shape.xyxy = first.extent()
        return shape
    shape.rings = [drawn.ring() for drawn in group if not drawn.mask]
    painted = [
        masks.encode(load_mask(base64.b64decode(drawn.mask)), *map(int, drawn.extent()[:2]))
        for drawn in group
        if drawn.mask
    ]
    if painted:
        runs = np.concatenate(painted)
        shape.runs = polygons.union([np.maximum(runs[runs[:, 0] >= 0], 0)])
    return shape
