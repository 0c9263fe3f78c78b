"""Writing and checking the records that `storage_schemas/model-v*.yaml` declares. It knows no class."""

import math
from collections.abc import Callable
from fnmatch import fnmatchcase
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
from scipy.sparse import csc_array, csr_array

from ctxdask.correction.features.registry import KINDS, columns

Bound = str | float
"""A number, or sums and products of numbers and named sizes."""
Sizes = dict[str, int]


class Field(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    dtype: str | None = None
    record: str | None = None
    tables: dict[str, int] | None = None
    signed: tuple[str, ...] = ()
    features: str | None = None
    """The field lists blocks of features, and this name is bound to their number of columns."""
    dims: tuple[str | int, ...] | None = None
    binds: str | None = None
    """A size that a nested record binds for its parent too."""
    least: Bound | list[Bound] = -math.inf
    below: Bound | list[Bound] = math.inf
    most: float = math.inf
    filled: bool = False
    many: bool = False
    chained: bool = False
    optional: bool = False
    inherited: bool = False
    meaning: str = ""


Records = dict[str, dict[str, Field]]


def to_plain(value: Any, record: str, records: Records) -> dict[str, Any]:
    """The declared fields of an object, as nested dicts."""

    def plain(item: Any, field: Field) -> Any:
        if field.features:
            return [_block(name) for name in item]
        if field.tables:
            return {name: table.tocsr() for name, table in item.items()}
        if field.record is None or item is None:
            return item
        if field.many:
            return [to_plain(one, field.record, records) for one in item]
        return to_plain(item, field.record, records)

    stored = {name: field for name, field in records[record].items() if not field.inherited}
    return {name: plain(getattr(value, name), field) for name, field in stored.items()}


def _block(name: str) -> Any:
    block = {"name": name, "columns": KINDS[name].columns, "constants": KINDS[name].constants}
    return msgspec.json.decode(msgspec.json.encode(block))


class Checker(msgspec.Struct):
    """Reads stored records. Anything that departs from the declaration is a ValueError that says where."""

    records: Records
    array: Callable[[Any], Any]
    """Loads the array that a reference names."""
    classes: list[str]

    def read(self, stored: Any, record: str, sizes: Sizes, path: str = "") -> dict[str, Any]:
        values: dict[str, Any] = {}
        for name, field in self.records[record].items():
            if field.inherited:
                values[name] = self.classes
            elif not isinstance(stored, dict) or name not in stored:
                raise ValueError(f"{path}{name} is missing")
            elif stored[name] is None and field.optional:
                values[name] = None
            elif field.many:
                values[name] = [self._value(one, field, sizes, path + name) for one in stored[name]]
                if field.chained:
                    _check_chain(values[name], path + name)
            else:
                values[name] = self._value(stored[name], field, sizes, path + name)
                if isinstance(values[name], int):
                    sizes[name] = values[name]
        return values

    def _value(self, value: Any, field: Field, sizes: Sizes, path: str) -> Any:
        if field.record:
            values = self.read(value, field.record, own := dict(sizes), f"{path}.")
            sizes.update({field.binds: own[field.binds]} if field.binds else {})
            return values
        if field.features:
            names = _check_blocks(value)
            sizes[field.features] = len(columns(names))
            return names
        if field.tables:
            return self._tables(value, field, sizes, path)
        if field.dtype and (value := self.array(value)).dtype != field.dtype:
            raise ValueError(f"{path} has the type {value.dtype}, not {field.dtype}")
        if field.filled and not np.size(value):
            raise ValueError(f"{path} is empty")
        if field.dims is not None:
            _check_shape(value.shape if field.dtype else (len(value),), field.dims, sizes, path)
        if isinstance(value, np.ndarray | int | float):
            least, below = (_evaluate(bound, sizes) for bound in (field.least, field.below))
            if not np.all(np.isfinite(value) & (value >= least) & (value < below) & (value <= field.most)):
                raise ValueError(f"{path} holds a value that is out of range, or not a number")
        return value

    def _tables(self, stored: Any, field: Field, sizes: Sizes, path: str) -> dict[str, csc_array]:
        widths, rows = field.tables or {}, field.dims or ()
        if missing := [name for name in widths if "*" not in name and name not in stored]:
            raise ValueError(f"{path} lacks the table {missing[0]}")
        tables = {}
        for name, table in dict(stored).items():
            width = next((width for pattern, width in widths.items() if fnmatchcase(name, pattern)), -1)
            _check_shape(tuple(table["shape"]), (*rows, width), sizes, f"{path}.{name}")
            data, indices, starts = (self.array(table[part]) for part in ("data", "indices", "indptr"))
            by_row = csr_array((data, indices, starts), shape=tuple(table["shape"]))
            by_row.check_format(full_check=True)
            tables[name] = by_row.tocsc()
            negative = (data < 0).any() and not any(fnmatchcase(name, one) for one in field.signed)
            if data.dtype != np.int64 or negative or starts[-1] != len(data):
                raise ValueError(f"{path}.{name} is not a whole table of counts")
        return tables


def _evaluate(bound: Bound | list[Bound], sizes: Sizes) -> Any:
    if isinstance(bound, list):
        return np.array([_evaluate(one, sizes) for one in bound])
    if not isinstance(bound, str):
        return bound
    terms = (term.split("*") for term in bound.split("+"))
    return sum(math.prod(int(one) if one.isdigit() else sizes[one] for one in term) for term in terms)


def _check_shape(shape: tuple[int, ...], dims: tuple[str | int, ...], sizes: Sizes, path: str) -> None:
    for size, dim in zip(shape, dims, strict=False):
        if isinstance(dim, str) and dim.isidentifier():
            sizes.setdefault(dim, size)
    if len(shape) != len(dims) or shape != tuple(_evaluate(dim, sizes) for dim in dims):
        wanted = ", ".join(f"{dim}={sizes[dim]}" if dim in sizes else str(dim) for dim in map(str, dims))
        raise ValueError(f"{path} has the shape {shape}, not ({wanted})")


def _check_chain(layers: list[Any], path: str) -> None:
    if not layers or any(layer.ndim != 2 for layer in layers):
        raise ValueError(f"{path} must be matrices")
    if any(before.shape[1] + 1 != len(after) for before, after in pairwise(layers)):
        raise ValueError(f"the sizes of {path} do not follow from one another")


def _check_blocks(blocks: Any) -> tuple[str, ...]:
    for block in blocks:
        if block["name"] not in KINDS:
            raise ValueError(f"it needs the features `{block['name']}`, which this ctxdask lacks")
        if block != _block(block["name"]):
            raise ValueError(f"its features `{block['name']}` are not those that this ctxdask computes")
    return tuple(block["name"] for block in blocks)
