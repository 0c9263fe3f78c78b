"""AP taken apart: COCO's twelve numbers, and what mending each kind of error would add.

Each is AP under another way of matching, so each gets further bits of an outcome, and all share one ranking.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints
from ctxdask.evaluation.errors import (
    BACKGROUND,
    CLASS,
    ERRORS,
    LOCATION,
    MISSED,
    OUTCOMES,
    Diagnosis,
    diagnose_in,
    nearby,
)
from ctxdask.evaluation.matching import COCO_MOST, KEPT_BIT, VOC_BIT, Matches, Outcomes, assign, by_image
from ctxdask.evaluation.measures import ONE_LEVEL
from ctxdask.evaluation.ranking import Question, Ranked
from ctxdask.evaluation.tally import Judged
from ctxdask.masks import areas
from ctxdask.scenes import Scenes
from ctxdask.tables import Ragged

COCO_NAMES = (
    *("AP", "AP50", "AP75", "AP small", "AP medium", "AP large"),
    *("AR1", "AR10", "AR100", "AR small", "AR medium", "AR large"),
)
SIZES = ((0, 32**2), (32**2, 96**2), (96**2, 1e10))
"""In square pixels. Both ends belong to a range."""
FEW = (1, 10)

_IOUS = (1 << VOC_BIT) - 1
_SIZE_BITS = [KEPT_BIT + 1 + VOC_BIT * size for size in range(len(SIZES))]
_MENDED_BITS = {kind: _SIZE_BITS[-1] + VOC_BIT + kind - CLASS for kind in range(CLASS, BACKGROUND + 1)}
_ALL_MENDED = sum(1 << bit for bit in _MENDED_BITS.values())
_MEAN_AND_75 = np.array([[1 / VOC_BIT] * VOC_BIT, np.eye(VOC_BIT)[0], np.eye(VOC_BIT)[5]])

# The columns of the counts by class that go with the outcomes.
_SIZED, _RECALLED, _TRUTHS, _MISSED = slice(0, 3), slice(3, 5), 5, 6


def examine(
    scenes: Scenes,
    score: Floats,
    kept: Bools,
    sizes: tuple[Floats, Floats],
    classes: Collection[str] | None = None,
) -> tuple[Matches, Floats, Judged]:
    """`match` with the further bits, the counts by class for `Breakdown.of`, and the errors at the cut.

    Args:
        scenes: The annotations and detections.
        score: One for each candidate. Those with NaN are left out, and all others are ranked.
        kept: The candidates that count in precision and recall.
        sizes: From `object_sizes`.
        classes: The names of the classes to score; by default all.
    """
    truth, label, ranked = scenes.annotations.rows, scenes.candidates.rows.label, ~np.isnan(score)
    near, in_order = nearby(scenes), by_image(scenes, score, ranked)
    order, overlaps = in_order, near.matchable(scenes)
    found = assign(scenes, order, kept, overlaps)
    correct, ignored = found.correct.astype(np.int64), found.ignored.astype(np.int64)
    order = order[found.rank[order] < COCO_MOST]
    touching = order[np.diff(overlaps.offsets)[order] > 0]
    counted = ~(truth.crowd | truth.difficult)

    def by_class(labels: Ints, weights: Ints | None = None) -> Floats:
        return np.bincount(labels, weights, len(scenes.classes)).astype(np.float64)

    columns = []
    for bit, (least, most) in zip(_SIZE_BITS, SIZES, strict=True):
        true_inside, inside = ((own >= least) & (own <= most) for own in sizes)
        sized = assign(scenes, touching, kept, overlaps, range(VOC_BIT), most=None, outside=~true_inside)
        skipped = sized.ignored | ~sized.correct * (~inside | (found.rank >= COCO_MOST))
        correct |= sized.correct.astype(np.int64) << bit
        ignored |= (skipped & _IOUS).astype(np.int64) << bit
        columns.append(by_class(truth.label[counted & true_inside]))
    for few in FEW:
        first = touching[found.rank[touching] < few]
        columns.append(by_class(label[first], np.bitwise_count(found.correct[first] & _IOUS)))
    diagnosis = Diagnosis.of(scenes, near, order, ranked, found)
    columns += [by_class(truth.label[counted]), by_class(truth.label[diagnosis.truth_outcome == MISSED])]
    outcomes = Ragged(Outcomes(label, score, correct, ignored), scenes.candidates.offsets)
    outcomes = _with_mended(outcomes, diagnosis, truth.label)
    outcomes = outcomes if ranked.all() else outcomes.where(~np.isnan(outcomes.rows.score))
    judged = Judged(
        scenes,
        score,
        kept,
        diagnose_in(scenes, near, overlaps, in_order, kept),
        _marked(scenes.classes, classes),
    )
    return Matches.of(scenes, outcomes), np.column_stack(columns), judged


def _marked(names: Sequence[str], classes: Collection[str] | None) -> Bools:
    return np.array([classes is None or name in classes for name in names], np.bool_)


def object_sizes(scenes: Scenes, boxed: bool = True) -> tuple[Floats, Floats]:
    """The areas that `SIZES` divide, of annotations and of candidates; NaN where boxes are only fractions.

    Args:
        scenes: The annotations and detections.
        boxed: The detector gave boxes. If it gave only masks, their areas count, as in pycocotools.
    """
    truth, found = scenes.annotations, scenes.detections
    unit = np.where(scenes.images.sized | (scenes.images.width + scenes.images.height > 2), 1, np.nan)
    sizes = []
    for objects, masked in ((truth, True), (found, not boxed)):
        left, top, right, bottom = objects.rows.xyxy.T
        area = (right - left) * (bottom - top)
        if masked:
            area = np.where(objects.rows.masks.counts > 0, areas(objects.rows.masks), area)
        sizes.append(area * np.repeat(unit, objects.counts))
    return np.where(np.isnan(truth.rows.area), sizes[0], truth.rows.area), sizes[1][
        found.rows.candidates.owner
    ]


def _with_mended(outcomes: Ragged[Outcomes], diagnosis: Diagnosis, true_label: Ints) -> Ragged[Outcomes]:
    """At a kind's bit its errors are dropped, but the best on each unfound object is made correct."""
    rows = outcomes.rows
    dropped = np.array(
        [1 << _MENDED_BITS[kind] if kind in _MENDED_BITS else 0 for kind in range(len(OUTCOMES))]
    )
    correct = rows.correct | (rows.correct & 1) * _ALL_MENDED
    ignored = rows.ignored | (rows.ignored & 1) * _ALL_MENDED | dropped[diagnosis.outcome]
    moved = diagnosis.candidate[diagnosis.truth_outcome == LOCATION]
    correct[moved] |= dropped[LOCATION]
    ignored[moved] &= ~dropped[LOCATION]
    # A mended class ranks among another class's rows, so it is a further row, which counts at that bit alone.
    objects = np.flatnonzero(diagnosis.truth_outcome == CLASS)
    objects = objects[np.argsort(diagnosis.candidate[objects])]
    at = diagnosis.candidate[objects]
    added = Outcomes(
        np.insert(rows.label, at, true_label[objects]),
        np.insert(rows.score, at, rows.score[at]),
        np.insert(correct, at, dropped[CLASS]),
        np.insert(ignored, at, ~dropped[CLASS]),
    )
    return Ragged(added, outcomes.offsets + np.searchsorted(at, outcomes.offsets))


