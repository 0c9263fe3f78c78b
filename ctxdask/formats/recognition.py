"""Telling from their content which files of a folder are annotations, and in what format."""

import re
from collections.abc import Callable

from ctxdask.errors import InputError
from ctxdask.formats import files, xml_files, yolo
from ctxdask.formats.layout import Folders, paths

_SAMPLES = 40
_HEAD_BYTES = 1 << 16
NOT_LABELS = re.compile(
    r"(classes|labels|train|val|valid|test|trainval|notes|licen[cs]e|readme.*)\.txt", re.I
)


def xml_format(location: str) -> str | None:
    """`labelme`, `voc`, `either` for an annotation without objects or a damaged file, or None."""
    try:
        with files.naming(location):
            root = xml_files.parse(location)
    except InputError as error:
        return None if "expected an <annotation>" in str(error) else "either"
    for tag, format in (
        ("bndbox", "voc"),
        ("pt", "labelme"),
        ("segm", "labelme"),
        ("imagesize", "labelme"),
        ("size", "voc"),
    ):
        if next(root.iter(tag), None) is not None:
            return format
    return "either"


def json_format(location: str) -> str | None:
    """`labelme-json`, `coco`, `coco-results` or None, without reading all of a large file."""
    with files.naming(location), files.open_file(location) as stream:
        head = stream.read(_HEAD_BYTES)
    # Only ASCII keys matter here, and they look alike in every Unicode encoding once zeros are dropped.
    head = head.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    if head.startswith(b"["):
        return "coco-results"
    if re.search(rb'"(shapes|imageData|imagePath)"\s*:', head):
        return "labelme-json"
    return (
        "coco"
        if re.search(
            rb'"(images|annotations|image_id|supercategory|licenses)"\s*:|"categories"\s*:\s*\[\s*\{.{30000}',
            head,
            re.S,
        )
        else None
    )


def _spread(root: str, folders: Folders) -> list[str]:
    listed = paths(folders)
    return [f"{root}/{path}" for path in listed[:: len(listed) // _SAMPLES + 1]]


def _only(folders: Folders, wanted: Callable[[str, str], object]) -> Folders:
    kept = {folder: [name for name in names if wanted(folder, name)] for folder, names in folders.items()}
    return {folder: names for folder, names in kept.items() if names}


def _under(folders: Folders, name: str) -> Folders:
    """Only the files in folders of this name, if there are any."""
    return {
        folder: names for folder, names in folders.items() if name in folder.lower().split("/")
    } or folders


def candidates(root: str, found: dict[str, Folders], format: str | None) -> dict[str, Folders]:
    """The annotation files under `root`, for each format that it seems to hold, or for the one given."""
    xml = _under(found["xml"], "annotations")
    labels = _under(found["txt"], "labels")
    photographed = {
        folder + files.stem(name) for folder in labels for name in found["photograph"].get(folder, [])
    }
    labels = _only(
        labels,
        lambda folder, name: not NOT_LABELS.fullmatch(name) or folder + files.stem(name) in photographed,
    )
    if format in ("labelme", "voc", "yolo", "labelme-json"):
        return {format: {"yolo": labels, "labelme-json": found["json"]}.get(format, xml)}

    seen: dict[str, Folders] = {}
    json_formats = {json_format(location) for location in _spread(root, found["json"])}
    if "labelme-json" in json_formats:
        foreign = json_formats - {"labelme-json"}
        seen["labelme-json"] = _only(
            found["json"],
            lambda folder, name: (
                not foreign or json_format(f"{root}/{folder}{name}") not in ("coco", "coco-results")
            ),
        )
    if "coco" in json_formats or format == "coco":
        seen["coco"] = _only(
            found["json"], lambda folder, name: json_format(f"{root}/{folder}{name}") == "coco"
        )
    if format == "coco":
        return {format: seen[format]}

    xml_formats = {xml_format(location) for location in _spread(root, xml)} - {None}
    for one in xml_formats - {"either"} or ({"labelme"} if xml_formats else set()):
        seen[str(one)] = xml
    verdicts = {yolo.looks_like_labels(location) for location in _spread(root, labels)}
    in_place = photographed or any(
        "labels" in f"{root.rpartition('/')[2]}/{folder}".lower().split("/") for folder in labels
    )
    if True in verdicts or (verdicts and not seen and (verdicts == {None} or in_place)):
        seen["yolo"] = labels
    return seen
