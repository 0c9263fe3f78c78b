"""What the model knows about a candidate: its shape, the boxes on top of it, and its confident neighbours."""

from __future__ import annotations

import numpy as np

from ctxdask.arrays import Floats, Ints, kernel
from ctxdask.context.learned.geometry import (
    BOTTOM,
    FILL,
    HORIZONTALITY,
    LEFT,
    LOG_HEIGHT,
    LOG_WIDTH,
    PIXELS,
    RIGHT,
    TOP,
    Objects,
    box_shares,
    iou_of,
    mask_shares,
    pair_bins,
    prior_bins,
)
from ctxdask.context.learned.tables import PAIR_STEP, ContextTables

PRIORS, DUPLICATES, CO_OCCURRENCE, SPATIAL, WIDTH = 0, 20, 68, 80, 96
GROUPS = {
    "priors": slice(PRIORS, DUPLICATES),
    "duplicates": slice(DUPLICATES, CO_OCCURRENCE),
    "co-occurrence": slice(CO_OCCURRENCE, SPATIAL),
    "spatial": slice(SPATIAL, WIDTH),
}

_MOST_NEIGHBOURS, _MOST_OF_A_CLASS, _LEAST_CONFIDENCE = 16, 4, 0.03


def describe(objects: Objects, confidence: Floats, scene: Ints, tables: ContextTables) -> Floats:
    """A row for each candidate. `scene` is each image's row of `tables.scene_ratio`."""
    features = np.zeros((len(confidence), WIDTH), np.float32)
    _priors(objects, tables.priors, tables.background, tables.frequency, features)
    _overlaps(objects, confidence, features)
    _neighbours(
        objects,
        confidence,
        scene,
        tables.scene_ratio,
        tables.frequency,
        tables.together,
        tables.pair_row,
        tables.pairs,
        features,
    )
    return features


@kernel()
def _priors(
    objects: Objects, priors: Floats, background: Floats, frequency: Floats, features: Floats
) -> None:
    shape = objects.shape
    for one in range(len(shape)):
        label = objects.label[one]
        cells = prior_bins(shape, one)
        for grid in range(5):
            if cells[grid] >= 0:
                features[one, grid] = priors[label, cells[grid]]
        features[one, 5] = background[cells[0]]
        features[one, 6] = np.log(frequency[label])
        features[one, 7] = shape[one, LOG_WIDTH]
        features[one, 8] = shape[one, LOG_HEIGHT]
        features[one, 9] = shape[one, LOG_WIDTH] - shape[one, LOG_HEIGHT]
        features[one, 10] = shape[one, TOP]
        features[one, 11] = shape[one, BOTTOM]
        features[one, 12] = abs(shape[one, LEFT] + shape[one, RIGHT] - 1)
        side = min(shape[one, LEFT], 1 - shape[one, RIGHT])
        features[one, 13] = 1 / (1 + 50 * max(side, 0.0))
        features[one, 14] = 1 / (1 + 50 * max(shape[one, TOP], 0.0))
        features[one, 15] = 1 / (1 + 50 * max(1 - shape[one, BOTTOM], 0.0))
        features[one, 16] = shape[one, FILL]
        features[one, 17] = shape[one, HORIZONTALITY]
        features[one, 18] = shape[one, RIGHT] - shape[one, LEFT]
        features[one, 19] = shape[one, BOTTOM] - shape[one, TOP]


@kernel()
def _overlaps(objects: Objects, confidence: Floats, features: Floats) -> None:
    shape, label = objects.shape, objects.label
    sums = np.zeros((4, 12))
    consensus = np.zeros((2, 6))
    for image in range(len(objects.offsets) - 1):
        first, last = objects.offsets[image], objects.offsets[image + 1]
        for one in range(first, last):
            sums[:] = 0
            consensus[:] = 0
            own = confidence[one]
            twins = 0.0
            best_twin = 0.0
            for other in range(first, last):
                inside, covered = box_shares(shape, one, other)
                if inside == 0 or other == one:
                    continue
                box_iou = iou_of(inside, covered)
                if shape[one, PIXELS] and shape[other, PIXELS]:
                    inside, covered = mask_shares(objects, one, other)
                iou = iou_of(inside, covered)
                weight = confidence[other]
                rival = int(label[other] != label[one])
                if rival and iou > 0.999:
                    twins += weight
                    best_twin = max(best_twin, weight)
                    continue
                kind = 2 * rival + (weight < own or (weight == own and other > one))
                position = iou * 4
                level = min(int(position), 3)
                sums[kind, level] += weight * (level + 1 - position)
                sums[kind, level + 1] += weight * (position - level)
                sums[kind, 5] = max(sums[kind, 5], iou)
                sums[kind, 6] = max(sums[kind, 6], weight * iou)
                sums[kind, 7] = max(sums[kind, 7], weight * inside * inside)
                sums[kind, 8] += weight * covered * covered * covered
                if box_iou > 0.3:
                    vote = weight * box_iou * box_iou
                    consensus[rival, 4] += vote
                    consensus[rival, 5] += vote * box_iou
                    for edge in range(4):
                        consensus[rival, edge] += vote * (shape[other, edge] - shape[one, edge])
            column = DUPLICATES
            for kind in range(4):
                for part in range(9):
                    features[one, column] = np.sqrt(sums[kind, part])
                    column += 1
            features[one, column] = np.sqrt(twins)
            features[one, column + 1] = np.sqrt(best_twin)
            features[one, column + 2] = own / (own + twins + 1e-9)
            features[one, column + 3] = np.log(abs(1 - own - twins) + 1e-3)
            column += 4
            width = shape[one, RIGHT] - shape[one, LEFT] + 1e-6
            height = shape[one, BOTTOM] - shape[one, TOP] + 1e-6
            for rival in range(2):
                total = consensus[rival, 4] + 0.1 * own + 1e-9
                across = (abs(consensus[rival, LEFT]) + abs(consensus[rival, RIGHT])) / width
                down = (abs(consensus[rival, TOP]) + abs(consensus[rival, BOTTOM])) / height
                growth = (consensus[rival, RIGHT] - consensus[rival, LEFT]) / width + (
                    consensus[rival, BOTTOM] - consensus[rival, TOP]
                ) / height
                features[one, column] = np.sqrt((across + down) / total)
                features[one, column + 1] = growth / total
                features[one, column + 2] = consensus[rival, 5] / total
                features[one, column + 3] = consensus[rival, 4] / (consensus[rival, 4] + own + 1e-9)
                column += 4


