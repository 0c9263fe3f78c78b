"""Finding groups in tasks. A large dataset's signatures are dealt into buckets, which are searched apart.

The buckets follow from the images alone, so the groups are the same for any shard size.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from ctxdask.arrays import Bools, Ints, Strings
from ctxdask.grouping.groups import Members, find_links, redundant, same_images
from ctxdask.grouping.links import REFERENCES, Links, Offers, accept
from ctxdask.grouping.searches import SEARCHES, Search, search
from ctxdask.grouping.signatures import Placed
from ctxdask.runtime.exchange import Parcel, deliver, receive, send
from ctxdask.runtime.parts import Part, Parts
from ctxdask.runtime.run import Run
from ctxdask.stages.signed import Signed, signatures_of
from ctxdask.tables import Table, concat, offsets_of

BYTES_A_BUCKET = 40 << 20
"""Of signatures: about 130,000 images of 7 objects. A dataset within it is searched whole."""
SAMPLED_A_BUCKET = 256

Inbox = Sequence[Part[Placed]]


@dataclass(frozen=True, eq=False)
class Settled(Table):
    """What the driver learns of each of `Members`."""

    place: Ints
    key: Ints
    name: Strings
    redundant: Bools


@dataclass(frozen=True, eq=False)
class _Batch:
    first: int
    signed: Sequence[Signed]

    def load(self) -> Placed:
        images = signatures_of(self.signed)
        return Placed(self.first + np.arange(len(images)), images)


class Linker:
    def __init__(self, run: Run, signed: Sequence[Signed]) -> None:
        self._run, self._signed = run, signed
        first, size = offsets_of([len(one) for one in signed]), offsets_of([one.size for one in signed])
        self.count, self._buckets = int(first[-1]), int(size[-1]) // BYTES_A_BUCKET + 1
        edges = np.flatnonzero(np.diff(size[:-1] // (BYTES_A_BUCKET // 2), prepend=-1)).tolist()
        self._batches = [_Batch(first[at], signed[at:stop]) for at, stop in pairwise([*edges, len(signed)])]

    def links(self) -> Links:
        if self._buckets == 1:
            return self._run.map("link images", _link_all, [_Batch(0, self._signed)])[0]
        most = SAMPLED_A_BUCKET * self._buckets
        sample = self._run.reduce("sample images", _lowest, self._batches, partial(_merge, most), most)
        references, found = sample.lowest(REFERENCES), []
        for one in SEARCHES:
            if len(points := one.points(sample.images)[1]):
                address = partial(_by_cell, one, points)
                found += self._by_bucket("link images", address, _link, one, references, self.count)
        return accept(found, self.count)

    def settle(self, members: Members) -> Settled:
        address = partial(_by_copies, members, self._buckets)
        settled: Settled = concat(self._by_bucket("compare copies", address, _settle, members))
        return settled[np.argsort(settled.place)]

    def repeats(self, members: Members, links: Links, own: int) -> Bools:
        """As `grouping.groups.repeats`."""
        address, marked = partial(_by_stem, self._buckets), np.zeros(self.count, np.bool_)
        for same in self._by_bucket("compare names", address, same_images, own, members.near(links, own)):
            marked[same] = True
        return members.spread(marked)[own:]

    def _by_bucket(
        self,
        name: str,
        address: Callable[[Placed], tuple[Ints, Ints]],
        work: Callable[..., Any],
        *shared: Any,
    ) -> list[Any]:
        """`work(images, *shared)` for each bucket that has some. `address` gives rows, and their buckets."""
        run = self._run
        sent = run.map("deal images", _send, self._batches, address, run.parts)
        buckets = max((parcel.first + parcel.span for own in sent for parcel in own), default=0)
        inboxes = [inbox for inbox in deliver(run, sent, buckets) if inbox]
        results = run.map(name, _work_on, inboxes, work, *shared)
        run.discard(part for inbox in inboxes for part in inbox)
        return results


def _link_all(batch: _Batch) -> Links:
    return find_links(batch.load())


def _lowest(batch: _Batch, most: int) -> Placed:
    return batch.load().lowest(most)


def _merge(most: int, *samples: Placed) -> Placed:
    return concat(samples).lowest(most)


def _send(
    batch: _Batch, address: Callable[[Placed], tuple[Ints, Ints]], parts: Parts
) -> list[Parcel[Placed]]:
    rows, bucket = address(images := batch.load())
    return send(parts, images[rows], bucket)


def _work_on(inbox: Inbox, work: Callable[..., Any], *shared: Any) -> Any:
    return work(receive(inbox), *shared)


def _by_cell(one: Search, sample: Any, images: Placed) -> tuple[Ints, Ints]:
    rows, points = one.points(images.images)
    chosen, bucket = one.divide(sample, points, SAMPLED_A_BUCKET)
    return rows[chosen], bucket


def _link(images: Placed, one: Search, references: Placed, count: int) -> tuple[Offers, int]:
    return search(images, [one], references, count)


def _by_copies(members: Members, buckets: int, images: Placed) -> tuple[Ints, Ints]:
    start, stop = np.searchsorted(members.image, [images.place[0], images.place[-1] + 1])
    return members.image[start:stop] - images.place[0], members.copies[start:stop] % buckets


def _settle(images: Placed, members: Members) -> Settled:
    images = images.ordered()
    copies = members.copies[np.searchsorted(members.image, images.place)]
    return Settled(images.place, images.images.key, images.images.name, redundant(images.images, copies))


def _by_stem(buckets: int, images: Placed) -> tuple[Ints, Ints]:
    return np.arange(len(images)), (images.images.stem % buckets).astype(np.int64)
