"""The ingest stage: annotations, stores and detection files become shards."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import pairwise
from operator import add
from typing import Literal

import numpy as np

from ctxdask import files
from ctxdask.arrays import Ints
from ctxdask.correction.fusion.order import MOST_DETECTORS, short_names
from ctxdask.errors import InputError, some
from ctxdask.files import Location
from ctxdask.formats.base import DatasetFiles
from ctxdask.formats.class_file import ClassFile, load_classes
from ctxdask.formats.class_ids import Numbering
from ctxdask.formats.coco_results import as_detected
from ctxdask.formats.datasets import ReadReport, choose_classes, open_dataset, read_detections
from ctxdask.formats.detection_files import DetectionFile
from ctxdask.formats.detections import place
from ctxdask.formats.vocabulary import Vocabulary
from ctxdask.options import Several
from ctxdask.runtime.parts import Part, Parts
from ctxdask.runtime.run import Run
from ctxdask.scenes import Scenes
from ctxdask.stages.shards import Dataset, Shard, Summary
from ctxdask.store.manifest import Manifest, is_store, parse_root, root_bytes
from ctxdask.tables import concat, offsets_of

log = logging.getLogger(__name__)

Work = Literal["annotations", "detections", "photographs"]

SHARD_SIZES: dict[Work, tuple[int, int]] = {
    "annotations": (512, 8192),
    "detections": (256, 4096),
    "photographs": (16, 256),
}
"""The least and most images in a shard, by kind of work. Within these, a dataset has about 16 shards."""

LARGE_FILE = 64 << 20
"""A file of more bytes is parsed by a worker, so that the driver does not hold it."""


@dataclass(frozen=True)
class Reader:
    """How a command reads its datasets."""

    run: Run
    skip_bad: bool = False
    shard_size: int | None = None
    as_written: bool = False
    """Take the output of `relabel` as it stands, and not as the detector's output that it came from."""

    def __post_init__(self) -> None:
        if self.shard_size is not None and self.shard_size < 1:
            raise InputError(f"the shard size must be 1 or more, not {self.shard_size}")

    def read(
        self,
        location: Location,
        classes: ClassFile | Location | None = None,
        detections: Several = None,
        *,
        format: str | None = None,
        work: Work = "annotations",
        split: str | None = None,
        covered: bool = False,
    ) -> Dataset:
        """Any DATASET. With no `classes`, its own names are the classes.

        With no `split` it is read whole, or if `covered` only in the splits that imported detections cover.
        """
        if classes is not None and not isinstance(classes, ClassFile):
            classes = load_classes(classes)
        sizing = partial(
            _shard_size, self.shard_size, "detections" if detections and work == "annotations" else work
        )
        detected = False
        if is_store(location):
            manifest, _ = parse_root(location, root_bytes(location))
            read, detected = _read_store(self.run, location, manifest, sizing), manifest.detected
            own = ClassFile(manifest.classes)
            classes, vocabulary = (
                classes or own,
                Vocabulary(own.names, manifest.class_ids, keypoints=manifest.keypoints),
            )
        else:
            read = self._read_files(location, format, sizing)
            vocabulary = Vocabulary.join(one.vocabulary for one in read)
        class_file = choose_classes(location, classes, vocabulary, [one.report for one in read])
        shards = tuple(Shard(part, size, class_file) for one in read for part, size in one.parts)
        self.run.keep(*(shard.part for shard in shards))
        summary = reduce(add, (one.summary for one in read)).renamed(class_file)
        dataset = Dataset(files.absolute(location), shards, class_file, vocabulary, summary, detected, split)
        if detections is None:
            count = max(summary.by_detector, default=0) + 1
            return replace(dataset, fused=short_names([""] * count) if count > 1 else ()).chosen(
                self.run, covered
            )
        if not isinstance(detections, Location):
            return self.with_several(dataset, detections, covered=covered)
        return self.with_detections(dataset, detections, covered=covered)[0]

    def _read_files(
        self, location: Location, format: str | None, sizing: Callable[[int], int]
    ) -> list[_Read]:
        source = open_dataset(location, format=format)
        if source.format.one_file:
            _leave_to_workers(self.run, next(iter(source.listing)).location)
        chunks = list(source.chunks(sizing(len(source.listing))))
        return self.run.map("read", _read_chunk, chunks, self.run.parts, sizing, self.skip_bad)

    def with_detections(
        self, dataset: Dataset, detections: Location, keep_file: bool = False, covered: bool = True
    ) -> tuple[Dataset, Part[DetectionFile] | None]:
        """Join a detector's output to a dataset just read. `keep_file` also stores the rows as they came."""
        dataset, file = self._joined(dataset.whole or dataset, detections, keep_file)
        return dataset.chosen(self.run, covered), file

    def with_several(
        self,
        dataset: Dataset,
        detections: Sequence[Location],
        recorded: Sequence[Numbering] = (),
        covered: bool = True,
    ) -> Dataset:
        """The same for several detectors. `recorded` is how a model saw each of them number the classes."""
        locations, dataset = list(map(files.absolute, detections)), dataset.whole or dataset
        if len(locations) > MOST_DETECTORS:
            raise InputError(f"at most {MOST_DETECTORS} detectors can be fused, not {len(locations)}")
        if twice := [one for one in locations if locations.count(one) > 1]:
            raise InputError(f"{twice[0]} is given twice")
        each = []
        for location, ids in zip(locations, recorded or [{}] * len(locations), strict=True):
            own = replace(dataset, vocabulary=replace(dataset.vocabulary, detector_ids=ids))
            each.append(self._joined(own, location, False, f"{location}: ")[0])
        by_shard = list(zip(*(one.shards for one in each), strict=True))
        shards, summaries = zip(
            *self.run.map("read detections", _pool, by_shard, self.run.parts), strict=True
        )
        self.run.keep(*(shard.detections for shard in shards))
        return replace(
            dataset,
            shards=shards,
            summary=sum(summaries, Summary()),
            detected=True,
            fused=short_names(locations),
            fused_ids=tuple(one.detector_ids for one in each),
        ).chosen(self.run, covered)

    def _joined(
        self, dataset: Dataset, detections: Location, keep_file: bool, prefix: str = ""
    ) -> tuple[Dataset, Part[DetectionFile] | None]:
        _leave_to_workers(self.run, detections)
        arguments = dataset, self.run.parts, self.skip_bad, keep_file, self.as_written
        [(parts, found, (warnings, note), numbering, file)] = self.run.map(
            "read detections", _place, [files.absolute(detections)], *arguments
        )
        self.run.keep(*parts)
        for warning in warnings:
            log.warning("%s%s", prefix, warning)
        if note:
            log.info("%s%s", prefix, note)
        summary = replace(found, annotations=dataset.summary.annotations)
        shards = tuple(
            replace(shard, detections=part) for shard, part in zip(dataset.shards, parts, strict=True)
        )
        return replace(
            dataset, shards=shards, summary=summary, detected=True, detector_ids=numbering, fused=()
        ), file


