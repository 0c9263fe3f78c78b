"""Which step gave cross-validation's gain: each fold's model is stopped after each step, on its own fold."""

from collections.abc import Collection, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from ctxdask.correction.stepwise import after_each_step, steps_used
from ctxdask.evaluation.matching import Matches, match
from ctxdask.evaluation.measures import RESAMPLES, Totals, intervals, resampling
from ctxdask.runtime.run import Run
from ctxdask.splits import assign_folds, image_keys
from ctxdask.stages import rank
from ctxdask.stages.shards import Dataset, Shard
from ctxdask.stages.solve import Plan
from ctxdask.tables import concat


def gain_by_step(
    run: Run, data: Dataset, plan: Plan, classes: Collection[str] | None
) -> dict[str, Any] | None:
    """Each step's gain in AP over the steps before. A large dataset is measured on a seeded sample."""
    labellers = (model.labellers[0].load() for model in plan.models.values())
    used = [steps_used(one.learned, one.fusion) for one in labellers if one.learned]
    if not used:
        return None
    folds = {step: sum(own[step] for own in used) for step in used[0]}
    measured, rows = [True, *map(bool, folds.values())], min(rank.rows_of(data), rank.SLICE_ROWS)
    found = rank.rank(run, _match, data.shards, rows, 1, plan, measured, rows / rank.rows_of(data))
    weights = resampling(len(found.fold), RESAMPLES)
    changes = iter(np.diff([Totals.of(side, weights, classes).values() for side in found.sides], axis=0))
    steps = []
    for step, count in folds.items():
        gains = intervals(next(changes), paired=True) if count else {}
        gain = {name: asdict(gains[name]) for name in ("ap", "coco_ap") if name in gains}
        steps += [{"step": step, "folds": count, "gain": gain}] if step != "fuse" or data.fused else []
    return {"images": found.counts, "gains": steps}


def _match(shard: Shard, plan: Plan, measured: Sequence[bool], share: float) -> tuple[list[Matches], int]:
    scenes = shard.load()
    scenes = scenes[~scenes.images.set_aside & (image_keys(scenes.images, "steps") <= share * 2.0**64)]
    scenes, fold = (
        scenes.without_scene_types().framed_by_detections(),
        assign_folds(scenes.images, plan.folds),
    )
    by_fold = [[match(scenes[:0])] * sum(measured)]
    for own in np.unique(fold).tolist():
        labeller = plan.models[own].labellers[0].load()
        assert labeller.learned is not None
        answers = after_each_step(labeller.learned, labeller.fusion, scenes[fold == own])
        by_fold.append([match(answer) for answer, wanted in zip(answers, measured, strict=True) if wanted])
    return [concat(side) for side in zip(*by_fold, strict=True)], len(scenes)
