"""The step `group`: candidates that are readings of one object become one object."""

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints, kernel
from ctxdask.geometry import box_iou

SAME_OBJECT = 0.6
"""The IoU above which two boxes are taken for one object."""


@kernel()
def find_leaders(
    offsets: Ints,
    boxes: Floats,
    label: Ints,
    score: Floats,
    joinable: Bools,
    least_iou: float,
    detector: Ints | None = None,
) -> Ints:
    """For each candidate, the best-scored candidate of its object, by greedy clustering within each image.

    Args:
        offsets: Where each image's candidates start.
        boxes: Rows that start with left, top, right and bottom.
        joinable: By class and class, whether two such candidates can be one object.
        least_iou: A candidate joins the first leader that it overlaps by more than this.
        detector: Each candidate's, if an object is to take no more than one candidate from each.
    """
    leader = np.full(len(score), -1)
    if detector is not None:
        last_joined = np.full(detector.max() + 1 if len(score) else 0, -1)
    for image in range(len(offsets) - 1):
        order = offsets[image] + np.argsort(-score[offsets[image] : offsets[image + 1]], kind="mergesort")
        for place, one in enumerate(order):
            if leader[one] < 0:
                for other in order[place:]:
                    free = leader[other] < 0 and joinable[label[one], label[other]]
                    if other == one or (free and box_iou(boxes, one, boxes, other) > least_iou):
                        if detector is not None:
                            if last_joined[detector[other]] == one:
                                continue
                            last_joined[detector[other]] = one
                        leader[other] = one
    return leader
