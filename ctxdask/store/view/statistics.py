"""A store's arrays, counts and maps as xarray objects, with class names as coordinates."""

import asyncio
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from zarr.storage import MemoryStore

from ctxdask import files
from ctxdask.arrays import Ints
from ctxdask.context.pairs import BINS, END_POINT_RANGE
from ctxdask.errors import InputError, StoreError
from ctxdask.maps.map_set import MapSet, SourceLike
from ctxdask.store.reader import Store
from ctxdask.store.view.filters import one_of

_END_POINTS = (-END_POINT_RANGE, END_POINT_RANGE)
_AXES: dict[str, dict[str, tuple[float, float]]] = {
    "O": {"overlap_0": (0, 1), "overlap_90": (0, 1)},
    "E0": {"low_0": _END_POINTS, "high_0": _END_POINTS},
    "E90": {"low_90": _END_POINTS, "high_90": _END_POINTS},
    "H": {"horizontality": (-1, 1)},
}
_CELLS_A_CHUNK = 1 << 20


class _EveryChunk(MemoryStore):
    """A store's files for Zarr, which would take a missing chunk for one that is all fill value."""

    def __init__(self, folder: str) -> None:
        super().__init__(read_only=True)
        self._folder = folder

    async def get(self, key: str, prototype: Any = None, byte_range: Any = None) -> Any:
        try:
            return prototype.buffer.from_bytes(await asyncio.to_thread(files.read, f"{self._folder}/{key}"))
        except FileNotFoundError:
            raise StoreError(f"the chunk {key} is missing from {self._folder}") from None


def flat_dataset(store: Store) -> xr.Dataset:
    dataset: xr.Dataset = xr.open_zarr(_EveryChunk(store.folder), zarr_format=3, consolidated=True)
    return dataset


def _centres(low: float, high: float, bins: int) -> list[float]:
    centres: list[float] = np.round(low + (np.arange(bins) + 0.5) * (high - low) / bins, 9).tolist()
    return centres


def histograms(store: Store, feature: str) -> xr.DataArray:
    """Dask-backed: with a thousand classes, the whole would take gigabytes."""
    import dask.array

    axes = _AXES[one_of(feature, _AXES, "feature")]
    table = store.counts(lambda name: name == feature).by_pair[feature].tocsr()
    classes = len(store.classes)
    shape = (classes, *[BINS] * len(axes))

    def dense(objects: Ints) -> Ints:
        rows = (objects[:, None] * classes + np.arange(classes)).ravel()
        return np.reshape(table[rows].toarray(), (len(objects), *shape))

    objects = dask.array.arange(classes, chunks=max(_CELLS_A_CHUNK // max(int(np.prod(shape)), 1), 1))
    values = objects.map_blocks(
        dense,
        new_axis=range(1, len(shape) + 1),
        chunks=(*objects.chunks, *shape),
        meta=np.empty((0,) * (len(shape) + 1), np.int64),
    )
    coordinates = _class_pairs(store) | {name: _centres(*span, BINS) for name, span in axes.items()}
    return xr.DataArray(values, coordinates, list(coordinates), "pairs")


def _class_pairs(store: Store) -> dict[str, Sequence[object]]:
    return {"object": list(store.classes), "reference": list(store.classes)}


def co_occurrence(store: Store) -> xr.DataArray:
    together = store.counts(lambda name: name == "co").by_pair["co"].toarray()
    coordinates = _class_pairs(store)
    return xr.DataArray(together.reshape([len(store.classes)] * 2), coordinates, list(coordinates), "images")


def probability_map(
    store: Store, target: str, sources: Sequence[SourceLike], scene_type: str | None
) -> xr.DataArray:
    names = [one_of(name, store.classes, "class") for name in (target, *(source[0] for source in sources))]
    counts = store.counts(lambda name: name.startswith("maps/"))
    if not counts.by_class:
        raise InputError(f"{store.location} holds no counts for maps; `ctxdask ingest` writes them")
    found = MapSet.fit(counts.with_classes(list(dict.fromkeys(names)))).where(
        target, sources, scene_type=scene_type
    )
    coordinates = {
        axis: _centres(0, 1, cells) for axis, cells in zip("yx", found.probability.shape, strict=True)
    }
    return xr.DataArray(
        found.probability, coordinates, list(coordinates), "probability", {"presence": found.presence}
    )
