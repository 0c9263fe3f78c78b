"""`evaluate`'s `report.html`: what is wrong with a detector's output, and whether another is better."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from ctxdask.report import wording
from ctxdask.report.cards import ErrorCard
from ctxdask.report.page import render

MOST_IN_MATRIX = 32
MOST_CONFUSIONS = 6
_PLURALS = {
    "class": "Wrong classes",
    "location": "Poor boxes",
    "both": "Boxes with the wrong class and place",
    "duplicate": "Duplicates",
    "background": "Detections on the background",
    "missed": "Missed objects",
}

Run = Mapping[str, Any]
"""One set of detections, as `metrics.json` has it."""


def evaluation_page(
    dataset: str, images: int, runs: Sequence[Run], cards: Sequence[Sequence[ErrorCard]]
) -> bytes:
    return render(
        "evaluation.html",
        dataset=dataset,
        images=images,
        headline=_compared(runs) if len(runs) > 1 else _costliest(runs[0]),
        runs=[{**run, "cards": own, **_confusion(run)} for run, own in zip(runs, cards, strict=True)],
    )


def _costliest(run: Run) -> str:
    kind = max(run["errors"], key=run["errors"].get)
    if run["errors"][kind] < 0.0005:
        return "No one kind of error costs any AP50"
    return f"{_PLURALS[kind]} cost the most: {100 * run['errors'][kind]:.1f} points of AP50"


def _compared(runs: Sequence[Run]) -> str:
    """The first against the best of the others."""
    first, best = runs[0]["name"], max(runs[1:], key=lambda run: run["coco_ap"] or 0)
    better, worse = wording.sure_directions(best["gain"])
    if better == worse:
        return (
            f"{best['name']} and {first} {'each win on some measure' if better else 'cannot be told apart'}"
        )
    if better:
        return f"{best['name']} is better than {first}"
    return f"{first} is better than {best['name']}{', the best of the others' * (len(runs) > 2)}"


def _confusion(run: Run) -> dict[str, Any]:
    """The matrix of the most confused classes, then the commonest, in the dataset's order."""
    cells = Counter({(one["truth"], one["predicted"]): one["count"] for one in run["confusion"]})
    confused = Counter(
        {pair: count for pair, count in cells.items() if None not in pair and len(set(pair)) > 1}
    )
    rows: Counter[str | None] = Counter()
    weight: Counter[str | None] = Counter()
    for pair, count in cells.items():
        rows[pair[0]] += count
        weight.update(dict.fromkeys(pair, confused[pair]))
    present = [name for name in run["by_class"] if name in weight]
    chosen = set(sorted(present, key=lambda name: (-weight[name], -rows[name]))[:MOST_IN_MATRIX])
    names = [*(name for name in present if name in chosen), None]
    return {
        "matrix": [
            (true, [(cells[true, given], cells[true, given] / max(rows[true], 1)) for given in names])
            for true in names
        ],
        "left_out": len(present) - len(chosen),
        "confusions": confused.most_common(MOST_CONFUSIONS),
    }
