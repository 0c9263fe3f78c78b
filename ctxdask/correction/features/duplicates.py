"""Evidence from the boxes that lie on top of a candidate: duplicates of its class, and rivals of others."""

import numpy as np

from ctxdask.arrays import Floats, kernel
from ctxdask.correction.shapes import (
    BOTTOM,
    LEFT,
    PIXELS,
    RIGHT,
    TOP,
    Objects,
    box_shares,
    iou_of,
    mask_shares,
)

SAME_BOX = 0.999
"""From this IoU on, two classes are twins: readings of one box, as DETR and YOLO write them."""

# The others fall in four groups: the same class scored higher and lower, then rivals scored higher and lower.
# Each group has its confidence spread over five levels of IoU, then these.
CLOSEST, _STRONGEST, HOLDING, _HELD, _PARTS = 5, 6, 7, 8, 9
_TWINS = 4 * _PARTS
_CONSENSUS = _TWINS + 4
DUPLICATE_WIDTH = _CONSENSUS + 10
# A consensus has the weighted offsets of the four edges, then these.
_VOTES, _AGREEMENT, _COUNT = 4, 5, 6


@kernel()
def duplicate_features(objects: Objects, confidence: Floats) -> Floats:
    shape, label = objects.shape, objects.label
    features = np.empty((len(label), DUPLICATE_WIDTH), np.float32)
    groups, consensus = np.empty((4, _PARTS)), np.empty((2, 7))
    for image in range(len(objects.offsets) - 1):
        first, last = objects.offsets[image], objects.offsets[image + 1]
        touching = np.empty(last - first, np.int64)
        for one in range(first, last):
            # Without a branch: which boxes touch is too erratic to predict.
            count = 0
            for other in range(first, last):
                touching[count] = other
                width = min(shape[one, RIGHT], shape[other, RIGHT]) - max(
                    shape[one, LEFT], shape[other, LEFT]
                )
                height = min(shape[one, BOTTOM], shape[other, BOTTOM]) - max(
                    shape[one, TOP], shape[other, TOP]
                )
                count += (width > 0) & (height > 0) & (other != one)
            groups.fill(0)
            consensus.fill(0)
            own, twins, best_twin = confidence[one], 0.0, 0.0
            for place in range(count):
                other = touching[place]
                inside, covered = box_shares(shape, one, other)
                iou = box_iou = iou_of(inside, covered)
                if shape[one, PIXELS] and shape[other, PIXELS]:
                    inside, covered = mask_shares(objects, one, other)
                    iou = iou_of(inside, covered)
                weight, rival = confidence[other], int(label[other] != label[one])
                if rival and iou > SAME_BOX:
                    twins, best_twin = twins + weight, max(best_twin, weight)
                    continue
                group = 2 * rival + ((weight < own) | ((weight == own) & (other > one)))
                level = min(int(iou * 4), 3)
                groups[group, level] += weight * abs(level + 1 - iou * 4)
                groups[group, level + 1] += weight * (iou * 4 - level)
                groups[group, CLOSEST] = max(groups[group, CLOSEST], iou)
                groups[group, _STRONGEST] = max(groups[group, _STRONGEST], weight * iou)
                groups[group, HOLDING] = max(groups[group, HOLDING], weight * inside * inside)
                groups[group, _HELD] += weight * covered * covered * covered
                if box_iou > 0.3:
                    vote = weight * box_iou * box_iou
                    consensus[rival, _VOTES] += vote
                    consensus[rival, _AGREEMENT] += vote * box_iou
                    consensus[rival, _COUNT] += 1
                    for edge in range(4):
                        consensus[rival, edge] += vote * (shape[other, edge] - shape[one, edge])
            for group in range(4):
                for part in range(_PARTS):
                    features[one, group * _PARTS + part] = np.sqrt(groups[group, part])
            features[one, _TWINS] = np.sqrt(twins)
            features[one, _TWINS + 1] = np.sqrt(best_twin)
            features[one, _TWINS + 2] = own / (own + twins + 1e-9)
            features[one, _TWINS + 3] = np.log(abs(1 - own - twins) + 1e-3)
            width = shape[one, RIGHT] - shape[one, LEFT] + 1e-6
            height = shape[one, BOTTOM] - shape[one, TOP] + 1e-6
            for rival in range(2):
                # How far the others would move this box, and whether they would enlarge it.
                left, right = consensus[rival, LEFT] / width, consensus[rival, RIGHT] / width
                top, bottom = consensus[rival, TOP] / height, consensus[rival, BOTTOM] / height
                votes, column = consensus[rival, _VOTES], _CONSENSUS + 5 * rival
                total = votes + 0.1 * own + 1e-9
                features[one, column] = np.sqrt((abs(left) + abs(right) + abs(top) + abs(bottom)) / total)
                features[one, column + 1] = (right - left + bottom - top) / total
                features[one, column + 2] = consensus[rival, _AGREEMENT] / total
                features[one, column + 3] = votes / (votes + own + 1e-9)
                features[one, column + 4] = np.sqrt(consensus[rival, _COUNT])
    return features
