"""What the trees know of a fused object: its own columns, and then those of each detector."""

from typing import Any

import numpy as np

from ctxdask.arrays import Floats, Ints, kernel
from ctxdask.correction.fusion.objects import Fused, Pool
from ctxdask.correction.fusion.vote import SHORTEST
from ctxdask.geometry import box_iou

_CLOSE, _RIVAL = 0.15, 0.5
"""The IoU above which a box of the same class counts, and one of another class."""
_ABSENT = -1e30
"""The score and log-odds of a detector that has no member."""


def _record(*names: str) -> np.dtype[Any]:
    """One float32 for each name, and one for each edge where the name ends in `_edges`."""
    return np.dtype([(name, np.float32, (4,) if name.endswith("_edges") else ()) for name in names])


_NEARBY = ("best_in_image", "best_overlapping", "higher_iou", "best_rival")
"""The class's best confidence anywhere. Then, of the boxes that are no members: the class's best confidence
times squared IoU; the greatest IoU with one surer than the leader; and another class's best confidence times
IoU."""
OBJECT = _record(
    *("rule_score", "leader_log_odds", "members", "mean_iou", "tight_confidence", *_NEARBY),
    *("label", "width", "height", "aspect", "place_edges", "rival_weight", "rival_edges"),
)
DETECTOR = _record(
    "log_odds", "raw_score", "iou", "member_edges", *_NEARBY, "support_weight", "support_edges"
)
"""Edges are offsets from the object's, in units of its size. Support is the class's other boxes nearby."""


def describe(pool: Pool, log_odds: Floats, confidence: Floats, objects: Fused, rows: Ints) -> Floats:
    """The features of some objects, in ascending order, with one row a feature."""
    detectors = objects.members.shape[1]
    columns = np.empty(((OBJECT.itemsize + detectors * DETECTOR.itemsize) // 4, len(rows)), np.float32)
    # Numba takes plain tuples far sooner than named ones.
    _describe(tuple(pool), log_odds, confidence, tuple(objects), rows, columns)
    return columns


@kernel(fastmath=True)
def _list_close(edges: Floats, label: Ints, xyxy: Floats, one: int, own: int, close: Ints) -> int:
    """List the boxes that may overlap an object enough to matter, and return how many.

    `edges` has one row an edge, and no loop has a branch, so that eight boxes are tried at once.
    """
    left, top, right, bottom = (
        np.float32(xyxy[one, 0]),
        np.float32(xyxy[one, 1]),
        np.float32(xyxy[one, 2]),
        np.float32(xyxy[one, 3]),
    )
    area, zero, count = (right - left) * (bottom - top), np.float32(0), 0
    for row in range(len(label)):
        width = max(min(right, edges[2, row]) - max(left, edges[0, row]), zero)
        shared = width * (min(bottom, edges[3, row]) - max(top, edges[1, row]))
        union = area + (edges[2, row] - edges[0, row]) * (edges[3, row] - edges[1, row]) - shared
        close[row] = shared > union * (np.float32(_CLOSE) if label[row] == own else np.float32(_RIVAL))
    for row in range(len(label)):
        is_close, close[np.uint64(count)] = close[row], row
        count += is_close
    return count


@kernel()
def _describe(
    pool: Any, log_odds: Floats, confidence: Floats, objects: Any, rows: Ints, columns: Floats
) -> None:
    starts, boxes, label, score, detector, frame, _ = pool
    offsets, leaders, members, xyxy, rule_score = objects
    own, each = np.zeros(1, OBJECT), np.zeros(members.shape[1], DETECTOR)
    own_values, each_values = own.view(np.float32), each.view(np.float32)
    whole, image, scale = own[0], 0, np.empty(4)
    # By detector and then for the rivals: weighted sums of offsets.
    support = np.empty((len(each) + 1, 4))
    close, best = np.empty(len(label), np.int32), np.zeros((len(each), label.max() + 1 if len(rows) else 0))
    edges, labels = np.empty((4, 0), np.float32), label[:0]
    for place, one in enumerate(rows):
        if not place or offsets[image + 1] <= one:
            while offsets[image + 1] <= one:
                image += 1
            first, last = starts[image], starts[image + 1]
            edges, labels = np.ascontiguousarray(boxes[first:last].astype(np.float32).T), label[first:last]
            best[:] = 0
            for row in range(first, last):
                best[detector[row], label[row]] = max(best[detector[row], label[row]], confidence[row])
        own_values[:], each_values[:], support[:] = 0, 0, 0
        leader = leaders[one]
        for edge in range(4):
            scale[edge] = 1 / max(xyxy[one, 2 + edge % 2] - xyxy[one, edge % 2], SHORTEST)
        for found in range(_list_close(edges, labels, xyxy, one, label[leader], close)):
            row = starts[image] + close[found]
            iou, sure, seen = box_iou(xyxy, one, boxes, row), confidence[row], each[detector[row]]
            if label[row] != label[leader]:
                voter, weight = len(each), sure * iou
                seen["best_rival"] = max(seen["best_rival"], weight)
                whole["rival_weight"] += weight
            elif row == members[one, detector[row]]:
                seen["iou"] = iou
                continue
            else:
                voter, weight = detector[row], sure * iou**2 * (iou > 0.3)
                seen["best_overlapping"] = max(seen["best_overlapping"], sure * iou**2)
                seen["higher_iou"] = max(seen["higher_iou"], iou * (sure > confidence[leader]))
                seen["support_weight"] += weight
            for edge in range(4):
                support[voter, edge] += weight * (boxes[row, edge] - xyxy[one, edge]) * scale[edge]

        # The leader's own share keeps a faint neighbour from having the whole say.
        least, total = 0.1 * confidence[leader] + 1e-9, 1e-30
        for voter in range(len(each)):
            seen, row = each[voter], members[one, voter]
            seen["best_in_image"] = best[voter, label[leader]]
            seen["log_odds"] = seen["raw_score"] = _ABSENT
            if row >= 0:
                seen["log_odds"], seen["raw_score"] = log_odds[row], score[row]
                total += confidence[row]
                whole["members"] += 1
                whole["mean_iou"] += confidence[row] * seen["iou"]
                whole["tight_confidence"] += confidence[row] * seen["iou"] ** 4
            whole["best_in_image"] = max(whole["best_in_image"], seen["best_in_image"])
            whole["best_overlapping"] = max(whole["best_overlapping"], seen["best_overlapping"])
            whole["higher_iou"] = max(whole["higher_iou"], seen["higher_iou"])
            whole["best_rival"] = max(whole["best_rival"], seen["best_rival"])
            for edge in range(4):
                seen["member_edges"][edge] = (boxes[row, edge] - xyxy[one, edge]) * scale[edge] * (row >= 0)
                seen["support_edges"][edge] = support[voter, edge] / (seen["support_weight"] + least)
        for edge in range(4):
            whole["rival_edges"][edge] = support[len(each), edge] / (whole["rival_weight"] + least)
            whole["place_edges"][edge] = xyxy[one, edge] / frame[image, edge % 2]
        whole["mean_iou"] /= total
        whole["rule_score"], whole["leader_log_odds"] = rule_score[one], log_odds[leader]
        whole["label"], whole["aspect"] = label[leader], scale[1] / scale[0]
        whole["width"], whole["height"] = 1 / (scale[0] * frame[image, 0]), 1 / (scale[1] * frame[image, 1])
        for column in range(len(own_values)):
            columns[column, place] = own_values[column]
        for column in range(len(each_values)):
            columns[len(own_values) + column, place] = each_values[column]
