"""Correcting what lies beside YOLO labels: the names of the classes, and the paths of the splits."""

import json
import posixpath
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import yaml

from ctxdask import files
from ctxdask.errors import InputError
from ctxdask.formats.class_file import read_names
from ctxdask.formats.editing.dataset_copy import DatasetCopy
from ctxdask.formats.editing.edits import Plan
from ctxdask.formats.editing.patches import Patch
from ctxdask.formats.yolo import Yolo
from ctxdask.formats.yolo_legend import NAME_LISTS
from ctxdask.formats.yolo_project import SPLIT_KEYS


def _is_yaml(location: str) -> bool:
    return files.suffix(location) in (".yaml", ".yml")


def _nodes(patch: Patch) -> dict[str, tuple[Any, Any]]:
    """A YAML file's keys and values, with their places. Other tools' files may lie among ours."""
    with suppress(yaml.YAMLError):
        if isinstance(document := yaml.compose(patch.text, yaml.BaseLoader), yaml.MappingNode):
            return {str(key.value): (key, value) for key, value in document.value}
    return {}


def _span(node: Any) -> tuple[int, int]:
    return node.start_mark.index, node.end_mark.index


def _scalar(text: str) -> str:
    """Quoted, unless every YAML reader would take it for this text."""
    plain = re.fullmatch(r"[^\W\d][\w/. -]*", text) and yaml.safe_load(text) == text
    return text if plain else json.dumps(text, ensure_ascii=False)


def names_of(plan: Plan) -> dict[int, str] | None:
    """None if the classes are only numbers."""
    format = plan.source.format
    return format.legend.names if isinstance(format, Yolo) and format.legend else None


def add_classes(plan: Plan, copy: DatasetCopy, numbers: Mapping[str, int]) -> None:
    """To every file in the copy that lists the dataset's classes."""
    names, noted = names_of(plan), len(copy.notes)
    for location in copy.locations:
        if not (_is_yaml(location) or location.endswith(".names") or location.lower().endswith(NAME_LISTS)):
            continue
        with suppress(InputError):
            if not names or read_names(location) != names:
                continue
            patch = copy.patch(location)
            if not _is_yaml(location):
                patch.add_lines(list(numbers))
            elif "names" in (nodes := _nodes(patch)):
                _add_names(patch, nodes["names"][1], numbers)
                if "nc" in nodes:
                    patch.put(*_span(nodes["nc"][1]), str(len(names) + len(numbers)))
            if patch:
                copy.notes.append((location, f"names the new classes: {', '.join(numbers)}"))
    if len(copy.notes) == noted:
        name, row = next(iter(plan.new_classes.items()))
        raise InputError(
            f"row {row}: `{name}` is a new class, and {copy.dataset} holds no data.yaml or classes.txt to "
            "name it in; as DATASET, give a folder that does"
        )


def _add_names(patch: Patch, names: Any, numbers: Mapping[str, int]) -> None:
    keyed = isinstance(names, yaml.MappingNode)
    first, last = names.value[-1] if keyed else [names.value[-1]] * 2
    items = [f"{number}: " * keyed + _scalar(name) for name, number in numbers.items()]
    start, end = first.start_mark.index, last.end_mark.index
    if names.flow_style:
        patch.put(end, end, "".join(f", {item}" for item in items))
        return
    margin = patch.text[start - first.start_mark.column : start]
    end += len(re.split("[\r\n]", patch.text[end:])[0])
    patch.put(end, end, "".join(patch.newline + margin + item for item in items))


def edit(plan: Plan, copy: DatasetCopy) -> None:
    """Training on the copy must not read the original's labels, by a path or from a cache."""
    for location in copy.locations:
        # Ultralytics trusts it while the labels' paths and total size stay, as they do when a class changes.
        if location.endswith(".cache") and plan.images:
            copy.removed.add(location)
            copy.notes.append((location, "left out, since it holds the old labels"))
        elif _is_yaml(location) and "runs" not in copy.path_of(location).split("/"):
            with suppress(UnicodeError):
                _point_at_copy(location, copy)


def _point_at_copy(location: str, copy: DatasetCopy) -> None:
    nodes, root = _nodes(patch := copy.patch(location)), files.resolved(copy.root or location)
    if nodes.keys().isdisjoint(SPLIT_KEYS):
        return
    path = str(nodes["path"][1].value) if "path" in nodes else ""
    here = posixpath.dirname(f"{root}/{copy.path_of(location)}")
    # Ultralytics takes a relative `path` from the working folder, or from its own folder of datasets.
    bases = [files.beside(location, one) for one in (path, f"datasets/{path}", f"../{path}")]
    bases = [*([files.absolute(path)] if path and ":" not in path else []), *bases, root]
    moved, outside = {}, not location.startswith(f"{copy.root}/")
    for value in (nodes[key][1] for key in SPLIT_KEYS if key in nodes):
        for node in value.value if isinstance(value, yaml.SequenceNode) else [value]:
            written = files.forward(str(node.value))
            places = (
                [written] if written.startswith("/") else [files.beside(f"{one}/", written) for one in bases]
            )
            found = (_within(place, copy) for place in places if written and files.exists(place))
            if inside := next(filter(None, found), None):
                moved[node] = posixpath.relpath(f"{root}/{inside}", here)
    stale = path not in ("", ".", "./") and (outside or any(_within(one, copy) for one in bases[:-1]))
    if not moved or not (stale or outside or any(re.match(r"/|\.\.", node.value) for node in moved)):
        return
    for node, relative in moved.items():
        if posixpath.normpath(node.value) != relative:
            patch.put(*_span(node), _scalar(relative))
    if "path" in nodes:
        patch.put(nodes["path"][0].start_mark.index, nodes["path"][0].start_mark.index, "# ")
    copy.notes.append((location, "its paths led to the original, and now start from its own folder"))


def _within(location: str, copy: DatasetCopy) -> str | None:
    """The path in the copy of a place in the original."""
    for at, root in ((location, copy.root), (files.resolved(location), files.resolved(copy.root))):
        if copy.root and f"{at}/".startswith(f"{root}/"):
            return at[len(root) + 1 :] or "."
    return None
