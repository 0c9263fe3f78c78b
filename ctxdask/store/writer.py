"""Writing a store from blocks of rows: many writers at once, but never two in one chunk.

The root is first replaced by one that lists no arrays, and the full one is published last, so no reader
sees a store that is half written.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np
import zarr
from zarr.abc.store import Store as ZarrStore
from zarr.storage import FsspecStore, LocalStore, MemoryStore, StorePath

from ctxdask import files
from ctxdask.named_columns import Array
from ctxdask.store import bundles
from ctxdask.store.columns import Columns
from ctxdask.store.manifest import COLUMN_PREFIXES, ROOT, Manifest
from ctxdask.store.schema import Variable, store_schema
from ctxdask.tables import offsets_of

Sizes = Mapping[str, int]


@dataclass(frozen=True)
class WritePlan:
    """Where each block's rows go."""

    location: str
    offsets: dict[str, Array]
    """For each dimension, the first row of every block, then the total."""
    variables: dict[str, Variable]
    metadata: dict[str, Any]
    root: bytes


def zarr_store(location: str, read_only: bool) -> ZarrStore:
    if files.is_local(location):
        return LocalStore(location, read_only=read_only)
    return FsspecStore.from_url(location, read_only=read_only)


def sizes_of(block: Columns) -> dict[str, int]:
    variables = store_schema().variables
    return {variables[name].dims[0]: len(values) for name, values in block.items()}


def _describe(manifest: Manifest) -> dict[str, bytes]:
    """Every metadata file of the store, by key. One that is not complete has only its root."""
    schema, shapes = store_schema(), manifest.shapes()
    entries: dict[str, Any] = {}
    group = zarr.create_group(MemoryStore(entries), attributes=msgspec.to_builtins(manifest))
    for name, variable in manifest.variables().items() if manifest.complete else ():
        shape = shapes[name]
        chunks = [min(shape[0], schema.dimensions[variable.dims[0]].chunk), *shape[1:]]
        ragged = {"sample_dimension": variable.sample_dimension} if variable.sample_dimension else {}
        group.create_array(
            name,
            shape=shape,
            dtype=variable.numpy_dtype,
            chunks=tuple(max(length, 1) for length in chunks),
            compressors=bundles.codecs(),
            dimension_names=variable.dims,
            attributes={"long_name": variable.meaning, **ragged},
        )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
        zarr.consolidate_metadata(group.store)
    return {key: content.to_bytes() for key, content in entries.items()}


def begin(location: str, manifest: Manifest, block_sizes: Sequence[Sizes]) -> WritePlan:
    """Empty the store and lay out its arrays. The caller holds the folder."""
    schema = store_schema()
    growing = [name for name, dimension in schema.dimensions.items() if dimension.size is None]
    offsets = {dim: offsets_of([sizes.get(dim, 0) for sizes in block_sizes]) for dim in growing}
    manifest = replace(manifest, sizes={dim: int(starts[-1]) for dim, starts in offsets.items()})
    files.publish(files.join(location, ROOT), _describe(replace(manifest, complete=False))[ROOT])
    documents = _describe(replace(manifest, complete=True, pending=[]))
    for name in files.names_in(location):
        if name.startswith(COLUMN_PREFIXES):
            files.remove(files.join(location, name))
    variables = manifest.variables()
    for name in variables:
        files.remove(files.join(location, name))
        files.publish(files.join(location, name, ROOT), documents[f"{name}/{ROOT}"])
    metadata = {name: msgspec.json.decode(documents[f"{name}/{ROOT}"]) for name in variables}
    return WritePlan(location, offsets, variables, metadata, documents[ROOT])


def finish(plan: WritePlan) -> None:
    files.publish(files.join(plan.location, ROOT), plan.root)


def write_blocks(plan: WritePlan, own: range, block: Callable[[int], Columns]) -> None:
    """Write the chunks that begin in the `own` blocks, reading on into later blocks to fill the last ones."""
    spans = {dim: _whole_chunks(plan, dim, own) for dim in plan.offsets}
    writers: dict[str, _ChunkWriter] = {}
    for index in range(own.start, len(plan.offsets["image"]) - 1):
        wanted = {dim: _within(span, plan.offsets[dim][index : index + 2]) for dim, span in spans.items()}
        if all(rows.start >= rows.stop for rows in wanted.values()):
            continue
        for name, values in _with_starts(block(index), plan, index).items():
            variable = plan.variables[name]
            dim = variable.dims[0]
            if name not in writers:
                writers[name] = _ChunkWriter(plan, name, spans[dim].start)
            writers[name].add(values[wanted[dim]].astype(variable.numpy_dtype, copy=False))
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
        path = StorePath(zarr_store(plan.location, read_only=False), name)
        self._array = zarr.Array.from_dict(path, plan.metadata[name]).with_config(
            {"write_empty_chunks": True}
        )
        self._start = start
        self._waiting: list[Array] = []
        self._rows = 0

    def add(self, values: Array) -> None:
        if values.size:
            self._waiting.append(values)
            self._rows += len(values)
            self.flush(everything=False)

    def flush(self, everything: bool) -> None:
        ready = self._rows if everything else self._rows - self._rows % self._array.chunks[0]
        if ready:
            values = np.concatenate(self._waiting)
            self._array[self._start : self._start + ready] = values[:ready]
            self._waiting = [values[ready:].copy()]
            self._start += ready
            self._rows -= ready
