"""Writing a store from blocks of rows: many writers at once, but never two in one chunk.

The arrays are written in a folder of this run's own, while the old store stays as it is.
"""

import uuid
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.storage import MemoryStore

from ctxdask import files
from ctxdask.files import Spread, in_turn
from ctxdask.named_columns import Array
from ctxdask.ownership.records import PRIVATE
from ctxdask.store import placing
from ctxdask.store.bundles import encode_chunk
from ctxdask.store.columns import Columns
from ctxdask.store.manifest import ROOT, STAGED, Manifest, chunk_key
from ctxdask.store.schema import Variable, store_schema
from ctxdask.tables import offsets_of

Sizes = Mapping[str, int]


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


def begin(
    location: str, manifest: Manifest, block_sizes: Sequence[Sizes], spread: Spread = in_turn
) -> WritePlan:
    """Lay out the new arrays. The caller holds the folder."""
    schema = store_schema()
    growing = [name for name, dimension in schema.dimensions.items() if dimension.size is None]
    offsets = {dim: offsets_of([sizes.get(dim, 0) for sizes in block_sizes]) for dim in growing}
    manifest = replace(manifest, sizes={dim: int(rows[-1]) for dim, rows in offsets.items()})
    placing.remove_staged(location, spread)
    staged, documents = f"{location}/{PRIVATE}/{STAGED}{uuid.uuid4().hex}", _describe(manifest)
    files.publish(f"{staged}/{ROOT}", documents[ROOT])
    variables = manifest.variables()
    metadata = {name: msgspec.json.decode(documents[f"{name}/{ROOT}"]) for name in variables}
    return WritePlan(location, staged, offsets, variables, metadata)


def finish(plan: WritePlan, check: Callable[[], None] = lambda: None, spread: Spread = in_turn) -> None:
    """Put the new arrays in the place of the old. `check` raises if the caller has lost the folder."""
    placing.place(plan.location, plan.staged, check, spread)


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
        self._folder, self._name = plan.staged, name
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
                key = chunk_key(self._name, (self._start + at) // length, len(self._shape))
                files.publish(f"{self._folder}/{key}", encode_chunk(chunk))
            self._waiting = [values[ready:].copy()]
            self._start += ready
            self._rows -= ready
