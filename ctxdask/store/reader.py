"""Reading a store. A missing or damaged chunk is an error, never zeros."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
import zarr
from zarr.abc.store import ByteRequest
from zarr.abc.store import Store as ZarrStore
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.storage import FsspecStore, LocalStore, StorePath, WrapperStore

from ctxdask import files
from ctxdask.context.counts import Counts
from ctxdask.errors import StoreError
from ctxdask.files import Location
from ctxdask.scenes import Scenes
from ctxdask.store import columns
from ctxdask.store.columns import Array
from ctxdask.store.manifest import ROOT, Manifest, read_root
from ctxdask.store.schema import store_schema


def zarr_store(location: Location, read_only: bool) -> ZarrStore:
    if files.is_local(location):
        return LocalStore(files.absolute(location), read_only=read_only)
    return FsspecStore.from_url(str(location), read_only=read_only)


class _EveryChunk(WrapperStore[ZarrStore]):
    """Zarr takes a missing chunk for one that is all fill value. We write every chunk, so it is lost."""

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        content = await self._store.get(key, prototype, byte_range)
        if content is None and "/c/" in key:
            raise StoreError(f"the chunk {key} is missing from {self._store}")
        return content


class Store:
    """Lazy access to a store's variables, which `storage_schemas` declares."""

    def __init__(self, location: Location) -> None:
        self.location = files.absolute(location)
        self.manifest: Manifest
        self.manifest, self._metadata = read_root(location)
        if not self.manifest.complete:
            raise StoreError(
                f"{location} is still being written, or its run was cut short; run that command again"
            )
        self.chunks = _EveryChunk(zarr_store(location, read_only=True))
        """For `xarray.open_zarr`, with the check for missing chunks."""
        self._arrays: dict[str, Any] = {}

    @cached_property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.read("class").tolist())

    @cached_property
    def settings(self) -> tuple[str, ...]:
        return tuple(self.read("setting").tolist())

    def __len__(self) -> int:
        return self.manifest.sizes["image"]

    def array(self, name: str) -> Any:
        if name not in self._arrays:
            self._arrays[name] = zarr.Array.from_dict(StorePath(self.chunks, name), self._metadata[name])
        return self._arrays[name]

    def read(self, name: str, rows: slice = slice(None)) -> Array:
        array = self.array(name)
        if not range(*rows.indices(array.shape[0])) or 0 in array.shape:
            return np.zeros((len(range(*rows.indices(array.shape[0]))), *array.shape[1:]), array.dtype)
        try:
            return np.asarray(array[rows])
        except (ValueError, RuntimeError) as error:
            raise StoreError(f"a chunk of {name} in {self.location} is damaged: {error}") from error

    def scenes(self, start: int = 0, stop: int | None = None) -> Scenes:
        scenes = columns.read_scenes(
            self.read, self.classes, slice(start, len(self) if stop is None else stop)
        )
        self.check_unchanged()
        return scenes

    def counts(self, wanted: Callable[[str], bool] = lambda name: True) -> Counts:
        return columns.read_counts(self.read, self.classes, wanted)

    def check_unchanged(self) -> None:
        """Call after reading: chunks of a store that was rewritten meanwhile do not belong together."""
        now, _ = read_root(self.location)
        if now != self.manifest:
            raise StoreError(f"{self.location} was rewritten while it was being read; open it again")

    def problems(self) -> Iterator[str]:
        """Read every chunk, and check that the lists fit the rows that they divide."""
        schema = store_schema()
        totals: dict[str, int] = {}
        for name in schema.variables:
            array = self.array(name)
            own = f"{self.location}/{name}/{ROOT}"
            try:
                msgspec.json.decode(files.read(own))
            except (FileNotFoundError, msgspec.DecodeError):
                yield f"{own} is missing or damaged"
            try:
                for start in range(0, array.shape[0], array.chunks[0]):
                    values = self.read(name, slice(start, start + array.chunks[0]))
                    if schema.variables[name].sample_dimension:
                        totals[name] = totals.get(name, 0) + int(values.sum())
            except StoreError as error:
                totals.pop(name, None)
                yield str(error)
        for name, total in totals.items():
            dimension = str(schema.variables[name].sample_dimension)
            if total != self.manifest.sizes[dimension]:
                yield f"{name} adds up to {total}, but {dimension} has {self.manifest.sizes[dimension]} rows"
