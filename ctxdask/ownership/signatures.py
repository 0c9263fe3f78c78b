"""Recognising an output by its content, where there is no record of it: version 0.1.0 kept none."""

import json
import re
import zipfile
from fnmatch import fnmatchcase

from ctxdask import files

_HEAD_BYTES = 1 << 16
_FIRST_COLUMNS = (
    ("image", "scene_type", "id"),
    ("image", "scene_type", "object"),
    ("object", "reference"),
    ("y", "x", "probability"),
)
_TABLE = "|".join(
    '"' + '","'.join(names) + r'"|\[\n\{"' + r'":.*,"'.join(names) + '":' for names in _FIRST_COLUMNS
)
_NO_ROWS = r"\[\s*\]\s*\Z"
_PAGE = r"<!doctype html>[^$]{0,400}<title>%s.* · ctxdask</title>"

FILES = {
    "relabel": r'\[\n\{"(?=.*"detector_score":\S)(?=.*"kept":[tf])(?=.*"bbox":\[)|'
    + '"image","name","xmin","ymin","xmax","ymax","score","detector_score","kept"|'
    + _NO_ROWS,
    "relations": r'\[\n\{"image":".*,"image_id":.*,"objects":\[',
    "query": f"{_TABLE}|{_NO_ROWS}",
    "registry": r'\[\s*\{\s*"time": "[^"]*",\s*"action": "re',
}
"""How each kind of file begins. That of a registry is its history."""

FOLDERS = {
    "crossval": {
        "report.html": _PAGE % "Cross-validation",
        "metrics.json": r'\{\n  ("verdict": .*\n  "steps": |"results": \[\n    \{\n      "setting": )',
    },
    "audit": {
        "issues.csv": '"annotation_id","image","suspicion","label","suggested","reason","left",',
        "boxes.csv": '"annotation_id","image","suspicion","label","reason","left",',
        "duplicates.csv": '"annotation_id","image","suspicion","label","duplicate_of",',
        "copies.csv": '"image","split","copy_of","its_split",',
        "missed.csv": '"image","probability","label","detector_score","left",',
        "audit.html": _PAGE % "Audit of",
    },
    "maps": {
        "metrics.json": r'\{\n  "target": .*\n  "source": .*\n  "images": ',
        "efficacy.png": r"(?s).PNG.{0,80}Matplotlib",
        "maps.png": r"(?s).PNG.{0,80}Matplotlib",
    },
    "demo": {
        "data/SYNTHETIC.md": "These scenes are synthetic",
        "data/Images/scene[0-9][0-9][0-9][0-9].jpg": "",
        "data/Annotations/scene[0-9][0-9][0-9][0-9].xml": r"(?s).*<scenedescription>synthetic ",
        "detections.json": r'\[\{"image_id":"scene0000","category_id":\d+,"bbox":\[[^\]]*\],"score":[\d.]+\}',
        "relations.csv": r"image,subject,object,relation\nscene\d{4},",
    },
}
"""How each file of a kind of folder begins. Without the first, none of the others counts."""


def _begins(location: str, pattern: str) -> bool:
    with files.open_file(location) as stream:
        return re.match(pattern, stream.read(_HEAD_BYTES).decode(errors="replace")) is not None


def is_kind(location: str, kind: str) -> bool:
    """Whether this file has the form of that kind of output."""
    if kind == "model":
        return _is_model(location)
    if kind == "query" and _begins(location, "PAR1"):
        return _is_parquet_table(location)
    return kind in FILES and _begins(location, FILES[kind])


def files_of_kind(folder: str, kind: str) -> list[str]:
    """The files in this folder that have the form of that kind's."""
    found: list[str] = []
    for pattern, beginning in FOLDERS.get(kind, {}).items():
        below = pattern[: pattern.rfind("/") + 1]
        names = (below + name for name in files.names_in(f"{folder}/{below}"))
        paths = {name: f"{folder}/{name}" for name in names if fnmatchcase(name, pattern)}
        found += [name for name, path in paths.items() if files.is_file(path) and _begins(path, beginning)]
        if not found:
            break
    return found


def _is_model(location: str) -> bool:
    try:
        with files.open_file(location) as stream, zipfile.ZipFile(stream) as archive:
            return bool(json.loads(archive.read("zarr.json"))["attributes"]["format"] == "ctxdask-model")
    except (zipfile.BadZipFile, KeyError, TypeError, ValueError):
        return False


def _is_parquet_table(location: str) -> bool:
    import pyarrow.parquet

    try:
        with files.open_file(location) as stream:
            names = tuple(pyarrow.parquet.read_schema(stream).names)
    except pyarrow.ArrowException:
        return False
    return any(names[: len(first)] == first for first in _FIRST_COLUMNS)
