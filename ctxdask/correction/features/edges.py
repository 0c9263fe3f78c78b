"""Evidence of where a candidate's four edges belong: where the frame and the boxes around it put them."""

import numpy as np

from ctxdask.arrays import Floats, kernel
from ctxdask.correction.anchors import PLACE_BINS
from ctxdask.correction.features.duplicates import SAME_BOX, list_touching, same_box
from ctxdask.correction.features.evidence import Evidence, Inputs, Records, names_of, record
from ctxdask.correction.features.priors import bin_of
from ctxdask.correction.shapes import BOTTOM, LEFT, LOG_HEIGHT, LOG_WIDTH, PRIOR_GRIDS, RIGHT, TOP, Objects
from ctxdask.geometry import box_shares, iou_of

_EDGES = ("left", "top", "right", "bottom")
_BOX_VOTERS = ("higher_same_class", "lower_same_class", "close_same_class", "any_same_class", "other_class")
"""Each votes with its whole box, so its edges have one weight."""
_HIGHER, _LOWER, _CLOSE, _ANY, _RIVAL = range(5)
_EDGE_VOTERS = ("near_same_class", "near_other_class")
"""Each votes for the edges that lie near its own, as a helmet does for the top of its wearer."""
LEAST_CONFIDENCE = 0.004
"""A candidate below this is not worth the time, and gets no votes."""
_LEAST_IOU = 0.2
_NEAR, _FARTHEST = np.float32(0.12), np.float32(0.5)
"""In units of the box's size."""
_SLOPES = record(
    *(f"grid_{axis}_{part}" for axis in "xy" for part in ("slope", "pull")),
    *(
        f"{of}_{side}_slope"
        for of in ("density", "anchor", "confident", "class")
        for side in ("width", "height")
    ),
)
"""Which way the detector's grid and anchors drew the box, and which way its class's usual sizes lie."""
_SIDE = PRIOR_GRIDS[0][0]


def _compute(inputs: Inputs) -> list[Floats | Records]:
    slopes, anchors = np.empty(len(inputs.confidence), _SLOPES), inputs.anchors
    _look_up_slopes(inputs.objects, anchors.place, anchors.size, inputs.tables.priors, slopes)
    return [*edge_votes(inputs.objects, inputs.confidence), slopes]


def edge_votes(objects: Objects, confidence: Floats) -> tuple[Floats, Floats, Floats]:
    """For each object, where its edges are put by whole boxes, by nearby edges, and by the frame."""
    count = len(confidence)
    boxes = np.zeros((count, len(_BOX_VOTERS), 5), np.float32)
    edges, own = np.zeros((count, len(_EDGE_VOTERS), 2, 4), np.float32), np.empty((count, 2, 4), np.float32)
    _collect_votes(objects, confidence, boxes, edges)
    _summarise(objects.shape, confidence, boxes, edges, own)
    return boxes, edges, own


@kernel()
def _look_up_slopes(objects: Objects, place: Floats, size: Floats, priors: Floats, out: Records) -> None:
    for one in range(len(out)):
        box, row = objects.shape[one], out[one]
        across = _slope(place[0], (box[LEFT] + box[RIGHT]) / 2 * PLACE_BINS, 1.5)
        down = _slope(place[1], (box[TOP] + box[BOTTOM]) / 2 * PLACE_BINS, 1.5)
        row["grid_x_slope"], row["grid_x_pull"] = across, across / max(box[RIGHT] - box[LEFT], 0.03) / 10
        row["grid_y_slope"], row["grid_y_pull"] = down, down / max(box[BOTTOM] - box[TOP], 0.03) / 10
        wide, tall = 1 + box[LOG_WIDTH] / 5, 1 + box[LOG_HEIGHT] / 5
        row["density_width_slope"], row["density_height_slope"] = _slopes(size[0], 80 * wide, 80 * tall, 2.0)
        row["anchor_width_slope"], row["anchor_height_slope"] = _slopes(size[1], 80 * wide, 80 * tall, 2.0)
        row["confident_width_slope"], row["confident_height_slope"] = _slopes(
            size[2], 80 * wide, 80 * tall, 2.0
        )
        fits = priors[objects.label[one], : _SIDE * _SIDE].reshape(_SIDE, _SIDE)
        row["class_width_slope"], row["class_height_slope"] = _slopes(fits, _SIDE * wide, _SIDE * tall, 1.0)


