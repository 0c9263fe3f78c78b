"""Compiles the kernels on two workers, half each. Otherwise, after an install, every worker compiles all."""

from collections.abc import Callable, Sequence

from ctxdask.context.counts import Counts
from ctxdask.context.published import PublishedModel, count_published
from ctxdask.correction import fit_learned
from ctxdask.runtime.run import Run
from ctxdask.scenes import Scenes
from ctxdask.stages.shards import Dataset, Shard

IMAGES = 48
"""Enough for a fit to go all the way."""


def warm_up(run: Run, dataset: Dataset) -> None:
    run.map("load kernels", _rehearse, [_learned, _published], dataset.shards[:3])


def _rehearse(job: Callable[[Scenes], object], shards: Sequence[Shard]) -> None:
    job(Scenes.join([shard.load()[:IMAGES] for shard in shards])[:IMAGES])


def _learned(scenes: Scenes) -> object:
    return fit_learned(scenes, Counts(scenes.classes))


def _published(scenes: Scenes) -> object:
    few = scenes[:2]
    return PublishedModel.fit(count_published(few)).label(few, ["O"])
