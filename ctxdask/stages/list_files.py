"""Listing a dataset's files in tasks, with no process that holds every name.

A dataset with few files is opened by one task. For a larger one:

1. Tasks stream each folder's names into parts. Opening the dataset on a few names tells which folders.
2. The names are dealt into buckets, in which the files of one image meet.
3. A task opens the dataset as if it had only its bucket's files, and a few of each folder. Those make it
   come to the same conclusions about the layout as the others.
4. The images are sorted by name.
"""

from __future__ import annotations

import unicodedata
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

import numpy as np

from ctxdask import files
from ctxdask.arrays import Ints, Strings, strings
from ctxdask.errors import InputError
from ctxdask.formats import browse
from ctxdask.formats.base import DatasetFiles, Format
from ctxdask.formats.datasets import open_dataset
from ctxdask.formats.layout import NOTES, Listing
from ctxdask.formats.photographs import without_suffix
from ctxdask.runtime.exchange import Parcel, deliver, receive, send
from ctxdask.runtime.parts import Part, Parts
from ctxdask.runtime.run import Run
from ctxdask.splits import stable_hash
from ctxdask.stages.sizing import Sizing
from ctxdask.tables import Table

MOST_NAMES = 500_000
"""That one task lists and opens by itself."""
NAMES_A_BUCKET = 250_000
SAMPLED_NAMES = 4096
"""Of each suffix, among the folders at one depth. Each folder gives at least one."""
_TASKS_A_DEPTH, _SPLITTERS_A_BUCKET = 256, 32

Listed = tuple[Format, list[Part[Listing]], str]
"""The format, a reference for each chunk of files, and a warning for the user."""
Outline = dict[str, list[tuple[str, bool]]]
"""Each folder's subfolders, and a sample of its files, as `files.entries` gives them."""


class _TooMany(Exception):
    pass


class _NotDivisible(Exception):
    """One task must open the dataset, however large."""


@dataclass(frozen=True, eq=False)
class _Names(Table):
    folder: Ints
    """Its place in the outline."""
    name: Strings


@dataclass
class _Limited(browse.Lister):
    room: int

    def entries(self, folder: str) -> Iterable[tuple[str, bool]]:
        found = list(islice(files.entries(folder), self.room + 1))
        self.room -= len(found)
        if self.room < 0:
            raise _TooMany
        return found


@dataclass
class _Bucket(browse.Lister):
    outline: Outline
    own: dict[str, list[str]] = field(default_factory=dict)
    unlisted: set[str] = field(default_factory=set)
    """Folders that were asked for, and taken to be empty."""

    def entries(self, folder: str) -> Iterable[tuple[str, bool]]:
        if (folder := folder.removesuffix("/")) not in self.outline:
            self.unlisted.add(folder)
        return {*self.outline.get(folder, ()), *((name, False) for name in self.own.get(folder, ()))}

    def need_all(self) -> None:
        raise _NotDivisible


@dataclass(frozen=True)
class _Request:
    location: str
    format: str | None
    sizing: Sizing
    parts: Parts

    def open(self, lister: browse.Lister) -> DatasetFiles:
        with browse.listed_by(lister):
            return open_dataset(self.location, format=self.format)

    def chunks(self, source: DatasetFiles, images: int) -> list[Part[Listing]]:
        return [self.parts.pass_on(chunk.listing) for chunk in source.chunks(self.sizing.size(images))]


def list_files(run: Run, location: str, format: str | None, sizing: Sizing) -> Listed:
    request = _Request(location, format, sizing, run.parts)
    with suppress(_TooMany):
        return run.map("list", _list_whole, [MOST_NAMES], request)[0]
    run.use_cluster()
    with suppress(_NotDivisible):
        return _list_in_buckets(run, request)
    return run.map("list", _list_whole, [None], request)[0]


def _list_whole(most: int | None, request: _Request) -> Listed:
    source = request.open(browse.Lister() if most is None else _Limited(most))
    return source.format, request.chunks(source, len(source.listing)), source.listing.warning


def _list_in_buckets(run: Run, request: _Request) -> Listed:
    outline, scanned = _scan_all(run, request)
    buckets = sum(count for _, count in scanned) // NAMES_A_BUCKET + 1
    names = [part for part, _ in scanned]
    inboxes = deliver(run, run.map("deal files", _deal, names, buckets, run.parts), buckets)
    opened = run.map("list", _open_bucket, [inbox for inbox in inboxes if inbox], outline, request)
    run.discard(chain(names, *inboxes))
    layouts, listings, counts, samples = zip(*opened, strict=True)
    format, warning, *_ = layouts[0]
    if any(one != layouts[0] for one in layouts):
        raise _NotDivisible
    splitters = sorted(chain(*samples))[_SPLITTERS_A_BUCKET::_SPLITTERS_A_BUCKET]
    ranges = deliver(run, run.map("sort files", _sort, listings, splitters, run.parts), len(splitters) + 1)
    chunks = run.map("list", _cut, [inbox for inbox in ranges if inbox], format, sum(counts), request)
    run.discard(chain(listings, *ranges))
    return format, list(chain(*chunks)), warning


