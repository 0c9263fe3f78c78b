"""Fitting the step `refine`, on the offsets from detections to the annotations that they lie on."""

from __future__ import annotations

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints
from ctxdask.correction.check import LEAST_SIGNIFICANCE
from ctxdask.correction.refine import REFINING_EVIDENCE, UNIT, Refiner, boxes_and_frames, move
from ctxdask.evaluation.matching import Overlaps
from ctxdask.learning.losses import huber
from ctxdask.learning.network import train
from ctxdask.learning.stacking import significance, stack
from ctxdask.learning.threads import side_by_side
from ctxdask.learning.trees import Binned, Trees, boost
from ctxdask.scenes import Scenes
from ctxdask.splits import group_numbers

EDGE_LOSS = huber(0.25)
"""Nearly the absolute error, to which a box's loss of IoU is proportional."""
_LEAST_IOU = 0.4
_MOST_ROWS, _LEAST_ROWS = 20_000, 20
_MOST_TREES, _EPOCHS = 130, 20
_SPLIT_ROWS = 4000
"""The held-out members choose their splits on this many rows, which is quicker and nearly as good."""


def fit_refiner(
    scenes: Scenes, features: Floats, confidence: Floats, movable: Bools, fold: Ints
) -> tuple[Refiner, Floats] | None:
    """The refiner, and the boxes as members that never saw their fold move them. None if they go astray.

    All arrays have a row for each candidate.
    """
    rows, target, weight = _examples(scenes, confidence * movable)
    folds = np.bincount(fold[rows], minlength=fold.max() + 1)
    if len(rows) - folds.max() < _LEAST_ROWS:
        return None
    label, sample, bias = scenes.candidates.rows.label, features[rows], np.median(target, axis=0)
    start, zeros = np.tile(bias, (len(rows), 1)), np.zeros(len(rows))
    binned, count = Binned.of(sample), int(np.clip(len(rows) // 10, 20, _MOST_TREES))

    def fit(seen: Ints, seed: int, shares: Floats, subsample: float = 1.0) -> Refiner:
        examples = label[rows][seen], len(scenes.classes), start[seen], target[seen], weight[seen, None]

        def trees(edge: int) -> Trees:
            return boost(
                binned, seen, start[:, edge], target[:, edge], count, seed, EDGE_LOSS, weight, subsample
            )

        left, top, right, bottom = side_by_side(trees, range(4))
        network = train(sample[seen], *examples, seed, EDGE_LOSS, _EPOCHS)
        return Refiner(REFINING_EVIDENCE, bias, network, (left, top, right, bottom), shares)

    def without(held: int) -> Refiner:
        return fit(np.flatnonzero(fold[rows] != held), held, np.ones((4, 3)), min(_SPLIT_ROWS / len(rows), 1))

    offsets = np.zeros((len(label), 4, 3))
    for held, member in enumerate(side_by_side(without, range(len(folds)))):
        unseen = movable & (fold == held)
        offsets[unseen] = member.offsets(features[unseen], label[unseen])

    tried, group = offsets[rows], group_numbers(scenes.images)[scenes.candidates.owner[rows]].repeat(4)
    flat = tried.sum(axis=2).ravel(), zeros.repeat(4), target.ravel(), weight.repeat(4)
    if significance(*flat, EDGE_LOSS, group) < LEAST_SIGNIFICANCE:
        return None
    shares = np.array([stack(tried[:, edge], zeros, target[:, edge], weight, EDGE_LOSS) for edge in range(4)])
    # One fit on every fold answers four times as fast as the members would.
    refiner = fit(np.arange(len(rows)), 0, shares)
    return refiner, move(*boxes_and_frames(scenes), np.flatnonzero(movable), offsets[movable], shares)


def _examples(scenes: Scenes, confidence: Floats) -> tuple[Ints, Floats, Floats]:
    """A sample of the candidates that lie on an object, each with its offsets to that object and a weight."""
    truth, overlaps = scenes.annotations.rows, Overlaps.of(scenes, _LEAST_IOU)
    one = np.repeat(np.arange(len(confidence)), np.diff(overlaps.offsets))
    pairs = np.flatnonzero(~truth.crowd[overlaps.annotation] & (confidence[one] > 0))
    pairs = pairs[np.argsort(-overlaps.iou[pairs], kind="stable")]
    rows, closest = np.unique(one[pairs], return_index=True)
    other, best = overlaps.annotation[pairs[closest]], np.zeros(len(truth))
    # AP goes by an object's best-scored box, and most of all by the sure ones.
    np.maximum.at(best, other, confidence[rows])
    weight = (confidence[rows] / best[other]) ** 1.5 * np.sqrt(best[other])
    chance = np.minimum(4 * weight, 1)
    chance *= min(_MOST_ROWS / max(chance.sum(), 1), 1)
    drawn = np.random.default_rng(0).random(len(rows)) < chance
    boxes, weight = boxes_and_frames(scenes)[0][rows[drawn]], (weight / chance)[drawn]
    target = (truth.xyxy[other[drawn]] - boxes) / np.tile(boxes[:, 2:] - boxes[:, :2], 2) / UNIT
    weight *= len(weight) / max(weight.sum(), 1e-9)
    return rows[drawn], target.astype(np.float32), weight.astype(np.float32)
