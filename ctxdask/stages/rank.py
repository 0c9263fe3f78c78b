"""Ranking the outcomes of a whole dataset for AP. Beyond a small one, no process holds a whole ranking."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import add
from typing import Any, Generic, TypeVar

import numpy as np

from ctxdask.arrays import Floats, Ints
from ctxdask.evaluation.matching import Matches, best_first, sort_keys
from ctxdask.evaluation.measures import number_units
from ctxdask.evaluation.ranking import Ranked, Ranking
from ctxdask.runtime import exchange
from ctxdask.runtime.parts import Part, Parts
from ctxdask.runtime.run import Run
from ctxdask.splits import folds_of, stable_hash
from ctxdask.stages.shards import Dataset
from ctxdask.tables import Table, concat

Counts = TypeVar("Counts")

SLICE_ROWS = 1 << 20
"""About the most outcomes that one process ranks."""
UNITS = 1 << 14
"""A sliced ranking's groups are hashed into about this many units, which intervals resample."""
_SHARDS_SURVEYED, _POINTS_A_SLICE = 16, 256


@dataclass(frozen=True, eq=False)
class Rankings(Generic[Counts]):
    sides: list[Ranked]
    fold: Ints
    """Of each unit."""
    counts: Counts


def rows_of(data: Dataset) -> int:
    """The size of its outcomes, with an image's names as large as a few."""
    return data.summary.candidates.total() + data.summary.annotations.total() + 4 * len(data)


def rank(
    run: Run,
    matcher: Callable[..., tuple[Sequence[Matches], Counts]],
    items: Sequence[Any],
    rows: int,
    folds: int,
    *shared: Any,
) -> Rankings[Counts]:
    """Match every shard, and rank each side's outcomes.

    Args:
        run: Where the tasks execute.
        matcher: Of an item and `shared`: each side's matches on the same images, and counts to add up.
        items: One for each shard.
        rows: From `rows_of`.
        folds: How many folds the images are in.
        shared: For `matcher`.
    """
    if rows <= SLICE_ROWS:
        sides, counts = zip(*run.map("match", matcher, items, *shared), strict=True)
        joined = [concat(own) for own in zip(*sides, strict=True)]
        units, unit = number_units(joined[0])
        fold = folds_of(units, folds) if folds > 1 else np.zeros(len(units), np.int64)
        return Rankings([Ranked.of(own, unit) for own in joined], fold, reduce(add, counts))

    surveyed, step = items[:: -(-len(items) // _SHARDS_SURVEYED)], max(SLICE_ROWS // _POINTS_A_SLICE, 1)
    step = max(step * len(surveyed) // len(items), 1)
    classes, samples = zip(*run.map("survey scores", _survey, surveyed, matcher, step, *shared), strict=True)
    every = max(SLICE_ROWS * len(surveyed) // (len(items) * step), 1)
    bounds = [np.unique(np.sort(np.concatenate(own))[every::every]) for own in zip(*samples, strict=True)]
    # A unit lies in one fold, since both are remainders of one hash.
    router = _Router(bounds, UNITS // folds * folds, run.parts)
    size = max(len(items) * SLICE_ROWS // (2 * rows), 1)
    batches = [(start // size, items[start : start + size]) for start in range(0, len(items), size)]
    sent, total = run.reduce("match", _match_and_send, batches, _joined, matcher, router, *shared)
    inboxes = [exchange.deliver(run, [own], len(edges) + 1) for own, edges in zip(sent, bounds, strict=True)]
    parts = iter(run.map("rank", _rank, [inbox for own in inboxes for inbox in own if inbox], run.parts))
    empty = partial(_ranking, _NO_ROWS)
    ranked = [
        Ranked(
            classes[0], [next(parts).load for inbox in own if inbox] or [empty], partial(run.map, "measure")
        )
        for own in inboxes
    ]
    return Rankings(ranked, np.arange(router.units) % folds, total)


@dataclass(frozen=True, eq=False)
class _Rows(Table):
    """Outcomes on their way to their slice. An annotation travels as one with no score."""

    label: Ints
    score: Floats
    correct: Ints
    ignored: Ints
    unit: Ints
    tie: Ints


_NO_ROWS = _Rows(*np.zeros((6, 0), np.int64))
_Sent = list[list[exchange.Parcel[_Rows]]]


@dataclass(frozen=True, eq=False)
class _Router:
    bounds: list[Any]
    """For each side, the `sort_keys` at which its slices begin."""
    units: int
    parts: Parts


def _survey(
    item: Any, matcher: Callable[..., Any], step: int, *shared: Any
) -> tuple[tuple[str, ...], list[Any]]:
    sides = matcher(item, *shared)[0]
    return sides[0].classes, [
        np.sort(sort_keys(own.outcomes.rows.label, own.outcomes.rows.score))[step // 2 :: step]
        for own in sides
    ]


def _match_and_send(
    batch: tuple[int, Sequence[Any]], matcher: Callable[..., Any], router: _Router, *shared: Any
) -> tuple[_Sent, Any]:
    pieces, counts = [], []
    for item in batch[1]:
        sides, own = matcher(item, *shared)
        unit = folds_of(sides[0].unit, router.units).astype(np.int32)
        tie = _ties(sides[0])
        pieces.append([_flat(side, unit, tie) for side in sides])
        counts.append(own)
    sent = []
    for side, bounds in zip(zip(*pieces, strict=True), router.bounds, strict=True):
        rows = concat(side)
        # Annotations are only counted, so any slice may take them.
        bucket = np.where(
            np.isnan(rows.score),
            batch[0] % (len(bounds) + 1),
            np.searchsorted(bounds, sort_keys(rows.label, rows.score)),
        )
        sent.append(exchange.send(router.parts, rows, bucket))
    return sent, reduce(add, counts)


def _ties(matches: Matches) -> Ints:
    """Images in order of their numbers, as in pycocotools. Those named by text are in a seeded order."""
    tie, digits = stable_hash(matches.name), np.strings.lstrip(matches.tie_key, "0")
    numbered = np.strings.isdecimal(matches.tie_key) & (np.strings.str_len(digits) < 19)
    tie[numbered] = matches.tie_key[numbered].astype(np.uint64)
    return tie


def _flat(matches: Matches, unit: Ints, tie: Ints) -> _Rows:
    outcomes, truth = matches.outcomes, matches.truth
    rows, blank = outcomes.rows, np.zeros(len(truth.rows), outcomes.rows.correct.dtype)
    return concat(
        [
            _Rows(
                rows.label, rows.score, rows.correct, rows.ignored, unit[outcomes.owner], tie[outcomes.owner]
            ),
            _Rows(truth.rows, blank + np.nan, blank, blank, unit[truth.owner], blank.astype(tie.dtype)),
        ]
    )


def _joined(first: tuple[_Sent, Any], second: tuple[_Sent, Any]) -> tuple[_Sent, Any]:
    return list(map(add, first[0], second[0])), first[1] + second[1]


def _rank(inbox: Sequence[Part[_Rows]], parts: Parts) -> Part[Ranking]:
    return parts.hold("ranking", _ranking(exchange.receive(inbox)))


def _ranking(rows: _Rows) -> Ranking:
    truth = np.isnan(rows.score)
    by_id = np.flatnonzero(~truth)
    by_id = by_id[np.argsort(rows.tie[by_id], kind="stable")]
    order = by_id[best_first(rows.label[by_id], rows.score[by_id])]
    return Ranking.in_order(
        rows.label[order],
        rows.unit[order],
        rows.correct[order],
        rows.ignored[order],
        rows.label[truth],
        rows.unit[truth],
    )
