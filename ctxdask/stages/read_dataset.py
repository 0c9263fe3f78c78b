"""Reading a dataset's files, or a store, into parts of a shard each."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import TypeVar

import numpy as np

from ctxdask import files
from ctxdask.arrays import Floats, Ints
from ctxdask.files import Location
from ctxdask.formats import coco_reading, json_pieces
from ctxdask.formats.base import DatasetFiles, Format
from ctxdask.formats.coco import Coco
from ctxdask.formats.coco_reading import NO_ANNOTATIONS, AnnotationRows, Contents, ImageRows, Index
from ctxdask.formats.datasets import ReadReport
from ctxdask.formats.image_ids import Rule
from ctxdask.formats.image_keys import ImageKeys
from ctxdask.formats.layout import Listing
from ctxdask.formats.reading import Entry, ParsedScenes
from ctxdask.formats.vocabulary import Id, Vocabulary
from ctxdask.runtime import exchange
from ctxdask.runtime.parts import Part, Parts
from ctxdask.runtime.run import Run
from ctxdask.scenes import Scenes
from ctxdask.stages import sizing as limits
from ctxdask.stages.list_files import list_files
from ctxdask.stages.match_images import Answers, Loads, Matcher
from ctxdask.stages.shards import Summary
from ctxdask.stages.sizing import Sizing, share, spans
from ctxdask.tables import offsets_of

log = logging.getLogger(__name__)

Stored = TypeVar("Stored")

LARGE_FILE = 64 << 20
"""A file of more bytes is parsed by workers from the start."""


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
    found, chunks, warning = list_files(run, files.absolute(location), format, sizing)
    if warning:
        log.warning("%s", warning)
    entries = [entry for chunk in chunks for entry in chunk.load()] if found.one_file else []
    for entry in entries:
        leave_to_workers(run, entry.location)
    if isinstance(found, Coco):
        store = partial(_stored, sizing=sizing)
        return [one for entry in entries for one in read_coco(run, entry, sizing, store)]
    return run.map("read", _read_chunk, chunks, found, run.parts, sizing, skip_bad)


def _read_chunk(listing: Part[Listing], format: Format, parts: Parts, sizing: Sizing, skip_bad: bool) -> Read:
    return _stored(DatasetFiles(format, listing.load()).read(skip_bad), parts, sizing, bool(format.one_file))


def _stored(reading: ParsedScenes, parts: Parts, sizing: Sizing, whole: bool = False) -> Read:
    """Unless it is a `whole` dataset, it has no more images than a shard."""
    scenes = reading.scenes
    cut = spans(sizing.shares(scenes), sizing.size(len(scenes)) if whole else len(scenes) + 1)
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


def read_coco(
    run: Run, entry: Entry, sizing: Sizing, store: Callable[[ParsedScenes, Parts], Stored]
) -> list[Stored]:
    """What tasks `store` of each stretch of a file's images."""
    pieces = json_pieces.pieces(entry.location, partial(run.map, "scan"))
    contents, images, rows, keys = zip(*run.map("parse", _parse, pieces, run.parts), strict=True)
    lengths = [piece.images for piece in contents]
    named = [(own, piece.keys) for own, piece in zip(keys, contents, strict=True)]
    matcher = Matcher(run, named, list(zip(images, lengths, strict=True)))
    index = Index.of(entry.location, contents, matcher.repeated)
    answers, loads = matcher.deliver(Rule())

    listing, edges = np.flatnonzero(lengths).tolist() or [0], offsets_of(lengths)
    cuts = run.map("cut", _cut, [(loads[at], lengths[at]) for at in listing], sizing.size(sum(lengths)))
    cut = [(at, slice(*span)) for at, own in zip(listing, cuts, strict=True) for span in own]
    starts = np.array([edges[at] + own.start for at, own in cut])

    firsts = offsets_of([piece.annotations for piece in contents]).tolist()
    filled = [at for at, piece in enumerate(contents) if piece.annotations]
    to_send = [(rows[at], keys[at], answers[at], contents[at].used, firsts[at]) for at in filled]
    inboxes = exchange.deliver(run, run.map("sort", _send, to_send, index, starts, run.parts), len(cut))
    shards = [
        (images[at], own, start, inbox) for (at, own), start, inbox in zip(cut, starts, inboxes, strict=True)
    ]
    read = run.map("read", _assemble, shards, index, entry.split, store, run.parts)
    run.discard(chain(rows, keys, *inboxes))
    return read


def _parse(
    piece: json_pieces.Piece, parts: Parts
) -> tuple[Contents, Part[ImageRows], Part[AnnotationRows], Part[ImageKeys]]:
    contents, images, rows, keys = coco_reading.parse(piece)
    return contents, parts.hold("images", images), parts.pass_on(rows), parts.pass_on(keys)


def _cut(listed: tuple[Sequence[Part[Loads]], int], size: int) -> list[tuple[int, int]]:
    return spans(Loads.shares(*listed, limits.ANNOTATIONS), size) or [(0, 0)]


def _send(
    piece: tuple[Part[AnnotationRows], Part[ImageKeys], Sequence[Part[Answers]], Sequence[Id], int],
    index: Index,
    starts: Ints,
    parts: Parts,
) -> list[exchange.Parcel[AnnotationRows]]:
    rows, named, answers, used, first = piece
    placed = index.place(rows.load(), keys := named.load(), Answers.places(answers, keys), used, first)
    return exchange.send(parts, placed, np.searchsorted(starts, placed.image, "right") - 1)


def _assemble(
    shard: tuple[Part[ImageRows], slice, int, Sequence[Part[AnnotationRows]]],
    index: Index,
    split: str,
    store: Callable[[ParsedScenes, Parts], Stored],
    parts: Parts,
) -> Stored:
    listed, own, first, inbox = shard
    images = listed.load()[own]
    reading = index.assemble(images, exchange.receive(inbox) if inbox else NO_ANNOTATIONS, first)
    return store(reading.as_split(split), parts)