@kernel(forceinline=True)
def _slope(table: Floats, position: float, step: float) -> float:
    rise: float = table[bin_of(position + step, len(table))] - table[bin_of(position - step, len(table))]
    return rise


@kernel(forceinline=True)
def _slopes(table: Floats, row: float, column: float, step: float) -> tuple[float, float]:
    down, across = table[:, bin_of(column, len(table))], table[bin_of(row, len(table))]
    return _slope(down, row, step), _slope(across, column, step)


@kernel(fastmath=True)
def _collect_votes(objects: Objects, confidence: Floats, boxes: Floats, edges: Floats) -> None:
    shape, label = objects.shape, objects.label
    offset, scale, whole = np.empty(4, np.float32), np.empty(4, np.float32), np.float32(1)
    for image in range(len(objects.offsets) - 1):
        first, last = objects.offsets[image], objects.offsets[image + 1]
        touching, listed, count = np.empty(last - first, np.int64), -1, 0
        for one in range(first, last):
            if confidence[one] < LEAST_CONFIDENCE:
                continue
            for edge in range(4):
                scale[edge] = 1 / max(shape[one, edge % 2 + 2] - shape[one, edge % 2], 1e-6)
            if listed < 0 or not same_box(shape, one, listed):
                listed, count = one, list_touching(shape, one, first, last, touching)
            for place in range(count):
                other = touching[place]
                inside, covered = box_shares(shape, one, other)
                iou, rival, sure = iou_of(inside, covered), int(label[other] != label[one]), confidence[other]
                if iou > SAME_BOX or other == one:
                    continue
                weight = np.float32(sure * max(inside, covered))
                for edge in range(4):
                    offset[edge] = min(
                        max((shape[other, edge] - shape[one, edge]) * scale[edge], -_FARTHEST), _FARTHEST
                    )
                    far = whole + offset[edge] * offset[edge] / (_NEAR * _NEAR)
                    edges[one, rival, 0, edge] += weight / (far * far) * offset[edge]
                    edges[one, rival, 1, edge] += weight / (far * far)
                if iou > _LEAST_IOU:
                    voter = _RIVAL if rival else _HIGHER if sure > confidence[one] else _LOWER
                    _vote(boxes, one, voter, sure * iou**2, offset)
                    if not rival:
                        _vote(boxes, one, _CLOSE, np.sqrt(sure) * iou**6, offset)
                        _vote(boxes, one, _ANY, iou**2, offset)


@kernel(forceinline=True)
def _vote(boxes: Floats, one: int, voter: int, weight: float, offset: Floats) -> None:
    for edge in range(4):
        boxes[one, voter, edge] += weight * offset[edge]
    boxes[one, voter, 4] += weight


@kernel(fastmath=True)
def _summarise(shape: Floats, confidence: Floats, boxes: Floats, edges: Floats, own: Floats) -> None:
    """From sums to means, in which a box has a small vote for staying as it is."""
    for one in range(len(shape)):
        for voter in range(len(_BOX_VOTERS)):
            stay = (
                0.5
                if voter == _ANY
                else 0.1 * np.sqrt(confidence[one])
                if voter == _CLOSE
                else 0.1 * confidence[one]
            )
            total = boxes[one, voter, 4] + stay + 1e-6
            for column in range(5):
                boxes[one, voter, column] /= total
        for edge in range(4):
            for rival in range(2):
                total = edges[one, rival, 1, edge] + 0.2 * confidence[one] + 1e-6
                edges[one, rival, 0, edge] /= total
                edges[one, rival, 1, edge] /= total
            to_frame = (edge // 2 - shape[one, edge]) / max(
                shape[one, edge % 2 + 2] - shape[one, edge % 2], 1e-6
            )
            own[one, 0, edge], own[one, 1, edge] = shape[one, edge], min(max(to_frame, -0.3), 0.3)


EDGES = Evidence(
    "edges",
    (
        *(f"{voter}_{column}" for voter in _BOX_VOTERS for column in (*_EDGES, "share")),
        *(f"{voter}_{edge}{part}" for voter in _EDGE_VOTERS for part in ("", "_share") for edge in _EDGES),
        *(f"{edge}{part}" for part in ("", "_to_frame") for edge in _EDGES),
        *names_of(_SLOPES),
    ),
    _compute,
    {"near": float(_NEAR), "farthest": float(_FARTHEST), "least_iou": _LEAST_IOU},
)
