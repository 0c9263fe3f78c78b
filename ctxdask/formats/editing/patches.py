"""Replacing parts of a file's text, so that every other byte stays."""

import json
import re


class Patch:
    def __init__(self, content: bytes, encoding: str | None = None) -> None:
        self._encoding = encoding or json.detect_encoding(content)
        self.text = content.decode(self._encoding)
        self.newline = found[0] if (found := re.search(r"\r\n|\r|\n", self.text[:100_000])) else "\n"
        self._changes: list[tuple[int, int, str]] = []

    def __bool__(self) -> bool:
        return bool(self._changes)

    def put(self, start: int, end: int, text: str) -> None:
        """Replace a span of the original text. Spans must not overlap."""
        if self.text[start:end] != text:
            self._changes.append((start, end, text))

    def lines(self) -> list[re.Match[str]]:
        """Those that are not blank. Group 1 is a line without its end."""
        return [line for line in re.finditer(r"([^\r\n]+)(?:\r\n|\r|\n)?", self.text) if line[1].strip()]

    def add_lines(self, lines: list[str]) -> None:
        """After the last line that is left. The file ends in a line break only if it did before."""
        end, text = len(self.text.rstrip()), self.newline.join(lines)
        end += len(re.split("[\r\n]", self.text[end:])[0])
        if lines and not self._changed_text().strip():
            self.put(len(self.text), len(self.text), text + self.newline)
        elif lines:
            removed = [stop for start, stop, _ in self._changes if start < end <= stop and not _]
            at = max(removed, default=end)
            self.put(at, at, text + self.newline if removed else self.newline + text)

    def _changed_text(self) -> str:
        pieces, done = [], 0
        for start, end, text in sorted(self._changes, key=lambda change: change[:2]):
            assert start >= done
            pieces += [self.text[done:start], text]
            done = end
        return "".join([*pieces, self.text[done:]])

    def content(self) -> bytes:
        # Only XML comes in encodings that lack some characters.
        return self._changed_text().encode(self._encoding, "xmlcharrefreplace")
