"""Which detections are correct: same class, enough overlap, one to one, best score first."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints, Strings, kernel
from ctxdask.evaluation.overlaps import Overlaps as Overlaps
from ctxdask.labelled import as_labelled
from ctxdask.scenes import Labelling, Scenes
from ctxdask.tables import Ragged, Table

COCO_IOUS = np.linspace(0.5, 0.95, 10)
COCO_MOST = 100
"""COCO's AP looks at this many detections of each class in an image."""

# The bits of an outcome. Bits 0 to 9 are COCO's matching at each of `COCO_IOUS`.
VOC_BIT = 10
KEPT_BIT = 11
"""Matching at IoU 0.5 among the kept candidates alone."""
_COCO_BITS = (1 << VOC_BIT) - 1


@dataclass(frozen=True, eq=False)
class Outcomes(Table):
    label: Ints
    score: Floats
    correct: Ints
    """One bit for each way of matching."""
    ignored: Ints
    """The ways of matching under which the candidate counts neither way."""


@dataclass(frozen=True, eq=False)
class Matches(Table):
    """All that the measures need, by image. Indexing picks images; `tables.concat` joins shards."""

    classes: tuple[str, ...]
    tie_key: Strings
    """Orders the images by id, as pycocotools does when scores tie."""
    name: Strings
    unit: Strings
    """Images with the same one are resampled together."""
    truth: Ragged[Ints]
    """The labels of the annotations that count."""
    outcomes: Ragged[Outcomes]

    @staticmethod
    def of(scenes: Scenes, outcomes: Ragged[Outcomes]) -> Matches:
        images, truth = scenes.images, scenes.annotations
        padded: Any = np.strings.zfill(images.id, np.where(images.numeric_id, 40, 0))
        counted = Ragged(truth.rows.label, truth.offsets).where(~(truth.rows.crowd | truth.rows.difficult))
        return Matches(scenes.classes, padded, images.name, images.unit, counted, outcomes)


def match(
    scenes: Scenes,
    score: Floats | None = None,
    keep: Bools | None = None,
    overlaps: Overlaps | None = None,
    *,
    rank_all: bool = False,
    most: int | None = COCO_MOST,
) -> Matches:
    """Match detections to the annotations of their class, best score first.

    Args:
        scenes: The annotations and detections.
        score: One for each candidate (default: the detector's).
        keep: The candidates that count (default: all).
        overlaps: `Overlaps.of(scenes)`, to reuse between calls.
        rank_all: AP also ranks the candidates that are not kept (default: False).
        most: How many detections of a class `ap` and `coco_ap` look at in an image (default: COCO's 100).
            Fits and their checks pass None, since a limit hides much of a crowded scene.
    """
    score = np.ascontiguousarray(scenes.candidates.rows.score if score is None else score, np.float64)
    keep = np.ones(len(score), np.bool_) if keep is None else keep
    ranked = np.ones_like(keep) if rank_all else keep
    overlaps = Overlaps.of(scenes) if overlaps is None else overlaps
    found = assign(scenes, by_image(scenes, score, ranked), keep, overlaps, most=most)
    outcomes = Outcomes(scenes.candidates.rows.label, score, found.correct, found.ignored)
    listed = Ragged(outcomes, scenes.candidates.offsets)
    return Matches.of(scenes, listed if ranked.all() else listed.where(ranked))


def best_first(group: Ints, score: Floats) -> Ints:
    """`np.lexsort((-score, group))`, several times as fast: NumPy sorts plain integers best."""
    row_bits, group_bits = len(score).bit_length(), int(group.max(initial=0)).bit_length() + 1
    group, score = np.ascontiguousarray(group, np.int64), np.ascontiguousarray(score, np.float64)
    keys = _packed(group, score, row_bits, group_bits)
    keys.sort()
    order: Ints = keys & (1 << row_bits) - 1
    if _ascends(group, score, order):
        return order
    # Some scores differ only in bits that the keys had no room for. A merge sort makes short work of that.
    return order[np.argsort(sort_keys(group[order], score[order]), kind="stable")]


def sort_keys(group: Ints, score: Floats) -> Any:
    """Complex numbers, which NumPy orders by group first and then best first."""
    keys = group.astype(np.complex128)
    keys.imag = -score
    return keys


@kernel()
def _packed(group: Ints, score: Floats, row_bits: int, group_bits: int) -> Ints:
    """The group, the leading bits of the score in falling order, and the row."""
    keys = (0.0 - score).view(np.int64)
    for row in range(len(keys)):
        rising = keys[row] ^ (keys[row] >> 63 & 0x7FFF_FFFF_FFFF_FFFF)
        leading = (rising >> group_bits) + (1 << 63 - group_bits)
        keys[row] = group[row] << 64 - group_bits | leading >> row_bits << row_bits | row
    return keys


