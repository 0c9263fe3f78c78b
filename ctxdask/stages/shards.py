"""A dataset as the driver holds it: references to shards, and a summary. Only tasks load the shards."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from ctxdask import files, splits
from ctxdask.arrays import TEXT, Bools, Ints, Strings
from ctxdask.errors import InputError
from ctxdask.formats import named_splits
from ctxdask.formats.class_file import ClassFile
from ctxdask.formats.detections import Placed, attach
from ctxdask.formats.vocabulary import Id, Vocabulary
from ctxdask.runtime.exchange import receive
from ctxdask.runtime.parts import Part
from ctxdask.runtime.run import Run
from ctxdask.scenes import Scenes
from ctxdask.stages.signed import Grouping
from ctxdask.tables import offsets_of

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Shard:
    """Some images of a dataset. Its digest (`bundles.digest`) changes whenever `load` would."""

    part: Part[Scenes]
    """With the source's own class names, so that it stays valid when the class file changes."""
    stored: int
    """How many images the part holds."""
    class_file: ClassFile
    detections: Part[Scenes] | None = None
    """Imported detections of the same images."""
    rows: Ints | None = None
    """The images chosen, if not all."""
    groups: tuple[Ints, Strings, Bools] | None = None
    """The stored images that have links, with the `group` and `redundant` of each."""
    given: tuple[Part[Placed], ...] = field(default=(), compare=False)
    """The imported rows of its images as they came, where a command needs them."""

    def __len__(self) -> int:
        return self.stored if self.rows is None else len(self.rows)

    def as_written(self) -> Scenes:
        """With the source's own class names, and no imported detections."""
        return self.part.load() if self.rows is None else self.part.load()[self.rows]

    def as_given(self) -> Placed | None:
        """The `given` rows of the images chosen, in the order of the input; None without any."""
        if not self.given:
            return None
        placed = receive(self.given)
        if self.rows is not None:
            places = np.full(self.stored, -1)
            places[self.rows] = np.arange(len(self.rows))
            placed = replace(placed, file=replace(placed.file, image=places[placed.file.image]))
            placed = placed[placed.file.image >= 0]
        return placed.sorted_by(placed.source_row)

    def kept(self, scenes: Scenes) -> Bools:
        """For each candidate of some of its images, whether the input calls it `kept`."""
        found, given = scenes.detections.rows, self.as_given()
        source = found.source_row[found.candidates.owner]
        return np.ones(len(source), np.bool_) if given is None else given.of_rows(source).kept

    def load(self) -> Scenes:
        scenes = self.part.load()
        if scenes.classes != self.class_file.names:
            scenes = self.class_file.apply(scenes)
        if self.detections is not None:
            scenes = attach(scenes, self.detections.load())
        if self.groups is not None:
            group, redundant = np.zeros(len(scenes), TEXT), np.zeros(len(scenes), np.bool_)
            linked = self.groups[0]
            group[linked], redundant[linked] = self.groups[1:]
            scenes = replace(scenes, images=replace(scenes.images, group=group, redundant=redundant))
        return scenes if self.rows is None else scenes[self.rows]

    def with_groups(self, linked: Ints, group: Strings, redundant: Bools) -> Shard:
        return replace(self, groups=(linked if self.rows is None else self.rows[linked], group, redundant))

    def where(self, keep: Bools) -> Shard:
        if keep.all():
            return self
        rows = np.flatnonzero(keep).astype(np.int32)
        return replace(self, rows=rows if self.rows is None else self.rows[rows])


@dataclass(frozen=True)
class Summary:
    """Counts that add up over shards."""

    images: int = 0
    photographs: int = 0
    set_aside: int = 0
    detected_images: int = 0
    margins: int = 0
    """Scores outside [0, 1]."""
    horizontal: int = 0
    """Detections with a measured horizontality."""
    annotations: Counter[str] = field(default_factory=Counter)
    """By class."""
    candidates: Counter[str] = field(default_factory=Counter)
    scene_types: Counter[str] = field(default_factory=Counter)
    splits: Counter[str] = field(default_factory=Counter)
    """Images by the value of their `split`."""
    imported: Counter[str] = field(default_factory=Counter)
    """The same, of those that have imported detections."""
    by_detector: Counter[int] = field(default_factory=Counter)

    @staticmethod
    def of(scenes: Scenes) -> Summary:
        def by_class(label: Ints) -> Counter[str]:
            counts = np.bincount(label, minlength=len(scenes.classes)).tolist()
            return +Counter(dict(zip(scenes.classes, counts, strict=True)))

        images, found, candidates = scenes.images, scenes.detections, scenes.candidates.rows
        return Summary(
            images=len(scenes),
            photographs=int((images.photograph != "").sum()),
            set_aside=int(images.set_aside.sum()),
            detected_images=int((scenes.detections.counts > 0).sum()),
            margins=int(((candidates.score < 0) | (candidates.score > 1)).sum()),
            horizontal=int(np.isfinite(scenes.detections.rows.horizontality).sum()),
            annotations=by_class(scenes.annotations.rows.label),
            candidates=by_class(candidates.label),
            by_detector=Counter(dict(enumerate(np.bincount(scenes.detections.rows.detector).tolist()))),
            scene_types=Counter(images.scene_type[images.scene_type != ""].tolist()),
            splits=named_splits.counted(images.split),
            imported=named_splits.counted(
                images.split[np.bincount(found.owner, found.rows.source_row >= 0, len(scenes)) > 0]
            ),
        )

    def __add__(self, other: Summary) -> Summary:
        return Summary(*(getattr(self, one.name) + getattr(other, one.name) for one in fields(self)))

    def renamed(self, class_file: ClassFile) -> Summary:
        def by_class(counts: Counter[str]) -> Counter[str]:
            merged: Counter[str] = Counter()
            for raw_name, count in counts.items():
                if (name := class_file.find(raw_name)) is not None:
                    merged[name] += count
            return merged

        return replace(self, annotations=by_class(self.annotations), candidates=by_class(self.candidates))


