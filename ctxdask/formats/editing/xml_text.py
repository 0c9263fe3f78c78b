"""An XML file's elements with their places in its text, where they are changed."""

import json
import re
from collections.abc import Sequence
from typing import Any
from xml.sax.saxutils import escape, quoteattr

from ctxdask import files
from ctxdask.formats import xml_files
from ctxdask.formats.editing.dataset_copy import DatasetCopy
from ctxdask.formats.xml_files import Element

Content = Sequence[tuple[str, Any]]
"""Children as (tag, text) or (tag, `Content`). A tag may end in its attributes."""

_QUOTED = "\"[^\"]*\"|'[^']*'"
_MARKUP = re.compile(
    rf"(?s)<!--.*?-->|<!\[CDATA\[.*?\]\]>|<\?.*?\?>|<!(?:[^>\[\"']|{_QUOTED})*|(<(?:[^>\"']|{_QUOTED})*>)"
)


class Xml:
    def __init__(self, copy: DatasetCopy, location: str, tag: str = "annotation") -> None:
        self.root, head = xml_files.parse(location, tag), files.read(location)[:200]
        declared = re.match(rb"\s*<\?xml[^>]*encoding\s*=\s*[\"']([\w.-]+)", head)
        self.patch = copy.patch(location, declared[1].decode() if declared else json.detect_encoding(head))
        self._spans: dict[Element, tuple[int, int, int, int]] = {}
        """The start of an element, of its content, of its end tag, and its end."""
        elements, opened = self.root.iter(), list[tuple[Element, tuple[int, int]]]()
        for found in _MARKUP.finditer(self.patch.text):
            if not (markup := found[1]):
                continue
            if markup[1] == "/":
                element, start = opened.pop()
                self._spans[element] = (*start, *found.span())
            elif markup[-2] == "/":
                self._spans[next(elements)] = (*found.span(), found.end(), found.end())
            else:
                opened.append((next(elements), found.span()))

    def _margin(self, element: Element) -> str:
        """The line break and indentation before it, if any."""
        before = self.patch.text[max(self._spans[element][0] - 200, 0) : self._spans[element][0]]
        return found[0] if (found := re.search(r"(\r\n|\r|\n)[ \t]*\Z", before)) else ""

    def set_text(self, element: Element, value: object) -> None:
        """Space around the old text stays."""
        start, inner, inner_end, end = self._spans[element]
        old, text = self.patch.text[inner:inner_end], escape(str(value))
        if inner == end:
            self.patch.put(start, end, f"<{element.tag}>{text}</{element.tag}>")
        else:
            first = inner + len(old) - len(old.lstrip())
            self.patch.put(first, first + len(old.strip()), text)

    def set_attributes(self, element: Element, **values: object) -> None:
        start, inner, _, _ = self._spans[element]
        for found in re.compile(rf"([\w:.-]+)\s*=\s*({_QUOTED})").finditer(self.patch.text, start, inner):
            if found[1] in values:
                self.patch.put(*found.span(2), quoteattr(str(values[found[1]])))

    def remove(self, element: Element) -> None:
        start, _, _, end = self._spans[element]
        self.patch.put(start - len(self._margin(element)), end, "")

    def append(self, parent: Element, content: Content, after: Element | None = None) -> None:
        """New children, indented as the file is. By default they go last."""
        step = self._margin(self.root[0]).lstrip("\r\n") if len(self.root) else ""
        _, inner, _, end = self._spans[parent]
        if len(parent):
            at = self._spans[last := parent[-1] if after is None else after][3]
            self.patch.put(at, at, _written(content, self._margin(last), step))
        elif content:
            text = _written(content, (margin := self._margin(parent)) and margin + step, step)
            closed = f">{text}{margin}</{parent.tag}>"
            self.patch.put(*((end - 2, end, closed) if inner == end else (inner, inner, text)))


def _written(content: Content, margin: str, step: str) -> str:
    def inner(own: Any) -> str:
        return (
            _written(own, margin and margin + step, step) + margin
            if isinstance(own, list)
            else escape(str(own))
        )

    return "".join(f"{margin}<{tag}>{inner(own)}</{tag.split()[0]}>" for tag, own in content)
