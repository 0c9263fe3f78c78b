"""The report stages: `metrics.json` and `report.html`, of a cross-validation or of an evaluation."""

from collections.abc import Callable, Sequence
from typing import Any

from ctxdask.context.counts import Counts
from ctxdask.evaluation.results import Result
from ctxdask.evaluation.tally import Changes
from ctxdask.files import indented_json
from ctxdask.report.cards import ChangeCard
from ctxdask.report.crossval_page import crossval_page
from ctxdask.report.evaluation_page import evaluation_page
from ctxdask.report.wording import verdict
from ctxdask.runtime.run import Run
from ctxdask.stages.measure import Evaluated
from ctxdask.stages.pictures import worst_errors

MOST_CASES = 9
"""Of each kind of error."""


def of_crossval(
    run: Run,
    about: dict[str, Any],
    results: Sequence[Result],
    steps: dict[str, Any] | None,
    counts: Counts,
    draw: Callable[[Changes], tuple[list[ChangeCard], list[ChangeCard]]],
) -> dict[str, Any]:
    rows = [one.as_row() for one in results]
    gain = next((row["gain"] for row in rows if "gain" in row), None)
    metrics = {"verdict": verdict(gain, about["self_checks"]), "steps": steps, "results": rows, "run": about}
    metrics["seconds"] = dict(run.seconds)
    cards = next((draw(one.changes) for one in results if one.changes), ([], []))
    page = crossval_page(metrics, results, counts, *cards)
    run.publish(run.draft, {"report.html": page, "metrics.json": indented_json(metrics)})
    return metrics


def of_evaluation(run: Run, found: Sequence[Evaluated], result: dict[str, Any]) -> None:
    """`result` is the content of `metrics.json`."""
    most, data = MOST_CASES if len(found) == 1 else MOST_CASES // 3, found[0].given.data
    cards = [worst_errors(run, one.given.data.shards, one.evaluation.tally.cases, most) for one in found]
    page = evaluation_page(
        data.location, len(data) - data.summary.set_aside, result.get("runs", [result]), cards
    )
    run.publish(run.draft, {"report.html": page, "metrics.json": indented_json(result)})
