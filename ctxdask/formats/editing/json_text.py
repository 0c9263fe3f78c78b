"""JSON values that know their place in a file's text, and are changed there."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from ctxdask import files
from ctxdask.formats.editing.patches import Patch

_DECODE = json.JSONDecoder().raw_decode
_BETWEEN = re.compile(r"[\s,:]*")


@dataclass(slots=True, eq=False)
class Json:
    patch: Patch
    start: int
    end: int
    value: Any
    _parts: dict[Any, Json] | None = None

    @staticmethod
    def of(patch: Patch) -> Json:
        """The text must be valid JSON."""
        with files.without_gc():
            return _scan(patch, _skip(patch.text, 0), 2)

    @property
    def parts(self) -> dict[Any, Json]:
        """An object's values by key, or a list's by place."""
        if self._parts is None:
            self._parts = _scan(self.patch, self.start, 1)._parts or {}
        return self._parts

    def __getitem__(self, key: str) -> Json:
        return self.parts[key]

    def items(self) -> list[Json]:
        return list(self.parts.values())

    def set(self, value: Any) -> None:
        """A list of the same length keeps its spacing, and the spelling of numbers that stay."""
        if isinstance(value, list) and isinstance(self.value, list) and len(value) == len(self.value):
            for item, own in zip(self.items(), value, strict=True):
                item.set(own)
        elif value != self.value:
            self.patch.put(self.start, self.end, self._written(value))

    def update(self, **values: Any) -> None:
        """Only the keys that this object has."""
        for key in values.keys() & self.value.keys():
            self[key].set(values[key])

    def add_list(self, key: str, values: Sequence[Any]) -> None:
        """Append to this object's list, which may be null or missing."""
        if isinstance(self.value.get(key), list):
            self[key].splice((), values)
        elif key in self.value and values:
            self[key].set(list(values))
        elif values:
            end = self.items()[-1].end
            self.patch.put(end, end, f", {json.dumps(key)}: {json.dumps(values)}")

    def splice(self, removed: Collection[Json], added: Sequence[Any] = ()) -> None:
        """Remove some of this list's items, and append values in the style of its last."""
        items, text, kept = self.items(), self.patch.text, False
        for place, item in enumerate(items):
            if item not in removed:
                kept = True
            elif kept:
                self.patch.put(items[place - 1].end, item.end, "")
            else:
                self.patch.put(item.start, items[place + 1].start if place + 1 < len(items) else item.end, "")
        like, end = (items[-1], items[-1].end) if items else (self, self.start + 1)
        comma = (
            text[items[-2].end : like.start] if len(items) > 1 else "," + text[self.start + 1 : like.start]
        )
        self.patch.put(end, end, (comma if kept and added else "") + comma.join(map(like._written, added)))

    def _written(self, value: Any) -> str:
        """With this value's indentation and spacing."""
        own, only_ascii = self.patch.text[self.start : self.end], self.patch.text.isascii()
        if len(margins := re.findall(r"\n([ \t]*)", own)) > 1:
            text = json.dumps(value, indent=margins[0].removeprefix(margins[-1]), ensure_ascii=only_ascii)
            return text.replace("\n", self.patch.newline + margins[-1])
        return json.dumps(value, separators=None if ", " in own else (",", ":"), ensure_ascii=only_ascii)


def _skip(text: str, at: int) -> int:
    between = _BETWEEN.match(text, at)
    return between.end() if between else at


def _scan(patch: Patch, start: int, depth: int) -> Json:
    """A value, with the places of its parts to some depth. Below that, the C decoder does the work."""
    text = patch.text
    if not depth or text[start] not in "[{":
        value, end = _DECODE(text, start)
        return Json(patch, start, end, value)
    parts: dict[Any, Json] = {}
    at, keyed = _skip(text, start + 1), text[start] == "{"
    while text[at] not in "]}":
        key, at = _DECODE(text, at) if keyed else (len(parts), at)
        parts[key] = _scan(patch, _skip(text, at) if keyed else at, depth - 1)
        at = _skip(text, parts[key].end)
    values = {key: part.value for key, part in parts.items()}
    return Json(patch, start, at + 1, values if keyed else list(values.values()), parts)
