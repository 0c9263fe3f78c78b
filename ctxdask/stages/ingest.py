"""The ingest stage: annotations, stores and detection files become shards."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add

from ctxdask import files
from ctxdask.correction.fusion.order import MOST_DETECTORS, short_names
from ctxdask.errors import InputError, some
from ctxdask.files import Location
from ctxdask.formats.class_file import ClassFile, load_classes
from ctxdask.formats.class_ids import Numbering
from ctxdask.formats.datasets import choose_classes
from ctxdask.formats.vocabulary import Vocabulary
from ctxdask.options import Several
from ctxdask.runtime.parts import Parts
from ctxdask.runtime.run import Run
from ctxdask.scenes import Scenes
from ctxdask.stages.read_dataset import read_files, read_store
from ctxdask.stages.read_detections import Imported, Joiner
from ctxdask.stages.shards import Dataset, Shard, Summary
from ctxdask.stages.sizing import Sizing, Work
from ctxdask.store.manifest import is_store, parse_root, root_bytes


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
        sizing = Sizing("detections" if detections and work == "annotations" else work, self.shard_size)
        detected = False
        if is_store(location):
            manifest, _ = parse_root(location, root_bytes(location))
            read, detected = read_store(self.run, location, sizing), manifest.detected
            own = ClassFile(manifest.classes)
            classes, vocabulary = (
                classes or own,
                Vocabulary(own.names, manifest.class_ids, keypoints=manifest.keypoints),
            )
        else:
            read = read_files(self.run, location, format, sizing, self.skip_bad)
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

    def with_detections(
        self, dataset: Dataset, detections: Location, keep_file: bool = False, covered: bool = True
    ) -> tuple[Dataset, Imported]:
        """Join a detector's output to a dataset just read. Without `keep_file`, its pieces are gone."""
        joiner = Joiner(self.run, self.skip_bad, self.as_written, keep_file)
        [(dataset, imported)] = joiner.join(dataset.whole or dataset, [files.absolute(detections)])
        return dataset.chosen(self.run, covered), imported

    def with_each(
        self, dataset: Dataset, detections: Sequence[Location], recorded: Sequence[Numbering] = ()
    ) -> list[Dataset]:
        """All the dataset's splits with each of several outputs, in the same shards."""
        joiner, locations = (
            Joiner(self.run, self.skip_bad, self.as_written),
            list(map(files.absolute, detections)),
        )
        return [data for data, _ in joiner.join(dataset.whole or dataset, locations, recorded)]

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
        each = self.with_each(dataset, locations, recorded or [{}] * len(locations))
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


def _pool(shards: Sequence[Shard], parts: Parts) -> tuple[Shard, Summary]:
    pooled = Scenes.pool([shard.load() for shard in shards])
    found = Scenes.of(pooled.classes, pooled.images, None, pooled.detections)
    return replace(shards[0], detections=parts.hold("detections", found)), Summary.of(pooled)


def check_annotated(data: Dataset) -> None:
    if not data.summary.annotations:
        raise InputError(
            f"{data.location} has no annotations"
            + (f" of these classes: {some(data.classes)}" if data.classes else "")
        )
