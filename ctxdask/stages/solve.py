"""The solve stage of cross-validation: every setting on every scored image, a shard at a time."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ctxdask.context.published import PublishedModel, Solver
from ctxdask.context.scene_type import allowed, restrict
from ctxdask.errors import InputError
from ctxdask.model.labeller import SETTINGS, Labeller, check_settings
from ctxdask.named_columns import gather
from ctxdask.runtime.parts import Part, Parts
from ctxdask.runtime.run import Run
from ctxdask.splits import assign_folds
from ctxdask.stages.fit import Fitted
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

    @staticmethod
    def of(fitted: Fitted, scored: Dataset, folds: int, settings: tuple[str, ...], solver: Solver) -> "Plan":
        models = {
            fold: FoldModel(PublishedModel.fit(own), each) for fold, (own, each) in fitted.folds.items()
        }
        scene_types = (False, True) if scored.summary.scene_types else (False,)
        return Plan(folds, models, settings, scene_types, solver, scored.summary.horizontal > 0)

    @property
    def columns(self) -> list[tuple[str, bool]]:
        """The setting of each column of `Labels`, and whether the scene type is known in it."""
        return [(setting, known) for known in self.scene_types for setting in self.settings]

    @property
    def column_names(self) -> list[str]:
        return [f"{setting}+scene_type" if known else setting for setting, known in self.columns]


def solve_folds(run: Run, dataset: Dataset, plan: Plan) -> list[Part[Labels]]:
    labels = run.map("solve", _solve, dataset.shards, plan, bundles.digest(plan), run.parts)
    run.keep(*labels)
    return labels


def _solve(shard: Shard, plan: Plan, plan_digest: str, parts: Parts) -> Part[Labels]:
    return parts.cached("labels", (shard, plan_digest), Labels, lambda: _label(shard, plan))


def _label(shard: Shard, plan: Plan) -> Labels:
    scenes, specs, columns = shard.load(), shard.class_file.specs, plan.columns
    fold = np.where(scenes.images.set_aside, -1, assign_folds(scenes.images, plan.folds))
    by_candidate, by_image = (len(scenes.candidates.rows), len(columns)), (len(scenes), len(columns))
    labels = Labels(
        fold,
        np.full(by_candidate, np.nan),
        np.zeros(by_candidate, np.bool_),
        np.zeros(by_image, np.bool_),
        np.full(by_image, np.nan),
    )
    names, further = plan.column_names, defaultdict(list)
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
                    if labelling.data:
                        further[names[column]].append((rows, labelling.data))
    return replace(labels, data={name: gather(pieces, len(labels.score)) for name, pieces in further.items()})


def checked_settings(settings: Sequence[str] | None, solver: Solver) -> tuple[str, ...]:
    """`threshold` is always there: it is what the others have to beat."""
    if solver not in ("exact", "lp"):
        raise InputError(f"the solver is exact or lp, not {solver!r}")
    names = [settings] if isinstance(settings, str) else settings or SETTINGS
    check_settings(names)
    return tuple(setting for setting in SETTINGS if setting in names or setting == "threshold")
