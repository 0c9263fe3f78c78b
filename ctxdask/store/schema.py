"""The store's declared layout, read from `storage_schemas`."""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any

import msgspec
import numpy as np
import yaml

from ctxdask.arrays import TEXT
from ctxdask.errors import StoreError
from ctxdask.named_columns import Array

STORE_VERSION = 2


class Dimension(msgspec.Struct, frozen=True):
    chunk: int = 0
    size: int | None = None


class ListOfLists(msgspec.Struct, frozen=True):
    of: str
    rows: str


class AllowedValues(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    finite: bool = False
    min: int | None = None
    max: int | None = None
    index: str | None = None
    one_of: tuple[str, ...] = ()
    place_in: str | None = None

    def problem(self, values: Array, sizes: Mapping[str, int]) -> str | None:
        """The first value that is not allowed, and why. `place_in` needs other variables, and is left out."""
        least, most = (0, sizes[self.index] - 1) if self.index else (self.min, self.max)
        if self.finite and not np.isfinite(values).all():
            return f"{values[~np.isfinite(values)][0]}, which is not finite"
        if least is not None and values.min() < least:
            return f"{values.min()}, where the least allowed is {least}"
        if most is not None and values.max() > most:
            return f"{values.max()}, where the most allowed is {most}"
        if self.one_of and (others := set(values.tolist()).difference(self.one_of)):
            return f"{min(others)!r}, which is not one of {', '.join(self.one_of)}"
        return None


class Variable(msgspec.Struct, frozen=True):
    dims: tuple[str, ...]
    dtype: str
    meaning: str
    sample_dimension: str | None = None
    values: AllowedValues = AllowedValues()
    default: bool | int | float | str | None = None
    """What it holds in a store of format 1, which lacks it."""

    @property
    def numpy_dtype(self) -> np.dtype[Any]:
        return TEXT if self.dtype == "str" else np.dtype(self.dtype)


class StoreSchema(msgspec.Struct, frozen=True):
    format: str
    version: int
    dimensions: dict[str, Dimension]
    lists: dict[str, ListOfLists]
    variables: dict[str, Variable]
    """With the `_start` and `_count` of each list."""


def _declaration(version: int) -> dict[str, Any]:
    text = files("ctxdask.storage_schemas").joinpath(f"store-v{version}.yaml").read_bytes()
    declared: dict[str, Any] = yaml.safe_load(text)
    return _declaration(declared["extends"]) | declared if "extends" in declared else declared


@cache
def store_schema() -> StoreSchema:
    declared = _declaration(STORE_VERSION)
    declared["variables"] |= declared["added"]
    declared["dimensions"] |= declared["added_dimensions"]
    for name, values in declared["values"].items():
        declared["variables"][name]["values"] = values
    schema, natural = msgspec.convert(declared, StoreSchema), AllowedValues(min=0, max=1 << 40)
    for name, lists in schema.lists.items():
        dims, rows = (lists.of,), f"this {lists.of}'s rows along {lists.rows}"
        schema.variables[f"{name}_start"] = Variable(dims, "int64", f"The first of {rows}", None, natural)
        schema.variables[f"{name}_count"] = Variable(
            dims, "int64", f"The number of {rows}", lists.rows, natural
        )
    return schema


def check_version(location: object, found: object, known: int) -> None:
    if type(found) is not int or found < 1:
        written = "no format version" if found is None else f"the format version {found!r:.40}"
        raise StoreError(f"{location} is damaged: it has {written}, where a whole number from 1 should be")
    if found > known:
        raise StoreError(
            f"{location} has format version {found}, and this ctxdask reads up to {known}; upgrade it"
        )