@kernel()
def _choose_neighbours(objects: Objects, confidence: Floats, first: int, last: int, chosen: Ints) -> int:
    """Fill `chosen` with an image's most confident candidates, best first and without duplicates."""
    waiting = confidence[first:last].copy()
    count = 0
    while count < len(chosen):
        best, most = -1, _LEAST_CONFIDENCE
        for place in range(last - first):
            if waiting[place] > most:
                best, most = first + place, waiting[place]
        if best < 0:
            break
        chosen[count] = best
        count += 1
        alike = 0
        for place in range(count):
            alike += objects.label[chosen[place]] == objects.label[best]
        for other in range(first, last):
            if objects.label[other] == objects.label[best]:
                inside, covered = box_shares(objects.shape, best, other)
                if other == best or alike == _MOST_OF_A_CLASS or iou_of(inside, covered) > 0.5:
                    waiting[other - first] = 0
    return count


@kernel()
def _neighbours(
    objects: Objects,
    confidence: Floats,
    scene: Ints,
    scene_ratio: Floats,
    frequency: Floats,
    together: Floats,
    pair_row: Ints,
    pairs: Ints,
    features: Floats,
) -> None:
    shape, labels = objects.shape, objects.label
    chosen = np.empty(_MOST_NEIGHBOURS, np.int64)
    met = np.full(len(frequency), -1)
    mass = np.zeros(len(frequency))
    sums = np.zeros((2, 7))
    for image in range(len(scene)):
        first, last = objects.offsets[image], objects.offsets[image + 1]
        count = _choose_neighbours(objects, confidence, first, last, chosen)
        total = 0.0
        for one in range(first, last):
            mass[labels[one]] = 0
        for one in range(first, last):
            mass[labels[one]] += confidence[one]
            total += confidence[one]
        for one in range(first, last):
            label = labels[one]
            sums[:] = 0
            lift = company = friend = foe = kin = 0.0
            presence = 0.0
            for place in range(count):
                other = chosen[place]
                inside, covered = box_shares(shape, one, other)
                iou = iou_of(inside, covered)
                reference, weight = labels[other], confidence[other]
                same = int(reference == label)
                if other == one:
                    continue
                cells = pair_bins(shape, one, other)
                row = pair_row[label, reference]
                if not same:
                    features[one, SPATIAL + 14] += weight * iou * pairs[row, cells[3]] * PAIR_STEP
                    features[one, SPATIAL + 15] += weight * iou * together[0, label, reference]
                if iou > 0.5:
                    continue
                if same:
                    kin = max(kin, weight)
                elif met[reference] != one:
                    met[reference] = one
                    ratio = together[0, label, reference]
                    lift += weight * ratio
                    company += weight
                    friend, foe = max(friend, weight * ratio), min(foe, weight * ratio)
                    presence += weight * together[1, label, reference]
                fit = 0.0
                for grid in range(4):
                    ratio = pairs[row, cells[grid]] * PAIR_STEP
                    sums[same, grid] += weight * ratio
                    fit += ratio
                sums[same, 4] += weight
                sums[same, 5] = max(sums[same, 5], weight * fit)
                sums[same, 6] = min(sums[same, 6], weight * fit)
            usual = frequency[label]
            for reference in range(len(frequency)):
                presence -= frequency[reference] * together[1, label, reference]
            column = CO_OCCURRENCE
            features[one, column] = lift / (company + 0.5)
            features[one, column + 1] = friend
            features[one, column + 2] = foe
            features[one, column + 3] = np.log(max(1 + presence / usual, 0.0) + 0.1)
            features[one, column + 4] = np.sqrt(company)
            features[one, column + 5] = np.sqrt(kin)
            features[one, column + 6] = np.log(mass[label] + 1e-4)
            features[one, column + 7] = mass[label] / (total + 1e-9)
            features[one, column + 8] = np.log(total + 1e-2)
            features[one, column + 9] = np.log(last - first)
            features[one, column + 10] = together[0, label, label]
            features[one, column + 11] = scene_ratio[scene[image], label]
            column = SPATIAL
            for same in range(2):
                for part in range(7):
                    features[one, column] = sums[same, part] / (sums[same, 4] + 0.5 if part < 5 else 1.0)
                    column += 1
