"""Evidence from a candidate's own size and place: how well they suit its class, and its detector."""

import numpy as np

from ctxdask.arrays import Floats, Ints, kernel
from ctxdask.correction.anchors import PLACE_BINS, SIZE_BINS
from ctxdask.correction.features.evidence import Evidence, Inputs, Records, names_of, record
from ctxdask.correction.shapes import (
    BOTTOM,
    FILL,
    HORIZONTALITY,
    LEFT,
    LOG_HEIGHT,
    LOG_WIDTH,
    PRIOR_GRIDS,
    RIGHT,
    TOP,
    prior_bins,
)

_FITS = record(
    *(f"{grid}_fit" for grid in ("size", "ground", "place", "fill", "horizontality")),
    *("size_log_density", "class_log_frequency"),
)
_BOX = record(
    *("log_width", "log_height", "log_aspect", "width", "height", "top", "bottom", "off_centre"),
    *("at_side", "at_top", "at_bottom", "outside_frame", "has_mask", "fill", "horizontality"),
)
_ANCHOR = record("grid_x", "grid_y", "grid", "anchor_log_density", "anchor", "confident_anchor")


def _compute(inputs: Inputs) -> list[Records]:
    shape, tables = inputs.objects.shape, inputs.tables
    fits = np.zeros((len(shape), len(names_of(_FITS))))
    box, anchor = np.empty(len(shape), _BOX), np.empty(len(shape), _ANCHOR)
    _look_up_fits(shape, inputs.objects.label, tables.priors, tables.background, tables.frequency, fits)
    _describe_boxes(shape, box)
    _look_up_anchors(shape, inputs.anchors.place, inputs.anchors.size, anchor)
    return [fits, box, anchor]


@kernel()
def _look_up_fits(
    shape: Floats, label: Ints, priors: Floats, background: Floats, frequency: Floats, fits: Floats
) -> None:
    for one in range(len(shape)):
        cells = prior_bins(shape, one)
        for grid in range(len(cells)):
            if cells[grid] >= 0:
                fits[one, grid] = priors[label[one], cells[grid]]
        fits[one, len(cells)], fits[one, len(cells) + 1] = background[cells[0]], np.log(frequency[label[one]])


@kernel()
def _describe_boxes(shape: Floats, out: Records) -> None:
    for one in range(len(shape)):
        box, row = shape[one], out[one]
        left, top, right, bottom = box[LEFT], box[TOP], box[RIGHT], box[BOTTOM]
        row["log_width"], row["log_height"] = box[LOG_WIDTH], box[LOG_HEIGHT]
        row["log_aspect"] = box[LOG_WIDTH] - box[LOG_HEIGHT]
        row["width"], row["height"], row["top"], row["bottom"] = right - left, bottom - top, top, bottom
        row["off_centre"] = abs(left + right - 1.0)
        row["at_side"] = 1 / (1 + 50 * max(min(left, 1 - right), 0.0))
        row["at_top"], row["at_bottom"] = 1 / (1 + 50 * max(top, 0.0)), 1 / (1 + 50 * max(1 - bottom, 0.0))
        outside = (max(-left, 0.0) + max(right - 1, 0.0)) / (right - left + 1e-6)
        outside += (max(-top, 0.0) + max(bottom - 1, 0.0)) / (bottom - top + 1e-6)
        row["outside_frame"] = np.sqrt(min(outside, 1.0))
        # A measure that is missing reads as an average one.
        row["has_mask"], row["fill"] = (1.0, box[FILL] - 0.7) if box[FILL] >= 0 else (0.0, 0.0)
        row["horizontality"] = box[HORIZONTALITY] - 0.3 if box[HORIZONTALITY] >= 0 else 0.0


@kernel()
def _look_up_anchors(shape: Floats, place: Floats, size: Floats, out: Records) -> None:
    for one in range(len(shape)):
        box, row = shape[one], out[one]
        across = place[0, bin_of((box[LEFT] + box[RIGHT]) / 2 * PLACE_BINS, PLACE_BINS)]
        down = place[1, bin_of((box[TOP] + box[BOTTOM]) / 2 * PLACE_BINS, PLACE_BINS)]
        row["grid_x"], row["grid_y"], row["grid"] = across, down, across + down
        wide = bin_of((1 + box[LOG_WIDTH] / 5) * 80, SIZE_BINS)
        tall = bin_of((1 + box[LOG_HEIGHT] / 5) * 80, SIZE_BINS)
        row["anchor_log_density"], row["anchor"] = size[0, wide, tall], size[1, wide, tall]
        row["confident_anchor"] = size[2, wide, tall]


@kernel(forceinline=True)
def bin_of(position: float, bins: int) -> int:
    return int(min(max(position, 0.0), bins - 1.0))


PRIORS = Evidence(
    "priors",
    names_of(_FITS) + names_of(_BOX) + names_of(_ANCHOR),
    _compute,
    {"grids": PRIOR_GRIDS, "place_bins": PLACE_BINS, "size_bins": SIZE_BINS},
)