@dataclass(frozen=True, eq=False)
class Dataset:
    location: str
    shards: tuple[Shard, ...]
    class_file: ClassFile
    vocabulary: Vocabulary
    summary: Summary
    """Of the dataset as it was read, or detected on: `where` does not change it."""
    detected: bool = False
    """It comes with a detector's output, even an empty one."""
    split: str | None = None
    """The splits that the user asked for."""
    whole: Dataset | None = None
    """All the splits, if these are only some."""
    detector_ids: dict[str, Id] = field(default_factory=dict)
    """How the imported detections number the classes."""
    fused: tuple[str, ...] = ()
    """The names of its detectors, if it has the outputs of several."""
    fused_ids: tuple[dict[str, Id], ...] = ()
    """The `detector_ids` of each."""
    grouping: Grouping | None = None
    judged: bool = False
    """The imported detections were taken as written, and say which of them were kept."""
    only_masks: bool = False
    """They came as masks, without boxes."""

    def __len__(self) -> int:
        return sum(map(len, self.shards))

    @property
    def classes(self) -> tuple[str, ...]:
        return self.class_file.names

    @cached_property
    def class_ids(self) -> dict[str, Id]:
        return self.vocabulary.class_ids(self.class_file)

    def check_one_detector(self) -> None:
        if self.fused:
            raise InputError(
                f"{self.location} holds the outputs of {len(self.fused)} detectors, and this command takes "
                "one; give --detections, such as what relabel makes of them"
            )

    def where(self, keep: Sequence[Bools]) -> Dataset:
        """Only the marked images, given for each shard. Shards left empty are dropped."""
        shards = (shard.where(own) for shard, own in zip(self.shards, keep, strict=True))
        return replace(self, shards=tuple(shard for shard in shards if len(shard)))

    @property
    def detector_count(self) -> int:
        return len(self.fused) or int(self.detected)

    @property
    def grouped(self) -> Grouping:
        assert self.grouping is not None
        return self.grouping

    def by_shard(self, values: Any) -> list[Any]:
        """An array with a value for each image, cut into the shards'."""
        return np.split(values, offsets_of([len(shard) for shard in self.shards])[1:-1])

    def only(self, keep: Bools) -> Dataset:
        """`where`, for a dataset just grouped."""
        return replace(self.where(self.by_shard(keep)), grouping=self.grouped.only(keep))

    def summarised(self, run: Run) -> Dataset:
        """With the summary of the images that are left."""
        return replace(self, summary=sum(self.each_image(run, "summarise", Summary.of), Summary()))

    def in_splits(self, run: Run, names: Sequence[str]) -> Dataset:
        """Only the images of these splits, with their own summary."""
        if all(set(value.split(",")) & set(names) for value in self.summary.splits):
            return self
        keep, summaries = zip(*self.each_image(run, "choose the split", _in_splits, names), strict=True)
        return replace(self.where(keep), summary=sum(summaries, Summary()), whole=self)

    def chosen(self, run: Run, covered: bool = True) -> Dataset:
        """The splits that the user asked for, or else those that imported detections have `covered`."""
        summary = self.summary
        if self.split is not None:
            with files.naming(self.location):
                return self.in_splits(run, named_splits.asked_for(self.split, summary.splits))
        names = named_splits.covered(summary.splits, summary.imported if covered else {})
        if (chosen := self.in_splits(run, names)) is not self:
            log.info("The detections are of %s: %s images", " and ".join(names), f"{len(chosen):,}")
        return chosen

    def under(self, class_file: ClassFile) -> Dataset:
        """With a detector's classes, then any of its own that match none, so that nothing is lost."""
        own = [spec for spec in self.class_file.specs if class_file.find(spec.name) is None]
        joined = ClassFile((*class_file.specs, *own))
        shards = tuple(replace(shard, class_file=joined) for shard in self.shards)
        return replace(self, shards=shards, class_file=joined, summary=self.summary.renamed(joined))

    def or_ids(self, class_ids: dict[str, Id], **recorded: Any) -> Dataset:
        """Bare photographs have no category ids, so they take these, and what else a model `recorded`."""
        vocabulary = self.vocabulary if self.vocabulary.names else Vocabulary(tuple(class_ids), class_ids)
        vocabulary = replace(vocabulary, **{name: value for name, value in recorded.items() if value})
        return replace(
            self, vocabulary=vocabulary, whole=self.whole and self.whole.or_ids(class_ids, **recorded)
        )

    def each_image(self, run: Run, name: str, function: Callable[..., Any], *shared: Any) -> list[Any]:
        """`function(scenes, *shared)` for each shard: the results come to the driver, so keep them small."""
        return run.map(name, _on_scenes, self.shards, function, *shared)

    def without(self, hashes: Sequence[Ints], hidden: Ints) -> tuple[Dataset, Ints]:
        """Leave out what a fit must not see: the images whose `hashes`, given for each shard, are `hidden`.

        Also returns the `sorted_union` of the hashes that remain.
        """
        keep = [~splits.among(own, hidden) for own in hashes]
        return self.where(keep), splits.sorted_union(
            [own[mask] for own, mask in zip(hashes, keep, strict=True)]
        )


def _on_scenes(shard: Shard, function: Callable[..., Any], *shared: Any) -> Any:
    return function(shard.load(), *shared)


def _in_splits(scenes: Scenes, names: Sequence[str]) -> tuple[Bools, Summary]:
    keep = named_splits.within(scenes.images.split, names)
    return keep, Summary.of(scenes[keep])
