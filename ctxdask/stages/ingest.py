"""The ingest stage: annotations, stores and detection files become shards."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import pairwise
from operator import add
from typing import Literal

from ctxdask import files
from ctxdask.errors import InputError, some
from ctxdask.files import Location
from ctxdask.formats.class_file import ClassFile, load_classes
from ctxdask.formats.datasets import Source, open_dataset
from ctxdask.formats.detection_files import DetectionFile, read_detections
from ctxdask.formats.detections import place
from ctxdask.formats.vocabulary import Vocabulary
from ctxdask.runtime.parts import Part, Parts
from ctxdask.runtime.run import Run
from ctxdask.scenes import Scenes
from ctxdask.stages.shards import Dataset, Shard, Summary
from ctxdask.store.manifest import is_store, read_root
from ctxdask.tables import concat, offsets_of

log = logging.getLogger(__name__)

Work = Literal["annotations", "detections", "photographs"]

SHARD_SIZES: dict[Work, tuple[int, int]] = {
    "annotations": (512, 8192),
    "detections": (256, 4096),
    "photographs": (16, 256),
}
"""The least and most images a shard, by what is to be done with them. Between these, there are about 16."""

LARGE_FILE = 64 << 20
"""A file of more bytes is parsed by a worker, so that the driver does not hold it."""


@dataclass(frozen=True)
class Reader:
    """How a command reads its datasets."""

    run: Run
    skip_bad: bool = False
    shard_size: int | None = None

    def __post_init__(self) -> None:
        if self.shard_size is not None and self.shard_size < 1:
            raise InputError(f"the shard size must be 1 or more, not {self.shard_size}")

    def read(
        self,
        location: Location,
        classes: ClassFile | Location | None = None,
        detections: Location | None = None,
        *,
        format: str | None = None,
        work: Work = "annotations",
    ) -> Dataset:
        """Any DATASET. With no `classes`, its own names are the classes."""
        if classes is not None and not isinstance(classes, ClassFile):
            classes = load_classes(classes)
        sizing = _Sizing(self.shard_size, "detections" if detections and work == "annotations" else work)
        stored = is_store(location)
        read = (
            _read_store(self.run, location, sizing) if stored else self._read_files(location, format, sizing)
        )
        vocabulary = read[0].vocabulary if stored else Vocabulary.join(one.vocabulary for one in read)
        class_file = classes or read[0].class_file or vocabulary.class_file()
        shards = tuple(Shard(part, size, class_file) for one in read for part, size in one.parts)
        self.run.keep(*(shard.part for shard in shards))
        raw = reduce(add, (one.summary for one in read))
        _report(location, read, raw, class_file)
        summary = raw.renamed(class_file)
        dataset = Dataset(files.absolute(location), shards, class_file, vocabulary, summary, read[0].detected)
        return dataset if detections is None else self.with_detections(dataset, detections)[0]

    def _read_files(self, location: Location, format: str | None, sizing: _Sizing) -> list[_Read]:
        source = open_dataset(location, format=format)
        if source.format == "coco":
            _leave_to_workers(self.run, source.locations[0])
        chunks = list(source.chunks(sizing.for_images(len(source.listing))))
        return self.run.map("read", _read_chunk, chunks, self.run.parts, sizing, self.skip_bad)

    def with_detections(
        self, dataset: Dataset, detections: Location, keep_file: bool = False
    ) -> tuple[Dataset, Part[DetectionFile] | None]:
        """Join a detector's output to a dataset just read. `keep_file` also stores the rows as they came."""
        _leave_to_workers(self.run, detections)
        arguments = dataset, self.run.parts, self.skip_bad, keep_file
        [(parts, found, warnings, file)] = self.run.map(
            "read detections", _place, [files.absolute(detections)], *arguments
        )
        self.run.keep(*parts)
        for warning in warnings:
            log.warning("%s", warning)
        if found.detected_images < 0.6 * found.images:
            log.warning(
                "Only %s of the %s images have detections", f"{found.detected_images:,}", f"{found.images:,}"
            )
        summary = replace(found, annotations=dataset.summary.annotations)
        shards = tuple(
            replace(shard, detections=part) for shard, part in zip(dataset.shards, parts, strict=True)
        )
        return replace(dataset, shards=shards, summary=summary, detected=True), file


