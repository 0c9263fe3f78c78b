"""The other fields of COCO results as further named columns, with one type each throughout a file."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ctxdask.arrays import TEXT
from ctxdask.formats import limits
from ctxdask.named_columns import Data

Kinds = dict[str, frozenset[str]]
"""For each field, the names of the types of its values, and `long` and `huge` for integers of those sizes."""

_NONE = frozenset({"NoneType"})


def check_count(fields: int) -> None:
    limits.check(fields, limits.FURTHER_COLUMNS, "further fields in the results")


def kinds_of(fields: Mapping[str, Sequence[Any]]) -> Kinds:
    def kinds(values: Sequence[Any]) -> frozenset[str]:
        types = set(map(type, values))
        largest = max(abs(one) for one in values if type(one) is int) if int in types else 0
        sizes = {name for name, bits in (("long", 53), ("huge", 63)) if largest >> bits}
        return frozenset(one.__name__ for one in types) | sizes

    return {name: kinds(values) for name, values in fields.items()}


def join(pieces: Sequence[Kinds]) -> Kinds:
    """Those of a file, from those of its pieces that have rows."""
    names = set[str]().union(*pieces)
    check_count(len(names))
    return {name: frozenset().union(*(own.get(name, _NONE) for own in pieces)) for name in names}


def dtypes(kinds: Kinds) -> dict[str, Any]:
    """Of the fields that hold scalars."""

    def dtype(found: frozenset[str]) -> Any:
        if found <= {"int", "long"}:
            return np.int64
        # A float would round a long id.
        return TEXT if found & {"str", "long"} else np.bool_ if found == {"bool"} else np.float64

    scalar = (name for name in sorted(kinds) if kinds[name] - _NONE and not kinds[name] & {"list", "dict"})
    return {name: dtype(kinds[name]) for name in scalar}


def columns(fields: Mapping[str, Sequence[Any]], kinds: Kinds, rows: int) -> Data:
    """A number that a row lacks is NaN, and text is empty."""
    data: Data = {}
    for name, dtype in dtypes(kinds).items():
        values = fields.get(name, [None] * rows)
        data[name] = np.array(
            [str("" if one is None else one) for one in values] if dtype is TEXT else values, dtype
        )
    return data
