"""Labelling problems and their answers.

A candidate is one (object, class) pair. A labelling chooses at most one candidate an object, and scores
the chosen unary terms plus each chosen pair once. Minus infinity means "never".
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ctxdask.arrays import Bools, Floats, Ints
from ctxdask.tables import Ragged, Table, offsets_of


@dataclass(frozen=True, eq=False)
class Links(Table):
    """Sparse pair terms. Each joins two candidates of one problem, in either order; repeats add up."""

    first: Ints
    """Like `second`, a row of `Problems.unary.rows`, counted over the whole batch."""
    second: Ints
    term: Floats


@dataclass(frozen=True, eq=False)
class Problems:
    """A batch of problems, usually one an image."""

    unary: Ragged[Floats]
    """For each problem, its candidates' terms."""
    pairwise: Floats | Links
    """Each problem's symmetric (m, m) matrix, flattened, end to end; or only the terms that are not zero."""
    owner: Ints
    """For each candidate, its object. It never decreases within a problem."""

    @cached_property
    def matrix_offsets(self) -> Ints:
        return offsets_of(self.unary.counts**2)


class Solution(NamedTuple):
    chosen: Bools
    score: float
    bound: float
    """No labelling scores more."""
    optimal: bool


@dataclass(frozen=True, eq=False)
class Solutions:
    chosen: Bools
    """One value a candidate. The other fields have one a problem."""
    score: Floats
    bound: Floats
    optimal: Bools

    @property
    def gap(self) -> Floats:
        return self.bound - self.score
