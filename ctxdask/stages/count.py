"""The count stage: each shard's annotations are counted once, by fold, and merged by a tree of tasks."""

from collections.abc import Sequence

import numpy as np

from ctxdask.context.counts import Counts
from ctxdask.context.published import count_published
from ctxdask.correction import count_context
from ctxdask.files import Location
from ctxdask.maps.statistics import count_maps
from ctxdask.runtime.run import Run
from ctxdask.scenes import Scenes
from ctxdask.splits import assign_folds
from ctxdask.stages.shards import Dataset, Shard
from ctxdask.stages.store import write_store


def count_scenes(scenes: Scenes) -> Counts:
    """Every table that a model is built from."""
    return count_published(scenes) + count_context(scenes) + count_maps(scenes)


def count(run: Run, shards: Sequence[Shard], folds: int = 1, copies: bool = False) -> dict[int, Counts]:
    """The counts of each fold that has images. Redundant `copies` make them look surer than they are."""
    return run.reduce("count", _count_folds, shards, _add_by_fold, folds, copies)


def count_and_store(run: Run, command: str, store: Location, data: Dataset, pairs: bool) -> None:
    counts = run.stage("count", count, run, data.shards, copies=True)[0]
    made_by = {"command": command, "dataset": data.location}
    run.stage("store", write_store, run, store, data, counts, made_by, detection_pairs=pairs)


def _count_folds(shard: Shard, folds: int, copies: bool) -> dict[int, Counts]:
    scenes = shard.load()
    if not copies and scenes.images.redundant.any():
        scenes = scenes[~scenes.images.redundant]
    if folds == 1:
        return {0: count_scenes(scenes)}
    fold = assign_folds(scenes.images, folds)
    return {own: count_scenes(scenes[fold == own]) for own in np.unique(fold).tolist()}


def _add_by_fold(first: dict[int, Counts], second: dict[int, Counts]) -> dict[int, Counts]:
    return first | second | {fold: first[fold] + second[fold] for fold in first.keys() & second.keys()}
