"""What an evaluation or a cross-validation found, as `metrics.json` and the reports give it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ctxdask.arrays import Ints
from ctxdask.evaluation.breakdown import Breakdown
from ctxdask.evaluation.errors import ERRORS
from ctxdask.evaluation.measures import MEASURES, Interval, Measures, Scores, Totals, intervals
from ctxdask.evaluation.tally import SCORE_BINS, SCORE_STEPS, Changes, Tally

Gains = dict[str, Interval]


def by_kind(counts: Ints) -> dict[str, int]:
    return dict(zip(ERRORS, counts.tolist(), strict=True))


def _as_dicts(gains: Gains) -> dict[str, Any]:
    return {name: asdict(gain) for name, gain in gains.items()}


@dataclass(frozen=True, eq=False)
class Comparison:
    """Paired gains over a baseline, by measure, with 95% intervals."""

    overall: Gains
    by_class: dict[str, Gains]

    @staticmethod
    def of(ours: Totals, baseline: Totals, weightings: slice) -> Comparison:
        """`weightings` are the images as they are, and then their resamples."""

        def gains(labels: Sequence[int] | slice) -> Gains:
            return intervals((ours.values(labels) - baseline.values(labels))[weightings], paired=True)

        present = np.flatnonzero(ours.counts[:, 0, 0]).tolist()
        return Comparison(gains(slice(None)), {ours.classes[label]: gains([label]) for label in present})


@dataclass(frozen=True, eq=False)
class Evaluation:
    """One set of detections, measured and taken apart."""

    classes: tuple[str, ...]
    """What the labels in `tally` index."""
    measures: Measures
    breakdown: Breakdown
    tally: Tally
    comparison: Comparison | None = None

    @property
    def overlap(self) -> str:
        """`box`, `mask`, or `mixed` where only some objects have masks."""
        boxes, masks = self.tally.masks.T
        return "box" if not masks.all() else "mixed" if boxes.any() else "mask"

    @property
    def confusion(self) -> list[dict[str, Any]]:
        """The cells that are not zero. None is no object, or no detection."""
        names = (*self.classes, None)
        return [
            {"truth": names[cell // len(names)], "predicted": names[cell % len(names)], "count": count}
            for cell, count in sorted(self.tally.confusion.items())
        ]

    @property
    def calibration(self) -> dict[str, Any] | None:
        """Precision by score, and its mean distance from the score over the kept detections."""
        if self.tally.margins:
            return None
        count, correct, score = self.tally.calibration / np.array([1, 1, SCORE_STEPS])[:, None, None]
        bins = [
            {"low": at / SCORE_BINS, "high": (at + 1) / SCORE_BINS, "detections": int(own)}
            | {"score": float(score[:, at].sum() / own), "precision": float(correct[:, at].sum() / own)}
            for at, own in enumerate(count.sum(axis=0))
            if own
        ]
        return {"error": float(np.abs(correct[1] - score[1]).sum() / max(count[1].sum(), 1)), "bins": bins}

    def as_dict(self) -> dict[str, Any]:
        errors, gains = self.breakdown.by_class, self.comparison.by_class if self.comparison else {}
        counts = dict(zip(self.classes, self.tally.errors, strict=True))
        by_class = {
            name: vars(scores)
            | {"errors": errors.get(name), "error_counts": by_kind(counts[name])}
            | ({"gain": _as_dicts(gains[name])} if name in gains else {})
            for name, scores in self.measures.by_class.items()
        }
        return (
            asdict(self.measures.overall)
            | {"overlap": self.overlap, "coco": self.breakdown.coco, "errors": self.breakdown.errors}
            | {"error_counts": by_kind(self.tally.errors.sum(axis=0))}
            | ({"gain": _as_dicts(self.comparison.overall)} if self.comparison else {})
            | {"calibration": self.calibration, "confusion": self.confusion, "by_class": by_class}
        )


@dataclass(frozen=True, eq=False)
class Result:
    setting: str
    scene_type: bool
    """The scene type was assumed known."""
    measures: Measures | None = None
    """None if the setting is not available."""
    by_fold: dict[int, Scores] | None = None
    proved_optimal: float | None = None
    """The share of images."""
    worst_gap: float | None = None
    evaluation: Evaluation | None = None
    """For the settings that rank every detection."""
    changes: Changes | None = None
    """What `learned` mended and caused, against `threshold`."""

    def as_row(self) -> dict[str, Any]:
        row: dict[str, Any] = {"setting": self.setting, "scene_type": self.scene_type}
        if self.measures is None:
            return row | dict.fromkeys(MEASURES)
        row |= asdict(self.measures.overall) | {
            "proved_optimal": self.proved_optimal,
            "worst_gap": self.worst_gap,
        }
        if self.changes:
            row["mended"], row["caused"] = (
                by_kind(own.sum(axis=0)) for own in (self.changes.mended, self.changes.caused)
            )
        if self.evaluation:
            row |= self.evaluation.as_dict()
        else:
            row["by_class"] = {name: dict(vars(scores)) for name, scores in self.measures.by_class.items()}
        return row | {"by_fold": [{"fold": fold} | asdict(own) for fold, own in (self.by_fold or {}).items()]}
