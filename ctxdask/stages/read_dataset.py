"""Reading a dataset's files, or a store, into parts of a shard each."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

import numpy as np

from ctxdask import files
from ctxdask.arrays import Floats, Ints
from ctxdask.files import Location
from ctxdask.formats import coco_reading, json_pieces
from ctxdask.formats.base import DatasetFiles, Format
from ctxdask.formats.coco import Coco
from ctxdask.formats.coco_reading import NO_ANNOTATIONS, AnnotationRows, Contents, ImageRows, Index
from ctxdask.formats.datasets import ReadReport, open_dataset
from ctxdask.formats.image_keys import ImageKeys
from ctxdask.formats.layout import Listing
from ctxdask.formats.reading import Entry, ParsedScenes
from ctxdask.formats.vocabulary import Id, Vocabulary
from ctxdask.runtime import exchange
from ctxdask.runtime.parts import Part, Parts
from ctxdask.runtime.run import Run
from ctxdask.scenes import Scenes
from ctxdask.stages import sizing as limits
from ctxdask.stages.shards import Summary
from ctxdask.stages.sizing import Sizing, share, spans
from ctxdask.tables import concat, offsets_of

log = logging.getLogger(__name__)

LARGE_FILE = 64 << 20
"""A file of more bytes is parsed by workers from the start."""

_KEYS_A_TASK = 16


@dataclass(frozen=True)
class Read:
    parts: list[tuple[Part[Scenes], int]]
    summary: Summary
    report: ReadReport
    vocabulary: Vocabulary = field(default_factory=Vocabulary)


def leave_to_workers(run: Run, location: Location) -> None:
    if files.is_file(location) and files.size(location) > LARGE_FILE:
        run.use_cluster()


def read_files(
    run: Run, location: Location, format: str | None, sizing: Sizing, skip_bad: bool
) -> list[Read]:
    [(found, chunks, warning)] = run.map("list", _list, [files.absolute(location)], format, sizing, run.parts)
    if warning:
        log.warning("%s", warning)
    entries = [entry for chunk in chunks for entry in chunk.load()] if found.one_file else []
    for entry in entries:
        leave_to_workers(run, entry.location)
    if isinstance(found, Coco):
        return [one for entry in entries for one in _read_coco(run, entry, sizing)]
    return run.map("read", _read_chunk, chunks, found, run.parts, sizing, skip_bad)


def _list(
    location: str, format: str | None, sizing: Sizing, parts: Parts
) -> tuple[Format, list[Part[Listing]], str]:
    """The driver gets a reference for each chunk of files, and none of their names."""
    source = open_dataset(location, format=format)
    chunks = source.chunks(sizing.size(len(source.listing)))
    return source.format, [parts.hold("listing", chunk.listing) for chunk in chunks], source.listing.warning


def _read_chunk(listing: Part[Listing], format: Format, parts: Parts, sizing: Sizing, skip_bad: bool) -> Read:
    chunk = DatasetFiles(format, listing.load())
    reading = chunk.read(skip_bad)
    images = len(reading.scenes)
    return _stored(reading, parts, sizing, sizing.size(images) if chunk.format.one_file else images + 1)


def _stored(reading: ParsedScenes, parts: Parts, sizing: Sizing, size: int) -> Read:
    scenes = reading.scenes
    cut = spans(sizing.shares(scenes), size)
    pieces = [scenes] if len(cut) == 1 else [scenes[start:stop] for start, stop in cut]
    stored = [(parts.hold("scenes", piece), len(piece)) for piece in pieces]
    return Read(stored, Summary.of(scenes), ReadReport.of(reading), reading.vocabulary)


def read_store(run: Run, location: Location, sizing: Sizing) -> list[Read]:
    from ctxdask.store.reader import Store

    store = Store(location)
    sizes = store.manifest.sizes
    shares: Floats = np.zeros(len(store))
    for kind, most in (("annotation", limits.ANNOTATIONS), ("detection", limits.DETECTIONS)):
        objects = store.read(f"image_{kind}_count")
        runs = objects * (sizes.get(f"{kind}_run", 0) / max(sizes.get(kind, 0), 1))
        shares = np.maximum(shares, share(objects, most, runs))
    shares = sizing.with_photographs(shares, store.read("image_width"), store.read("image_height"))
    cut = spans(shares, sizing.size(len(store))) or [(0, 0)]
    return run.map("read", _read_span, cut, files.absolute(location), run.parts)


def _read_span(span: tuple[int, int], location: str, parts: Parts) -> Read:
    from ctxdask.store.reader import Store

    scenes = Store(location).scenes(*span)
    scenes = scenes.keep_candidates(~scenes.candidates.rows.proposed)
    summary = Summary.of(scenes)
    return Read(
        [(parts.hold("scenes", scenes), len(scenes))], summary, ReadReport(len(scenes), summary.annotations)
    )


def joined_keys(run: Run, keys: Sequence[Part[ImageKeys]]) -> ImageKeys:
    """By a tree of tasks: in a file that is not in order, every piece may name every image."""
    while len(keys) > _KEYS_A_TASK:
        groups = [keys[at : at + _KEYS_A_TASK] for at in range(0, len(keys), _KEYS_A_TASK)]
        keys = run.map("join keys", _join_keys, groups, run.parts)
    return _loaded_keys(keys)


def _loaded_keys(keys: Sequence[Part[ImageKeys]]) -> ImageKeys:
    joined = keys[0].load()
    for part in keys[1:]:
        joined = ImageKeys.join([joined, part.load()])
    return joined


def _join_keys(keys: Sequence[Part[ImageKeys]], parts: Parts) -> Part[ImageKeys]:
    return parts.hold("keys", _loaded_keys(keys))


def _read_coco(run: Run, entry: Entry, sizing: Sizing) -> list[Read]:
    pieces = json_pieces.pieces(entry.location, partial(run.map, "scan"))
    contents, images, rows, keys = zip(*run.map("parse", _parse, pieces, run.parts), strict=True)
    index = Index.of(entry.location, contents, lambda piece: images[piece].load())
    listed = offsets_of([len(piece.ids) for piece in contents])
    cut = spans(_shares(index, joined_keys(run, keys), listed[-1]), sizing.size(int(listed[-1]))) or [(0, 0)]
    starts, firsts = np.array(cut)[:, 0], offsets_of([piece.annotations for piece in contents]).tolist()
    filled = [at for at, piece in enumerate(contents) if piece.annotations]
    to_send = [(rows[at], keys[at], contents[at].used, firsts[at]) for at in filled]
    inboxes = exchange.deliver(run, run.map("sort", _send, to_send, index, starts, run.parts), len(cut))

    def listing(start: int, stop: int) -> list[tuple[Part[ImageRows], slice]]:
        among = np.flatnonzero((listed[:-1] < stop) & (listed[1:] > start)).tolist() or [0]
        return [(images[at], slice(max(start - listed[at], 0), stop - listed[at])) for at in among]

    shards = [(span[0], listing(*span), inbox) for span, inbox in zip(cut, inboxes, strict=True)]
    read = run.map("read", _assemble, shards, index, entry.split, sizing, run.parts)
    run.parts.discard(chain(images, rows, keys, *inboxes))
    return read


def _parse(
    piece: json_pieces.Piece, parts: Parts
) -> tuple[Contents, Part[ImageRows], Part[AnnotationRows], Part[ImageKeys]]:
    contents, images, rows, keys = coco_reading.parse(piece)
    return contents, parts.hold("images", images), parts.hold("rows", rows), parts.hold("keys", keys)


def _shares(index: Index, keys: ImageKeys, images: int) -> Floats:
    place, shares = index.images.find(keys.hash), np.zeros(images)
    shares[place[place >= 0]] = share(keys.rows, limits.ANNOTATIONS, keys.runs)[place >= 0]
    return shares


def _send(
    piece: tuple[Part[AnnotationRows], Part[ImageKeys], Sequence[Id], int],
    index: Index,
    starts: Ints,
    parts: Parts,
) -> list[exchange.Parcel[AnnotationRows]]:
    rows, keys, used, first = piece
    placed = index.place(rows.load(), keys.load(), used, first)
    return exchange.send(parts, placed, np.searchsorted(starts, placed.image, "right") - 1)


def _assemble(
    shard: tuple[int, Sequence[tuple[Part[ImageRows], slice]], Sequence[Part[AnnotationRows]]],
    index: Index,
    split: str,
    sizing: Sizing,
    parts: Parts,
) -> Read:
    first, listing, inbox = shard
    images = concat([part.load()[own] for part, own in listing])
    reading = index.assemble(images, exchange.receive(inbox) if inbox else NO_ANNOTATIONS, first)
    return _stored(reading.as_split(split), parts, sizing, len(images) + 1)
