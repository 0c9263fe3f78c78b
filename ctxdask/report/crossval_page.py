"""`report.html`: did context help, by how much, and why."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ctxdask.arrays import Floats, Ints, Pixels
from ctxdask.context.counts import Counts
from ctxdask.context.histograms import log_ratios
from ctxdask.context.pairs import BINS, FEATURES
from ctxdask.evaluation.measures import RECALLS, Interval
from ctxdask.evaluation.results import Result
from ctxdask.maps.map_set import MapSet
from ctxdask.report.drawing import Canvas, Mark
from ctxdask.report.page import picture_uri, render

MOST_CURVES = 24
MOST_PAIRS = 6
MOST_IN_MATRIX = 24
MOST_MAPS = 16

BLUE = np.array([18, 60, 122])


@dataclass(frozen=True)
class Change:
    image: str
    helped: bool
    canvas: Canvas
    before: Sequence[Mark]
    after: Sequence[Mark]
    before_tally: str
    after_tally: str
    reasons: Sequence[str]


def crossval_page(
    about: Mapping[str, Any],
    results: Sequence[Result],
    counts: Counts,
    gallery: Sequence[Change],
    seconds: Mapping[str, float],
) -> bytes:
    variants = [
        _variant([result for result in results if result.scene_type == known])
        for known in sorted({result.scene_type for result in results})
    ]
    images = counts.by_class["co"].toarray().ravel()
    commonest = np.argsort(-images, kind="stable")[: np.count_nonzero(images)]
    maps = MapSet.fit(counts)
    return render(
        "crossval.html",
        about=about,
        variants=variants,
        verdict=_verdict(variants[0]["gain"], about.get("self_checks", ())),
        curves=_curves(variants[0]["threshold"], variants[0]["ours"]),
        gallery=gallery,
        histograms=_histograms(counts),
        matrix=_co_occurrence(counts, commonest[:MOST_IN_MATRIX], images),
        maps=[
            (counts.classes[label], _heat(maps.where(counts.classes[label]).probability))
            for label in commonest[:MOST_MAPS]
        ],
        seconds=seconds,
    )


def _variant(results: Sequence[Result]) -> dict[str, Any]:
    """The results with, or without, the scene type. `ours` is `learned`, or else the best that was run."""
    by_name = {result.setting: result for result in results}
    measured = [(result.measures.overall.f2, result) for result in results if result.measures]
    ranked = [result for _, result in sorted(measured, key=lambda pair: -pair[0])]
    published = [result for result in ranked if result.setting not in ("threshold", "learned")]
    ours = by_name.get("learned") or (published or ranked)[0]
    return {
        "scene_type": results[0].scene_type,
        "ranked": ranked,
        "unavailable": [result.setting for result in results if not result.measures],
        "threshold": by_name["threshold"],
        "ours": ours,
        "gain": ours.gain or {},
        "compared": list(dict.fromkeys([by_name["threshold"], ours, *published[:1]])),
    }


def _verdict(gain: Mapping[str, Interval], modes: Sequence[str]) -> str:
    if not gain:
        return "The settings compared"
    intervals = [gain[name] for name in ("f2", "ap") if name in gain]
    better, worse = any(one.low > 0 for one in intervals), any(one.high < 0 for one in intervals)
    if better == worse:
        return "The learned model was a trade-off" if better else "The learned model made no clear difference"
    if better and 2 * modes.count("calibration") > len(modes) and not gain.get("coco_ap", gain["f2"]).low > 0:
        return "Calibration helped, and context did not"
    return "The learned model helped" if better else "The learned model did harm"


def _curves(baseline: Result, ours: Result) -> list[tuple[str, list[str]]]:
    """SVG points for the mean over classes, then for each of the commonest."""
    sides = [result.measures for result in (baseline, ours) if result.measures]
    truths = np.array([scores.truths for scores in sides[0].by_class.values()])
    names, present = list(sides[0].by_class), np.argsort(-truths, kind="stable")[: np.count_nonzero(truths)]

    def points(precision: Floats) -> str:
        return " ".join(f"{100 * x:.0f},{100 * (1 - y):.1f}" for x, y in zip(RECALLS, precision, strict=True))

    if not len(present):
        return []
    mean = [("mean of all classes", [points(side.curves[present].mean(axis=0)) for side in sides])]
    return mean + [
        (names[row], [points(side.curves[row]) for side in sides]) for row in present[: MOST_CURVES - 1]
    ]


def _shade(strength: Floats) -> Pixels:
    return np.asarray(255 + strength[..., None] * (BLUE - 255), np.uint8)


def _heat(values: Floats) -> str:
    return picture_uri(_shade((values - values.min()) / (np.ptp(values) or 1)), "png")


def _histograms(counts: Counts) -> list[dict[str, Any]]:
    """The smoothed histograms of the commonest pairs of two classes."""
    size = len(counts.classes)
    pairs = counts.by_pair["O"].sum(axis=1).reshape(size, size) * np.tri(size, k=-1)
    chosen: list[dict[str, Any]] = []
    while len(chosen) < MOST_PAIRS and pairs.any():
        one, other = np.unravel_index(pairs.argmax(), pairs.shape)
        row = [int(one * size + other)]
        shown = [feature for feature in FEATURES if counts.by_pair[feature][row].nnz]
        chosen.append(
            {
                "object": counts.classes[one],
                "reference": counts.classes[other],
                "pairs": int(counts.by_pair["O"][row].sum()),
                # Rows of a histogram are its first axis, which is drawn rightwards; the second goes up.
                "pictures": {
                    feature: _heat(log_ratios(counts.by_pair[feature][row]).reshape(BINS, -1).T[::-1])
                    for feature in shown
                },
            }
        )
        # Down-weight the classes already shown, so that the next pair is of other classes.
        pairs[one, other] = 0
        pairs[[one, other]] /= 4
        pairs[:, [one, other]] /= 4
    return chosen


def _co_occurrence(counts: Counts, labels: Ints, images: Ints) -> list[tuple[str, list[float]]]:
    """For each class, the share of its images that hold each other class, or a second of its own."""
    size = len(counts.classes)
    together = counts.by_pair["co"][np.add.outer(labels * size, labels).ravel()].toarray()
    share = together.reshape(len(labels), len(labels)) / images[labels, None]
    return [(counts.classes[label], row) for label, row in zip(labels, share.tolist(), strict=True)]
