"""The store stage: shards, their pair features, counts and labels are streamed into one Zarr group."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ctxdask import files
from ctxdask.arrays import TEXT, Bools, Floats, Ints
from ctxdask.context.counts import Counts
from ctxdask.context.pairs import pair_features, pair_offsets, runs_of_images
from ctxdask.files import Location
from ctxdask.labelled import add_proposed
from ctxdask.named_columns import Data, take
from ctxdask.runtime.parts import Part
from ctxdask.runtime.run import Run
from ctxdask.scenes import Labelling, Scenes
from ctxdask.stages.shards import Dataset, Shard
from ctxdask.store import bundles, columns, outcomes, writer
from ctxdask.store.columns import Columns, DataBySetting
from ctxdask.store.manifest import Manifest, StoredColumn

SHARDS_A_WRITER = 4, 32
"""The least and most. A writer reads on past its own shards to fill its last chunks, so it takes several."""
MOST_PAIRED = 128
"""The pairs of an image with more annotations are not stored, so that a store grows with its objects."""
_PAIRS_AT_ONCE = 1 << 20


@dataclass(frozen=True, eq=False)
class Labels:
    """One shard's labellings under several settings."""

    fold: Ints
    """For each image; -1 if it is not scored."""
    proposed: Ints
    """Rows of (candidate, label): the classes that any setting proposed. The rest is for `scenes`."""
    scores: Floats
    """Distinct rows, with a value for each candidate: NaN where a setting did not consider it."""
    score_row: Ints
    """For each setting. All the thesis's keep the detector's scores."""
    kept: Bools
    """(settings, candidates)"""
    optimal: Bools
    """(images, settings)"""
    gap: Floats
    data: dict[str, Data]
    """The further named columns of each setting, by its name in the store."""

    def scenes(self, shard: Shard) -> Scenes:
        """The shard with the proposed classes among its candidates."""
        return add_proposed(shard.load(), *self.proposed.T)[0]

    def labelling(self, column: int, rows: Ints, images: Ints) -> Labelling:
        """One setting's, for some images of `scenes` and their candidates."""
        by_image = self.optimal[images, column], self.gap[images, column]
        data = take(list(self.data.values())[column], rows)
        return Labelling(self.scores[self.score_row[column]][rows], self.kept[column][rows], *by_image, data)

    def verdict(self, setting: str) -> outcomes.Verdict:
        column = list(self.data).index(setting)
        return outcomes.Verdict(
            self.scores[self.score_row[column]], self.kept[column], self.data[setting], self.fold >= 0
        )


@dataclass(frozen=True, eq=False)
class _Block:
    shard: Shard
    labels: Part[Labels] | None
    detection_pairs: bool
    judged: tuple[str, ...]

    def columns(self, declared: Mapping[str, StoredColumn]) -> Iterator[Columns]:
        scenes, labels = self._scenes()
        block, data, paired = self._columns(scenes, labels)
        yield block | columns.data_columns(declared, data, len(block["candidate_label"]))
        verdicts = [
            labels.verdict(name)
            if labels and name != outcomes.DETECTOR
            else outcomes.detector_verdict(scenes)
            for name in self.judged
        ]
        yield outcomes.outcome_columns(scenes, verdicts)
        for kind, objects in paired.items():
            for run in runs_of_images(objects.counts, _PAIRS_AT_ONCE):
                yield columns.table_columns(f"{kind}_pair", pair_features(objects[run]).rows)

    def measure(self) -> tuple[dict[str, int], DataBySetting, str]:
        """Its rows along each dimension, the first row of its further columns, and its digest."""
        block, data, paired = self._columns(*self._scenes())
        pairs = {f"{kind}_pair": int(block[f"image_{kind}_pair_count"].sum()) for kind in paired}
        first = {name: take(own, slice(1)) for name, own in data.items()}
        return writer.sizes_of(block) | pairs, first, bundles.digest(self)

    def _scenes(self) -> tuple[Scenes, Labels | None]:
        labels = self.labels.load() if self.labels else None
        return labels.scenes(self.shard) if labels else self.shard.load(), labels

    def _columns(
        self, scenes: Scenes, labels: Labels | None
    ) -> tuple[Columns, DataBySetting, dict[str, Any]]:
        """The variables but for pair features and outcomes, the further columns, and the objects to pair."""
        objects = scenes.annotations
        few = objects.counts <= MOST_PAIRED
        paired: dict[str, Any] = {"annotation": objects if few.all() else objects.where(few[objects.owner])}
        paired |= {"detection": scenes.detections} if self.detection_pairs else {}
        block = columns.scene_columns(scenes) | {
            "image_detection_pair_count": np.zeros(len(scenes), np.int64)
        }
        block |= {f"image_{kind}_pair_count": np.diff(pair_offsets(own)) for kind, own in paired.items()}
        data: dict[str | None, Data] = {None: scenes.candidates.rows.data}
        if labels is None:
            return block | {"image_fold": np.full(len(scenes), -1)}, data, paired
        score = labels.scores.astype(np.float32)[labels.score_row].T
        block |= {"image_fold": labels.fold, "label_score": score, "label_kept": labels.kept.T}
        return block, data | labels.data, paired


def write_store(
    run: Run,
    location: Location,
    dataset: Dataset,
    counts: Counts,
    made_by: Mapping[str, Any],
    *,
    labels: Sequence[Part[Labels] | None] | None = None,
    settings: Sequence[str] = (),
    detection_pairs: bool = False,
) -> None:
    """Replace the store, which the run must hold."""
    shards, names = dataset.shards, (outcomes.DETECTOR, *settings) if dataset.detected else ()
    judged = tuple(name for name in names if name.partition("+")[0] in outcomes.STORED)
    blocks = [
        _Block(*pair, detection_pairs, judged)
        for pair in zip(shards, labels or [None] * len(shards), strict=True)
    ]
    whole = columns.count_columns(counts.with_classes(dataset.classes))
    whole |= {"class": np.array(dataset.classes, TEXT), "setting": np.array(settings, TEXT)}
    whole["judged"] = np.array(judged, TEXT)
    location = files.absolute(location)
    sizes, samples, digests = zip(*run.map("measure shards", _Block.measure, blocks), strict=True)
    manifest = Manifest(
        complete=True,
        content=bundles.digest(digests, whole),
        sizes={},
        classes=dataset.class_file.specs,
        detected=dataset.detected,
        class_ids=dataset.class_ids,
        keypoints=dataset.vocabulary.keypoints,
        made_by=dict(made_by),
        columns=columns.declare_columns(samples),
    )
    run.check_claim()
    plan = writer.begin(location, manifest, [*sizes, writer.sizes_of(whole)], partial(run.map, "clear"))
    step = int(np.clip(len(blocks) // 16, *SHARDS_A_WRITER))
    groups = [range(start, min(start + step, len(blocks))) for start in range(0, len(blocks), step)]
    run.map("write", _write, groups, plan, blocks, manifest.columns)
    writer.write_blocks(plan, range(len(blocks), len(blocks) + 1), lambda _: [whole])
    writer.finish(plan, run.check_claim, partial(run.map, "place"))


def _write(
    own: range, plan: writer.WritePlan, blocks: Sequence[_Block], declared: Mapping[str, StoredColumn]
) -> None:
    writer.write_blocks(plan, own, lambda index: blocks[index].columns(declared))
