"""Telling from their content which files of a folder are annotations, and in what format."""

import re
from collections.abc import Callable

from ctxdask import files
from ctxdask.errors import InputError
from ctxdask.formats import xml_files, yolo
from ctxdask.formats.layout import Folders, paths, under

NOT_LABELS = re.compile(
    r"(classes|labels|train|val|valid|test|trainval|notes|licen[cs]e|readme.*)\.txt", re.I
)

_SAMPLES = 40
_HEAD_BYTES = 1 << 16
_TELLING_TAGS = {"bndbox": "voc", "pt": "labelme", "segm": "labelme", "imagesize": "labelme", "size": "voc"}


def xml_format(location: str) -> str | None:
    """`labelme`, `voc`, or None for a file that does not say: one without objects, or a damaged one."""
    try:
        with files.naming(location):
            root = xml_files.parse(location)
    except InputError:
        return None
    return next((format for tag, format in _TELLING_TAGS.items() if root.find(f".//{tag}") is not None), None)


def head_of(location: str) -> bytes:
    """The start of a file, to look for ASCII in. Without zeros, that is alike in every Unicode encoding."""
    with files.naming(location), files.open_file(location) as stream:
        return stream.read(_HEAD_BYTES).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")


def first_line(location: str) -> bytes:
    return re.split(rb"[\r\n]", head_of(location), maxsplit=1)[0].strip()


def json_format(location: str) -> str | None:
    """`labelme-json`, `coco`, `coco-results` or None, without reading all of a large file."""
    head = head_of(location)
    if head.startswith(b"["):
        return "coco-results"
    if re.search(rb'"(shapes|imageData|imagePath)"\s*:', head):
        return "labelme-json"
    # A long list of categories may hide the rest. A short one alone is Label Studio's note to YOLO labels.
    sections = b"images|annotations" + (b"|categories|licenses" if len(head) > _HEAD_BYTES // 8 else b"")
    return "coco" if re.search(rb'"(%b)"\s*:\s*\[' % sections, head) else None


def candidates(root: str, found: dict[str, Folders], format: str | None) -> dict[str, Folders]:
    """The annotation files under `root`, for each format that it seems to hold, or for the one given."""
    xml, labels = under(found["xml"], "annotations"), _label_files(root, found)
    if format == "coco":
        return {format: _coco_files(root, found["json"])}
    if format == "labelme-json":
        return {format: _labelme_json_files(root, found)}
    if format is not None:
        return {format: labels if format == "yolo" else xml}

    seen: dict[str, Folders] = {}
    json_formats = set(map(json_format, _spread(root, found["json"])))
    if "labelme-json" in json_formats:
        seen["labelme-json"] = _labelme_json_files(root, found)
    if "coco" in json_formats:
        seen["coco"] = _coco_files(root, found["json"])
    seen |= {one: xml for one in map(xml_format, _spread(root, xml)) if one}
    verdicts = {yolo.looks_like_labels(first_line(location)) for location in _spread(root, labels)}
    if True in verdicts:
        seen["yolo"] = labels
    return seen or _by_place_alone(root, found, xml, labels, all_empty=verdicts == {None})


def _by_place_alone(
    root: str, found: dict[str, Folders], xml: Folders, labels: Folders, all_empty: bool
) -> dict[str, Folders]:
    """No file shows an object. Empty or damaged annotations must still not pass for bare photographs."""
    photographed = {files.stem(path) for path in paths(found["photograph"])}

    def belong(folders: Folders) -> bool:
        return bool(folders) and (
            not photographed or any(files.stem(path) in photographed for path in paths(folders))
        )

    in_labels = any("labels" in f"{files.stem(root)}/{folder}".lower().split("/") for folder in labels)
    if belong(xml):
        return {"labelme": xml}
    if belong(labels) and (photographed or in_labels or all_empty):
        return {"yolo": labels}
    documents = _labelme_json_files(root, found)
    return {"labelme-json": documents} if belong(documents) else {}


def _spread(root: str, folders: Folders) -> list[str]:
    listed = paths(folders)
    return [f"{root}/{path}" for path in listed[:: len(listed) // _SAMPLES + 1]]


def _only(folders: Folders, wanted: Callable[[str], object]) -> Folders:
    kept = {folder: [name for name in names if wanted(folder + name)] for folder, names in folders.items()}
    return {folder: names for folder, names in kept.items() if names}


def _coco_files(root: str, folders: Folders) -> Folders:
    return _only(folders, lambda path: json_format(f"{root}/{path}") == "coco")


def _labelme_json_files(root: str, found: dict[str, Folders]) -> Folders:
    """Other JSON often lies among them. Opening them all is slow, so one beside its photograph is trusted."""
    photographed = {files.stem(path) for path in paths(found["photograph"])}
    return _only(
        found["json"], lambda path: files.stem(path) in photographed or _may_be_labelme_json(f"{root}/{path}")
    )


def _may_be_labelme_json(location: str) -> bool:
    """A file that does not parse may be, and is kept so that it is reported."""
    if format := json_format(location):
        return format == "labelme-json"
    try:
        with files.naming(location):
            files.parse_json(files.read(location), object)
    except InputError:
        return True
    return False


def _label_files(root: str, found: dict[str, Folders]) -> Folders:
    """Text files but for lists and notes. Their names are not enough: `train.txt` may label a train."""

    def is_labels(folder: str, name: str) -> bool:
        return not NOT_LABELS.fullmatch(name) or bool(
            yolo.looks_like_labels(first_line(f"{root}/{folder}{name}"))
        )

    texts = {folder: names for folder, names in found["txt"].items() if "imagesets" not in folder.lower()}
    kept = {
        folder: [name for name in names if is_labels(folder, name)]
        for folder, names in under(texts, "labels").items()
    }
    return {folder: names for folder, names in kept.items() if names}
