"""Writing a store from blocks of rows: many writers at once, but never two in one chunk.

The arrays are written in a folder of this run's own, while the old store stays as it is. One write of the
root then turns readers to that folder, the arrays are copied into place, and a second turns them back.
"""

import re
import uuid
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

import msgspec
import numpy as np
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.storage import MemoryStore

from ctxdask import files
from ctxdask.named_columns import Array
from ctxdask.ownership.records import PRIVATE
from ctxdask.store.bundles import encode_chunk
from ctxdask.store.columns import Columns
from ctxdask.store.manifest import COLUMN_PREFIXES, ROOT, STAGED, Manifest
from ctxdask.store.schema import Variable, store_schema
from ctxdask.tables import offsets_of

Sizes = Mapping[str, int]

_COPIES_A_CHECK = 32
_ARRAY_FILE = re.compile(r"(\w+)/(zarr\.json|c(/\d+)+)")


@dataclass(frozen=True)
class WritePlan:
    """Where each block's rows go."""

    location: str
    staged: str
    """The folder that the arrays are written in."""
    offsets: dict[str, Array]
    """For each dimension, the first row of every block, then the total."""
    variables: dict[str, Variable]
    metadata: dict[str, Any]
    root: bytes


def sizes_of(block: Columns) -> dict[str, int]:
    variables = store_schema().variables
    return {variables[name].dims[0]: len(values) for name, values in block.items()}


def _describe(manifest: Manifest) -> dict[str, bytes]:
    """Every metadata file of the store, by key."""
    schema, shapes = store_schema(), manifest.shapes()
    entries: dict[str, Any] = {}
    group = zarr.create_group(MemoryStore(entries), attributes=msgspec.to_builtins(manifest))
    for name, variable in manifest.variables().items():
        shape = shapes[name]
        chunks = [min(shape[0], schema.dimensions[variable.dims[0]].chunk), *shape[1:]]
        ragged = {"sample_dimension": variable.sample_dimension} if variable.sample_dimension else {}
        group.create_array(
            name,
            shape=shape,
            dtype=variable.numpy_dtype,
            chunks=tuple(max(length, 1) for length in chunks),
            compressors=[ZstdCodec(level=1), Crc32cCodec()],
            dimension_names=variable.dims,
            attributes={"long_name": variable.meaning, **ragged},
        )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
        zarr.consolidate_metadata(group.store)
    return {key: content.to_bytes() for key, content in entries.items()}


def begin(location: str, manifest: Manifest, block_sizes: Sequence[Sizes]) -> WritePlan:
    """Lay out the new arrays. The caller holds the folder."""
    schema = store_schema()
    growing = [name for name, dimension in schema.dimensions.items() if dimension.size is None]
    offsets = {dim: offsets_of([sizes.get(dim, 0) for sizes in block_sizes]) for dim in growing}
    manifest = replace(manifest, sizes={dim: int(rows[-1]) for dim, rows in offsets.items()})
    _remove_staged(location)
    staged, documents = f"{location}/{PRIVATE}/{STAGED}{uuid.uuid4().hex}", _describe(manifest)
    files.publish(f"{staged}/{ROOT}", root := documents.pop(ROOT))
    variables = manifest.variables()
    metadata = {name: msgspec.json.decode(documents[f"{name}/{ROOT}"]) for name in variables}
    return WritePlan(location, staged, offsets, variables, metadata, root)


def finish(plan: WritePlan, check: Callable[[], None] = lambda: None) -> None:
    """Put the new arrays in the place of the old. `check` raises if the caller has lost the folder."""
    at, root = plan.location, msgspec.json.decode(plan.root)
    # To other readers this root lists no arrays, so they never mix old chunks with new.
    root["attributes"] |= {"staged": plan.staged.rpartition("/")[2], "arrays": plan.metadata}
    root["consolidated_metadata"]["metadata"] = {}
    check()
    files.publish(f"{at}/{ROOT}", msgspec.json.encode(root))
    described = {f"{name}/{ROOT}": own for name, own in plan.metadata.items()}
    new = [*described, *(files.below(plan.staged).keys() - {ROOT})]

    def place(key: str) -> None:
        if key in described:
            files.publish(f"{at}/{key}", msgspec.json.encode(described[key]))
        elif _is_array_file(key):
            files.copy(f"{plan.staged}/{key}", f"{at}/{key}")

    for start in range(0, len(new), _COPIES_A_CHECK):
        check()
        files.map_near(place, new[start : start + _COPIES_A_CHECK], at)
    stale = sorted(filter(_is_array_file, files.below(at).keys() - new))
    check()
    files.map_near(files.remove_file, [f"{at}/{key}" for key in stale], at)
    folders = {parent for key in stale for parent in PurePosixPath(key).parents[:-1]}
    files.remove_empty(*(f"{at}/{folder}" for folder in sorted(folders, reverse=True)))
    check()
    files.publish(f"{at}/{ROOT}", plan.root)
    _remove_staged(at)