@dataclass(frozen=True)
class _Sizing:
    given: int | None
    work: Work

    def for_images(self, images: int) -> int:
        least, most = SHARD_SIZES[self.work]
        return self.given or min(max(1 << (images // 16).bit_length(), least), most)


@dataclass(frozen=True)
class _Read:
    parts: list[tuple[Part[Scenes], int]]
    summary: Summary
    vocabulary: Vocabulary
    skipped: Sequence[str] = ()
    notes: dict[str, int] = field(default_factory=dict)
    class_file: ClassFile | None = None
    detected: bool = False


def _leave_to_workers(run: Run, location: Location) -> None:
    if files.is_file(location) and files.size(location) > LARGE_FILE:
        run.use_cluster()


def _read_chunk(chunk: Source, parts: Parts, sizing: _Sizing, skip_bad: bool) -> _Read:
    reading = chunk.read(skip_bad)
    scenes = reading.scenes
    size = sizing.for_images(len(scenes)) if chunk.format == "coco" else max(len(scenes), 1)
    pieces = (scenes[start : start + size] for start in range(0, len(scenes), size))
    stored = [(parts.put("scenes", piece), len(piece)) for piece in pieces]
    return _Read(stored, Summary.of(scenes), reading.vocabulary, reading.skipped, reading.notes)


def _read_store(run: Run, location: Location, sizing: _Sizing) -> list[_Read]:
    manifest, _ = read_root(location)
    pending = [Part(run.parts.folder, name, Scenes) for name in manifest.pending]
    if pending and all(files.exists(part.url) for part in pending):
        # This very run was rewriting its input when it was cut short. The manifest says what was going in.
        read = run.map("read", _recover, pending)
    else:
        size = sizing.for_images(images := manifest.sizes["image"])
        spans = [(start, min(start + size, images)) for start in range(0, max(images, 1), size)]
        read = run.map("read", _read_span, spans, files.absolute(location), run.parts)
    class_file = ClassFile(manifest.classes)
    vocabulary = Vocabulary(class_file.names, manifest.class_ids)
    return [
        _Read([part], summary, vocabulary, class_file=class_file, detected=manifest.detected)
        for part, summary in read
    ]


def _recover(part: Part[Scenes]) -> tuple[tuple[Part[Scenes], int], Summary]:
    scenes = part.load()
    return (part, len(scenes)), Summary.of(scenes)


def _read_span(
    span: tuple[int, int], location: str, parts: Parts
) -> tuple[tuple[Part[Scenes], int], Summary]:
    from ctxdask.store.reader import Store

    return _recover(parts.put("scenes", Store(location).scenes(*span)))


def _place(
    location: str, dataset: Dataset, parts: Parts, skip_bad: bool, keep_file: bool
) -> tuple[list[Part[Scenes]], Summary, Sequence[str], Part[DetectionFile] | None]:
    file = read_detections(location, skip_bad=skip_bad)
    images = concat([shard.part.load().images for shard in dataset.shards])
    placed = place(file, images, dataset.vocabulary, dataset.class_file, dataset.shards[0].load())
    edges = offsets_of([len(shard) for shard in dataset.shards]).tolist()
    stored = [parts.put("detections", placed.scenes[start:stop]) for start, stop in pairwise(edges)]
    return (
        stored,
        Summary.of(placed.scenes),
        placed.warnings,
        parts.put("input", placed.file) if keep_file else None,
    )


def check_annotated(data: Dataset) -> None:
    if not data.summary.annotations:
        raise InputError(
            f"{data.location} has no annotations"
            + (f" of these classes: {some(data.classes)}" if data.classes else "")
        )


def _report(location: Location, read: Sequence[_Read], raw: Summary, class_file: ClassFile) -> None:
    skipped = [line for one in read for line in one.skipped]
    for line in skipped:
        log.warning("Skipped %s", line)
    if skipped:
        log.warning("%s: files skipped: %d", location, len(skipped))
    for note, count in sum((Counter(one.notes) for one in read), Counter[str]()).items():
        log.warning("%s: %s %s", location, f"{count:,}", note)
    if not raw.images:
        raise InputError(f"{location} holds no image that can be read")
    unmatched = {
        name: count for name, count in raw.annotations.most_common() if class_file.find(name) is None
    }
    if unmatched:
        log.info(
            "%s: %s of %s objects have names that match no class, and are left out: %s",
            location,
            f"{sum(unmatched.values()):,}",
            f"{raw.annotations.total():,}",
            some(unmatched),
        )
