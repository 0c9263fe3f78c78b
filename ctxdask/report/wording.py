"""What the reports and the command line call things."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ctxdask.correction.check import STEPS as CHECKED_STEPS


class Term(NamedTuple):
    title: str
    meaning: str


KINDS = {
    "class": Term("Wrong class", "on an object of another class"),
    "location": Term("Poor box", "on an object of its class, at an IoU of 0.1 to 0.5"),
    "both": Term("Wrong class and box", "near an object of another class"),
    "duplicate": Term("Duplicate", "on an object that is already found"),
    "background": Term("Background", "on no annotated object"),
    "missed": Term("Missed object", "no kept detection comes near it"),
}
STEPS = {
    "fuse": Term("Fusing detectors", "over the best one alone"),
    "reclassify": Term(CHECKED_STEPS["reclassify"], "from the layout, and the detector's usual mistakes"),
    "calibrate": Term("Calibration", "it reorders a class only between folds"),
    "refine": Term(CHECKED_STEPS["refine"], "toward where annotators put them"),
    "rule": Term(CHECKED_STEPS["rule"], "fixed weights for duplicates, size and context"),
    "score": Term(CHECKED_STEPS["score"], "from the box and all that is around it"),
}
GAINS = {"ap": "AP50", "coco_ap": "COCO AP", "f2": "F2"}

Gains = Mapping[str, Mapping[str, float]]
"""By measure, the `value`, `low` and `high` of a gain, as `metrics.json` has them."""


def points(value: float) -> str:
    return f"{100 * value:+.1f}".replace("-0.0", "+0.0")


def with_interval(gain: Mapping[str, float]) -> str:
    return f"{points(gain['value'])} [{points(gain['low'])}, {points(gain['high'])}]"


def sure_directions(gains: Gains) -> tuple[bool, bool]:
    """Whether any measure is surely better, and whether any is surely worse."""
    own = [gains[name] for name in GAINS if name in gains]
    return any(one["low"] > 0 for one in own), any(one["high"] < 0 for one in own)


def verdict(gains: Gains | None, modes: Sequence[str]) -> str:
    """On a cross-validation. `modes` say what gave each fold's scores."""
    if not gains:
        return "The settings compared"
    better, worse = sure_directions(gains)
    if better == worse:
        return "The learned model was a trade-off" if better else "The learned model made no clear difference"
    if (
        better
        and 2 * modes.count("calibration") > len(modes)
        and not gains.get("coco_ap", gains["f2"])["low"] > 0
    ):
        return "Calibration helped, and context did not"
    return "The learned model helped" if better else "The learned model did harm"


def main_step(steps: Mapping[str, Any] | None) -> str:
    """Names the step that surely gave most, in both kinds of AP together."""
    sure = [one for one in (steps["gains"] if steps else ()) if sure_directions(one["gain"]) == (True, False)]
    best = max(sure, key=lambda one: sum(gain["value"] for gain in one["gain"].values()), default=None)
    return f"{STEPS[best['step']].title} gave the most" if best else "No one step gave a sure gain"


def changes(row: Mapping[str, Any]) -> str:
    return f"Errors: {sum(row['mended'].values()):,} mended, {sum(row['caused'].values()):,} caused"
