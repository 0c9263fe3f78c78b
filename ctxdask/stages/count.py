"""The count stage: annotations are counted a fold at a time, and merged by a tree of tasks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import add

from ctxdask.arrays import Bools
from ctxdask.context.counts import Counts
from ctxdask.context.published import count_co_occurrence, count_published
from ctxdask.correction import count_context
from ctxdask.files import Location
from ctxdask.maps.map_set import FEWEST_PAIR_IMAGES
from ctxdask.maps.statistics import count_maps
from ctxdask.runtime.run import Run
from ctxdask.scenes import Scenes
from ctxdask.splits import assign_folds
from ctxdask.stages.shards import Dataset, Shard
from ctxdask.stages.store import write_store
from ctxdask.tables import concat

MANY_CLASSES = 256
"""With more, most pairs of classes are too rare for a map, and their moments would outweigh all else."""


def count_scenes(scenes: Scenes, mapped: Bools | None = None) -> Counts:
    """Every table that a model is built from. `mapped` is as for `count_maps`."""
    return count_published(scenes) + count_context(scenes) + count_maps(scenes, mapped)


def count(run: Run, shards: Sequence[Shard], copies: bool = False) -> Counts:
    """Redundant `copies` make counts look surer than they are."""
    [(_, counts)] = count_folds(run, shards, 1, copies)
    return counts


def count_folds(
    run: Run, shards: Sequence[Shard], folds: int, copies: bool = False
) -> Iterator[tuple[int, Counts]]:
    """Each fold that has images, with its counts."""
    mapped = None
    if len(shards[0].class_file.names) > MANY_CLASSES:
        together = run.reduce("count", _count_together, shards, add, copies).by_pair["co"]
        mapped = (together >= FEWEST_PAIR_IMAGES).toarray().ravel()
    batches = [shards[start : start + folds] for start in range(0, len(shards), folds)]
    for fold in range(folds):
        counts = run.reduce("count", _count_fold, batches, add, fold, folds, copies, mapped)
        if folds == 1 or counts.overall["learned/images"].nnz:
            yield fold, counts


def count_and_store(run: Run, command: str, store: Location, data: Dataset, pairs: bool) -> None:
    counts = run.stage("count", count, run, data.shards, copies=True)
    made_by = {"command": command, "dataset": data.location}
    run.stage("store", write_store, run, store, data, counts, made_by, detection_pairs=pairs)


def _annotated(shard: Shard, copies: bool) -> Scenes:
    scenes = replace(shard, detections=None).load()
    return scenes if copies or not scenes.images.redundant.any() else scenes[~scenes.images.redundant]


def _count_together(shard: Shard, copies: bool) -> Counts:
    return count_co_occurrence(_annotated(shard, copies))


def _count_fold(shards: Sequence[Shard], fold: int, folds: int, copies: bool, mapped: Bools | None) -> Counts:
    pieces = (_annotated(shard, copies) for shard in shards)
    if folds > 1:
        pieces = (scenes[assign_folds(scenes.images, folds) == fold] for scenes in pieces)
    return count_scenes(concat(list(pieces)), mapped)