def _shard_size(given: int | None, work: Work, images: int) -> int:
    least, most = SHARD_SIZES[work]
    return given or min(max(1 << (images // 16).bit_length(), least), most)


@dataclass(frozen=True)
class _Read:
    parts: list[tuple[Part[Scenes], int]]
    summary: Summary
    report: ReadReport
    vocabulary: Vocabulary = field(default_factory=Vocabulary)


def _leave_to_workers(run: Run, location: Location) -> None:
    if files.is_file(location) and files.size(location) > LARGE_FILE:
        run.use_cluster()


def _read_chunk(chunk: DatasetFiles, parts: Parts, sizing: Callable[[int], int], skip_bad: bool) -> _Read:
    reading = chunk.read(skip_bad)
    scenes = reading.scenes
    size = sizing(len(scenes)) if chunk.format.one_file else max(len(scenes), 1)
    pieces = (scenes[start : start + size] for start in range(0, len(scenes), size))
    stored = [(parts.put("scenes", piece), len(piece)) for piece in pieces]
    return _Read(stored, Summary.of(scenes), ReadReport.of(reading), reading.vocabulary)


def _read_store(
    run: Run, location: Location, manifest: Manifest, sizing: Callable[[int], int]
) -> list[_Read]:
    size = sizing(images := manifest.sizes.get("image", 0))
    spans = [(start, min(start + size, images)) for start in range(0, max(images, 1), size)]
    return run.map("read", _read_span, spans, files.absolute(location), run.parts)


def _summarise(part: Part[Scenes]) -> _Read:
    summary = Summary.of(part.load())
    return _Read([(part, summary.images)], summary, ReadReport(summary.images, summary.annotations))


def _read_span(span: tuple[int, int], location: str, parts: Parts) -> _Read:
    from ctxdask.store.reader import Store

    scenes = Store(location).scenes(*span)
    return _summarise(parts.put("scenes", scenes.keep_candidates(~scenes.candidates.rows.proposed)))


def _place(
    location: str, dataset: Dataset, parts: Parts, skip_bad: bool, keep_file: bool, as_written: bool
) -> tuple[list[Part[Scenes]], Summary, tuple[Sequence[str], str], Numbering, Part[DetectionFile] | None]:
    file = read_detections(location, skip_bad=skip_bad, keypoints=dataset.vocabulary.keypoints)
    file = file if as_written else as_detected(file)
    images = concat([shard.part.load().images for shard in dataset.shards])
    edges = offsets_of([len(shard) for shard in dataset.shards]).tolist()

    def sample(detected: Ints) -> tuple[int, Scenes]:
        busiest = int(np.histogram(detected, edges)[0].argmax())
        return edges[busiest], dataset.shards[busiest].load()

    placed = place(file, images, dataset.vocabulary, dataset.class_file, sample, dataset.split)
    stored = [parts.put("detections", placed.scenes[start:stop]) for start, stop in pairwise(edges)]
    return (
        stored,
        Summary.of(placed.scenes),
        (placed.warnings, placed.note),
        placed.numbering,
        parts.put("input", placed.file) if keep_file else None,
    )


def _pool(shards: Sequence[Shard], parts: Parts) -> tuple[Shard, Summary]:
    pooled = Scenes.pool([shard.load() for shard in shards])
    found = Scenes.of(pooled.classes, pooled.images, None, pooled.detections)
    return replace(shards[0], detections=parts.put("detections", found)), Summary.of(pooled)


def check_annotated(data: Dataset) -> None:
    if not data.summary.annotations:
        raise InputError(
            f"{data.location} has no annotations"
            + (f" of these classes: {some(data.classes)}" if data.classes else "")
        )
