"""The candidates of an image that the others are judged against."""

import numpy as np

from ctxdask.arrays import Floats, Ints, kernel
from ctxdask.correction.shapes import Objects
from ctxdask.geometry import box_shares, iou_of

MOST, MOST_OF_A_CLASS, LEAST_CONFIDENCE, SAME_PLACE = 16, 4, 0.03, 0.5
CONSTANTS = {
    "neighbours": MOST,
    "neighbours_of_a_class": MOST_OF_A_CLASS,
    "least_confidence": LEAST_CONFIDENCE,
    "same_place_iou": SAME_PLACE,
}


@kernel()
def choose_neighbours(objects: Objects, confidence: Floats) -> Ints:
    """For each image, its most confident candidates, best first and without duplicates, padded with -1."""
    label, chosen = objects.label, np.full((len(objects.offsets) - 1, MOST), -1)
    left = confidence.copy()
    for image in range(len(chosen)):
        first, last = objects.offsets[image], objects.offsets[image + 1]
        for count in range(MOST):
            best, most = -1, LEAST_CONFIDENCE
            for other in range(first, last):
                if left[other] > most:
                    best, most = other, left[other]
            if best < 0:
                break
            chosen[image, count], left[best], alike = best, 0, 0
            for place in range(count + 1):
                alike += label[chosen[image, place]] == label[best]
            for other in range(first, last):
                if label[other] == label[best] and (
                    alike == MOST_OF_A_CLASS or iou_of(*box_shares(objects.shape, best, other)) > SAME_PLACE
                ):
                    left[other] = 0
    return chosen
