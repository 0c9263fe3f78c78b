"""The evaluate stage of cross-validation: every setting's measures, and what `learned` changed."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ctxdask.arrays import Floats, Ints
from ctxdask.evaluation.breakdown import examine, object_sizes
from ctxdask.evaluation.matching import Matches, Overlaps, match
from ctxdask.evaluation.measures import RESAMPLES, Totals, resampling
from ctxdask.evaluation.results import Comparison, Result
from ctxdask.evaluation.tally import Cases, Changes, Tally
from ctxdask.labelled import with_boxes
from ctxdask.model.labeller import RANKING_SETTINGS
from ctxdask.runtime.parts import Part
from ctxdask.runtime.run import Run
from ctxdask.stages import rank
from ctxdask.stages.measure import Details, Each
from ctxdask.stages.shards import Dataset, Shard
from ctxdask.stages.store import Labels

Variant = tuple[str, bool]
"""A setting, and whether the scene type is known."""


@dataclass(frozen=True, eq=False)
class _Found:
    by_fold: Ints
    """Images."""
    optimal: Ints
    """The rest is by setting."""
    gap: Floats
    details: Each
    changes: Each

    def __add__(self, other: _Found) -> _Found:
        return _Found(
            self.by_fold + other.by_fold,
            self.optimal + other.optimal,
            np.fmax(self.gap, other.gap),
            self.details + other.details,
            self.changes + other.changes,
        )


def score_folds(
    run: Run,
    data: Dataset,
    labels: Sequence[Part[Labels]],
    columns: Sequence[Variant],
    folds: int,
    classes: Collection[str] | None,
) -> list[Result]:
    items = list(enumerate(zip(data.shards, labels, strict=True)))
    ranked = rank.rank(run, _match, items, rank.rows_of(data), folds, columns, folds, classes)
    found, units = ranked.counts, len(ranked.fold)
    used = np.flatnonzero(found.by_fold)
    in_fold = (ranked.fold[:, None] == used).astype(np.uint8)
    compared = ("learned", False) in columns
    plain, resampled = (np.hstack([resampling(units, count), in_fold]) for count in (0, RESAMPLES * compared))
    totals: dict[Variant, Totals] = {}
    results = []
    for place, (column, side) in enumerate(zip(columns, ranked.sides, strict=True)):
        if np.isnan(found.gap[place]):
            results.append(Result(*column))
            continue
        own = Totals.of(side, resampled if column[0] in RANKING_SETTINGS else plain, classes)
        by_fold = {fold: own.overall(at) for at, fold in enumerate(used.tolist(), -len(used))}
        proved, gap = float(found.optimal[place] / found.by_fold.sum()), float(found.gap[place])
        evaluation = found.details[place] and found.details[place].evaluation(side, units, own, classes)
        measures = evaluation.measures if evaluation else own.measures()
        results.append(Result(*column, measures, by_fold, proved, gap, evaluation, found.changes[place]))
        if evaluation:
            totals[column] = own
    for place, result in enumerate(results):
        if result.setting == "learned" and result.evaluation:
            ours, baseline = (totals[setting, result.scene_type] for setting in ("learned", "threshold"))
            comparison = Comparison.of(ours, baseline, slice(RESAMPLES + 1))
            results[place] = replace(result, evaluation=replace(result.evaluation, comparison=comparison))
    return results


def _match(
    item: tuple[int, tuple[Shard, Part[Labels]]],
    columns: Sequence[Variant],
    folds: int,
    classes: Collection[str] | None,
) -> tuple[list[Matches], _Found]:
    number, (shard, part) = item
    labels = part.load()
    scenes, images = labels.scenes(shard), np.flatnonzero(labels.fold >= 0)
    rows, scenes = (
        scenes.candidates.row_index(images),
        scenes if len(images) == len(scenes) else scenes[images],
    )
    overlaps = Overlaps.of(scenes)
    sides, details, judged = [], [], {}
    for place, column in enumerate(columns):
        labelling, own = labels.labelling(place, rows, images), None
        if column[0] in RANKING_SETTINGS:
            moved, kept = with_boxes(scenes, labelling.data), np.ascontiguousarray(labelling.kept)
            matches, by_class, judged[column] = examine(
                moved, labelling.score, kept, object_sizes(moved), classes
            )
            own = Details(by_class, Tally.of(judged[column], Cases()))
        else:
            matches = match(scenes, labelling.score, labelling.kept, overlaps)
        sides.append(matches)
        details.append(own)
    changes = [
        Changes.of(judged["threshold", known], judged[setting, known], number, images)
        if setting == "learned"
        else None
        for setting, known in columns
    ]
    return sides, _Found(
        np.bincount(labels.fold[images], minlength=folds),
        labels.optimal[images].sum(axis=0),
        np.fmax.reduce(labels.gap[images], axis=0, initial=np.nan),
        Each(details),
        Each(changes),
    )
