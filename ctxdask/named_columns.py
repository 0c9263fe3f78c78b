"""Further named columns, which detections and results carry in their `data`."""

from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ctxdask.arrays import TEXT
from ctxdask.errors import InputError

Array = np.ndarray[Any, Any]
Data = dict[str, Array]
"""Arrays by name, of shape (rows,) or (rows, width): booleans, integers, floats or text."""

MISSING: dict[str, Any] = {"b": False, "i": -1, "f": np.nan, "T": ""}
"""What a row without a value holds, by the kind of its column."""


def as_data(columns: Mapping[str, ArrayLike], length: int) -> Data:
    """Columns of `length` rows, checked and in the types that parts and stores can hold."""
    return {name: _as_column(name, np.asarray(values), length) for name, values in columns.items()}


def _as_column(name: str, values: Array, length: int) -> Array:
    if not (isinstance(name, str) and name):
        raise InputError(f"a column's name must be text, not {name!r}")
    kind = values.dtype.kind
    if kind in "UT" or (kind == "O" and all(isinstance(value, str) for value in values.flat)):
        values = values.astype(TEXT, copy=False)
    elif kind in "iu":
        values = values.astype(
            TEXT if kind == "u" and values.max(initial=0) >= 1 << 63 else np.int64, copy=False
        )
    elif kind == "f":
        values = values.astype(np.float32 if values.itemsize <= 4 else np.float64, copy=False)
    if values.dtype.kind not in MISSING or values.ndim not in (1, 2) or 0 in values.shape[1:]:
        raise InputError(f"the column `{name}` must hold a number, boolean, text or vector for each row")
    if len(values) != length:
        raise InputError(f"the column `{name}` has {len(values)} rows, and should have {length}")
    return values


def gather(pieces: Sequence[tuple[Any, Data]], length: int) -> Data:
    """Columns of `length` rows, from pieces given as (their rows, their columns). Other rows are missing."""
    gathered = {}
    for name in dict.fromkeys(name for _, data in pieces for name in data):
        given = [(rows, data[name]) for rows, data in pieces if name in data]
        # An empty list has no type or width of its own.
        given = [(rows, values) for rows, values in given if len(values)] or given[:1]
        if len({(values.dtype == TEXT, values.shape[1:]) for _, values in given}) > 1:
            raise InputError(f"the column `{name}` mixes text with numbers, or vectors of different lengths")
        dtype = np.result_type(*{values.dtype for _, values in given})
        gathered[name] = np.full((length, *given[0][1].shape[1:]), MISSING[dtype.kind], dtype)
        for rows, values in given:
            gathered[name][rows] = values
    return gathered


def take(data: Data, rows: Any) -> Data:
    return {name: values[rows] for name, values in data.items()}


def free_name(name: str, taken: Container[str]) -> str:
    """The name under which a column is shown beside others: `score` becomes `data_score`."""
    while name in taken:
        name = f"data_{name}"
    return name


def merged(*sets: Data, reserved: Sequence[str] = ()) -> Data:
    """Several sets of columns as one. A name that is reserved, or used earlier, gets a `free_name`."""
    joined: Data = {}
    for data in sets:
        for name, values in data.items():
            joined[free_name(name, {*reserved, *joined})] = values
    return joined
