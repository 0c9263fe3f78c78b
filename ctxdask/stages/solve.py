"""The solve stage of cross-validation: every setting on every scored image, a shard at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ctxdask.arrays import Ints
from ctxdask.classes import ClassSpec
from ctxdask.context.published import PublishedModel, Solver
from ctxdask.context.scene_type import allowed, restrict
from ctxdask.errors import InputError
from ctxdask.labelled import add_proposed
from ctxdask.model.labeller import SETTINGS, Labeller, check_settings
from ctxdask.named_columns import Data, gather
from ctxdask.runtime.parts import Part, Parts
from ctxdask.runtime.run import Run
from ctxdask.scenes import Labelling, Scenes
from ctxdask.splits import assign_folds
from ctxdask.stages.fit import Fitted
from ctxdask.stages.shards import Dataset, Shard
from ctxdask.stages.store import Labels
from ctxdask.store import bundles


@dataclass(frozen=True, eq=False)
class FoldModel:
    tables: Part[PublishedModel]
    labellers: tuple[Part[Labeller], ...]
    """The one that `train` would fit and, if the dataset has scene types, one for their classes alone."""

    @cached_property
    def loaded(self) -> tuple[PublishedModel, list[Labeller]]:
        """A worker keeps these for as long as it has the plan, and with them the smoothed histograms."""
        return replace(self.tables.load()), [part.load() for part in self.labellers]

    def __reduce__(self) -> tuple[Any, ...]:
        return FoldModel, (self.tables, self.labellers)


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
        models = {fold: FoldModel(*parts) for fold, parts in fitted.folds.items()}
        scene_types = (False, True) if scored.summary.scene_types else (False,)
        return Plan(folds, models, settings, scene_types, solver, scored.summary.horizontal > 0)

    @property
    def columns(self) -> list[tuple[str, bool]]:
        """The setting of each column of `Labels`, and whether the scene type is known in it."""
        return [(setting, known) for known in self.scene_types for setting in self.settings]

    @property
    def modes(self) -> list[str]:
        """For each fold, what gives the scores of `learned` after its self-check."""
        return [own.mode for model in self.models.values() if (own := model.labellers[0].load().learned)]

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
    scenes = shard.load()
    fold = np.where(scenes.images.set_aside, -1, assign_folds(scenes.images, plan.folds))
    pieces = list(_label_folds(scenes, fold, shard.class_file.specs, plan))
    # Settings that propose the same class for a candidate share its row.
    size, count, columns = len(scenes.classes), len(scenes.candidates.rows), len(plan.columns)
    keys = [rows[one.proposals.source] * size + one.proposals.label for _, _, rows, one in pieces]
    distinct = np.unique(np.concatenate([np.zeros(0, np.int64), *keys]))
    proposed = np.column_stack(np.divmod(distinct, size))
    place = np.argsort(add_proposed(scenes, *proposed.T)[1])
    score, kept = np.full((columns, len(place)), np.nan), np.zeros((columns, len(place)), np.bool_)
    optimal, gap = np.zeros((len(scenes), columns), np.bool_), np.full((len(scenes), columns), np.nan)
    further: list[list[tuple[Ints, Data]]] = [[] for _ in range(columns)]
    for (column, images, rows, labelling), key in zip(pieces, keys, strict=True):
        optimal[images, column], gap[images, column] = labelling.optimal, labelling.gap
        for at, own in (
            (place[rows], labelling),
            (place[count + distinct.searchsorted(key)], labelling.proposals),
        ):
            score[column][at], kept[column][at] = own.score, own.kept
            further[column].append((at, own.data))
    data = {name: gather(own, len(place)) for name, own in zip(plan.column_names, further, strict=True)}
    contents = [row.tobytes() for row in score]
    first, score_row = np.unique([contents.index(own) for own in contents], return_inverse=True)
    return Labels(fold, proposed, score[first], score_row, kept, optimal, gap, data)


def _label_folds(
    scenes: Scenes, fold: Ints, specs: Sequence[ClassSpec], plan: Plan
) -> Iterator[tuple[int, Ints, Ints, Labelling]]:
    """For each fold and available column: the column, the images, their candidates, and the labelling."""
    for own, model in plan.models.items():
        images = np.flatnonzero(fold == own)
        if not len(images):
            continue
        tables, labellers = model.loaded
        for known, labeller in zip(plan.scene_types, labellers, strict=True):
            part, rows = scenes[images], scenes.candidates.row_index(images)
            # `learned` is the model that `train` ships, which is told the scene type or not.
            if "learned" in plan.settings:
                told = part if known else part.without_scene_types()
                learned = labellers[0].label(told, ["learned"], tables)["learned"]
                assert learned is not None
                yield plan.columns.index(("learned", known)), images, rows, learned
            if known:
                part, rows = restrict(part, specs), rows[allowed(part, specs)]
            others = [setting for setting in plan.settings if setting != "learned"]
            found = labeller.label(part, others, tables, plan.solver, plan.photographs)
            for setting, labelling in found.items():
                if labelling is not None:
                    yield plan.columns.index((setting, known)), images, rows, labelling


def checked_settings(settings: Sequence[str] | None, solver: Solver) -> tuple[str, ...]:
    """`threshold` is always there: it is what the others have to beat."""
    if solver not in ("exact", "lp"):
        raise InputError(f"the solver is exact or lp, not {solver!r}")
    names = [settings] if isinstance(settings, str) else settings or SETTINGS
    check_settings(names)
    return tuple(setting for setting in SETTINGS if setting in names or setting == "threshold")
