"""`report.html`: did context help, by how much, and why."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ctxdask.arrays import Floats, Ints, Pixels
from ctxdask.context.counts import Counts
from ctxdask.context.histograms import log_ratios
from ctxdask.context.pairs import BINS, FEATURES
from ctxdask.context.published import SETTINGS
from ctxdask.evaluation.measures import RECALLS, Measures
from ctxdask.evaluation.results import Result
from ctxdask.maps.map_set import MapSet
from ctxdask.report.cards import ChangeCard
from ctxdask.report.page import picture_uri, render

MOST_CURVES = 24
MOST_PAIRS = 6
MOST_IN_MATRIX = 24
MOST_MAPS = 16

BLUE = np.array([18, 60, 122])


def crossval_page(
    metrics: Mapping[str, Any],
    results: Sequence[Result],
    counts: Counts,
    mended: Sequence[ChangeCard],
    caused: Sequence[ChangeCard],
) -> bytes:
    """`metrics` is the content of `metrics.json`."""
    plain = {one.setting: one.measures for one in results if one.measures and not one.scene_type}
    compared = max(plain, key=lambda name: (name == "learned", name != "threshold", plain[name].overall.f2))
    return render(
        "crossval.html",
        **metrics,
        compared=compared,
        curves=_curves(plain["threshold"], plain[compared]),
        mended=mended,
        caused=caused,
        thesis=_thesis(counts) if any(one.setting in SETTINGS for one in results) else None,
    )


def _thesis(counts: Counts) -> dict[str, Any]:
    images = counts.by_class["co"].toarray().ravel()
    commonest = np.argsort(-images, kind="stable")[: np.count_nonzero(images)]
    maps, names = MapSet.fit(counts), [counts.classes[label] for label in commonest[:MOST_MAPS]]
    return {
        "histograms": _histograms(counts),
        "matrix": _co_occurrence(counts, commonest[:MOST_IN_MATRIX], images),
        "maps": [(name, _heat(maps.where(name).probability)) for name in names],
    }


def _curves(*sides: Measures) -> list[tuple[str, list[str]]]:
    """SVG points for the mean over classes, then for each of the commonest."""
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
