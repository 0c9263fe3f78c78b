"""Moving the rows of a table between tasks, in bounded memory: `send`, then `deliver`, then `receive`.

A task writes at most `FAN_OUT` parts. Rows for more buckets than that travel in coarser parcels, which
further rounds of tasks divide, as in Dask's task-based shuffle. Rows that are in order need no such round.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Generic, TypeVar

import numpy as np

from ctxdask.arrays import Ints
from ctxdask.runtime.parts import Part, Parts
from ctxdask.runtime.run import Run
from ctxdask.store import bundles
from ctxdask.tables import Table, concat

Rows = TypeVar("Rows", bound=Table)

FAN_OUT = 32
BYTES_A_TASK = 32 << 20


@dataclass(frozen=True, eq=False)
class Parcel(Generic[Rows]):
    """Rows for the `span` buckets from `first` on."""

    rows: Part[Rows]
    buckets: Part[Ints] | None
    """Each row's, if the span is over 1."""
    first: int
    span: int
    size: int


def send(parts: Parts, rows: Rows, bucket: Ints) -> list[Parcel[Rows]]:
    """In a task: address each row to a bucket, counted from 0."""
    if (np.diff(bucket) < 0).any():
        order = np.argsort(bucket, kind="stable")
        rows, bucket = rows[order], bucket[order]
    span = 1
    while len(starts := np.flatnonzero(np.diff(bucket // span, prepend=-1))) > FAN_OUT:
        span *= FAN_OUT
    parcels = []
    for start, stop in pairwise([*starts.tolist(), len(bucket)]):
        own, buckets = rows[start:stop], parts.pass_on(bucket[start:stop]) if span > 1 else None
        first = int(bucket[start]) // span * span
        parcels.append(Parcel(parts.pass_on(own), buckets, first, span, bundles.size_of(own)))
    return parcels


def deliver(run: Run, sent: Iterable[Iterable[Parcel[Rows]]], buckets: int) -> list[list[Part[Rows]]]:
    """On the driver: the parts of each bucket, from what all the tasks have sent."""
    inboxes: list[list[Part[Rows]]] = [[] for _ in range(buckets)]
    while True:
        coarse: dict[tuple[int, int], list[Parcel[Rows]]] = defaultdict(list)
        for parcel in chain.from_iterable(sent):
            if parcel.span == 1:
                inboxes[parcel.first].append(parcel.rows)
            else:
                coarse[parcel.first, parcel.span].append(parcel)
        if not coarse:
            return inboxes
        sent = run.map(
            "exchange", _forward, [own for alike in coarse.values() for own in _loads(alike)], run.parts
        )


def receive(inbox: Sequence[Part[Rows]]) -> Rows:
    """In a task: the rows of a bucket that has some, in no set order."""
    return concat([part.load() for part in inbox])


def _loads(parcels: Sequence[Parcel[Rows]]) -> list[Sequence[Parcel[Rows]]]:
    load = np.cumsum([parcel.size for parcel in parcels]) // BYTES_A_TASK
    starts = np.flatnonzero(np.diff(load, prepend=-1)).tolist()
    return [parcels[start:stop] for start, stop in pairwise([*starts, len(parcels)])]


def _forward(parcels: Sequence[Parcel[Rows]], parts: Parts) -> list[Parcel[Rows]]:
    buckets = np.concatenate([parcel.buckets.load() for parcel in parcels if parcel.buckets])
    return send(parts, receive([parcel.rows for parcel in parcels]), buckets)
