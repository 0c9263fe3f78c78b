"""Compiling the kernels ahead of their use, by using them."""

import json
from collections.abc import Callable, Sequence

import numpy as np

from ctxdask import files
from ctxdask.context.counts import Counts
from ctxdask.context.published import PublishedModel, count_published
from ctxdask.correction import fit_learned
from ctxdask.model.trained import Model
from ctxdask.runtime.run import Run
from ctxdask.scenes import Scenes
from ctxdask.solver.exact import solve
from ctxdask.stages.shards import Dataset, Shard

IMAGES = 48
"""Enough for a fit to go all the way."""


def warm_up(run: Run, dataset: Dataset) -> None:
    """On two workers, half each. Otherwise, after an install, every worker compiles all."""
    run.map("load kernels", _rehearse, [_learned, _published], dataset.shards[:3])


def _rehearse(job: Callable[[Scenes], object], shards: Sequence[Shard]) -> None:
    job(Scenes.join([shard.load()[:IMAGES] for shard in shards])[:IMAGES])


def _learned(scenes: Scenes) -> object:
    return fit_learned(scenes, Counts(scenes.classes))


def _published(scenes: Scenes) -> object:
    few = scenes[:2]
    return PublishedModel.fit(count_published(few)).label(few, ["O"])


def rehearse_in_memory(model: Model) -> None:
    """`Model.relabel` with and without masks and reasons, and the solver, which only some images need."""
    rng, side = np.random.default_rng(0), 64
    corner = rng.uniform(0, side / 2, (40, 2))
    boxes, names = np.hstack([corner, corner + side / 2]), rng.choice(model.classes, len(corner)).tolist()
    scores, count = rng.uniform(0.5, 1, len(boxes)), model.detector_count or 1
    for rows, masks in ((slice(None), None), (slice(3), np.ones((3, side, side), np.bool_))):
        output = boxes[rows], names[rows], scores[rows], masks
        model.relabel(
            [output] * count, size=(side, side), explain=masks is not None and model.setting == "learned"
        )
    solve(np.ones(2), np.zeros((2, 2)), np.arange(2))


def write_second_detector(results: str, out: str) -> None:
    """The same COCO results, a little off, as something to fuse them with."""
    rows = json.loads(files.read(results))
    offsets = np.random.default_rng(0).uniform(0, 3, (len(rows), 4))
    moved = [row | {"bbox": (row["bbox"] + by).tolist()} for row, by in zip(rows, offsets, strict=True)]
    files.publish(out, json.dumps(moved).encode())
