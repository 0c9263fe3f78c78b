"""Evidence from which classes the rest of the image holds."""

import numpy as np

from ctxdask.arrays import Floats, Ints, kernel
from ctxdask.correction.features.evidence import Evidence, Inputs, Records, names_of, record
from ctxdask.correction.features.neighbours import CONSTANTS, SAME_PLACE
from ctxdask.correction.scene_type import scene_log_ratio
from ctxdask.correction.shapes import Objects
from ctxdask.correction.tables import LIFT, REGRESSION
from ctxdask.geometry import box_shares, iou_of

_ROW = record(
    *("mean_lift", "best_lift", "worst_lift", "presence_log_ratio", "other_classes", "same_class_neighbour"),
    *(
        "class_log_mass",
        "class_share",
        "image_log_mass",
        "log_candidates",
        "repeat_log_odds",
        "scene_log_ratio",
    ),
    *("best_same_class", "best_other_class", "class_log_rank"),
)


def _compute(inputs: Inputs) -> list[Records]:
    objects, tables, confidence = inputs.objects, inputs.tables, inputs.confidence
    out = np.zeros(len(objects.label), _ROW)
    out["scene_log_ratio"] = scene_log_ratio(inputs.found.images, objects, confidence, tables, inputs.scene)
    _rank_in_image(objects, confidence, inputs.log_odds, out)
    _sum_lifts(objects, confidence, inputs.neighbours, tables.frequency, tables.together, out)
    return [out]


@kernel()
def _rank_in_image(objects: Objects, confidence: Floats, log_odds: Floats, out: Records) -> None:
    label = objects.label
    # Each image's rows of a class are chained, so that a row meets no others.
    head, following = np.full(label.max() + 1 if len(label) else 0, -1), np.empty(len(label), np.int64)
    for image in range(len(objects.offsets) - 1):
        first, last = objects.offsets[image], objects.offsets[image + 1]
        total, best, best_label, second = confidence[first:last].sum(), -8.0, -1, -8.0
        for one in range(last - 1, first - 1, -1):
            following[one], head[label[one]] = head[label[one]], one
            if log_odds[one] > best:
                best, best_label = log_odds[one], label[one]
        for one in range(first, last):
            if label[one] != best_label:
                second = max(second, log_odds[one])
        for one in range(first, last):
            mass, rank, same_class, row, other = 0.0, 0, -8.0, out[one], head[label[one]]
            other_class = second if label[one] == best_label else best
            while other >= first:
                if other != one:
                    same_class = max(same_class, log_odds[other])
                    mass += confidence[other]
                    rank += log_odds[other] > log_odds[one]
                other = following[other]
            mass += confidence[one]
            row["class_log_mass"], row["class_share"] = np.log(mass + 1e-4), mass / (total + 1e-9)
            row["image_log_mass"], row["log_candidates"] = np.log(total + 1e-2), np.log(last - first)
            row["best_same_class"], row["best_other_class"] = same_class, other_class
            row["class_log_rank"] = np.log(1.0 + rank)


@kernel()
def _sum_lifts(
    objects: Objects, confidence: Floats, neighbours: Ints, frequency: Floats, together: Floats, out: Records
) -> None:
    counted_for = np.full(len(frequency), -1)
    for image in range(len(neighbours)):
        for one in range(objects.offsets[image], objects.offsets[image + 1]):
            label, row = objects.label[one], out[one]
            lift = classes = same_class = 0.0
            presence = float(together[REGRESSION, label, label])
            for other in neighbours[image]:
                if other < 0 or other == one or iou_of(*box_shares(objects.shape, one, other)) > SAME_PLACE:
                    continue
                reference, weight = objects.label[other], confidence[other]
                if reference == label:
                    same_class = max(same_class, weight)
                elif counted_for[reference] != one:
                    # Each class counts once, through its most confident member.
                    counted_for[reference], term = one, weight * together[LIFT, label, reference]
                    lift, classes = lift + term, classes + weight
                    row["best_lift"], row["worst_lift"] = (
                        max(row["best_lift"], term),
                        min(row["worst_lift"], term),
                    )
                    presence += weight * together[REGRESSION, label, reference]
            row["mean_lift"], row["repeat_log_odds"] = lift / (classes + 0.5), together[LIFT, label, label]
            row["presence_log_ratio"] = np.log(max(1 + presence / frequency[label], 0.0) + 0.1)
            row["other_classes"], row["same_class_neighbour"] = np.sqrt(classes), np.sqrt(same_class)


CO_OCCURRENCE = Evidence("co-occurrence", names_of(_ROW), _compute, CONSTANTS)
