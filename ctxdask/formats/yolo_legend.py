"""The files beside YOLO labels that name their classes: `data.yaml`, or a list of names."""

import posixpath
from dataclasses import dataclass

import msgspec

from ctxdask import files
from ctxdask.errors import InputError
from ctxdask.formats import browse
from ctxdask.formats.class_file import parse_yaml, read_names

NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "labels.txt", "_darknet.labels")


@dataclass(frozen=True)
class Legend:
    """What the files beside the labels say about them."""

    names: dict[int, str] | None = None
    keypoints: int = 0
    """Numbers after the box in each row of a pose dataset."""


def read_legend(location: str) -> Legend:
    names = read_names(location)
    if files.suffix(location) not in (".yaml", ".yml") or not names:
        return Legend(names or None)
    with files.naming(location):
        document = parse_yaml(location)
        shape = (isinstance(document, dict) and document.get("kpt_shape")) or [0, 0]
        points, numbers = msgspec.convert(shape, tuple[int, int], strict=False)
        return Legend(names, points * numbers)


def dataset_folder(location: str) -> str:
    """The `path` of a `data.yaml` where that is a folder here, and else the file's own folder."""
    with files.naming(location):
        document = parse_yaml(location)
    path = document.get("path") if isinstance(document, dict) else None
    if isinstance(path, str) and path:
        named = (
            path
            if path.startswith("/") and files.is_local(location)
            else files.beside(location, files.forward(path))
        )
        if files.is_folder(f"{named}/labels"):
            return named
    return posixpath.dirname(location)


def find_legend(root: str, first_labels: str = "") -> Legend:
    """The names in the first folder around the labels that has any."""
    for folder in dict.fromkeys(_legend_folders(root, first_labels)):
        names = _legend_files(folder)
        legends = {name: read_legend(f"{folder}/{name}") for name in names}
        named = {name: legend for name, legend in legends.items() if legend.names}
        first = next(iter(named.values()), None)
        if first and "data.yaml" not in named and any(one.names != first.names for one in named.values()):
            raise InputError(f"{folder}: {' and '.join(named)} give different class names; keep one")
        if first:
            return named.get("data.yaml") or max(named.values(), key=lambda one: one.keypoints)
    return Legend()


def _legend_files(folder: str) -> list[str]:
    if posixpath.basename(folder).lower() == "labels":
        # Listing every label a second time would cost more than asking.
        return [
            name
            for name in ("data.yaml", "classes.yaml", "classes.YAML", *NAME_LISTS)
            if files.is_file(f"{folder}/{name}")
        ]
    with files.naming(folder):
        names = browse.children(folder)[1]
    return [
        name
        for name in names
        if name.lower() in NAME_LISTS or name.lower().endswith((".yaml", ".yml", ".names"))
    ]


def _legend_folders(root: str, first_labels: str) -> list[str]:
    """From the dataset's folder down to its labels, then up to where a `labels` tree starts."""
    parts = first_labels.split("/")[:-1]
    folders = ["/".join([root, *parts[:depth]]) for depth in range(len(parts) + 1)]
    above = [posixpath.dirname(root), posixpath.dirname(posixpath.dirname(root))]
    names = [posixpath.basename(folder).lower() for folder in (root, above[0])]
    if "labels" in names:
        return folders + above
    return folders + above[:1] if names[0] in ("train", "val", "valid", "test") else folders
