"""Evidence from the boxes that overlap a candidate: duplicates of its class, and rivals of other classes."""

import numpy as np

from ctxdask.arrays import Floats, Ints, kernel
from ctxdask.correction.features.evidence import Evidence, Inputs, Records, names_of, record
from ctxdask.correction.shapes import (
    BOTTOM,
    LEFT,
    PIXELS,
    RIGHT,
    TOP,
    Objects,
    mask_shares,
)
from ctxdask.geometry import box_shares, iou_of

SAME_BOX = 0.999
"""From this IoU on, two classes are readings of one box, as DETR and YOLO write them."""
_LEAST_VOTING_IOU = 0.3

_GROUPS = ("higher_same_class_", "lower_same_class_", "higher_other_class_", "lower_other_class_")
_GROUP = record(*(f"mass_iou_{level}" for level in range(0, 101, 25)), "iou", "strongest", "inside", "covers")
"""Square roots, over the boxes of one of `_GROUPS`. Mass is confidence, spread over five levels of IoU."""
_IOU, _STRONGEST, _INSIDE, _COVERS = range(5, 9)
_READINGS = record("readings_mass", "best_reading", "readings_share", "background_log_probability")
_VOTES = record("left", "top", "right", "bottom", "weight", "iou", "count")
_CONSENSUS = record("vote_shift", "vote_growth", "vote_iou", "vote_share", "voters")


def _compute(inputs: Inputs) -> list[Records]:
    count = len(inputs.confidence)
    groups, readings = np.zeros((count, len(_GROUPS), len(names_of(_GROUP)))), np.zeros(count, _READINGS)
    votes, consensus = np.zeros((count, 2), _VOTES), np.empty((count, 2), _CONSENSUS)
    _sum_overlaps(inputs.objects, inputs.confidence, groups, readings, votes)
    _summarise(inputs.objects.shape, inputs.confidence, readings, votes, consensus)
    return [np.sqrt(groups), readings, consensus]


@kernel(forceinline=True)
def same_box(shape: Floats, one: int, other: int) -> bool:
    """Most rows of a crowded image are further classes of the box before them, and keep its list."""
    same = True
    for edge in (LEFT, TOP, RIGHT, BOTTOM):
        same &= shape[one, edge] == shape[other, edge]
    return same


@kernel(forceinline=True)
def list_touching(shape: Floats, one: int, first: int, last: int, touching: Ints) -> int:
    """With `one` itself. Without a branch: which boxes touch is too erratic to predict."""
    count = 0
    for other in range(first, last):
        touching[count] = other
        width = min(shape[one, RIGHT], shape[other, RIGHT]) - max(shape[one, LEFT], shape[other, LEFT])
        height = min(shape[one, BOTTOM], shape[other, BOTTOM]) - max(shape[one, TOP], shape[other, TOP])
        count += (width > 0) & (height > 0)
    return count


@kernel()
def _sum_overlaps(
    objects: Objects, confidence: Floats, groups: Floats, readings: Records, votes: Records
) -> None:
    shape, label = objects.shape, objects.label
    for image in range(len(objects.offsets) - 1):
        first, last = objects.offsets[image], objects.offsets[image + 1]
        touching, count = np.empty(last - first, np.int64), 0
        for one in range(first, last):
            own, reading = confidence[one], readings[one]
            if one == first or not same_box(shape, one, one - 1):
                count = list_touching(shape, one, first, last, touching)
            for place in range(count):
                other = touching[place]
                if other == one:
                    continue
                inside, covered = box_shares(shape, one, other)
                iou = box_iou = iou_of(inside, covered)
                if shape[one, PIXELS] and shape[other, PIXELS]:
                    inside, covered = mask_shares(objects, one, other)
                    iou = iou_of(inside, covered)
                weight, rival = confidence[other], int(label[other] != label[one])
                if rival and iou > SAME_BOX:
                    reading["readings_mass"] += weight
                    reading["best_reading"] = max(reading["best_reading"], weight)
                    continue
                group = 2 * rival + ((weight < own) | ((weight == own) & (other > one)))
                level = min(int(iou * 4), 3)
                groups[one, group, level] += weight * abs(level + 1 - iou * 4)
                groups[one, group, level + 1] += weight * (iou * 4 - level)
                groups[one, group, _IOU] = max(groups[one, group, _IOU], iou)
                groups[one, group, _STRONGEST] = max(groups[one, group, _STRONGEST], weight * iou)
                groups[one, group, _INSIDE] = max(groups[one, group, _INSIDE], weight * inside * inside)
                groups[one, group, _COVERS] += weight * covered * covered * covered
                if box_iou > _LEAST_VOTING_IOU:
                    _vote(shape, one, other, weight * box_iou * box_iou, box_iou, votes[one, rival])


@kernel(forceinline=True)
def _vote(shape: Floats, one: int, other: int, weight: float, iou: float, votes: Records) -> None:
    votes["weight"] += weight
    votes["iou"] += weight * iou
    votes["count"] += 1
    votes["left"] += weight * (shape[other, LEFT] - shape[one, LEFT])
    votes["top"] += weight * (shape[other, TOP] - shape[one, TOP])
    votes["right"] += weight * (shape[other, RIGHT] - shape[one, RIGHT])
    votes["bottom"] += weight * (shape[other, BOTTOM] - shape[one, BOTTOM])


@kernel()
def _summarise(shape: Floats, confidence: Floats, readings: Records, votes: Records, out: Records) -> None:
    for one in range(len(shape)):
        own, reading, mass = confidence[one], readings[one], readings[one]["readings_mass"]
        reading["readings_mass"], reading["best_reading"] = np.sqrt(mass), np.sqrt(reading["best_reading"])
        reading["readings_share"] = own / (own + mass + 1e-9)
        reading["background_log_probability"] = np.log(abs(1 - own - mass) + 1e-3)
        width, height = (
            shape[one, RIGHT] - shape[one, LEFT] + 1e-6,
            shape[one, BOTTOM] - shape[one, TOP] + 1e-6,
        )
        for rival in range(2):
            vote, row = votes[one, rival], out[one, rival]
            left, right = vote["left"] / width, vote["right"] / width
            top, bottom = vote["top"] / height, vote["bottom"] / height
            total = vote["weight"] + 0.1 * own + 1e-9
            row["vote_shift"] = np.sqrt((abs(left) + abs(right) + abs(top) + abs(bottom)) / total)
            row["vote_growth"] = (right - left + bottom - top) / total
            row["vote_iou"], row["voters"] = vote["iou"] / total, np.sqrt(vote["count"])
            row["vote_share"] = vote["weight"] / (vote["weight"] + own + 1e-9)


DUPLICATES = Evidence(
    "duplicates",
    names_of(_GROUP, _GROUPS) + names_of(_READINGS) + names_of(_CONSENSUS, ("same_class_", "other_class_")),
    _compute,
    {"same_box_iou": SAME_BOX, "least_voting_iou": _LEAST_VOTING_IOU},
)
