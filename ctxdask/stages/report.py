"""The report stage of cross-validation: the metrics, the page, and the scenes that context changed most."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from ctxdask.arrays import Bools
from ctxdask.context.counts import Counts
from ctxdask.correction.explain import explain
from ctxdask.evaluation.matching import KEPT_BIT, has_bit, match_labelling
from ctxdask.evaluation.results import Result
from ctxdask.files import Location
from ctxdask.labelled import boxes_of
from ctxdask.model.labeller import Labeller
from ctxdask.report.crossval_page import Change, crossval_page
from ctxdask.report.drawing import Canvas, Mark, backdrop
from ctxdask.runtime.parts import Part
from ctxdask.runtime.run import Run
from ctxdask.scenes import Labelling
from ctxdask.stages.shards import Shard
from ctxdask.stages.solve import Plan
from ctxdask.stages.store import Labels

MOST_REASONS = 4
MOST_NAMED = 8
MOST_MARKS = 150


def write(
    run: Run,
    out: Location,
    about: dict[str, Any],
    results: list[Result],
    counts: Counts,
    draw: Callable[[], list[Change]],
) -> dict[str, Any]:
    page = crossval_page(about, results, counts, draw(), run.seconds)
    metrics = {"results": [one.as_row() for one in results], "run": about, "seconds": dict(run.seconds)}
    content = msgspec.json.format(msgspec.json.encode(metrics)) + b"\n"
    run.publish(out, {"report.html": page, "metrics.json": content})
    return metrics


def changed_scenes(
    run: Run,
    shards: Sequence[Shard],
    labels: Sequence[Part[Labels]],
    plan: Plan,
    changed: Sequence[tuple[int, int, bool]],
    classes: Collection[str] | None,
) -> list[Change]:
    if not changed:
        return []
    columns = [plan.columns.index((setting, False)) for setting in ("threshold", "learned")]
    models = {fold: model.labellers[0] for fold, model in plan.models.items()}
    jobs = [(shards[shard], labels[shard], row, helped) for shard, row, helped in changed]
    return run.map("draw scenes", _draw, jobs, columns, models, classes)


def _draw(
    job: tuple[Shard, Part[Labels], int, bool],
    columns: list[int],
    models: dict[int, Part[Labeller]],
    classes: Collection[str] | None,
) -> Change:
    shard, part, row, helped = job
    labels, images = part.load(), np.array([row])
    whole = labels.scenes(shard)
    image, rows = whole[images], whole.candidates.row_index(images)
    sides = [labels.labelling(column, rows, images) for column in columns]
    names = [image.classes[label] for label in image.candidates.rows.label]
    scored = np.array([classes is None or name in classes for name in names], np.bool_)
    differs = (sides[0].kept != sides[1].kept) & scored
    canvas = Canvas.of(image.images.width[0], image.images.height[0], backdrop(image.images.photograph[0]))

    def side(labelling: Labelling) -> tuple[list[Mark], Bools, str]:
        score, xyxy = np.nan_to_num(labelling.score, nan=-np.inf), boxes_of(image, labelling)
        outcomes = match_labelling(image, replace(labelling, score=score)).outcomes.rows
        counted = scored & ~has_bit(outcomes.ignored, KEPT_BIT)
        correct = counted & has_bit(outcomes.correct, KEPT_BIT)
        shown = np.flatnonzero(labelling.kept & scored)
        shown = shown[np.lexsort((-score[shown], ~correct[shown], ~differs[shown]))][:MOST_MARKS]
        marks = [
            canvas.mark(
                xyxy[one],
                names[one] if differs[one] and rank < MOST_NAMED else "",
                "plain" if not (differs[one] and counted[one]) else "good" if correct[one] else "bad",
            )
            for rank, one in enumerate(shown)
        ]
        return marks, correct, f"{correct.sum()} right, {(counted & ~correct).sum()} wrong"

    (before, was_right, before_tally), (after, is_right, after_tally) = map(side, sides)
    # The model numbers only its own rows, and another setting may have proposed more.
    own = np.flatnonzero(~np.isnan(sides[1].score))
    changes = np.flatnonzero(differs[own])
    told = changes[np.lexsort((-sides[0].score[own][changes], ~(was_right | is_right)[own][changes]))]
    labeller, given = (
        models[labels.fold[row]].load(),
        shard.load()[images].without_scene_types().framed_by_detections(),
    )
    assert labeller.learned is not None
    found = explain(labeller.learned, labeller.fusion.fuse(given) if labeller.fusion else given, told)
    reasons = [one.text for one in sorted(found, key=lambda one: one.instead_of is None)[:MOST_REASONS]]
    return Change(
        str(image.images.name[0]), helped, canvas, before, after, before_tally, after_tally, reasons
    )
