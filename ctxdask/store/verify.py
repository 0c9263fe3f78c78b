"""Checking all of a store, for `ctxdask info`."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import msgspec

from ctxdask import files
from ctxdask.errors import StoreError
from ctxdask.store.manifest import ROOT
from ctxdask.store.reader import Store
from ctxdask.store.schema import store_schema

_IMAGES_A_BLOCK = 4096


def problems(store: Store) -> list[str]:
    """What is missing, damaged or out of range. Variables are checked alone first, then together."""
    alone = [partial(_check_variable, store, name) for name in store.variables]
    lists = [partial(_check_list, store, name) for name in store_schema().lists]
    together: list[Callable[[], object]] = [*lists, store.counts, partial(_check_images, store)]
    return list(_failures(store, alone)) or list(dict.fromkeys(_failures(store, together)))


def _failures(store: Store, checks: Sequence[Callable[[], object]]) -> Iterator[str]:
    for check in checks:
        try:
            check()
        except StoreError as error:
            yield str(error).removeprefix(f"{store.location} is damaged: ")


def _check_variable(store: Store, name: str) -> None:
    try:
        if not store.manifest.staged:
            msgspec.json.decode(files.read(f"{store.folder}/{name}/{ROOT}"))
    except (FileNotFoundError, msgspec.DecodeError):
        store.refuse(f"{name}/{ROOT} is missing or cannot be read")
    for span in store.spans(name):
        store.read(name, span)


def _check_list(store: Store, name: str) -> None:
    covered, size = 0, store.manifest.sizes[store_schema().lists[name].rows]
    for span in store.spans(f"{name}_count"):
        _, rows = store.lists(name, span)
        if rows.start != covered:
            store.refuse(f"{name}_start skips from row {covered:,} to row {rows.start:,}")
        covered = rows.stop
    if covered != size:
        store.refuse(f"{name}_count adds up to {covered:,}, but there are {size:,} rows")


def _check_images(store: Store) -> None:
    for start in range(0, len(store), _IMAGES_A_BLOCK):
        images = slice(start, start + _IMAGES_A_BLOCK)
        for kind in ("annotation", "detection"):
            store.masks(kind, store.lists(f"image_{kind}", images)[1])
        for name, variable in store.variables.items():
            if variable.values.place_in:
                store.check_places(name, images)
