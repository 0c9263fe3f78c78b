"""Correcting what lies beside YOLO labels: the names of the classes, and the paths of the splits."""

import json
import posixpath
import re
from collections.abc import Mapping, Sequence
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


def name_classes(plan: Plan, copy: DatasetCopy, new: Mapping[str, int]) -> None:
    """Add the `new` classes to every file that lists the dataset's. A copy with no such file gets one."""
    names = names_of(plan) or {}
    legends = [one for one in copy.locations if names and _names_in(one) == names]
    for location in legends if new else ():
        patch = copy.patch(location)
        if not _is_yaml(location):
            patch.add_lines(list(new))
        elif "names" in (nodes := _nodes(patch)):
            _add_names(patch, nodes["names"][1], new)
            if "nc" in nodes:
                patch.put(*_span(nodes["nc"][1]), str(len(names) + len(new)))
        else:
            raise InputError(f"{location} has no `names` to which `{next(iter(new))}` could be added")
        copy.notes.append((location, f"names the new classes: {', '.join(new)}"))
    if new and not (names and (legends or copy.root)):
        name, row = next(iter(plan.new_classes.items()))
        raise InputError(f"row {row}: `{name}` has no number, and the dataset no file of names to add it to")
    if names and copy.root and not legends:
        _write_legend(names | {number: name for name, number in new.items()}, plan.vocabulary.keypoints, copy)


def _names_in(location: str) -> dict[int, str] | None:
    with suppress(InputError):
        if _is_yaml(location) or location.lower().endswith((".names", *NAME_LISTS)):
            return read_names(location)
    return None


def _write_legend(names: Mapping[int, str], keypoints: int, copy: DatasetCopy) -> None:
    location, lines = f"{copy.root}/classes.txt", list(names.values())
    if keypoints or list(names) != list(range(len(names))):
        location, each = f"{copy.root}/data.yaml", 2 if keypoints % 3 else 3
        lines = ["names:", *(f"  {number}: {_scalar(name)}" for number, name in names.items())]
        lines += [f"kpt_shape: [{keypoints // each}, {each}]"] * bool(keypoints)
    copy.patch(location).add_lines(lines)
    copy.notes.append((location, "added, since the names of the classes lay outside the folder"))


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
    nodes, own = _nodes(patch := copy.patch(location)), copy.path_of(location)
    path = files.forward(str(nodes["path"][1].value)) if "path" in nodes else ""
    # Where the splits' paths may start: beside the file or its copy, or at its `path`. Ultralytics takes a
    # relative one from the working folder, or from its folder of datasets.
    bases = [posixpath.dirname(location), posixpath.dirname(f"{copy.out}/{own}")]
    if named := path not in ("", ".", "./") and ":" not in path:
        bases = [
            files.absolute(path),
            *(files.beside(location, up + path) for up in ("", "datasets/", "../")),
        ]
    values = [nodes[key][1] for key in SPLIT_KEYS if key in nodes]
    listed = [
        one for node in values for one in (node.value if isinstance(node, yaml.SequenceNode) else [node])
    ]
    moved = {node: inside for node in listed if (inside := _leads_to(str(node.value), bases, copy))}
    outside = not location.startswith(f"{copy.root}/")
    if not any(named or outside or re.match(r"/|\.\.", node.value) for node in moved):
        return
    for node, inside in moved.items():
        relative = posixpath.relpath(f"/{inside}", posixpath.dirname(f"/{own}"))
        if posixpath.normpath(node.value) != relative:
            patch.put(*_span(node), _scalar(relative))
    if "path" in nodes:
        patch.put(nodes["path"][0].start_mark.index, nodes["path"][0].start_mark.index, "# ")
    if patch:
        copy.notes.append((location, "its paths led to the original, and now start from its own folder"))


def _leads_to(written: str, bases: Sequence[str], copy: DatasetCopy) -> str | None:
    """The path within the original that a written one names from any of `bases`."""
    written = files.forward(written)
    for place in (
        [written] if written.startswith("/") else [files.beside(f"{one}/", written) for one in bases]
    ):
        if written and copy.root and files.exists(place) and not place.startswith(f"{copy.out}/"):
            for at, root in ((place, copy.root), (files.resolved(place), files.resolved(copy.root))):
                if f"{at}/".startswith(f"{root}/"):
                    return at[len(root) + 1 :] or "."
    return None
