"""Cutting a JSON file between its rows, into pieces that are each a whole document for a library to parse.

A row is an item of the outermost list, or of a list in the outermost object. Tasks follow the brackets and
quotes of their own bytes, from a guess at whether those begin within a string. Their findings are then
chained, and a block is scanned again if its guess was wrong, so a cut never depends on a guess.
"""

import codecs
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain, pairwise
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np

from ctxdask import files
from ctxdask.arrays import Ints, kernel
from ctxdask.errors import InputError
from ctxdask.files import Spread
from ctxdask.formats import limits

Parsed = TypeVar("Parsed")

BLOCK_BYTES = 1 << 19
"""About how much is parsed at once. More is slower, since its objects no longer fit the processor's cache."""
BLOCKS_A_PIECE = 16

_STEP = np.zeros(256, np.int64)
_STEP[list(b"[{")], _STEP[list(b"]}")] = 1, -1
_NO_FLOOR = -(1 << 62)


@dataclass(frozen=True)
class _Source:
    location: str
    encoding: str
    """With its byte order, so that any piece decodes."""

    @property
    def width(self) -> int:
        return len(" ".encode(self.encoding))

    def read(self, start: int, stop: int) -> bytes:
        return files.read_range(self.location, start, stop)

    def characters(self, start: int, stop: int) -> Ints:
        """A byte for each code unit, which is right for all of JSON's punctuation."""
        content, order = self.read(start, stop), ">" if self.encoding.endswith("be") else "<"
        units = np.frombuffer(content, f"{order}u{self.width}", len(content) // self.width)
        return (
            units if self.width == 1 else np.frombuffer(np.minimum(units, 128).astype("u1").tobytes(), "u1")
        )

    def as_utf8(self, content: Any) -> Any:
        return content if self.width == 1 else str(content, self.encoding).encode()


class _Cut(NamedTuple):
    """A comma between two rows, or an end of the file."""

    before: int
    after: int
    closing: bytes = b""
    """What makes a document of the text before it, such as `]}`."""
    opening: bytes = b""
    """The same for the text after it, such as `{"images": [`."""
    rows: int = 0
    """Of its list, before it."""


@dataclass(frozen=True)
class Fragment:
    """Some rows, as a document with the outline of the file's."""

    text: bytes
    _source: _Source
    _start: _Cut

    def parse(self, shape: type[Parsed]) -> Parsed:
        """As `files.parse_json`. An error names its place in the whole file."""
        try:
            return msgspec.json.decode(self.text, type=shape, strict=False)
        except msgspec.DecodeError:
            pass  # Python writes NaN, which is not JSON. Its own parser reads that, and says more of errors.
        try:
            return files.parse_json(self.text.decode(), shape)
        except json.JSONDecodeError as error:
            if error.pos == len(error.doc) or error.msg.startswith("Unterminated"):
                limits.check(len(self.text), limits.BYTES_A_ROW, "bytes without the end of a row")
            raise InputError(f"{error.msg}: {self._place(error.doc[: error.pos])}") from error
        except msgspec.ValidationError as error:
            raise self.renumbered(error) from error

    def renumbered(self, error: msgspec.ValidationError) -> InputError:
        key = "".join(f".{name}" for name in self._start.opening.decode().split('"')[1:2])
        row = rf"(?<=`\${re.escape(key)}\[)\d+"
        return InputError(re.sub(row, lambda found: str(int(found[0]) + self._start.rows), str(error)))

    def _place(self, parsed: str) -> str:
        source, stop = self._source, self._start.after
        step, decoder = BLOCK_BYTES * BLOCKS_A_PIECE, codecs.getincrementaldecoder(source.encoding)("replace")
        earlier = (decoder.decode(source.read(at, min(at + step, stop))) for at in range(0, stop, step))
        line, column = 1, 1
        for text in chain(earlier, [parsed[len(self._start.opening.decode()) :]]):
            *lines, last = text.removeprefix("\ufeff").split("\n")
            line, column = line + len(lines), (1 if lines else column) + len(last)
        return f"line {line} column {column}"


@dataclass(frozen=True)
class Piece:
    """A task's share of a file. It is small, and can be sent to a worker to be read there."""

    _source: _Source
    _cuts: tuple[_Cut, ...]

    @property
    def location(self) -> str:
        return self._source.location

    def fragments(self) -> Iterator[Fragment]:
        first = self._cuts[0].after
        content = memoryview(self._source.read(first, self._cuts[-1].before))
        for start, stop in pairwise(self._cuts):
            own = self._source.as_utf8(content[start.after - first : stop.before - first])
            # A cut takes its comma away. One that has no row on a side is put back, for the parser to refuse.
            if start.opening and re.match(rb"\s*[\]}]", own):
                row = b"0," if start.opening.endswith(b"[") else b'"":0,'
                start = start._replace(opening=start.opening + row)
            stray = bool(stop.closing) and bytes(own).rstrip()[-1:] in b"[{"
            yield Fragment(b"".join([start.opening, own, b"," * stray, stop.closing]), self._source, start)


def whole(location: str) -> Piece:
    """A file as one piece, for one process."""
    source, cuts = _cuts(location, files.in_turn)
    return Piece(source, tuple(cuts))


def pieces(location: str, spread: Spread) -> list[Piece]:
    source, cuts = _cuts(location, spread)
    starts = range(0, len(cuts) - 1, BLOCKS_A_PIECE)
    return [Piece(source, tuple(cuts[at : at + BLOCKS_A_PIECE + 1])) for at in starts]


class _Scan(NamedTuple):
    """What a block holds. Places count its characters, and are -1 for none."""

    quoted: bool
    """It ends within a string."""
    escaped: bool
    depth: int
    lowest: int
    comma: int
    """The last at the lowest depth, or at the floor, since the depth last fell that far."""
    commas: int
    opened: int
    """The last bracket that led to the floor."""
    member: int
    """What came before the key of that bracket's value."""


def _scan(text: Ints, quoted: bool, escaped: bool, depth: int, floor: int) -> Any:
    lowest, level = depth, max(depth, floor)
    comma, commas, opened, member = -1, 0, -1, -1
    for at in range(len(text)):
        if escaped:
            escaped = False
            continue
        character = text[at]
        escaped = character == 92
        quoted ^= character == 34
        step = _STEP[character] * (not quoted)
        depth += step
        if depth > level or quoted:
            continue
        if step < 0 and depth < level:
            lowest, level, comma, commas = min(lowest, depth), max(depth, floor), -1, 0
        elif character == 44 and depth == level:
            comma, commas = at, commas + 1
        elif step > 0 and depth == floor:
            opened = at
        elif (step > 0 or character == 44) and depth == floor - 1:
            member = at
    return quoted, escaped, depth, lowest, comma, commas, opened, member


@cache
def _scanner() -> Callable[..., Any]:
    """Small files are not cut, and need not wait for Numba."""
    return kernel()(_scan)


def compile_scanner() -> None:
    _scanner()(np.frombuffer(b"[]", np.uint8), False, False, 0, _NO_FLOOR)


def _scan_blocks(source: _Source, size: int, starts: range) -> list[tuple[tuple[bool, bool], _Scan]]:
    """For each block, the state in which it was taken to begin, and its scan from a depth of 0."""
    with files.naming(source.location):
        text = source.characters(starts[0], starts[-1] + size)
    quote = re.search(rb'(?<!\\)"\s*([:,\]}]?)', text.data)
    state, scans = (bool(quote and quote[1]), False), []
    for block in np.split(text, range(size // source.width, len(text), size // source.width)):
        scans.append((state, scan := _Scan(*_scanner()(block, *state, 0, _NO_FLOOR))))
        state = scan.quoted, scan.escaped
    return scans


def _scan_again(source: _Source, known: tuple[bool, bool, int, int], block: tuple[int, int]) -> _Scan:
    return _Scan(*_scanner()(source.characters(*block), *known))


def _cuts(location: str, spread: Spread) -> tuple[_Source, list[_Cut]]:
    with files.naming(location):
        size, head = files.size(location), files.read_range(location, 0, 4096)
    encoding = json.detect_encoding(head).removesuffix("-sig")
    if encoding in ("utf-16", "utf-32"):
        encoding += "-le" if head[0] == 0xFF else "-be"
    source, mark = _Source(location, encoding), "\ufeff".encode(encoding)
    cuts = [_Cut(0, len(mark) * head.startswith(mark))]
    if size > BLOCK_BYTES * BLOCKS_A_PIECE:
        starts = range(0, size - BLOCK_BYTES, BLOCK_BYTES)
        tasks = [starts[at : at + BLOCKS_A_PIECE] for at in range(0, len(starts), BLOCKS_A_PIECE)]
        scans = chain.from_iterable(spread(partial(_scan_blocks, source, BLOCK_BYTES), tasks))
        listed = head.decode(encoding, "replace").lstrip("\ufeff \t\r\n").startswith("[")
        with files.naming(location):
            cuts += _chained(source, zip(starts, scans, strict=True), 1 if listed else 2, spread)
    # After a lost quote or bracket no row ends. Parsing the start of the rest then finds the damage.
    end = min(size, cuts[-1].after + limits.BYTES_A_ROW + 2 * BLOCK_BYTES)
    return source, [*cuts, _Cut(end, size)]


def _chained(
    source: _Source, scans: Iterator[tuple[int, tuple[Any, _Scan]]], floor: int, spread: Spread
) -> Iterator[_Cut]:
    """The last cut of each block. `floor` is the depth of the commas between rows."""
    state, depth, rows, member, last, width = (False, False), 0, 0, 0, 0, source.width
    opening = closing = b""
    for start, (guess, scan) in scans:
        if start - last > limits.BYTES_A_ROW:
            return
        if guess == state and depth + scan.lowest >= floor:
            scan = scan._replace(depth=depth + scan.depth, lowest=depth + scan.lowest)
        else:
            [scan] = spread(
                partial(_scan_again, source, (*state, depth, floor)), [(start, start + BLOCK_BYTES)]
            )
            member = start + scan.member * width if scan.member >= 0 else member
            if scan.opened >= 0 and scan.depth >= floor:
                stop = start + (scan.opened + 1) * width
                key = source.as_utf8(source.read(member + width, stop)) if floor > 1 else b"["
                opening, closing = b"{" * (floor - 1) + key, b"]" if key.endswith(b"[") else b"}"
                closing, rows = closing + b"}" * (floor - 1), 0
        state, depth = (scan.quoted, scan.escaped), scan.depth
        if scan.comma >= 0 and scan.lowest <= floor:
            last, rows = start + scan.comma * width, rows + scan.commas
            yield _Cut(last, last + width, closing, opening, rows)
