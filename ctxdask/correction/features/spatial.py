"""Evidence from where a candidate lies against its neighbours."""

import numpy as np

from ctxdask.arrays import Floats, Ints, kernel
from ctxdask.correction.features.evidence import Evidence, Inputs, Records, names_of, record
from ctxdask.correction.features.neighbours import CONSTANTS, SAME_PLACE
from ctxdask.correction.shapes import (
    LOG_HEIGHT,
    LOG_WIDTH,
    PAIR_GRIDS,
    Objects,
    pair_bins,
)
from ctxdask.correction.tables import LIFT, PAIR_STEP
from ctxdask.geometry import box_shares, iou_of

_FITS = record("offset_fit", "perspective_fit", "size_fit", "overlap_fit", "weight", "best_fit", "worst_fit")
"""The mean log ratio on each of `PAIR_GRIDS`, then over all of them; for other classes, and for the same."""
_WEIGHT, _BEST, _WORST = range(4, 7)
_ROW = record("overlapping_fit", "overlapping_lift", "size_likeness")


def _compute(inputs: Inputs) -> list[Records]:
    objects, tables = inputs.objects, inputs.tables
    fits, out = np.zeros((len(objects.label), 2, len(names_of(_FITS)))), np.zeros(len(objects.label), _ROW)
    lift = tables.together[LIFT]
    _sum_fits(objects, inputs.confidence, inputs.neighbours, lift, tables.pair_row, tables.pairs, fits, out)
    return [fits, out]


@kernel()
def _sum_fits(
    objects: Objects,
    confidence: Floats,
    neighbours: Ints,
    lift: Floats,
    pair_row: Ints,
    pairs: Ints,
    fits: Floats,
    out: Records,
) -> None:
    shape, label = objects.shape, objects.label
    for image in range(len(neighbours)):
        for one in range(objects.offsets[image], objects.offsets[image + 1]):
            row = out[one]
            for other in neighbours[image]:
                if other < 0 or other == one:
                    continue
                iou, weight = iou_of(*box_shares(shape, one, other)), confidence[other]
                same, cells = int(label[other] == label[one]), pair_bins(shape, one, other)
                table = pair_row[label[one], label[other]]
                if not same:
                    row["overlapping_fit"] += weight * iou * pairs[table, cells[3]] * PAIR_STEP
                    row["overlapping_lift"] += weight * iou * lift[label[one], label[other]]
                if iou > SAME_PLACE:
                    continue
                if same:
                    wider = shape[one, LOG_WIDTH] - shape[other, LOG_WIDTH]
                    taller = shape[one, LOG_HEIGHT] - shape[other, LOG_HEIGHT]
                    row["size_likeness"] += weight / (1 + 4 * (wider * wider + taller * taller))
                fit = 0.0
                for grid in range(len(cells)):
                    term = weight * pairs[table, cells[grid]] * PAIR_STEP
                    fits[one, same, grid] += term
                    fit += term
                fits[one, same, _WEIGHT] += weight
                fits[one, same, _BEST] = max(fits[one, same, _BEST], fit)
                fits[one, same, _WORST] = min(fits[one, same, _WORST], fit)
            row["size_likeness"] /= fits[one, 1, _WEIGHT] + 0.1
            for same in range(2):
                for column in range(_WEIGHT + 1):
                    fits[one, same, column] /= fits[one, same, _WEIGHT] + 0.5


SPATIAL = Evidence(
    "spatial",
    names_of(_FITS, ("other_class_", "same_class_")) + names_of(_ROW),
    _compute,
    CONSTANTS | {"grids": PAIR_GRIDS, "step": PAIR_STEP},
)