def _is_array_file(key: str) -> bool:
    found = _ARRAY_FILE.fullmatch(key)
    return found is not None and (found[1] in store_schema().variables or key.startswith(COLUMN_PREFIXES))


def _remove_staged(location: str) -> None:
    """All that earlier runs staged, unless the store is still read from there."""
    root = files.read(f"{location}/{ROOT}") if files.exists(f"{location}/{ROOT}") else b""
    for name in files.names_in(f"{location}/{PRIVATE}"):
        if name.startswith(STAGED) and name.encode() not in root:
            files.remove(f"{location}/{PRIVATE}/{name}")
    files.remove_empty(f"{location}/{PRIVATE}")


def write_blocks(plan: WritePlan, own: range, block: Callable[[int], Iterable[Columns]]) -> None:
    """Write the chunks that begin in the `own` blocks, reading on into later blocks to fill the last ones.

    A block comes in pieces, each with the next rows of some variables. A list's counts come in one.
    """
    spans = {dim: _whole_chunks(plan, dim, own) for dim in plan.offsets}
    writers: dict[str, _ChunkWriter] = {}
    for index in range(own.start, len(plan.offsets["image"]) - 1):
        wanted = {dim: _within(span, plan.offsets[dim][index : index + 2]) for dim, span in spans.items()}
        if all(rows.start >= rows.stop for rows in wanted.values()):
            continue
        done: Counter[str] = Counter()
        for piece in block(index):
            for name, values in _with_starts(piece, plan, index).items():
                variable = plan.variables[name]
                dim = variable.dims[0]
                if name not in writers:
                    writers[name] = _ChunkWriter(plan, name, spans[dim].start)
                rows = _within(wanted[dim], np.array([0, len(values)]) + done[name])
                writers[name].add(values[rows].astype(variable.numpy_dtype, copy=False))
                done[name] += len(values)
    for writer in writers.values():
        writer.flush(everything=True)


def _whole_chunks(plan: WritePlan, dim: str, own: range) -> slice:
    chunk = store_schema().dimensions[dim].chunk
    starts = plan.offsets[dim]
    start, stop = (int(min(-(-starts[edge] // chunk) * chunk, starts[-1])) for edge in (own.start, own.stop))
    return slice(start, stop)


def _within(span: slice, edges: Array) -> slice:
    start, stop = np.clip([span.start, span.stop], *edges) - edges[0]
    return slice(start, stop)


def _with_starts(block: Columns, plan: WritePlan, index: int) -> Columns:
    return block | {
        f"{name}_start": offsets_of(block[f"{name}_count"])[:-1] + plan.offsets[lists.rows][index]
        for name, lists in store_schema().lists.items()
        if f"{name}_count" in block
    }


class _ChunkWriter:
    """Collects one array's rows, and writes them a whole chunk at a time."""

    def __init__(self, plan: WritePlan, name: str, start: int) -> None:
        self._folder = f"{plan.staged}/{name}/c"
        self._shape = plan.metadata[name]["chunk_grid"]["configuration"]["chunk_shape"]
        self._start = start
        self._waiting: list[Array] = []
        self._rows = 0

    def add(self, values: Array) -> None:
        if values.size:
            self._waiting.append(values)
            self._rows += len(values)
            self.flush(everything=False)

    def flush(self, everything: bool) -> None:
        length, *others = self._shape
        if ready := self._rows if everything else self._rows - self._rows % length:
            values = np.concatenate(self._waiting)
            for at in range(0, ready, length):
                chunk = values[at : at + length]
                if len(chunk) < length:
                    chunk = np.concatenate([chunk, np.zeros((length - len(chunk), *others), chunk.dtype)])
                key = f"{(self._start + at) // length}" + "/0" * len(others)
                files.publish(f"{self._folder}/{key}", encode_chunk(chunk))
            self._waiting = [values[ready:].copy()]
            self._start += ready
            self._rows -= ready