@dataclass(frozen=True)
class Breakdown:
    coco: list[float]
    """As `COCO_NAMES`; -1 where no annotation has that size."""
    errors: dict[str, float]
    """For each of `ERRORS`, the AP50 that mending it would add."""
    by_class: dict[str, dict[str, float]]
    """The same for each class that has annotations."""

    @staticmethod
    def of(ranked: Ranked, units: int, counts: Floats, classes: Collection[str] | None = None) -> Breakdown:
        """From the ranking and the summed counts of `examine`. `classes` are those to score."""
        once, truths = np.ones((units, 1), np.uint8), counts[:, [_TRUTHS]]
        by_size = [truths, *counts[:, _SIZED].T[:, :, None]]
        left = truths - counts[:, [_MISSED]]
        answers = ranked.answer(
            [
                Question(bit, _MEAN_AND_75, once, own)
                for bit, own in zip([0, *_SIZE_BITS], by_size, strict=True)
            ]
            + [Question(bit, ONE_LEVEL, once, truths) for bit in _MENDED_BITS.values()]
            + [Question(0, ONE_LEVEL, once, left)]
        )
        scored = _marked(ranked.classes, classes)
        present = scored & (truths[:, 0] > 0)

        def mean(values: Floats, size: int = 0, share: bool = False) -> float:
            wanted = by_size[size][:, 0]
            rows = scored & (wanted > 0)
            return float(np.mean(values[rows] / (wanted[rows] if share else 1))) if rows.any() else -1.0

        coco = [mean(answers[0].ap[:, column, 0]) for column in range(3)]
        coco += [mean(answers[size].ap[:, 0, 0], size) for size in (1, 2, 3)]
        coco += [mean(recalled / VOC_BIT, share=True) for recalled in counts[:, _RECALLED].T]
        coco += [mean(answers[size].correct[:, 0, 0], size, share=True) for size in range(4)]
        before = answers[0].ap[:, 1, 0]
        after = np.column_stack([one.ap[:, 0, 0] for one in answers[4:]])
        # With its missed objects taken away, a class that was never detected has nothing left to measure.
        remains = present & ((left[:, 0] > 0) | (answers[-1].counted[:, 0, 0] > 0))
        means = [*map(mean, after.T[:-1]), after[remains, -1].mean() if remains.any() else 1.0]
        after[~remains, -1] = 1
        gains = np.maximum(np.array(means) - mean(before), 0) * present.any()
        return Breakdown(
            coco,
            dict(zip(ERRORS, gains.tolist(), strict=True)),
            {
                ranked.classes[label]: dict(zip(ERRORS, own, strict=True))
                for label, own in enumerate(np.maximum(after - before[:, None], 0).tolist())
                if present[label]
            },
        )
