"""Integer tables that merge by addition, so that shards and folds are each counted once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.sparse import csc_array

from ctxdask.arrays import Ints


@dataclass(frozen=True, eq=False)
class Counts:
    """Named int64 tables, with one column a bin. They are sparse because most class pairs are rare.

    They are kept by column: by row, a thousand classes would cost a million offsets for each table.
    """

    classes: tuple[str, ...]
    by_pair: dict[str, csc_array] = field(default_factory=dict)
    """Row `u * len(classes) + v` counts objects of class u against references of class v."""
    by_class: dict[str, csc_array] = field(default_factory=dict)
    overall: dict[str, csc_array] = field(default_factory=dict)
    """Tables of one row."""

    def __post_init__(self) -> None:
        for kind in ("by_pair", "by_class", "overall"):
            object.__setattr__(self, kind, {name: one.tocsc() for name, one in getattr(self, kind).items()})

    def __add__(self, other: Counts) -> Counts:
        """Classes are joined by name, and a table that one side lacks counts as zeros."""
        return self._merge(other, 1)

    def __sub__(self, other: Counts) -> Counts:
        return self._merge(other, -1)

    def _merge(self, other: Counts, sign: int) -> Counts:
        classes = tuple(dict.fromkeys(self.classes + other.classes))
        ours, theirs = self.with_classes(classes), other.with_classes(classes)

        def merged(first: dict[str, csc_array], second: dict[str, csc_array]) -> dict[str, csc_array]:
            signed = second if sign > 0 else {name: -table for name, table in second.items()}
            return first | signed | {name: first[name] + signed[name] for name in first if name in signed}

        return Counts(
            classes,
            merged(ours.by_pair, theirs.by_pair),
            merged(ours.by_class, theirs.by_class),
            merged(ours.overall, theirs.overall),
        )

    def named(self, *prefixes: str) -> Counts:
        """Only the tables whose names start with one of these."""
        kinds = self.by_pair, self.by_class, self.overall
        by_pair, by_class, overall = (
            {name: kind[name] for name in kind if name.startswith(prefixes)} for kind in kinds
        )
        return Counts(self.classes, by_pair, by_class, overall)

    def with_classes(self, classes: Sequence[str], renamed: Mapping[str, str | None] | None = None) -> Counts:
        """Number the rows by `classes`, after renaming. Rows of any other class are dropped."""
        if tuple(classes) == self.classes and not renamed:
            return self
        place: dict[str | None, int] = {name: index for index, name in enumerate(classes)}
        target = np.array([place.get((renamed or {}).get(name, name), -1) for name in self.classes], np.int64)
        old = np.flatnonzero(target >= 0)
        new = target[old]
        size, old_size = len(classes), len(self.classes)
        move_classes = _row_mover(new, old, size, old_size)
        move_pairs = _row_mover(
            np.add.outer(new * size, new).ravel(),
            np.add.outer(old * old_size, old).ravel(),
            size**2,
            old_size**2,
        )
        return Counts(
            tuple(classes),
            {name: (move_pairs @ table).sorted_indices() for name, table in self.by_pair.items()},
            {name: (move_classes @ table).sorted_indices() for name, table in self.by_class.items()},
            self.overall,
        )


def _row_mover(new: Ints, old: Ints, new_rows: int, old_rows: int) -> csc_array:
    return csc_array((np.ones(len(new), np.int64), (new, old)), shape=(new_rows, old_rows))
