"""AP taken apart: COCO's twelve numbers, and what mending each kind of error would add.

Each is AP under another way of matching, so each gets further bits of an outcome, and all share one ranking.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints
from ctxdask.evaluation.errors import (
    BACKGROUND,
    CLASS,
    CORRECT,
    ERRORS,
    IGNORED,
    LOCATION,
    MISSED,
    OUTCOMES,
    Diagnosis,
    diagnose_in,
    nearby,
)
from ctxdask.evaluation.matching import (
    COCO_MOST,
    KEPT_BIT,
    VOC_BIT,
    Matches,
    Outcomes,
    assign,
    by_image,
    has_bit,
)
from ctxdask.evaluation.measures import ONE_LEVEL, scored_classes
from ctxdask.evaluation.ranking import Question, Ranked
from ctxdask.evaluation.tally import Judged
from ctxdask.masks import areas
from ctxdask.scenes import Scenes
from ctxdask.tables import Ragged

SIZES = ((0, 32**2), (32**2, 96**2), (96**2, 1e10))
"""In square pixels. Both ends belong to a range."""
FEW = (1, 10)

_IOUS = (1 << VOC_BIT) - 1
_SIZE_BITS = [KEPT_BIT + 1 + VOC_BIT * size for size in range(len(SIZES))]
_MENDED_BITS = {kind: _SIZE_BITS[-1] + VOC_BIT + kind - CLASS for kind in range(CLASS, BACKGROUND + 1)}
_ALL_MENDED = sum(1 << bit for bit in _MENDED_BITS.values())
_DROPPED = np.array(
    [
        1 << _MENDED_BITS[kind] if kind in _MENDED_BITS else _ALL_MENDED * (kind >= IGNORED)
        for kind in range(len(OUTCOMES))
    ]
)
"""For each of `OUTCOMES`, the mended bits at which it is ignored."""
_OTHER_SIZES = np.array(
    [
        sum(_IOUS << bit for place, bit in enumerate(_SIZE_BITS) if not ranges >> place & 1)
        for ranges in range(1 << len(SIZES))
    ]
)
"""For each value of `_size_ranges`, the bits at which a detection that matches nothing is ignored."""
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
    near, order = nearby(scenes), by_image(scenes, score, ranked)
    overlaps = near.matchable(scenes)
    found = assign(scenes, order, kept, overlaps)
    at_cut = diagnose_in(scenes, near, overlaps, order[kept[order]], kept)
    if found.rank.max(initial=0) >= COCO_MOST:
        order = order[found.rank[order] < COCO_MOST]
    touching = order[np.diff(overlaps.offsets)[order] > 0]
    diagnosis = Diagnosis.of(scenes, near, order, ranked, found)

    true_size, size = (_size_ranges(own) for own in sizes)
    outcomes = _with_mended(Outcomes(label, score, found.correct, found.ignored), diagnosis)
    outcomes.ignored[:] |= _OTHER_SIZES[size * (found.rank < COCO_MOST) * ~scenes.unchecked]
    for place, bit in enumerate(_SIZE_BITS):
        outside = ~has_bit(true_size, place)
        sized = assign(scenes, touching, kept, overlaps, range(VOC_BIT), most=None, outside=outside)
        correct, ignored = ((own[touching] & _IOUS).astype(np.int64) << bit for own in sized[:2])
        outcomes.correct[touching] |= correct
        outcomes.ignored[touching] = (outcomes.ignored[touching] | ignored) & ~correct

    counted, levels = ~(truth.crowd | truth.difficult), np.bitwise_count(found.correct[touching] & _IOUS)
    columns = [
        *((truth.label, counted & has_bit(true_size, place)) for place in range(len(SIZES))),
        *((label[touching], levels * (found.rank[touching] < few)) for few in FEW),
        (truth.label, counted),
        (truth.label, diagnosis.truth_outcome == MISSED),
    ]
    counts = np.column_stack([np.bincount(*own, len(scenes.classes)) for own in columns]).astype(np.float64)
    listed = _with_mended_classes(Ragged(outcomes, scenes.candidates.offsets), diagnosis, truth.label)
    listed = listed if ranked.all() else listed.where(~np.isnan(listed.rows.score))
    judged = Judged(scenes, score, kept, at_cut, diagnosis.outcome, scored_classes(scenes.classes, classes))
    return Matches.of(scenes, listed), counts, judged


def _size_ranges(area: Floats) -> Ints:
    """A bit for each of `SIZES` that holds the area."""
    inside = (((area >= least) & (area <= most)).view(np.uint8) for least, most in SIZES)
    ranges: Ints = np.bitwise_or.reduce([own << place for place, own in enumerate(inside)])
    return ranges


def object_sizes(scenes: Scenes, boxed: bool = True) -> tuple[Floats, Floats]:
    """The areas that `SIZES` divide, of annotations and of candidates; NaN where boxes are only fractions.

    Args:
        scenes: The annotations and detections.
        boxed: The detector gave boxes. If it gave only masks, their areas count, as in pycocotools.
    """
    truth, found = scenes.annotations, scenes.detections
    unit = np.where(scenes.images.in_fractions, np.nan, 1)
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


def _with_mended(rows: Outcomes, diagnosis: Diagnosis) -> Outcomes:
    """At a kind's bit its errors are dropped, but the best on each unfound object is made correct."""
    correct = rows.correct | (diagnosis.outcome == CORRECT) * _ALL_MENDED
    ignored = rows.ignored | _DROPPED[diagnosis.outcome]
    moved = diagnosis.candidate[diagnosis.truth_outcome == LOCATION]
    correct[moved] |= _DROPPED[LOCATION]
    ignored[moved] &= ~_DROPPED[LOCATION]
    return Outcomes(rows.label, rows.score, correct, ignored)


def _with_mended_classes(
    outcomes: Ragged[Outcomes], diagnosis: Diagnosis, true_label: Ints
) -> Ragged[Outcomes]:
    """A mended class ranks among another class's rows, so it is a further row, counted at its bit alone."""
    rows, objects = outcomes.rows, np.flatnonzero(diagnosis.truth_outcome == CLASS)
    objects = objects[np.argsort(diagnosis.candidate[objects])]
    at = diagnosis.candidate[objects]
    added = Outcomes(
        np.insert(rows.label, at, true_label[objects]),
        np.insert(rows.score, at, rows.score[at]),
        np.insert(rows.correct, at, _DROPPED[CLASS]),
        np.insert(rows.ignored, at, ~_DROPPED[CLASS]),
    )
    return Ragged(added, outcomes.offsets + np.searchsorted(at, outcomes.offsets))


@dataclass(frozen=True)
class Breakdown:
    coco: list[float]
    """In pycocotools' order; -1 where no annotation has that size."""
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
        scored = scored_classes(ranked.classes, classes)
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
