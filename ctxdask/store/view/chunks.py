"""Scattered rows of a store. Zarr's own indexing costs a millisecond an array, and an image has forty."""

import struct
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

import numpy as np
from numcodecs import CRC32C, VLenUTF8, Zstd

from ctxdask import files
from ctxdask.arrays import Ints
from ctxdask.errors import StoreError
from ctxdask.files import Location
from ctxdask.store.columns import Array
from ctxdask.store.reader import Store
from ctxdask.store.schema import store_schema

_CACHED_CHUNKS = 64


class ChunkReader(Store):
    """Decodes the schema's chunks itself, checksum included, and keeps the last few."""

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self._chunk = lru_cache(_CACHED_CHUNKS)(self._decode)

    def read(self, name: str, rows: slice = slice(None)) -> Array:
        start, stop, _ = rows.indices(self._metadata[name]["shape"][0])
        length = self._chunk_shape(name)[0]
        numbers = range(start // length, -(-stop // length)) if stop > start else ()
        return self._joined(
            name, [(at, slice(max(start - at * length, 0), stop - at * length)) for at in numbers]
        )

    def take(self, name: str, rows: Ints) -> Array:
        """The rows at these places, which should mostly ascend. Only the chunks that hold them are read."""
        length = self._chunk_shape(name)[0]
        edges = np.flatnonzero(np.diff(rows // length, prepend=-1, append=-1)).tolist()
        return self._joined(
            name, [(int(rows[start] // length), rows[start:stop] % length) for start, stop in pairwise(edges)]
        )

    def find(self, name: str, text: str) -> Iterator[int]:
        """The rows that hold `text`. Searching a chunk's bytes is far quicker than making its strings."""
        encoded, length = text.encode(errors="replace"), self._chunk_shape(name)[0]
        pattern, rows = struct.pack("<I", len(encoded)) + encoded, self._metadata[name]["shape"][0]
        for number, start in enumerate(range(0, rows, length)):
            if pattern in self._bytes(name, number):
                yield from (
                    start + np.flatnonzero(self._chunk(name, number)[: rows - start] == text)
                ).tolist()

    def _chunk_shape(self, name: str) -> list[int]:
        shape: list[int] = self._metadata[name]["chunk_grid"]["configuration"]["chunk_shape"]
        return shape

    def _joined(self, name: str, pieces: list[tuple[int, slice]] | list[tuple[int, Ints]]) -> Array:
        dtype = store_schema().variables[name].numpy_dtype
        if not pieces:
            return np.empty((0, *self._metadata[name]["shape"][1:]), dtype)
        return np.concatenate([self._chunk(name, number)[rows] for number, rows in pieces]).astype(
            dtype, copy=False
        )

    def _bytes(self, name: str, number: int) -> bytes:
        key = f"{name}/c/{number}" + "/0" * (len(self._chunk_shape(name)) - 1)
        try:
            return bytes(Zstd().decode(CRC32C().decode(files.read(f"{self.location}/{key}"))))
        except FileNotFoundError:
            self.check_unchanged()
            raise StoreError(f"the chunk {key} is missing from {self.location}") from None
        except (ValueError, RuntimeError) as error:
            raise StoreError(f"a chunk of {name} in {self.location} is damaged: {error}") from error

    def _decode(self, name: str, number: int) -> Array:
        content, variable = self._bytes(name, number), store_schema().variables[name]
        try:
            values = (
                VLenUTF8().decode(content)
                if variable.dtype == "str"
                else np.frombuffer(content, variable.numpy_dtype.newbyteorder("<"))
            )
            return np.reshape(values, self._chunk_shape(name))
        except ValueError as error:
            self.check_unchanged()
            raise StoreError(f"a chunk of {name} in {self.location} is damaged: {error}") from error
