"""The store's declared layout, read from `storage_schemas`."""

from functools import cache
from importlib.resources import files
from typing import Any

import msgspec
import numpy as np
import yaml

from ctxdask.arrays import TEXT
from ctxdask.errors import StoreError

STORE_VERSION = 1


class Dimension(msgspec.Struct, frozen=True):
    chunk: int = 0
    size: int | None = None


class ListOfLists(msgspec.Struct, frozen=True):
    of: str
    rows: str


class Variable(msgspec.Struct, frozen=True):
    dims: tuple[str, ...]
    dtype: str
    meaning: str
    sample_dimension: str | None = None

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


@cache
def store_schema() -> StoreSchema:
    text = files("ctxdask.storage_schemas").joinpath(f"store-v{STORE_VERSION}.yaml").read_bytes()
    schema = msgspec.convert(yaml.safe_load(text), StoreSchema)
    for name, lists in schema.lists.items():
        rows = f"this {lists.of}'s rows along {lists.rows}"
        schema.variables[f"{name}_start"] = Variable((lists.of,), "int64", f"The first of {rows}")
        schema.variables[f"{name}_count"] = Variable(
            (lists.of,), "int64", f"The number of {rows}", lists.rows
        )
    return schema


def check_version(location: object, found: int, known: int) -> None:
    if found > known:
        raise StoreError(
            f"{location} has format version {found}, and this ctxdask reads up to {known}; upgrade it"
        )
