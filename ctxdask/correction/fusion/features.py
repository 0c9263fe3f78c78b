"""What the trees know of a fused object: its own columns, and then those of each detector."""

from typing import Any

import numpy as np

from ctxdask.arrays import Floats, Ints, kernel
from ctxdask.correction.features.evidence import Records
from ctxdask.correction.fusion.objects import Fused, Pool
from ctxdask.correction.fusion.vote import SHORTEST
from ctxdask.geometry import box_iou

_ABSENT = -30.0
"""The log-odds of a detector that has no member."""


def _record(*names: str) -> np.dtype[Any]:
    """One float32 for each name, and one for each edge where the name ends in `_edges`."""
    return np.dtype([(name, np.float32, (4,) if name.endswith("_edges") else ()) for name in names])


_NEARBY = ("best_elsewhere", "best_overlapping", "higher_iou", "best_rival")
"""Of the boxes that are no members: the class's best confidence anywhere; the same times squared IoU; the
greatest IoU with one surer than the leader; and another class's best confidence times IoU."""
OBJECT = _record(
    *("rule_score", "leader_log_odds", "members", "mean_iou", "tight_confidence", *_NEARBY),
    *("label", "log_width", "log_height", "log_aspect", "place_edges", "rival_weight", "rival_edges"),
)
DETECTOR = _record(
    "log_odds", "raw_score", "iou", "member_edges", *_NEARBY, "support_weight", "support_edges"
)
"""Edges are offsets from the object's, in units of its size. Support is the class's other boxes nearby."""


def describe(pool: Pool, log_odds: Floats, confidence: Floats, objects: Fused, rows: Ints) -> Floats:
    """The features of some objects, in ascending order, with one row a feature."""
    own, by_detector = np.zeros(len(rows), OBJECT), np.zeros((len(rows), objects.members.shape[1]), DETECTOR)
    _describe(pool, log_odds, confidence, objects, rows, own, by_detector)
    width = by_detector.shape[1] * DETECTOR.itemsize // 4
    blocks = (
        own.view(np.float32).reshape(-1, OBJECT.itemsize // 4),
        by_detector.view(np.float32).reshape(-1, width),
    )
    return np.ascontiguousarray(np.concatenate(blocks, axis=1).T)


@kernel(forceinline=True)
def _add_offsets(edges: Floats, weight: float, boxes: Floats, row: int, box: Floats) -> None:
    for edge in range(4):
        edges[edge] += (
            weight * (boxes[row, edge] - box[edge]) / max(box[2 + edge % 2] - box[edge % 2], SHORTEST)
        )


@kernel()
def _describe(
    pool: Pool,
    log_odds: Floats,
    confidence: Floats,
    objects: Fused,
    rows: Ints,
    own: Records,
    by_detector: Records,
) -> None:
    image = 0
    for place, one in enumerate(rows):
        while objects.offsets[image + 1] <= one:
            image += 1
        whole, leader, box = own[place], objects.leader[one], objects.xyxy[one]
        for row in range(pool.offsets[image], pool.offsets[image + 1]):
            iou, sure = box_iou(objects.xyxy, one, pool.xyxy, row), confidence[row]
            if pool.label[row] != pool.label[leader]:
                if iou > 0.5:
                    seen = by_detector[place, pool.detector[row]]
                    seen["best_rival"] = max(seen["best_rival"], sure * iou)
                    whole["rival_weight"] += sure * iou
                    _add_offsets(whole["rival_edges"], sure * iou, pool.xyxy, row, box)
                continue
            seen = by_detector[place, pool.detector[row]]
            if row == objects.members[one, pool.detector[row]]:
                seen["iou"] = iou
                _add_offsets(seen["member_edges"], 1.0, pool.xyxy, row, box)
                continue
            seen["best_elsewhere"] = max(seen["best_elsewhere"], sure)
            seen["best_overlapping"] = max(seen["best_overlapping"], sure * iou**2)
            seen["higher_iou"] = max(seen["higher_iou"], iou * (sure > confidence[leader]))
            if iou > 0.3:
                seen["support_weight"] += sure * iou**2
                _add_offsets(seen["support_edges"], sure * iou**2, pool.xyxy, row, box)

        # The leader's own share keeps a faint neighbour from having the whole say.
        least, total = 0.1 * confidence[leader] + 1e-9, 1e-30
        for detector, row in enumerate(objects.members[one]):
            seen = by_detector[place, detector]
            seen["log_odds"], seen["raw_score"] = (
                (log_odds[row], pool.score[row]) if row >= 0 else (_ABSENT, -1e30)
            )
            sure = confidence[row] * (row >= 0)
            total += sure
            whole["members"] += row >= 0
            whole["mean_iou"] += sure * seen["iou"]
            whole["tight_confidence"] += sure * seen["iou"] ** 4
            whole["best_elsewhere"] = max(whole["best_elsewhere"], seen["best_elsewhere"])
            whole["best_overlapping"] = max(whole["best_overlapping"], seen["best_overlapping"])
            whole["higher_iou"] = max(whole["higher_iou"], seen["higher_iou"])
            whole["best_rival"] = max(whole["best_rival"], seen["best_rival"])
            for edge in range(4):
                seen["support_edges"][edge] /= seen["support_weight"] + least
        for edge in range(4):
            whole["rival_edges"][edge] /= whole["rival_weight"] + least
            whole["place_edges"][edge] = box[edge] / pool.frame[image, edge % 2]
        width, height = max(box[2] - box[0], SHORTEST), max(box[3] - box[1], SHORTEST)
        whole["mean_iou"] /= total
        whole["rule_score"], whole["leader_log_odds"] = objects.score[one], log_odds[leader]
        whole["label"], whole["log_aspect"] = pool.label[leader], np.log(width / height)
        whole["log_width"] = np.log(width / pool.frame[image, 0])
        whole["log_height"] = np.log(height / pool.frame[image, 1])
