"""The store stage: shards, their pair features, counts and labels are streamed into one Zarr group."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ctxdask import files
from ctxdask.arrays import TEXT, Bools, Floats, Ints
from ctxdask.context.counts import Counts
from ctxdask.context.pairs import pair_features, pair_offsets
from ctxdask.files import Location
from ctxdask.runtime.parts import Part
from ctxdask.runtime.run import Run
from ctxdask.stages.shards import Dataset, Shard
from ctxdask.store import bundles, columns, writer
from ctxdask.store.columns import Columns
from ctxdask.store.manifest import Manifest

SHARDS_A_WRITER = 4
"""A writer reads on past its own shards to fill its last chunks, so it takes several."""


@dataclass(frozen=True, eq=False)
class Labels:
    """One shard's labellings under several settings."""

    fold: Ints
    """For each image; -1 if it is not scored."""
    score: Floats
    """(candidates, settings); NaN where the setting did not consider the candidate."""
    kept: Bools
    optimal: Bools
    """(images, settings)"""
    gap: Floats


@dataclass(frozen=True, eq=False)
class _Block:
    shard: Shard
    labels: Part[Labels] | None
    detection_pairs: bool

    def columns(self, with_pairs: bool = True) -> Columns:
        scenes = self.shard.load()
        block = columns.scene_columns(scenes)
        for kind, objects in (("annotation", scenes.annotations), ("detection", scenes.detections)):
            wanted = kind == "annotation" or self.detection_pairs
            block[f"image_{kind}_pair_count"] = (
                np.diff(pair_offsets(objects)) if wanted else np.zeros(len(scenes), np.int64)
            )
            if wanted and with_pairs:
                block |= columns.table_columns(f"{kind}_pair", pair_features(objects).rows)
        if self.labels is None:
            return block | {"image_fold": np.full(len(scenes), -1)}
        labels = self.labels.load()
        return block | {"image_fold": labels.fold, "label_score": labels.score, "label_kept": labels.kept}

    def sizes(self) -> dict[str, int]:
        block = self.columns(with_pairs=False)
        pairs = {
            f"{kind}_pair": int(block[f"image_{kind}_pair_count"].sum())
            for kind in ("annotation", "detection")
        }
        return writer.sizes_of(block) | pairs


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
    source: Dataset | None = None,
) -> None:
    """Replace the store, which the run must hold. `source` is the dataset as it was read."""
    shards = dataset.shards
    blocks = [
        _Block(*pair, detection_pairs) for pair in zip(shards, labels or [None] * len(shards), strict=True)
    ]
    whole = columns.count_columns(counts.with_classes(dataset.classes))
    whole |= {"class": np.array(dataset.classes, TEXT), "setting": np.array(settings, TEXT)}
    location = files.absolute(location)
    manifest = Manifest(
        complete=False,
        content=bundles.digest(blocks, whole),
        sizes={},
        classes=dataset.class_file.specs,
        detected=dataset.detected,
        class_ids=dataset.class_ids,
        made_by=dict(made_by),
    )
    if source is not None and source.location == location:
        manifest = replace(manifest, pending=[shard.part.name for shard in source.shards])
    sizes = run.map("measure shards", _Block.sizes, blocks)
    run.check_claim()
    layout = writer.begin(location, manifest, [*sizes, writer.sizes_of(whole)])
    groups = [
        range(start, min(start + SHARDS_A_WRITER, len(blocks)))
        for start in range(0, len(blocks), SHARDS_A_WRITER)
    ]
    run.map("write", _write, groups, layout, blocks)
    writer.write_blocks(layout, range(len(blocks), len(blocks) + 1), lambda _: whole)
    run.check_claim()
    writer.finish(layout)


def _write(own: range, layout: writer.Layout, blocks: Sequence[_Block]) -> None:
    writer.write_blocks(layout, own, lambda index: blocks[index].columns())
