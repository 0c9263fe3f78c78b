"""The fit stage: what training reads besides its own dataset, the sample it fits on, and the fits."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ctxdask.arrays import Bools, Ints
from ctxdask.context.counts import Counts
from ctxdask.context.scene_type import restrict
from ctxdask.errors import InputError, some
from ctxdask.files import Location
from ctxdask.model.labeller import Labeller
from ctxdask.model.trained import is_model, load_model
from ctxdask.runtime.parts import Part, Parts
from ctxdask.runtime.run import Run
from ctxdask.scenes import Images, Scenes
from ctxdask.splits import fold_of, stable_hash
from ctxdask.stages.count import count
from ctxdask.stages.ingest import Reader
from ctxdask.stages.shards import Dataset, Shard, among, sorted_union, unseen

log = logging.getLogger(__name__)

MOST_IMAGES = 20_000
MOST_CANDIDATES = 500_000
"""Weights are fitted on a sample within both. The tables count every image."""


@dataclass(frozen=True, eq=False)
class Context:
    counts: Counts
    seen: Ints
    """The fingerprints of the images counted."""


def read_context(reader: Reader, location: Location, dataset: Dataset, ours: Ints) -> Context:
    """The counts of `--context-from`, without the images whose fingerprints are `ours`."""
    run, class_file = reader.run, dataset.class_file
    if is_model(location):
        model = load_model(location)
        if among(ours, model.seen).any():
            raise InputError(
                f"the model {location} was trained on some of these very images, so it would give their "
                "answers away; give --context-from its dataset instead, and they will be left out"
            )
        renaming = class_file.renaming(model.classes)
        if unmatched := [name for name, meant in renaming.items() if meant is None]:
            log.info("%s: classes that match none here are left out: %s", location, some(unmatched))
        context = Context(model.counts.with_classes(dataset.classes, renaming), model.seen)
        known = {meant for meant in renaming.values() if meant is not None}
    else:
        whole = run.stage("ingest", reader.read, location, class_file)
        prints = run.stage("count", whole.fingerprints, run)
        fresh = [unseen(own, ours) for own in prints]
        others = whole.where(fresh)
        if repeated := len(whole) - len(others):
            log.info(
                "%s: %s images are in the dataset too, and are not counted again", location, f"{repeated:,}"
            )
        counts = run.stage("count", count, run, others.shards) if others.shards else Counts(dataset.classes)
        context = Context(counts, sorted_union([own[keep] for own, keep in zip(prints, fresh, strict=True)]))
        known = set(whole.summary.annotations)
    if not known:
        raise InputError(f"{location} has no objects of these classes: {some(dataset.classes)}")
    if lacking := [name for name in dataset.summary.annotations if name not in known]:
        log.info("%s has no objects of these classes: %s", location, some(lacking))
    return context


def sample(run: Run, dataset: Dataset) -> Sequence[Shard]:
    """The images to fit weights on: those with the lowest hashes, none of them set aside."""
    if not dataset.detected:
        return ()
    summary = dataset.summary
    if summary.images <= MOST_IMAGES and summary.candidates.total() <= MOST_CANDIDATES:
        return (
            dataset.where(dataset.each_image(run, "sample", _usable)).shards
            if summary.set_aside
            else dataset.shards
        )
    ranks, costs = zip(*dataset.each_image(run, "sample", _rank_and_cost), strict=True)
    rank, cost = np.concatenate(ranks), np.concatenate(costs)
    order = np.argsort(rank)[: min(MOST_IMAGES, summary.images - summary.set_aside)]
    last = rank[order[np.cumsum(cost[order]) <= MOST_CANDIDATES]].max(initial=0)
    chosen = dataset.where([own <= last for own in ranks])
    log.info("Weights are fitted on a sample of %s images", f"{len(chosen):,}")
    copies = run.map("sample", _copy, chosen.shards, run.parts)
    run.keep(*(shard.part for shard in copies))
    return copies


def _usable(scenes: Scenes) -> Bools:
    return ~scenes.images.set_aside


def _rank_and_cost(scenes: Scenes) -> tuple[Ints, Ints]:
    rank = np.where(
        scenes.images.set_aside, np.iinfo(np.uint64).max, stable_hash(scenes.images.name, "sample")
    )
    return rank, scenes.candidates.counts


def _copy(shard: Shard, parts: Parts) -> Shard:
    return Shard(parts.put("sample", shard.load()), len(shard), shard.class_file)


@dataclass(frozen=True, eq=False)
class Fit:
    """One labeller to fit."""

    counts: Counts
    """Of all its training images."""
    beta: float
    learn: bool = True
    use_scene_type: bool = False
    restricted: bool = False
    """Only the classes of each image's scene type remain."""
    left_out: tuple[int, int] | None = None
    """A fold that it must not see, and the number of folds."""


def fit_labellers(run: Run, dataset: Dataset, fits: Sequence[Fit]) -> list[Labeller]:
    shards = sample(run, dataset)
    parts = run.map("fit", _fit, fits, shards, dataset.classes, dataset.summary.margins > 0, run.parts)
    run.keep(*parts)
    return [part.load() for part in parts]


def _fit(
    fit: Fit, shards: Sequence[Shard], classes: tuple[str, ...], margins: bool, parts: Parts
) -> Part[Labeller]:
    def compute() -> Labeller:
        scenes = Scenes.join([Scenes.of(classes, Images.of()), *(shard.load() for shard in shards)])
        scenes = scenes[np.argsort(scenes.images.name)]
        if fit.left_out is not None:
            fold, folds = fit.left_out
            scenes = scenes[fold_of(scenes.images.name, folds) != fold]
        if fit.restricted and shards:
            scenes = restrict(scenes, shards[0].class_file.specs)
        return Labeller.fit(
            scenes,
            fit.counts,
            beta=fit.beta,
            use_scene_type=fit.use_scene_type,
            margins=margins,
            learn=fit.learn,
        )

    return parts.cached("labeller", (fit, shards, classes, margins), Labeller, compute)


def check_beta(beta: float) -> None:
    if not 0 < beta <= 100:
        raise InputError(f"beta must be above 0 and at most 100, not {beta}")
