"""Which detections are correct: same class, enough overlap, one to one, best score first."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints, Strings, kernel
from ctxdask.geometry import box_area, box_intersection, iou_of_areas, mask_intersection
from ctxdask.labelled import as_labelled
from ctxdask.masks import areas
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
class Overlaps:
    """For each candidate, the annotations of its class that it overlaps by `least_iou` or more."""

    offsets: Ints
    annotation: Ints
    iou: Floats
    """Against a crowd, the share of the detection that lies in it."""

    @staticmethod
    def of(scenes: Scenes, least_iou: float = 0.5) -> Overlaps:
        truth, found = scenes.annotations.rows, scenes.detections.rows
        size = len(scenes.classes)
        truth_key = scenes.annotations.owner * size + truth.label
        by_key = np.argsort(truth_key, kind="stable")
        key = scenes.candidates.owner * size + scenes.candidates.rows.label
        return Overlaps(
            *_overlaps(
                by_key,
                np.searchsorted(truth_key[by_key], key, "left"),
                np.searchsorted(truth_key[by_key], key, "right"),
                found.candidates.owner,
                (found.xyxy, found.masks.rows, found.masks.offsets, areas(found.masks)),
                (truth.xyxy, truth.masks.rows, truth.masks.offsets, areas(truth.masks)),
                truth.crowd,
                least_iou,
            )
        )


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
    candidates, truth = scenes.candidates, scenes.annotations
    score = np.ascontiguousarray(candidates.rows.score if score is None else score, np.float64)
    keep = np.ones(len(score), np.bool_) if keep is None else keep
    overlaps = Overlaps.of(scenes) if overlaps is None else overlaps
    ranked = np.ones_like(keep) if rank_all else keep
    rows = np.flatnonzero(ranked)
    group = candidates.owner * len(scenes.classes) + candidates.rows.label
    spared = truth.rows.crowd | truth.rows.difficult
    correct, ignored = _match(
        rows[np.lexsort((-score[rows], group[rows]))],
        group,
        keep,
        overlaps.offsets,
        overlaps.annotation,
        overlaps.iou,
        spared,
        truth.rows.crowd,
        len(score) if most is None else most,
    )
    # Where a class is not annotated in full, a detection that matches nothing may still be right.
    ignored[scenes.unchecked] |= ~correct[scenes.unchecked] & ((2 << KEPT_BIT) - 1)
    outcomes = Ragged(Outcomes(candidates.rows.label, score, correct, ignored), candidates.offsets)
    images = scenes.images
    padded: Any = np.strings.zfill(images.id, np.where(images.numeric_id, 40, 0))
    return Matches(
        scenes.classes,
        padded,
        images.name,
        images.unit,
        Ragged(truth.rows.label, truth.offsets).where(~spared),
        outcomes if len(rows) == len(score) else outcomes.where(ranked),
    )


def match_labelling(
    scenes: Scenes, labelling: Labelling, rank_all: bool = True, most: int | None = COCO_MOST
) -> Matches:
    """`match` for a model's whole answer, with the classes that it proposed and the boxes that it moved."""
    return match(*as_labelled(scenes, labelling), rank_all=rank_all, most=most)


def has_bit(outcome: Ints, bit: int) -> Bools:
    marked: Bools = outcome & (1 << bit) != 0
    return marked


_Shapes = tuple[Floats, Ints, Ints, Ints]


@kernel()
def _overlaps(
    by_key: Ints,
    start: Ints,
    stop: Ints,
    detection: Ints,
    found: _Shapes,
    truth: _Shapes,
    crowd: Bools,
    least_iou: float,
) -> tuple[Ints, Ints, Floats]:
    boxes, runs, first_run, pixels = found
    true_boxes, true_runs, true_first_run, true_pixels = truth
    offsets = np.zeros(len(start) + 1, np.int64)
    annotations = [0][:0]
    ious = [0.0][:0]
    for candidate in range(len(start)):
        one = detection[candidate]
        for place in range(start[candidate], stop[candidate]):
            other = by_key[place]
            shared = box_intersection(boxes, one, true_boxes, other)
            area, true_area = box_area(boxes, one), box_area(true_boxes, other)
            if shared > 0 and pixels[one] and true_pixels[other]:
                mask = runs[first_run[one] : first_run[one + 1]]
                shared = mask_intersection(mask, true_runs[true_first_run[other] : true_first_run[other + 1]])
                area, true_area = pixels[one], true_pixels[other]
            iou = iou_of_areas(shared, area, true_area, crowd[other])
            if iou >= least_iou:
                annotations.append(other)
                ious.append(iou)
        offsets[candidate + 1] = len(ious)
    return offsets, np.array(annotations), np.array(ious)


@kernel()
def _match(
    order: Ints,
    group: Ints,
    keep: Bools,
    offsets: Ints,
    annotation: Ints,
    iou: Floats,
    spared: Bools,
    crowd: Bools,
    most: int,
) -> tuple[Ints, Ints]:
    """`order` lists the candidates by group (image and class), best first."""
    correct = np.zeros(len(keep), np.uint16)
    ignored = np.zeros(len(keep), np.uint16)
    taken = np.zeros(len(spared), np.uint16)
    rank = 0
    for place in range(len(order)):
        candidate = order[place]
        rank = rank + 1 if place and group[order[place - 1]] == group[candidate] else 0
        if rank >= most:
            ignored[candidate] |= _COCO_BITS
        if not keep[candidate]:
            ignored[candidate] |= 1 << KEPT_BIT
        if offsets[candidate] == offsets[candidate + 1]:
            continue
        for level in range(KEPT_BIT + 1):
            bit = 1 << level
            if ignored[candidate] & bit:
                continue
            least = COCO_IOUS[level] if level < VOC_BIT else 0.5
            best, best_iou, excused = -1, least, False
            for pair in range(offsets[candidate], offsets[candidate + 1]):
                other = annotation[pair]
                if level == VOC_BIT:
                    # VOC takes the closest object, even if it is difficult or already found.
                    if crowd[other]:
                        excused = True
                    elif best < 0 or iou[pair] > best_iou:
                        best, best_iou = other, iou[pair]
                elif spared[other]:
                    excused = excused or iou[pair] >= least
                elif not taken[other] & bit and iou[pair] >= best_iou:
                    best, best_iou = other, iou[pair]
            if best >= 0 and not spared[best] and not taken[best] & bit:
                taken[best] |= bit
                correct[candidate] |= bit
            elif excused or (best >= 0 and spared[best]):
                ignored[candidate] |= bit
    return correct, ignored
