"""The class file: which of a dataset's names mean which class."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ctxdask import files
from ctxdask.arrays import TEXT
from ctxdask.classes import ClassSpec
from ctxdask.errors import InputError
from ctxdask.formats import limits
from ctxdask.scenes import Scenes
from ctxdask.tables import Ragged, concat

ANY_CLASS = " (any class)"
"""The name of a region that is ignored for every class. No class has it, since none starts with a space."""

# Words for an object's pose, view or visibility. They count only after the name: a `side table` is no table.
_MODIFIERS = re.compile(
    r"^(?:occluded|cropped) (?=.)|(?: (?:occluded|crop|cropped|partial|truncated|whole|region|dark|lowres"
    r"|blurry|blurred|frontal|side|rear|az ?\d+ ?deg|standing|walking|sitting|running|lying|parked))+$"
)


def class_name(text: str) -> str:
    """A name as it looks, however its spaces and accents were typed."""
    name = " ".join(unicodedata.normalize("NFC", text).split())
    if not name:
        raise InputError("a class has an empty name")
    limits.check(len(name), limits.CHARACTERS_A_NAME, "characters in a class name")
    return name


@lru_cache(1 << 14)
def normalise(name: str) -> str:
    """Lower-case words: `personStanding` and `Person_standing` give `person standing`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[_,()]|(?<=\w)-(?=\w)", " ", unicodedata.normalize("NFC", name))
    return " ".join(spaced.casefold().split()) or name


def without_modifiers(name: str) -> str:
    return _MODIFIERS.sub("", normalise(name))


def _spellings(name: str) -> tuple[str, str, str]:
    """From the strictest to the loosest, at which `diningtable` is `dining table`."""
    return name, normalise(name), normalise(name).replace(" ", "")


@dataclass(frozen=True, eq=False)
class ClassFile:
    specs: tuple[ClassSpec, ...]

    @staticmethod
    def of(names: Iterable[str]) -> ClassFile:
        """One class for each name. Other spellings of a name find its class."""
        return ClassFile(tuple(ClassSpec(name) for name in dict.fromkeys(names)))

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(spec.name for spec in self.specs)

    @cached_property
    def _meanings(self) -> dict[tuple[int, str], str]:
        return {
            spelling: spec.name
            for spec in reversed(self.specs)
            for name in (spec.name, *spec.synonyms)
            for spelling in enumerate(_spellings(name))
        }

    def find(self, raw_name: str) -> str | None:
        """The class that a name means, if any."""
        for name in (raw_name, without_modifiers(raw_name)):
            for spelling in enumerate(_spellings(name)):
                if spelling in self._meanings:
                    return self._meanings[spelling]
        return None

    def renaming(self, raw_names: Iterable[str]) -> dict[str, str | None]:
        return {name: self.find(name) for name in raw_names}

    def apply(self, scenes: Scenes) -> Scenes:
        """The scenes with these classes. Objects of any other class are dropped."""
        renamed = scenes.with_classes(self.names, self.renaming(scenes.classes))
        if ANY_CLASS not in scenes.classes:
            return renamed
        # Such a region becomes a crowd of each class.
        regions = scenes.annotations.where(scenes.annotations.rows.label == scenes.classes.index(ANY_CLASS))
        region, label = np.divmod(np.arange(len(regions.rows) * len(self.names)), max(len(self.names), 1))
        crowds = regions.rows[region]
        crowds = replace(crowds, label=label.astype(np.int32), id=crowds.id + "/" + label.astype(TEXT))
        owner = np.concatenate([renamed.annotations.owner, regions.owner[region]])
        joined = Ragged.from_owners(concat([renamed.annotations.rows, crowds]), owner, len(scenes))
        return replace(renamed, annotations=joined)


def parse_yaml(location: str) -> Any:
    """Every scalar stays text, so that classes called `no`, `null` or `007` keep their names."""
    import yaml

    try:
        return yaml.load(files.read(location), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise InputError(" ".join(str(error).split())) from error


def read_names(location: str) -> dict[int, str]:
    """Names by number, from a list with one name a line or from the `names` of a YOLO `data.yaml`."""
    with files.naming(location):
        if files.suffix(location) in (".yaml", ".yml"):
            document = parse_yaml(location)
            if files.stem(location).lower() == "classes" and not (
                isinstance(document, dict) and "names" in document
            ):
                return dict(enumerate(load_classes(location).names))
            return _numbered_names(document)
        lines = files.read_text(location).strip().splitlines()
        if not all(map(str.strip, lines)):
            raise InputError("a blank line among the names leaves their numbers in doubt; remove it")
        return dict(enumerate(map(class_name, lines)))


def _numbered_names(document: Any) -> dict[int, str]:
    listed = document.get("names", []) if isinstance(document, dict) else []
    names: list[str] | dict[int, str] = msgspec.convert(listed, list[str] | dict[int, str], strict=False)
    numbered = enumerate(names) if isinstance(names, list) else sorted(names.items())
    return {number: class_name(name) for number, name in numbered}


def load_classes(location: files.Location) -> ClassFile:
    """The built-in `thesis`, a YAML or JSON class file, a YOLO `data.yaml`, or a list of names."""
    path = files.absolute(Path(__file__).with_name("thesis.yaml") if location == "thesis" else location)
    with files.naming(path):
        if files.suffix(path) in (".yaml", ".yml", ".json"):
            document = (
                files.parse_json(files.read(path), object)
                if files.suffix(path) == ".json"
                else parse_yaml(path)
            )
            specs = [_spec(entry) for entry in _entries(document)]
        else:
            specs = [
                ClassSpec(class_name(name)) for name in files.read_text(path).splitlines() if name.strip()
            ]
        _check(specs)
    return ClassFile(tuple(specs))


def _entries(document: Any) -> list[Any]:
    if isinstance(document, dict) and "names" in document:
        return list(_numbered_names(document).values())
    classes = document.get("classes", document) if isinstance(document, dict) else document
    if isinstance(classes, dict):
        return [
            {"name": name, **(about if isinstance(about, dict) else {"synonyms": about})}
            for name, about in classes.items()
        ]
    if not isinstance(classes, list):
        raise InputError("expected a list of classes under `classes`")
    return classes


def _spec(entry: Any) -> ClassSpec:
    about = entry if isinstance(entry, dict) else {"name": entry}
    known = [field.name for field in fields(ClassSpec)]
    if unknown := sorted(about.keys() - known):
        raise InputError(f"a class has no `{unknown[0]}`; its keys are {', '.join(known)}")
    given = {
        key: value for key, value in about.items() if key == "name" or value not in ("", "null", "~", None)
    }
    if isinstance(given.get("synonyms"), str):
        given["synonyms"] = [name.strip() for name in given["synonyms"].split(",")]
    spec = msgspec.convert(given, ClassSpec)
    return replace(spec, name=class_name(spec.name), scene_type=spec.scene_type and spec.scene_type.lower())


def _check(specs: list[ClassSpec]) -> None:
    if not specs:
        raise InputError("a class file needs at least one class")
    owner: dict[str, ClassSpec] = {}
    for spec in specs:
        for name in (spec.name, *spec.synonyms):
            if owner.setdefault(name, spec) is not spec:
                raise InputError(f"`{name}` is listed twice, under {owner[name].name} and {spec.name}")
