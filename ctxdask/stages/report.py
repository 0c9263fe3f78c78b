"""The report stage of cross-validation: the metrics, the page, and the scenes that context changed most."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import msgspec
import numpy as np

from ctxdask.arrays import Bools
from ctxdask.context.counts import Counts
from ctxdask.correction import LearnedModel
from ctxdask.correction.explain import explain
from ctxdask.evaluation.matching import KEPT_BIT, has_bit, match
from ctxdask.evaluation.results import Result
from ctxdask.files import Location
from ctxdask.report.crossval_page import Change, crossval_page
from ctxdask.report.drawing import Canvas, Mark, backdrop
from ctxdask.runtime.parts import Part
from ctxdask.runtime.run import Run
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
    models = {fold: model.labellers[0].learned for fold, model in plan.models.items()}
    jobs = [(shards[shard], labels[shard], row, helped) for shard, row, helped in changed]
    return run.map("draw scenes", _draw, jobs, columns, models, classes)


def _draw(
    job: tuple[Shard, Part[Labels], int, bool],
    columns: list[int],
    models: dict[int, LearnedModel],
    classes: Collection[str] | None,
) -> Change:
    shard, part, row, helped = job
    whole, labels = shard.load(), part.load()
    image, rows = whole[row : row + 1], slice(*whole.candidates.offsets[row : row + 2])
    score, kept = labels.score[rows][:, columns].T, labels.kept[rows][:, columns].T
    names = [image.classes[label] for label in image.candidates.rows.label]
    xyxy = image.detections.rows.xyxy[image.detections.rows.candidates.owner]
    scored = np.array([classes is None or name in classes for name in names], np.bool_)
    differs = (kept[0] != kept[1]) & scored
    canvas = Canvas.of(image.images.width[0], image.images.height[0], backdrop(image.images.photograph[0]))

    def side(index: int) -> tuple[list[Mark], Bools, str]:
        outcomes = match(image, score[index], kept[index], rank_all=True).outcomes.rows
        counted = scored & ~has_bit(outcomes.ignored, KEPT_BIT)
        correct = counted & has_bit(outcomes.correct, KEPT_BIT)
        shown = np.flatnonzero(kept[index] & scored)
        shown = shown[np.lexsort((-score[index, shown], ~correct[shown], ~differs[shown]))][:MOST_MARKS]
        marks = [
            canvas.mark(
                xyxy[one],
                names[one] if differs[one] and rank < MOST_NAMED else "",
                "plain" if not (differs[one] and counted[one]) else "good" if correct[one] else "bad",
            )
            for rank, one in enumerate(shown)
        ]
        return marks, correct, f"{correct.sum()} right, {(counted & ~correct).sum()} wrong"

    (before, was_right, before_tally), (after, is_right, after_tally) = side(0), side(1)
    changes = np.flatnonzero(differs)
    told = changes[np.lexsort((-score[0, changes], ~(was_right | is_right)[changes]))][:MOST_REASONS]
    reasons = [one.text for one in explain(models[labels.fold[row]], image, told)]
    return Change(
        str(image.images.name[0]), helped, canvas, before, after, before_tally, after_tally, reasons
    )