def _scan_all(run: Run, request: _Request) -> tuple[Outline, list[tuple[Part[_Names], int]]]:
    outline: Outline = {}
    scanned = []
    while folders := run.map("list", _unlisted, [outline], request)[0]:
        numbered, size = list(enumerate(folders, len(outline))), -(-len(folders) // _TASKS_A_DEPTH)
        batches = [numbered[at : at + size] for at in range(0, len(numbered), size)]
        for own, names in run.map("scan", _scan, batches, SAMPLED_NAMES // len(folders) + 1, run.parts):
            outline |= own
            scanned += names
    return outline, scanned


def _unlisted(outline: Outline, request: _Request) -> list[str]:
    with suppress(InputError):  # It has seen too few files to judge.
        request.open(bucket := _Bucket(outline))
    return sorted(bucket.unlisted)


def _scan(
    folders: Sequence[tuple[int, str]], sampled: int, parts: Parts
) -> tuple[Outline, list[tuple[Part[_Names], int]]]:
    outline: Outline = {folder: [] for _, folder in folders}

    def names() -> Iterator[tuple[int, str]]:
        for number, folder in folders:
            counts = Counter[str]()
            for name, nested in files.entries(f"{folder}/"):
                if name[0] == ".":
                    continue
                # A note, such as `classes.txt`, does not stand for the labels beside it.
                if not (shared := nested or NOTES.fullmatch(name)):
                    counts[suffix := name.rpartition(".")[2]] += 1
                if shared or ("." in name and counts[suffix] <= sampled):
                    outline[folder].append((name, nested))
                if not nested:
                    yield number, name

    stream, scanned = names(), []
    try:
        while batch := list(islice(stream, NAMES_A_BUCKET)):
            folder, name = zip(*batch, strict=True)
            scanned.append((parts.pass_on(_Names(np.array(folder), strings(name))), len(batch)))
    except (OSError, UnicodeError):
        raise _NotDivisible from None  # It matters only if the dataset needs that folder, or that file.
    return outline, scanned


def _stem(name: str) -> str:
    """The same for `a.jpg`, `a.txt` and `a.jpg.txt`."""
    name = name.rpartition(".")[0] or name
    while (shorter := without_suffix(name)) != name:
        name = shorter
    return unicodedata.normalize("NFC", name)


def _deal(part: Part[_Names], buckets: int, parts: Parts) -> list[Parcel[_Names]]:
    names = part.load()
    return send(parts, names, (stable_hash(map(_stem, names.name.tolist())) % buckets).astype(np.int64))


def _open_bucket(
    inbox: Sequence[Part[_Names]], outline: Outline, request: _Request
) -> tuple[tuple[Any, ...], Part[Listing], int, list[str]]:
    """What it concludes about the layout, its own images, their count, and a sample of their names."""
    names, own, folders = receive(inbox), defaultdict(list), list(outline)
    for number, name in zip(names.folder.tolist(), names.name.tolist(), strict=True):
        own[folders[number]].append(name)
    source = request.open(bucket := _Bucket(outline, own))
    if bucket.unlisted:
        raise _NotDivisible
    listing, others = source.listing, {name for sample in outline.values() for name, _ in sample}
    others.difference_update(chain(*own.values()))
    paths = zip(listing.annotations.tolist(), listing.photographs.tolist(), strict=True)
    images = listing[
        np.array([(one or other).rpartition("/")[2] not in others for one, other in paths], bool)
    ]
    whole_files = list(listing) if source.format.one_file else []
    layout = source.format, listing.warning, listing.root, listing.any_photographs, whole_files
    sample = images.names[:: len(images) // _SPLITTERS_A_BUCKET + 1].tolist()
    return layout, request.parts.pass_on(images), len(images), sample


def _sort(part: Part[Listing], splitters: Sequence[str], parts: Parts) -> list[Parcel[Listing]]:
    listing = part.load()
    starts = [bisect_left(listing.names, name) for name in splitters]
    return send(parts, listing, np.searchsorted(starts, np.arange(len(listing)), "right"))


def _cut(
    inbox: Sequence[Part[Listing]], format: Format, images: int, request: _Request
) -> list[Part[Listing]]:
    return request.chunks(DatasetFiles(format, receive(inbox).in_order()), images)