@kernel()
def _ascends(group: Ints, score: Floats, order: Ints) -> bool:
    faults = 0
    for place in range(1, len(order)):
        one, other = order[place - 1], order[place]
        faults += (group[one] == group[other]) & (score[one] < score[other])
    return faults == 0


def by_image(scenes: Scenes, score: Floats, ranked: Bools) -> Ints:
    """The `ranked` candidates, image by image and best first."""
    rows = np.flatnonzero(ranked)
    return rows[best_first(scenes.candidates.owner[rows], score[rows])]


class Assignment(NamedTuple):
    """A row for each candidate."""

    correct: Ints
    ignored: Ints
    annotation: Ints
    """The one that it took at the first level; -1 for none."""
    rank: Ints
    """Its place among those of its class in its image."""


def assign(
    scenes: Scenes,
    order: Ints,
    keep: Bools,
    overlaps: Overlaps,
    levels: range = range(KEPT_BIT + 1),
    *,
    most: int | None = COCO_MOST,
    outside: Bools | None = None,
) -> Assignment:
    """Let each candidate in turn take the free annotation that it overlaps most.

    Args:
        scenes: The annotations and detections.
        order: From `by_image`.
        keep: The candidates that take part at `KEPT_BIT`.
        overlaps: With annotations of the same class, from an IoU of 0.5.
        levels: The bits to work out.
        most: As for `match`.
        outside: Annotations of another size. Each excuses one candidate that matches nothing else.
    """
    truth, candidates = scenes.annotations.rows, scenes.candidates
    found = Assignment(
        *_assign(
            order,
            candidates.owner,
            candidates.rows.label,
            keep,
            (overlaps.offsets, overlaps.annotation, overlaps.iou),
            truth.crowd | truth.difficult,
            truth.crowd,
            np.zeros_like(truth.crowd) if outside is None else outside,
            (levels.start, levels.stop),
            len(keep) if most is None else most,
            len(scenes.classes),
        )
    )
    # Where a class is not annotated in full, a detection that matches nothing may still be right.
    found.ignored[scenes.unchecked] |= ~found.correct[scenes.unchecked] & ((2 << KEPT_BIT) - 1)
    return found


def match_labelling(
    scenes: Scenes, labelling: Labelling, rank_all: bool = True, most: int | None = COCO_MOST
) -> Matches:
    """`match` for a model's whole answer, with the classes that it proposed and the boxes that it moved."""
    return match(*as_labelled(scenes, labelling), rank_all=rank_all, most=most)


def has_bit(outcome: Ints, bit: int) -> Bools:
    marked: Bools = outcome & (1 << bit) != 0
    return marked


@kernel()
def _assign(
    order: Ints,
    image: Ints,
    label: Ints,
    keep: Bools,
    overlaps: tuple[Ints, Ints, Floats],
    spared: Bools,
    crowd: Bools,
    outside: Bools,
    levels: tuple[int, int],
    most: int,
    classes: int,
) -> tuple[Ints, Ints, Ints, Ints]:
    offsets, annotation, iou = overlaps
    correct, ignored = np.zeros(len(keep), np.uint16), np.zeros(len(keep), np.uint16)
    took, rank = np.full(len(keep), -1, np.int32), np.zeros(len(keep), np.int32)
    taken = np.zeros(len(spared), np.uint16)
    seen, seen_in = np.zeros(classes, np.int32), np.full(classes, -1)
    for candidate in order:
        own = label[candidate]
        rank[candidate] = seen[own] if seen_in[own] == image[candidate] else 0
        seen[own], seen_in[own] = rank[candidate] + 1, image[candidate]
        ignored[candidate] = (rank[candidate] >= most) * _COCO_BITS | (not keep[candidate]) << KEPT_BIT
        if offsets[candidate] == offsets[candidate + 1]:
            continue
        for level in range(levels[0], levels[1]):
            bit = 1 << level
            if ignored[candidate] & bit:
                continue
            best = excuse = -1
            best_iou = excuse_iou = COCO_IOUS[level] if level < VOC_BIT else 0.5
            for pair in range(offsets[candidate], offsets[candidate + 1]):
                other = annotation[pair]
                if level == VOC_BIT:
                    # VOC takes the closest object, even if it is difficult or already found.
                    if crowd[other]:
                        excuse = other
                    elif best < 0 or iou[pair] > best_iou:
                        best, best_iou = other, iou[pair]
                elif taken[other] & bit:
                    continue
                elif spared[other] or outside[other]:
                    if iou[pair] >= excuse_iou:
                        excuse, excuse_iou = other, iou[pair]
                elif iou[pair] >= best_iou:
                    best, best_iou = other, iou[pair]
            if best >= 0 and not spared[best] and not taken[best] & bit:
                taken[best] |= bit
                correct[candidate] |= bit
                took[candidate] = best if level == levels[0] else took[candidate]
            elif excuse >= 0 or (best >= 0 and spared[best]):
                ignored[candidate] |= bit
                if excuse >= 0 and not spared[excuse]:
                    taken[excuse] |= bit
    return correct, ignored, took, rank
