"""Evidence from the rest of the image: which classes are there, and where they lie."""

import numpy as np

from ctxdask.arrays import Floats, Ints, kernel
from ctxdask.correction.shapes import LOG_HEIGHT, LOG_WIDTH, Objects, box_shares, iou_of, pair_bins
from ctxdask.correction.tables import LIFT, PAIR_STEP, REGRESSION

COMPANY_WIDTH, SPATIAL_WIDTH = 15, 17
MEAN_LIFT, CLASS_SHARE = 0, 7
PAIR_FITS = [0, 1, 2, 3, 7, 8, 9, 10]
"""The spatial columns that hold mean log ratios."""

_MOST_NEIGHBOURS, _MOST_OF_A_CLASS, _LEAST_CONFIDENCE = 16, 4, 0.03
_SAME_PLACE = 0.5

# Spatial sums are kept apart for other classes and for the same one: one for each pair grid, then these.
_WEIGHT, _BEST, _WORST, _PARTS = 4, 5, 6, 7


@kernel()
def _choose_neighbours(objects: Objects, confidence: Floats, first: int, last: int, chosen: Ints) -> int:
    """Fill `chosen` with an image's most confident candidates, best first and without duplicates."""
    passed = np.zeros(last - first, np.bool_)
    for count in range(len(chosen)):
        best, most = -1, _LEAST_CONFIDENCE
        for other in range(first, last):
            if confidence[other] > most and not passed[other - first]:
                best, most = other, confidence[other]
        if best < 0:
            return count
        chosen[count] = best
        alike = 1
        for place in range(count):
            alike += objects.label[chosen[place]] == objects.label[best]
        for other in range(first, last):
            if objects.label[other] == objects.label[best]:
                inside, covered = box_shares(objects.shape, best, other)
                if other == best or alike == _MOST_OF_A_CLASS or iou_of(inside, covered) > _SAME_PLACE:
                    passed[other - first] = True
    return len(chosen)


@kernel()
def neighbour_features(
    objects: Objects,
    confidence: Floats,
    log_odds: Floats,
    scene: Ints,
    scene_ratio: Floats,
    frequency: Floats,
    together: Floats,
    pair_row: Ints,
    pairs: Ints,
) -> tuple[Floats, Floats]:
    """Co-occurrence and spatial features. `scene` is each image's row of `scene_ratio`."""
    shape, labels = objects.shape, objects.label
    company = np.empty((len(labels), COMPANY_WIDTH), np.float32)
    spatial = np.empty((len(labels), SPATIAL_WIDTH), np.float32)
    chosen = np.empty(_MOST_NEIGHBOURS, np.int64)
    met_by = np.zeros(len(frequency), np.int64)
    sums = np.empty((2, _PARTS))
    for image in range(len(scene)):
        first, last = objects.offsets[image], objects.offsets[image + 1]
        count = _choose_neighbours(objects, confidence, first, last, chosen)
        for one in range(first, last):
            label = labels[one]
            total = mass = 0.0
            rank = 0
            best_kin = best_stranger = -8.0
            for other in range(first, last):
                total += confidence[other]
                if labels[other] != label:
                    best_stranger = max(best_stranger, log_odds[other])
                elif other != one:
                    best_kin = max(best_kin, log_odds[other])
                    mass += confidence[other]
                    rank += log_odds[other] > log_odds[one]
            mass += confidence[one]

            sums.fill(0)
            lift = classes = friend = foe = kin = likeness = shared_fit = shared_lift = 0.0
            presence = float(together[REGRESSION, label, label])
            for place in range(count):
                other = chosen[place]
                if other == one:
                    continue
                inside, covered = box_shares(shape, one, other)
                iou, reference, weight = iou_of(inside, covered), labels[other], confidence[other]
                same, cells = int(reference == label), pair_bins(shape, one, other)
                row, ratio = pair_row[label, reference], together[LIFT, label, reference]
                if not same:
                    shared_fit += weight * iou * pairs[row, cells[3]] * PAIR_STEP
                    shared_lift += weight * iou * ratio
                if iou > _SAME_PLACE:
                    continue
                if same:
                    kin = max(kin, weight)
                    wider = shape[one, LOG_WIDTH] - shape[other, LOG_WIDTH]
                    taller = shape[one, LOG_HEIGHT] - shape[other, LOG_HEIGHT]
                    likeness += weight / (1 + 4 * (wider * wider + taller * taller))
                elif met_by[reference] != one + 1:
                    # A class speaks once, through its most confident member.
                    met_by[reference] = one + 1
                    lift, classes = lift + weight * ratio, classes + weight
                    friend, foe = max(friend, weight * ratio), min(foe, weight * ratio)
                    presence += weight * together[REGRESSION, label, reference]
                fit = 0.0
                for grid in range(len(cells)):
                    term = weight * pairs[row, cells[grid]] * PAIR_STEP
                    sums[same, grid] += term
                    fit += term
                sums[same, _WEIGHT] += weight
                sums[same, _BEST], sums[same, _WORST] = (
                    max(sums[same, _BEST], fit),
                    min(sums[same, _WORST], fit),
                )

            company[one, MEAN_LIFT] = lift / (classes + 0.5)
            company[one, 1] = friend
            company[one, 2] = foe
            company[one, 3] = np.log(max(1 + presence / frequency[label], 0.0) + 0.1)
            company[one, 4] = np.sqrt(classes)
            company[one, 5] = np.sqrt(kin)
            company[one, 6] = np.log(mass + 1e-4)
            company[one, CLASS_SHARE] = mass / (total + 1e-9)
            company[one, 8] = np.log(total + 1e-2)
            company[one, 9] = np.log(last - first)
            company[one, 10] = together[LIFT, label, label]
            company[one, 11] = scene_ratio[scene[image], label]
            company[one, 12] = best_kin
            company[one, 13] = best_stranger
            company[one, 14] = np.log(1.0 + rank)
            for same in range(2):
                for part in range(_PARTS):
                    divisor = sums[same, _WEIGHT] + 0.5 if part <= _WEIGHT else 1.0
                    spatial[one, same * _PARTS + part] = sums[same, part] / divisor
            spatial[one, 14] = shared_fit
            spatial[one, 15] = shared_lift
            spatial[one, 16] = likeness / (sums[1, _WEIGHT] + 0.1)
    return company, spatial
