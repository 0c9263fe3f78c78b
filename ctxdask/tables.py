"""Columns of equal length, and ragged lists of them. Both slice and join without a loop over rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Generic, Self, TypeVar, cast

import numpy as np

from ctxdask.arrays import Bools, Ints
from ctxdask.named_columns import Data, as_data, gather, take

Index = Ints | Bools | slice
Rows = TypeVar("Rows", bound="Table | np.ndarray[Any, Any]")
Column = TypeVar("Column", bound="Table | Ragged[Any] | np.ndarray[Any, Any]")


def concat(columns: Sequence[Column]) -> Column:
    """Join arrays, tables or ragged lists end to end."""
    first: Any = columns[0]
    pieces = cast(Sequence[Any], columns)
    if len(pieces) == 1:
        return columns[0]
    if isinstance(first, Ragged):
        counts = np.concatenate([piece.counts for piece in pieces])
        return cast(Column, Ragged.from_counts(concat([piece.rows for piece in pieces]), counts))
    if isinstance(first, Table):
        joined = {name: concat([getattr(piece, name) for piece in pieces]) for name in first.columns()}
        if isinstance(first, OpenTable) and any(piece.data for piece in pieces):
            edges = offsets_of([len(piece) for piece in pieces]).tolist()
            placed = [(slice(*span), piece.data) for span, piece in zip(pairwise(edges), pieces, strict=True)]
            joined["data"] = gather(placed, edges[-1])
        return cast(Column, replace(first, **joined))
    return cast(Column, np.concatenate(pieces))


def offsets_of(counts: Ints | Sequence[int]) -> Ints:
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def counting_up(first: Ints, counts: Ints) -> Ints:
    """`first[i]`, `first[i] + 1`, ... `counts[i]` times, for every `i` end to end."""
    numbers: Ints = np.repeat(first - offsets_of(counts)[:-1], counts) + np.arange(counts.sum())
    return numbers


@dataclass(frozen=True, eq=False)
class Table:
    """Base of dataclasses whose array, table and ragged fields have one length. Other fields are copied."""

    def __post_init__(self) -> None:
        lengths = {name: len(column) for name, column in self.columns().items()}
        if len(set(lengths.values())) > 1:
            raise ValueError(f"the columns of {type(self).__name__} differ in length: {lengths}")

    def columns(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return {name: value for name, value in values.items() if isinstance(value, _COLUMNS)}

    def __len__(self) -> int:
        return len(next(iter(self.columns().values())))

    def __getitem__(self, index: Index) -> Self:
        return replace(self, **{name: column[index] for name, column in self.columns().items()})

    def sorted_by(self, *keys: Ints) -> Self:
        """By the first key, then the next, and stably. Rows that are in order are not copied."""
        ordered = all((key[1:] >= key[:-1]).all() for key in keys)
        return self if ordered else self[np.lexsort(keys[::-1])]


@dataclass(frozen=True, eq=False)
class OpenTable(Table):
    """A table that takes further named columns. `concat` fills in those that a piece lacks."""

    data: Data = field(default_factory=dict, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.data:
            object.__setattr__(self, "data", as_data(self.data, len(self)))

    def __getitem__(self, index: Index) -> Self:
        columns = {name: column[index] for name, column in self.columns().items()}
        return replace(self, **columns, data=take(self.data, index))


@dataclass(frozen=True, eq=False)
class Ragged(Generic[Rows]):
    """A list of lists, flat: list `i` is `rows[offsets[i]:offsets[i + 1]]`."""

    rows: Rows
    offsets: Ints

    @staticmethod
    def from_counts(rows: Rows, counts: Ints | Sequence[int]) -> Ragged[Rows]:
        """Divide rows into lists, in order.

        Args:
            rows: An array or a table with the rows of all the lists.
            counts: How many rows each list has.
        """
        return Ragged(rows, offsets_of(counts))

    @staticmethod
    def from_owners(rows: Rows, owner: Ints, length: int) -> Ragged[Rows]:
        """Group rows by the list each belongs to, keeping their order within it."""
        ordered = cast(Rows, rows[np.argsort(owner, kind="stable")])
        return Ragged.from_counts(ordered, np.bincount(owner, minlength=length))

    @cached_property
    def counts(self) -> Ints:
        return np.diff(self.offsets)

    @cached_property
    def owner(self) -> Ints:
        """The list that each row belongs to."""
        return np.repeat(np.arange(len(self)), self.counts)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: Index) -> Ragged[Rows]:
        if isinstance(index, slice) and index.step is None:
            start, stop, _ = index.indices(len(self))
            offsets = self.offsets[start : max(start, stop) + 1]
            return Ragged(cast(Rows, self.rows[offsets[0] : offsets[-1]]), offsets - offsets[0])
        return Ragged.from_counts(cast(Rows, self.rows[self.row_index(index)]), self.counts[index])

    def row_index(self, index: Index) -> Ints:
        """Where the rows of the chosen lists lie in `rows`."""
        return counting_up(self.offsets[:-1][index], self.counts[index])

    def at(self, position: int) -> Rows:
        return cast(Rows, self.rows[self.offsets[position] : self.offsets[position + 1]])

    def where(self, keep: Bools) -> Ragged[Rows]:
        """The same lists, with only the rows marked in `keep`."""
        kept_before = np.concatenate([[0], np.cumsum(keep, dtype=np.int64)])
        return Ragged(cast(Rows, self.rows[keep]), kept_before[self.offsets])

    def with_columns(self, **columns: Any) -> Ragged[Rows]:
        """The same lists, with some columns of their table replaced."""
        return Ragged(replace(cast(Any, self.rows), **columns), self.offsets)


_COLUMNS = np.ndarray, Table, Ragged
