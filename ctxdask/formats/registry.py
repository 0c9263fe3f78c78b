"""Every format that ctxdask reads or writes. Importing this loads none of them."""

from __future__ import annotations

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Literal

from ctxdask.errors import InputError

if TYPE_CHECKING:
    from ctxdask.formats.base import Format

Role = Literal["dataset", "results", "export"]
"""A format is read as a dataset (or, if its objects have scores, as detections), read as a detector's
results alone, or written."""

FORMATS: dict[str, tuple[str, set[Role]]] = {
    "coco": ("ctxdask.formats.coco:Coco", {"dataset", "export"}),
    "labelme": ("ctxdask.formats.labelme_xml:LabelMeXml", {"dataset", "export"}),
    "voc": ("ctxdask.formats.voc:Voc", {"dataset", "export"}),
    "yolo": ("ctxdask.formats.yolo:Yolo", {"dataset", "export"}),
    "labelme-json": ("ctxdask.formats.labelme_json:LabelmeJson", {"dataset"}),
    "cvat": ("ctxdask.formats.cvat:Cvat", {"dataset"}),
    "kitti": ("ctxdask.formats.pixel_text:Kitti", {"dataset"}),
    "map-text": ("ctxdask.formats.pixel_text:MapText", {"dataset"}),
    "table": ("ctxdask.formats.box_table:BoxTable", {"dataset", "results"}),
    "photographs": ("ctxdask.formats.unannotated:Photographs", {"dataset"}),
    "voc-results": ("ctxdask.formats.voc_results:VocResults", {"results", "export"}),
    "coco-results": ("ctxdask.formats.coco_results:CocoResults", {"results", "export"}),
}
"""Where the content of files does not tell, the earlier format is tried first."""


def format_names(role: Role | None = None) -> list[str]:
    return [name for name, (_, roles) in FORMATS.items() if role is None or role in roles]


def get_format(name: str, role: Role | None = None) -> Format:
    if name not in format_names(role):
        refusal = f"cannot export to `{name}`" if role == "export" else f"there is no format `{name}`"
        raise InputError(f"{refusal}; choose from {', '.join(format_names(role))}")
    format: Format = resolve_name(FORMATS[name][0])(name)
    return format


def formats(role: Role | None = None) -> list[Format]:
    return [get_format(name) for name in format_names(role)]
