"""Joining detectors' outputs to a dataset's shards, a piece of each file at a time.

Tasks parse the pieces, match the images that they name, cut the shards that would be overfull, and send each
row to its image's shard.
"""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from ctxdask import files
from ctxdask.arrays import Ints
from ctxdask.formats import class_ids, further, named_splits
from ctxdask.formats.base import Results, WholeResults
from ctxdask.formats.coco import Coco
from ctxdask.formats.datasets import open_detections
from ctxdask.formats.detection_files import DetectionFile, FileKeys, Survey, scored_annotations
from ctxdask.formats.detections import (
    Meanings,
    Placed,
    closing_warnings,
    count_empty,
    detections_of,
    find_hits,
)
from ctxdask.formats.image_ids import choose_rule
from ctxdask.formats.image_keys import ImageKeys
from ctxdask.formats.reading import ParsedScenes
from ctxdask.formats.undo import DETECTOR_SCORE
from ctxdask.formats.voc_results import the_right_way
from ctxdask.runtime import exchange
from ctxdask.runtime.parts import Part, Parts
from ctxdask.runtime.run import Run
from ctxdask.scenes import Scenes
from ctxdask.stages import sizing
from ctxdask.stages.match_images import Answers, Loads, Matcher
from ctxdask.stages.read_dataset import leave_to_workers, read_coco
from ctxdask.stages.shards import Dataset, Shard, Summary
from ctxdask.tables import concat, offsets_of

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class ParsedPiece:
    source: Results
    file: Part[DetectionFile]
    keys: Part[ImageKeys]
    first: int = 0
    """The rows before it."""
    categories: Ints = field(default_factory=lambda: np.zeros(0, np.int32))
    """The place of each of its class ids among the whole file's."""
    answers: Sequence[Part[Answers]] = ()

    def load(self) -> DetectionFile:
        file = self.file.load()
        return replace(file, category=self.categories[file.category])


@dataclass(frozen=True, eq=False)
class Imported:
    """A detector's output as it came, for `relabel` to write again."""

    pieces: Sequence[ParsedPiece]
    survey: Survey
    meanings: Meanings


@dataclass(frozen=True, eq=False)
class _Matched:
    pieces: Sequence[ParsedPiece]
    survey: Survey
    loads: Sequence[Sequence[Part[Loads]]]
    """For each shard."""
    keyed: bool
    chosen: int
    warnings: list[str]


@dataclass(frozen=True)
class Joiner:
    run: Run
    skip_bad: bool
    as_written: bool
    keep_file: bool = False

    def join(
        self, dataset: Dataset, locations: Sequence[str], recorded: Sequence[class_ids.Numbering] = ()
    ) -> list[tuple[Dataset, Imported]]:
        """The dataset with each output, cut into the same shards. `recorded` is each one's numbering."""
        matched = [self._match(dataset, location) for location in locations]
        most = sizing.RELABELLED if self.keep_file else sizing.DETECTIONS
        loads = zip(dataset.shards, *(one.loads for one in matched), strict=True)
        divided = self.run.map("cut", _divide, list(loads), most, self.run.parts)
        parts, lengths, covered = zip(*chain(*divided), strict=True)
        shards = tuple(Shard(*own, dataset.class_file) for own in zip(parts, lengths, strict=True))
        dataset, busiest, joined = replace(dataset, shards=shards), np.argmax(covered, axis=0), []
        for at, (location, one) in enumerate(zip(locations, matched, strict=True)):
            vocabulary = (
                replace(dataset.vocabulary, detector_ids=recorded[at]) if recorded else dataset.vocabulary
            )
            data, meanings = self._distribute(replace(dataset, vocabulary=vocabulary), one, busiest[at])
            prefix = f"{location}: " if len(locations) > 1 else ""
            for warning in one.warnings:
                log.warning("%s%s", prefix, warning)
            if meanings.note:
                log.info("%s%s", prefix, meanings.note)
            joined.append((data, Imported(one.pieces, one.survey, meanings)))
        return joined

    def _open(self, location: str, keypoints: int) -> Sequence[Results]:
        leave_to_workers(self.run, location)
        sources = open_detections(location, self.skip_bad, keypoints, partial(self.run.map, "scan"))
        scored = sources[0].dataset if isinstance(sources[0], WholeResults) else None
        if scored is None or not isinstance(scored.format, Coco):
            return sources
        store, cut = partial(_scored, location), sizing.Sizing("detections")
        return [
            WholeResults(part.load)
            for entry in scored.listing
            for part in read_coco(self.run, entry, cut, store)
        ]

    def _match(self, dataset: Dataset, location: str) -> _Matched:
        run, original = self.run, not self.as_written
        sources = self._open(location, dataset.vocabulary.keypoints)
        # Only files that are read whole may need the dataset, to tell images from classes.
        known = dataset if len(sources) == 1 else None
        parsed = run.map("parse", _parse, sources, original, {}, known, run.parts)
        survey = Survey.join([own for _, own in parsed])
        # A further column has one type throughout, which a piece cannot know by itself.
        types = further.dtypes(survey.kinds)
        again = [at for at, (_, own) in enumerate(parsed) if own.rows and further.dtypes(own.kinds) != types]
        if again:
            redone = run.map(
                "parse", _parse, [sources[at] for at in again], original, survey.kinds, None, run.parts
            )
            parsed = list((dict(enumerate(parsed)) | dict(zip(again, redone, strict=True))).values())
        place = {id: at for at, id in enumerate(survey.categories.ids)}
        pieces = [
            replace(
                piece,
                first=int(first),
                categories=np.array([place[id] for id in own.categories.ids], np.int32),
            )
            for (piece, own), first in zip(parsed, offsets_of([own.rows for _, own in parsed]), strict=False)
        ]
        keys = [(piece.keys, own.image_keys) for piece, own in parsed]
        matcher = Matcher(run, keys, [(shard.part, len(shard)) for shard in dataset.shards], self.keep_file)
        warnings, counts = [f"Skipped {line}" for line in survey.skipped], dataset.summary.splits
        with files.naming(survey.location):
            rule, names = choose_rule(matcher.ask, survey.image_kind, counts, dataset.split, warnings)
        answers, loads = matcher.deliver(rule)
        pieces = [replace(piece, answers=own) for piece, own in zip(pieces, answers, strict=True)]
        keyed = matcher.ask(rule).keyed > 0
        return _Matched(pieces, survey, loads, keyed, named_splits.count(counts, names), warnings)

    def _distribute(self, dataset: Dataset, matched: _Matched, busiest: int) -> tuple[Dataset, Meanings]:
        run, survey, edges = self.run, matched.survey, offsets_of([len(shard) for shard in dataset.shards])
        sent = run.map("sort", _send, matched.pieces, edges, run.parts)
        inboxes = exchange.deliver(run, sent, len(dataset.shards))
        if not self.keep_file:
            run.discard(part for piece in matched.pieces for part in (piece.file, piece.keys))
        shards = [
            replace(shard, given=tuple(own)) for shard, own in zip(dataset.shards, inboxes, strict=True)
        ]
        [hits] = run.map("check classes", _hits, [shards[busiest]], survey.categories)
        with files.naming(survey.location):
            meanings = Meanings.of(
                survey, dataset.vocabulary, dataset.class_file, hits, matched.keyed, matched.warnings
            )
        attached = run.map(
            "read detections", _attach, shards, meanings.labels, survey.largest, survey.location, run.parts
        )
        parts, summaries, empty = zip(*attached, strict=True)
        run.keep(*parts)
        summary = replace(sum(summaries, Summary()), annotations=dataset.summary.annotations)
        matched.warnings.extend(closing_warnings(sum(empty), summary.detected_images, matched.chosen))
        judged = self.as_written and (survey.rejected or DETECTOR_SCORE in survey.columns)
        if not (judged or self.keep_file):
            run.discard(chain(*inboxes))
            shards = list(dataset.shards)
        return replace(
            dataset,
            shards=tuple(replace(shard, detections=part) for shard, part in zip(shards, parts, strict=True)),
            summary=summary,
            detected=True,
            detector_ids=meanings.numbering,
            fused=(),
            judged=judged,
            only_masks=not survey.boxed and survey.rows > 0,
        ), meanings


