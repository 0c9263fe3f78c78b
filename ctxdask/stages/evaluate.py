"""The evaluate stage of cross-validation. AP ranks a whole dataset, so its tasks divide the settings."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ctxdask.arrays import Floats
from ctxdask.evaluation.matching import KEPT_BIT, Matches, Overlaps, has_bit, match, match_labelling
from ctxdask.evaluation.measures import bootstrap, measure
from ctxdask.evaluation.results import Result
from ctxdask.model.labeller import RANKING_SETTINGS
from ctxdask.runtime.parts import Part
from ctxdask.runtime.run import Run
from ctxdask.scenes import MOVED
from ctxdask.stages.shards import Shard
from ctxdask.stages.store import Labels
from ctxdask.tables import concat

SETTINGS_A_TASK = 9

MOST_HELPED, MOST_HARMED = 6, 3
"""Scenes for the report's gallery."""

Variant = tuple[str, bool]
"""A setting, and whether the scene type is known."""


@dataclass(frozen=True, eq=False)
class Scored:
    results: list[Result]
    changed: list[tuple[int, int, bool]]
    """The images that `learned` changed most: shard, row, and whether for the better."""


def score_folds(
    run: Run,
    shards: Sequence[Shard],
    labels: Sequence[Part[Labels]],
    columns: Sequence[Variant],
    classes: Collection[str] | None,
) -> Scored:
    groups = []
    for known in sorted({known for _, known in columns}):
        groups.append([column for column in columns if column[1] == known and column[0] in RANKING_SETTINGS])
    published = [column for column in columns if column[0] not in RANKING_SETTINGS]
    groups += [
        published[start : start + SETTINGS_A_TASK] for start in range(0, len(published), SETTINGS_A_TASK)
    ]
    scored = run.map(
        "evaluate", _score, [group for group in groups if group], shards, labels, columns, classes
    )
    results = [result for one in scored for result in one.results]
    results.sort(key=lambda result: columns.index((result.setting, result.scene_type)))
    return Scored(results, scored[0].changed)


def _score(
    group: Sequence[Variant],
    shards: Sequence[Shard],
    parts: Sequence[Part[Labels]],
    columns: Sequence[Variant],
    classes: Collection[str] | None,
) -> Scored:
    places = [columns.index(column) for column in group]
    pieces: list[list[Matches]] = [[] for _ in group]
    by_image = []
    for number, (shard, part) in enumerate(zip(shards, parts, strict=True)):
        labels = part.load()
        scenes = labels.scenes(shard)
        images = np.flatnonzero(labels.fold >= 0)
        rows, scenes = scenes.candidates.row_index(images), scenes[images]
        overlaps = Overlaps.of(scenes)
        for (setting, _), place, own in zip(group, places, pieces, strict=True):
            labelling, ranks_all = labels.labelling(place, rows, images), setting in RANKING_SETTINGS
            if ranks_all and (MOVED in labelling.data or np.isnan(labelling.score).any()):
                own.append(match_labelling(scenes, labelling))
            else:
                own.append(match(scenes, labelling.score, labelling.kept, overlaps, rank_all=ranks_all))
        where = np.column_stack([np.full(len(images), number), images])
        by_image.append(
            (where, labels.fold[images], labels.optimal[images][:, places], labels.gap[images][:, places])
        )
    where, fold, optimal, gap = (np.concatenate(arrays) for arrays in zip(*by_image, strict=True))

    matches = {
        column[0]: concat(own)
        for column, own in zip(group, pieces, strict=True)
        if column[0] in RANKING_SETTINGS
    }
    results = []
    for index, (setting, known) in enumerate(group):
        if np.isnan(gap[:, index]).all():
            results.append(Result(setting, known))
            continue
        joined = matches[setting] if setting in matches else concat(pieces[index])
        by_fold = {own: measure(joined[fold == own], classes).overall for own in np.unique(fold).tolist()}
        proved, worst = float(optimal[:, index].mean()), float(gap[:, index].max())
        results.append(Result(setting, known, measure(joined, classes), by_fold, proved, worst))
    if len(matches) < len(RANKING_SETTINGS):
        return Scored(results, [])
    gain = bootstrap(matches["learned"], matches["threshold"], classes)
    results = [replace(result, gain=gain) if result.setting == "learned" else result for result in results]
    change = _utility(matches["learned"], classes) - _utility(matches["threshold"], classes)
    order = np.lexsort((matches["learned"].name.astype(object), -change))
    chosen = [image for image in order[:MOST_HELPED] if change[image] > 0]
    chosen += [image for image in order[::-1][:MOST_HARMED] if change[image] < 0]
    return Scored(
        results, [(int(where[image, 0]), int(where[image, 1]), bool(change[image] > 0)) for image in chosen]
    )


def _utility(matches: Matches, classes: Collection[str] | None) -> Floats:
    """For each image, four times its true positives (their weight in F2) minus its false positives."""
    rows = matches.outcomes.rows
    scored = np.array([classes is None or name in classes for name in matches.classes], np.bool_)[rows.label]
    utility = np.where(has_bit(rows.correct, KEPT_BIT), 4, -1) * (scored & ~has_bit(rows.ignored, KEPT_BIT))
    return np.bincount(matches.outcomes.owner, utility, len(matches)).astype(np.float64)
