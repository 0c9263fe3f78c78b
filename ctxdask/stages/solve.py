"""The solve stage of cross-validation: every setting on every scored image, a shard at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ctxdask.context.published import PublishedModel, Solver
from ctxdask.context.scene_type import allowed, restrict
from ctxdask.model.labeller import Labeller
from ctxdask.runtime.parts import Part, Parts
from ctxdask.runtime.run import Run
from ctxdask.splits import fold_of
from ctxdask.stages.shards import Dataset, Shard
from ctxdask.stages.store import Labels
from ctxdask.store import bundles


@dataclass(frozen=True, eq=False)
class FoldModel:
    tables: PublishedModel
    labellers: tuple[Labeller, ...]
    """Without the scene type and, if the dataset has types, with it."""


@dataclass(frozen=True, eq=False)
class Plan:
    folds: int
    models: dict[int, FoldModel]
    settings: tuple[str, ...]
    scene_types: tuple[bool, ...]
    solver: Solver
    photographs: bool

    @property
    def columns(self) -> list[tuple[str, bool]]:
        """The setting of each column of `Labels`, and whether the scene type is known in it."""
        return [(setting, known) for known in self.scene_types for setting in self.settings]


def solve_folds(run: Run, dataset: Dataset, plan: Plan) -> list[Part[Labels]]:
    labels = run.map("solve", _solve, dataset.shards, plan, bundles.digest(plan), run.parts)
    run.keep(*labels)
    return labels


def _solve(shard: Shard, plan: Plan, plan_digest: str, parts: Parts) -> Part[Labels]:
    return parts.cached("labels", (shard, plan_digest), Labels, lambda: _label(shard, plan))


def _label(shard: Shard, plan: Plan) -> Labels:
    scenes, specs, columns = shard.load(), shard.class_file.specs, plan.columns
    fold = np.where(scenes.images.set_aside, -1, fold_of(scenes.images.name, plan.folds))
    by_candidate, by_image = (len(scenes.candidates.rows), len(columns)), (len(scenes), len(columns))
    labels = Labels(
        fold,
        np.full(by_candidate, np.nan),
        np.zeros(by_candidate, np.bool_),
        np.zeros(by_image, np.bool_),
        np.full(by_image, np.nan),
    )
    for own, model in plan.models.items():
        images = np.flatnonzero(fold == own)
        for known, labeller in zip(plan.scene_types, model.labellers, strict=True) if len(images) else ():
            part, rows = scenes[images], scenes.candidates.row_index(images)
            if known:
                part, rows = restrict(part, specs), rows[allowed(part, specs)]
            found = labeller.label(part, plan.settings, model.tables, plan.solver, plan.photographs)
            for setting, labelling in found.items():
                if labelling is not None:
                    column = columns.index((setting, known))
                    labels.score[rows, column], labels.kept[rows, column] = labelling.score, labelling.kept
                    labels.optimal[images, column], labels.gap[images, column] = (
                        labelling.optimal,
                        labelling.gap,
                    )
    return labels


def column_names(columns: Sequence[tuple[str, bool]]) -> list[str]:
    return [f"{setting}+scene_type" if known else setting for setting, known in columns]
