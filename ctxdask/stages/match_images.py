"""Finding the image that each key of a file means, by a hash join in which no process holds all of either.

Tasks send keys and images to buckets by their hash under a rule. Each bucket's task matches its own, tells
the file's pieces where their images are, and tells the images how much work they will get.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import groupby
from operator import add
from typing import Any

import numpy as np

from ctxdask.arrays import Floats, Ints
from ctxdask.formats.image_ids import Rule, Tally
from ctxdask.formats.image_keys import ImageIndex, ImageKeys, repeated
from ctxdask.runtime import exchange
from ctxdask.runtime.exchange import Parcel
from ctxdask.runtime.parts import Part, Parts
from ctxdask.runtime.run import Run
from ctxdask.scenes import Images
from ctxdask.stages import sizing
from ctxdask.tables import Table, concat, counting_up, offsets_of

ROWS_A_TASK = 1 << 18
"""Of keys and images together."""


@dataclass(frozen=True, eq=False)
class _Asked(Table):
    keys: ImageKeys
    piece: Ints
    position: Ints


@dataclass(frozen=True, eq=False)
class _Listed(Table):
    images: ImageIndex
    place: Ints


@dataclass(frozen=True, eq=False)
class Answers(Table):
    """For those of a piece's keys that mean an image."""

    position: Ints
    place: Ints
    images: ImageIndex | None
    """If a description was asked for."""

    @staticmethod
    def places(inbox: Sequence[Part[Answers]], keys: ImageKeys) -> Ints:
        """Each key's image; -1 for none."""
        places = np.full(len(keys), -1)
        for answers in (part.load() for part in inbox):
            places[answers.position] = answers.place
        return places


@dataclass(frozen=True, eq=False)
class Loads(Table):
    """What the keys bring to the images of one stretch."""

    position: Ints
    rows: Ints
    runs: Ints

    @staticmethod
    def shares(inbox: Sequence[Part[Loads]], images: int, most: int) -> Floats:
        """Each image's `sizing.share`."""
        if not inbox:
            return np.zeros(images)
        loads = exchange.receive(inbox)
        rows, runs = (np.bincount(loads.position, one, images) for one in (loads.rows, loads.runs))
        return sizing.share(rows, most, runs)


class Matcher:
    def __init__(
        self,
        run: Run,
        keys: Sequence[tuple[Part[ImageKeys], int]],
        stretches: Sequence[tuple[Part[Any], int]],
        describe: bool = False,
    ) -> None:
        """The keys of each piece, and stretches of the dataset that have `images`, each with its length."""
        self._run, self._keys, self._stretches, self._describe = run, keys, stretches, describe
        self._edges = offsets_of([length for _, length in stretches])
        self._buckets = int(self._edges[-1] + sum(length for _, length in keys)) // ROWS_A_TASK + 1
        self._listed: dict[str, list[list[Part[_Listed]]]] = {}
        self._matched: dict[Rule, list[tuple[Tally, list[Parcel[Answers]], list[Parcel[Loads]]]]] = {}

    def ask(self, rule: Rule) -> Tally:
        if rule not in self._matched:
            run = self._run
            sent = run.map("match images", _send_keys, _batches(self._keys), rule, self._buckets, run.parts)
            buckets = list(zip(exchange.deliver(run, sent, self._buckets), self._images(rule), strict=True))
            shared = rule, self._edges, self._describe, run.parts
            self._matched[rule] = run.map("match images", _match, buckets, *shared)
            run.discard(part for asked, _ in buckets for part in asked)
        return reduce(add, (tally for tally, _, _ in self._matched[rule]))

    def deliver(self, rule: Rule) -> tuple[list[list[Part[Answers]]], list[list[Part[Loads]]]]:
        """An inbox for each piece, and one for each stretch."""
        self.ask(rule)
        _, answers, loads = zip(*self._matched[rule], strict=True)
        to_pieces = exchange.deliver(self._run, answers, len(self._keys))
        return to_pieces, exchange.deliver(self._run, loads, len(self._stretches))

    def repeated(self, column: str) -> list[str]:
        """The values of `id`, or of `name`, that several images have."""
        inboxes = list(filter(None, self._images(Rule(column))))
        return [text for own in self._run.map("match images", _repeated, inboxes, column) for text in own]

    def _images(self, rule: Rule) -> list[list[Part[_Listed]]]:
        way = rule.way if self._buckets > 1 else ""
        if way not in self._listed:
            run, shared = self._run, (rule, self._buckets, self._edges)
            sent = run.map("match images", _send_images, _batches(self._stretches), *shared, run.parts)
            self._listed[way] = exchange.deliver(run, sent, self._buckets)
        return self._listed[way]


def _batches(parts: Sequence[tuple[Part[Any], int]]) -> list[dict[int, Part[Any]]]:
    """Those that have rows, by their numbers."""
    batch = offsets_of([length for _, length in parts]) // (ROWS_A_TASK // 2)
    filled = (at for at, (_, length) in enumerate(parts) if length)
    return [{at: parts[at][0] for at in own} for _, own in groupby(filled, batch.__getitem__)]


def _bucket(hashes: Ints, buckets: int) -> Ints:
    """Ids may all be multiples of something, so they are mixed first."""
    mixed: Ints = hashes * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)
    return mixed.astype(np.int64) % buckets


def _send_keys(
    batch: dict[int, Part[ImageKeys]], rule: Rule, buckets: int, parts: Parts
) -> list[Parcel[_Asked]]:
    each = [part.load() for part in batch.values()]
    keys, counts = concat(each), np.array(list(map(len, each)))
    asked = _Asked(keys, np.repeat(list(batch), counts), counting_up(0 * counts, counts))
    return exchange.send(
        parts, asked, _bucket(rule.of_keys(keys), buckets) if buckets > 1 else 0 * asked.piece
    )


def _send_images(
    batch: dict[int, Part[Any]], rule: Rule, buckets: int, edges: Ints, parts: Parts
) -> list[Parcel[_Listed]]:
    images = concat([ImageIndex.of(part.load().images) for part in batch.values()])
    place = edges[min(batch)] + np.arange(len(images))
    bucket = _bucket(rule.of_images(images), buckets) if buckets > 1 else 0 * place
    return exchange.send(parts, _Listed(images, place), bucket)


def _match(
    bucket: tuple[Sequence[Part[_Asked]], Sequence[Part[_Listed]]],
    rule: Rule,
    edges: Ints,
    describe: bool,
    parts: Parts,
) -> tuple[Tally, list[Parcel[Answers]], list[Parcel[Loads]]]:
    none = np.zeros(0, np.int64)
    asked = exchange.receive(bucket[0]) if bucket[0] else _Asked(ImageKeys.of([]), none, none)
    listed = exchange.receive(bucket[1]) if bucket[1] else _Listed(ImageIndex.of(Images.of()), none)
    keys, same = asked.keys.distinct()
    found = rule.look_up(keys, listed.images)
    known, at = found[same] >= 0, found[same][found[same] >= 0]
    answers = Answers(asked.position[known], listed.place[at], listed.images[at] if describe else None)
    place = listed.place[found[found >= 0]]
    stretch = np.searchsorted(edges, place, "right") - 1
    loads = Loads(place - edges[stretch], keys.rows[found >= 0], keys.runs[found >= 0])
    sent = exchange.send(parts, answers, asked.piece[known]), exchange.send(parts, loads, stretch)
    return Tally.of(rule, keys, listed.images, found), *sent


def _repeated(inbox: Sequence[Part[_Listed]], column: str) -> list[str]:
    return repeated(getattr(exchange.receive(inbox).images, column))