def _scored(location: str, reading: ParsedScenes, parts: Parts) -> Part[DetectionFile]:
    return parts.pass_on(replace(scored_annotations(location, reading), coco_ids=True))


def _parse(
    source: Results,
    original: bool,
    kinds: further.Kinds,
    dataset: Dataset | None,
    parts: Parts,
) -> tuple[ParsedPiece, Survey]:
    file = source(original, kinds)
    if file.either_way and dataset is not None:
        images = concat([shard.part.load().images for shard in dataset.shards])
        file = the_right_way(file, images, (dataset.class_file, dataset.vocabulary.class_file()))
    survey = Survey.of(file)
    return ParsedPiece(source, parts.pass_on(file.without_keys()), parts.pass_on(file.image_keys())), survey


def _divide(item: tuple[Any, ...], most: int, parts: Parts) -> list[tuple[Part[Scenes], int, Ints]]:
    """A shard's pieces, given each file's loads for it: their lengths, and the images each file names."""
    shard, *inboxes = item
    shares = np.array([Loads.shares(inbox, len(shard), most) for inbox in inboxes])
    spans = sizing.spans(shares.sum(axis=0), len(shard) + 1)
    parted = [shard.part]
    if len(spans) > 1:
        scenes = shard.part.load()
        parted = [parts.hold("scenes", scenes[start:stop]) for start, stop in spans]
    return [
        (part, stop - start, np.count_nonzero(shares[:, start:stop], axis=1))
        for part, (start, stop) in zip(parted, spans or [(0, 0)], strict=True)
    ]


def _send(piece: ParsedPiece, edges: Ints, parts: Parts) -> list[exchange.Parcel[Placed]]:
    placed = Placed.of(piece.load(), Answers.places(piece.answers, piece.keys.load()), piece.first)
    shard = np.searchsorted(edges, placed.file.image, "right") - 1
    within = replace(placed.file, image=(placed.file.image - edges[shard]).astype(np.int32))
    return exchange.send(parts, replace(placed, file=within), shard)


def _hits(shard: Shard, categories: FileKeys) -> class_ids.Hits:
    given = shard.as_given()
    return (np.empty(0, np.int64), []) if given is None else find_hits(shard.load(), given.file, categories)


def _attach(
    shard: Shard, labels: Ints, largest: float, location: str, parts: Parts
) -> tuple[Part[Scenes], Summary, int]:
    images, given = shard.part.load().images, shard.as_given()
    with files.naming(location):
        found = None if given is None else detections_of(images, given, labels, largest)
    scenes = Scenes.of(shard.class_file.names, images, None, found)
    return parts.hold("detections", scenes), Summary.of(scenes), count_empty(scenes.detections)
