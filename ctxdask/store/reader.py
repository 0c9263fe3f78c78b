"""Reading a store. A missing or damaged chunk, or a value that the schema forbids, is an error.

Chunks are decoded here, since Zarr's own indexing costs a millisecond an array and an image has forty.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any, NoReturn

import numpy as np
from numcodecs import CRC32C, VLenUTF8, Zstd
from scipy.sparse import csc_array

from ctxdask import files
from ctxdask.arrays import Ints
from ctxdask.context.counts import Counts
from ctxdask.errors import StoreError
from ctxdask.files import Location
from ctxdask.named_columns import Array, Data
from ctxdask.ownership.records import PRIVATE
from ctxdask.scenes import Annotations, Candidates, Detections, Images, Masks, Scenes
from ctxdask.store.manifest import chunk_key, parse_root, root_bytes
from ctxdask.store.schema import store_schema
from ctxdask.tables import Ragged, offsets_of

_CACHED_CHUNKS = 64


class Store:
    """Lazy access to a store's variables, which `storage_schemas` declares."""

    def __init__(self, location: Location) -> None:
        self.location = files.absolute(location)
        self._root = root_bytes(location)
        self.manifest, self._arrays = parse_root(location, self._root)
        if not self.manifest.complete:
            raise StoreError(
                f"{location} is still being written, or its run was cut short; run that command again"
            )
        staged = self.manifest.staged
        self.folder = f"{self.location}/{PRIVATE}/{staged}" if staged else self.location
        """Where its arrays lie."""
        self.variables = self.manifest.variables()
        self._chunk = lru_cache(_CACHED_CHUNKS)(self._decode)

    @cached_property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.read("class").tolist())

    @cached_property
    def settings(self) -> tuple[str, ...]:
        return tuple(self.read("setting").tolist())

    @cached_property
    def judged(self) -> tuple[str, ...]:
        """The settings whose outcomes are stored."""
        return tuple(self.read("judged").tolist()) if "judged" in self.variables else ()

    def __len__(self) -> int:
        return self.manifest.sizes["image"]

    def read(self, name: str, rows: slice = slice(None)) -> Array:
        if name not in self.variables:
            return self._defaults(name)[rows].copy()
        start, stop, _ = rows.indices(self._arrays[name].shape[0])
        length = self._arrays[name].chunk_shape[0]
        if self._arrays[name].shape[1:] == (0,):
            return np.empty((max(stop - start, 0), 0), self.variables[name].numpy_dtype)
        numbers = range(start // length, -(-stop // length)) if stop > start else ()
        return self._joined(
            name, [(at, slice(max(start - at * length, 0), stop - at * length)) for at in numbers]
        )

    def take(self, name: str, rows: Ints) -> Array:
        """The rows at these places, which should mostly ascend. Only the chunks that hold them are read."""
        if name not in self.variables:
            return self._defaults(name)[rows]
        length = self._arrays[name].chunk_shape[0]
        edges = np.flatnonzero(np.diff(rows // length, prepend=-1, append=-1)).tolist()
        return self._joined(
            name, [(int(rows[start] // length), rows[start:stop] % length) for start, stop in pairwise(edges)]
        )

    def spans(self, name: str) -> list[slice]:
        """The rows of each chunk."""
        rows, length = self._arrays[name].shape[0], self._arrays[name].chunk_shape[0]
        return [slice(start, min(start + length, rows)) for start in range(0, rows, length)]

    def find(self, name: str, text: str) -> Iterator[int]:
        """The rows that hold `text`. Searching a chunk's bytes is far quicker than making its strings."""
        encoded = text.encode(errors="replace")
        for number, span in enumerate(self.spans(name)):
            if struct.pack("<I", len(encoded)) + encoded in self._bytes(name, number):
                yield from (span.start + np.flatnonzero(self._chunk(name, number) == text)).tolist()

    def lists(self, name: str, owners: slice) -> tuple[Ints, slice]:
        """For some owners of one of the schema's lists: their offsets, and where all their rows lie."""
        starts, offsets = self.read(f"{name}_start", owners), offsets_of(self.read(f"{name}_count", owners))
        first = int(starts[0]) if len(starts) else 0
        size = self.manifest.sizes[store_schema().lists[name].rows]
        if (starts != first + offsets[:-1]).any() or not 0 <= offsets[-1] <= size - first:
            self.refuse(f"{name}_start and {name}_count do not divide {size:,} rows into lists")
        return offsets, slice(first, first + int(offsets[-1]))

    def data(self, candidates: slice | Ints, setting: str | None = None) -> Data:
        """The further named columns of a setting's results, or with None those of the detections."""
        read: Any = self.read if isinstance(candidates, slice) else self.take
        listed = self.manifest.columns.items()
        return {column.name: read(name, candidates) for name, column in listed if column.setting == setting}

    def scenes(self, start: int = 0, stop: int | None = None) -> Scenes:
        images = slice(start, stop)
        offsets, rows = self.lists("image_annotation", images)
        point_offsets, points = self.lists("annotation_point", rows)
        outlines = Ragged(self.read("annotation_outline", points), point_offsets)
        annotations = Ragged(
            self._table(
                "annotation", Annotations, rows, masks=self.masks("annotation", rows), outlines=outlines
            ),
            offsets,
        )
        self.check_places("annotation_parent", images)
        offsets, rows = self.lists("image_detection", images)
        candidate_offsets, own = self.lists("detection_candidate", rows)
        candidates = Ragged(self._table("candidate", Candidates, own, data=self.data(own)), candidate_offsets)
        detections = self._table(
            "detection", Detections, rows, masks=self.masks("detection", rows), candidates=candidates
        )
        scenes = Scenes(
            self.classes, self._table("image", Images, images), annotations, Ragged(detections, offsets)
        )
        self.check_unchanged()
        return scenes

    def counts(self, wanted: Callable[[str], bool] = lambda name: True) -> Counts:
        counts = Counts(self.classes)
        heights = {"by_pair": len(self.classes) ** 2, "by_class": len(self.classes), "overall": 1}
        listed = (self.read(f"table_{part}") for part in ("name", "kind", "bins"))
        for place, (name, kind, bins) in enumerate(zip(*listed, strict=True)):
            if wanted(name):
                _, cells = self.lists("table_cell", slice(place, place + 1))
                row, bin, value = (self.read(f"table_cell_{part}", cells) for part in ("row", "bin", "value"))
                if (row >= heights[kind]).any() or (bin >= bins).any():
                    self.refuse(f"table_cell_row and table_cell_bin name a cell outside the table {name}")
                getattr(counts, kind)[name] = csc_array((value, (row, bin)), shape=(heights[kind], bins))
        return counts

    def masks(self, kind: str, objects: slice) -> Masks:
        offsets, runs = self.lists(f"{kind}_run", objects)
        return self.check_runs(f"{kind}_mask", Ragged(self.read(f"{kind}_mask", runs), offsets))

    def check_places(self, name: str, images: slice) -> None:
        """A variable with a `place_in` must name objects of its own image."""
        variable = self.variables[name]
        if variable.dims[0] == "candidate":
            offsets, rows = self.lists("image_detection", images)
            by_detection, rows = self.lists("detection_candidate", rows)
            offsets = by_detection[offsets]
        else:
            offsets, rows = self.lists(f"image_{variable.dims[0]}", images)
        objects = self.read(f"{variable.values.place_in}_count", images)
        if (np.repeat(objects, np.diff(offsets)) <= self.read(name, rows).T).any():
            self.refuse(f"{name} names an object that its image lacks")

    def check_runs(self, name: str, masks: Masks) -> Masks:
        y, left, right = masks.rows.T
        unsorted = y[1:] < y[:-1]
        if (left > right).any() or not np.isin(np.flatnonzero(unsorted) + 1, masks.offsets).all():
            self.refuse(f"{name} holds runs that are not sorted")
        return masks

    def check_unchanged(self) -> None:
        """Call after reading: chunks of a store that was rewritten meanwhile do not belong together."""
        if root_bytes(self.location) != self._root:
            raise StoreError(f"{self.location} was rewritten while it was being read; open it again")

    def refuse(self, problem: str) -> NoReturn:
        self.check_unchanged()
        raise StoreError(f"{self.location} is damaged: {problem}")

    def _defaults(self, name: str) -> Array:
        """A variable that this store's format lacks."""
        variable = store_schema().variables[name]
        default = np.array(variable.default, variable.numpy_dtype)
        return np.broadcast_to(default, self.manifest.sizes[variable.dims[0]])

    def _table(self, prefix: str, kind: Any, rows: slice, **others: Any) -> Any:
        names = (name for name in kind.__dataclass_fields__ if name not in others)
        return kind(**{name: self.read(f"{prefix}_{name}", rows) for name in names}, **others)

    def _joined(self, name: str, pieces: Sequence[tuple[int, slice | Ints]]) -> Array:
        dtype, row_shape = self.variables[name].numpy_dtype, self._arrays[name].shape[1:]
        if not pieces:
            return np.empty((0, *row_shape), dtype)
        numbers = [number for number, _ in pieces]
        chunks = files.map_near(lambda number: self._chunk(name, number), numbers, self.location)
        joined = np.concatenate([chunk[rows] for chunk, (_, rows) in zip(chunks, pieces, strict=True)])
        return joined.astype(dtype, copy=False)

    def _bytes(self, name: str, number: int) -> bytes:
        key = chunk_key(name, number, len(self._arrays[name].shape))
        try:
            return bytes(Zstd().decode(CRC32C().decode(files.read(f"{self.folder}/{key}"))))
        except FileNotFoundError:
            self.refuse(f"the chunk {key} is missing")
        except (ValueError, RuntimeError) as error:
            self.refuse(f"the chunk {key} cannot be read: {error}")

    def _decode(self, name: str, number: int) -> Array:
        content, variable, array = self._bytes(name, number), self.variables[name], self._arrays[name]
        try:
            flat = (
                VLenUTF8().decode(content)
                if variable.dtype == "str"
                else np.frombuffer(content, variable.numpy_dtype.newbyteorder("<"))
            )
            values: Array = flat.reshape(array.chunk_shape)[: array.shape[0] - number * array.chunk_shape[0]]
        except ValueError as error:
            self.refuse(f"a chunk of {name} cannot be read: {error}")
        if problem := variable.values.problem(values, self.manifest.sizes):
            self.refuse(f"{name} holds {problem}")
        return values
