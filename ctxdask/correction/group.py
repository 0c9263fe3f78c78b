"""The step `group`: candidates that are readings of one object become one object."""

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints, kernel
from ctxdask.geometry import box_iou

SAME_OBJECT = 0.6
"""The IoU above which two boxes are taken for one object."""


@kernel()
def find_leaders(
    offsets: Ints, boxes: Floats, label: Ints, score: Floats, joinable: Bools, least_iou: float
) -> Ints:
    """For each candidate, the best-scored candidate of its object, by greedy clustering within each image.

    Args:
        offsets: Where each image's candidates start.
        boxes: Rows that start with left, top, right and bottom.
        joinable: By class and class, whether two such candidates can be one object.
        least_iou: A candidate joins the first leader that it overlaps by more than this.
    """
    leader = np.full(len(score), -1)
    for image in range(len(offsets) - 1):
        order = offsets[image] + np.argsort(-score[offsets[image] : offsets[image + 1]], kind="mergesort")
        for place, one in enumerate(order):
            if leader[one] < 0:
                leader[one] = one
                for other in order[place + 1 :]:
                    free = leader[other] < 0 and joinable[label[one], label[other]]
                    if free and box_iou(boxes, one, boxes, other) > least_iou:
                        leader[other] = one
    return leader
