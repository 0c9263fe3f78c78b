"""Putting a staged store in the place of the old one. Tasks do all the work that grows with the chunks.

One write of the root turns readers to the staged arrays, these are copied into place, and a second turns
readers back. On a disk, tasks touch only this run's own folder, and the driver renames a folder an array.
Object storage has no rename, so there tasks work in place, but only while the root names their run.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import msgspec

from ctxdask import files
from ctxdask.errors import StoreError
from ctxdask.files import Spread
from ctxdask.formats import browse
from ctxdask.ownership.records import PRIVATE
from ctxdask.store.manifest import COLUMN_PREFIXES, ROOT, STAGED, ArrayMetadata, chunk_key
from ctxdask.store.schema import store_schema

CHUNKS_A_TASK = 2048
_CHUNKS_A_CHECK = 32
_CHUNK = re.compile(r"\w+/c(/\d+)+")
_DAMAGE = OSError, KeyError, TypeError, ValueError, ZeroDivisionError, msgspec.DecodeError


class Chunks(NamedTuple):
    """Some of an array's chunks, which are known without a listing."""

    array: str
    numbers: range
    dimensions: int

    @staticmethod
    def of(name: str, metadata: Any) -> "Chunks":
        array = msgspec.convert(metadata, ArrayMetadata)
        (rows, *_), (length, *_) = array.shape, array.chunk_shape
        return Chunks(name, range(-(-rows // length) * all(array.shape)), len(array.shape))

    def part(self, places: slice) -> "Chunks":
        return self._replace(numbers=self.numbers[places])


def place(at: str, staged: str, check: Callable[[], None], spread: Spread) -> None:
    """`check` raises if the caller has lost the folder."""
    root = msgspec.json.decode(final := files.read(f"{staged}/{ROOT}"))
    arrays, root["consolidated_metadata"]["metadata"] = root["consolidated_metadata"]["metadata"], {}
    # To other readers this root lists no arrays, so they never mix old chunks with new.
    root["attributes"] |= {"staged": staged.rpartition("/")[2], "arrays": arrays}
    check()
    files.publish(f"{at}/{ROOT}", msgspec.json.encode(root))
    remove_staged(at, spread)  # A killed run's tasks then have nothing left to copy.
    new, names = {name: Chunks.of(name, own) for name, own in arrays.items()}, _array_names(at)
    old = {own.array: own for own in files.map_near(partial(_described, at), names, at)}
    on_disk, current = files.is_local(at), partial(_check_current, at, staged)
    if on_disk:
        _each_chunk(partial(_copy, staged, f"{staged}/new"), new.values(), at, spread)
        _rename(old, at, f"{staged}/old")
    else:
        alike = {name for name in old.keys() & new if old[name].dimensions == new[name].dimensions}
        spare = {name: old[name].part(slice(len(new[name].numbers), None)) for name in alike}
        _each_chunk(partial(_remove, at), (old | spare).values(), at, spread, current)
        check()
        files.map_near(files.remove, [f"{at}/{name}/c" for name in old.keys() - alike], at)
    # Between the old chunks' going and the new ones' coming, so that the next run finds all that lie there.
    check()
    files.map_near(partial(_describe, at, arrays), list(old | new), at)
    if on_disk:
        _rename(new, f"{staged}/new", at)
    else:
        _each_chunk(partial(_copy, staged, at), new.values(), at, spread, current)
    check()
    files.publish(f"{at}/{ROOT}", final)
    if on_disk:
        _each_chunk(partial(_remove, f"{staged}/old"), old.values(), at, spread)
        for key in files.below(f"{staged}/old"):
            if not _CHUNK.fullmatch(key):  # A user's file, which left with its folder.
                files.move(f"{staged}/old/{key}", f"{at}/{key}")
    remove_staged(at, spread)


def _rename(names: Iterable[str], source: str, target: str) -> None:
    for name in names:
        if files.exists(f"{source}/{name}/c"):
            files.move(f"{source}/{name}/c", f"{target}/{name}/c")


def _describe(at: str, arrays: Mapping[str, Any], name: str) -> None:
    if name in arrays:
        files.publish(f"{at}/{name}/{ROOT}", msgspec.json.encode(arrays[name]))
    else:
        files.remove_file(f"{at}/{name}/{ROOT}")
        files.remove_empty(f"{at}/{name}")


def remove_staged(at: str, spread: Spread) -> None:
    """All that runs have staged, unless the store is still read from there."""
    root = files.read(f"{at}/{ROOT}") if files.exists(f"{at}/{ROOT}") else b""
    for name in files.names_in(private := f"{at}/{PRIVATE}"):
        if name.startswith(STAGED) and name.encode() not in root:
            chunks = []
            with suppress(*_DAMAGE):
                described = msgspec.json.decode(files.read(f"{private}/{name}/{ROOT}"))
                chunks = [Chunks.of(*pair) for pair in described["consolidated_metadata"]["metadata"].items()]
            if sum(len(own.numbers) for own in chunks) > CHUNKS_A_TASK:
                _each_chunk(partial(_remove, f"{private}/{name}"), chunks, at, spread)
            files.remove(f"{private}/{name}")
    files.remove_empty(private)


def _array_names(at: str) -> list[str]:
    known = store_schema().variables
    folders = browse.children(at)[0]
    return [
        name
        for name in folders
        if name in known or (name.startswith(COLUMN_PREFIXES) and name.isidentifier())
    ]


def _described(at: str, name: str) -> Chunks:
    with suppress(*_DAMAGE):
        return Chunks.of(name, msgspec.json.decode(files.read(f"{at}/{name}/{ROOT}")))
    return Chunks(name, range(0), 0)


def _each_chunk(
    action: Callable[[str], None],
    arrays: Iterable[Chunks],
    near: str,
    spread: Spread,
    check: Callable[[], None] | None = None,
) -> None:
    """`action(key)`: in tasks, unless the chunks are few."""
    shares = [
        own.part(slice(start, start + CHUNKS_A_TASK))
        for own in arrays
        for start in range(0, len(own.numbers), CHUNKS_A_TASK)
    ]
    task = partial(_act, action, near, check)
    if sum(len(own.numbers) for own in shares) > CHUNKS_A_TASK:
        spread(task, [[own] for own in shares])
    else:
        task(shares)


def _act(
    action: Callable[[str], None], near: str, check: Callable[[], None] | None, shares: Sequence[Chunks]
) -> None:
    keys = [chunk_key(own.array, number, own.dimensions) for own in shares for number in own.numbers]
    for start in range(0, len(keys), _CHUNKS_A_CHECK):
        if check:
            check()
        files.map_near(action, keys[start : start + _CHUNKS_A_CHECK], near)


def _check_current(at: str, staged: str) -> None:
    if staged.rpartition("/")[2].encode() not in files.read(f"{at}/{ROOT}"):
        raise StoreError(f"another run took over {at} while this one was stalled")


def _copy(source: str, target: str, key: str) -> None:
    files.copy(f"{source}/{key}", f"{target}/{key}")


def _remove(folder: str, key: str) -> None:
    files.remove_file(f"{folder}/{key}")
    while (key := key.rpartition("/")[0]).count("/") > 1:
        files.remove_empty(f"{folder}/{key}")
