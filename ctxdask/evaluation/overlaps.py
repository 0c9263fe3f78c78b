"""Which annotations each candidate overlaps, and by how much."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints, kernel
from ctxdask.geometry import box_area, box_intersection, iou_of_areas, mask_intersection
from ctxdask.masks import areas
from ctxdask.scenes import Annotations, Detections, Scenes

_Shapes = tuple[Floats, Ints, Ints, Ints]


@dataclass(frozen=True, eq=False)
class Overlaps:
    """For each candidate, a list of annotations."""

    offsets: Ints
    annotation: Ints
    iou: Floats
    """Of the masks where both have one, and else of the boxes. For a crowd, the candidate's share in it."""

    @staticmethod
    def of(scenes: Scenes, least_iou: float = 0.5, *, any_class: bool = False) -> Overlaps:
        """The annotations of its own class, or of `any_class`, that each overlaps by `least_iou` or more."""
        truth, found = scenes.annotations.rows, scenes.detections.rows
        return Overlaps(
            *_overlaps(
                scenes.candidates.offsets,
                scenes.annotations.offsets,
                found.candidates.owner,
                scenes.candidates.rows.label * (not any_class),
                truth.label * (not any_class),
                _shapes(found),
                _shapes(truth),
                truth.crowd,
                least_iou,
            )
        )

    def matchable(self, scenes: Scenes) -> Overlaps:
        """Narrowed to what `Overlaps.of(scenes)` gives."""
        labels = scenes.candidates.rows.label, scenes.annotations.rows.label
        return Overlaps(*_matchable(self.offsets, self.annotation, self.iou, *labels))


def _shapes(objects: Annotations | Detections) -> _Shapes:
    return objects.xyxy, objects.masks.rows, objects.masks.offsets, areas(objects.masks)


@kernel()
def _matchable(
    offsets: Ints, annotation: Ints, iou: Floats, label: Ints, true_label: Ints
) -> tuple[Ints, Ints, Floats]:
    kept, pairs, count = np.zeros_like(offsets), np.empty_like(annotation), 0
    for candidate in range(len(label)):
        for pair in range(offsets[candidate], offsets[candidate + 1]):
            pairs[count] = pair
            count += (iou[pair] >= 0.5) & (true_label[annotation[pair]] == label[candidate])
        kept[candidate + 1] = count
    return kept, annotation[pairs[:count]], iou[pairs[:count]]


@kernel()
def _overlaps(
    first_candidate: Ints,
    first_annotation: Ints,
    detection: Ints,
    label: Ints,
    true_label: Ints,
    found: _Shapes,
    truth: _Shapes,
    crowd: Bools,
    least_iou: float,
) -> tuple[Ints, Ints, Floats]:
    boxes, runs, first_run, pixels = found
    true_boxes, true_runs, true_first_run, true_pixels = truth
    offsets = np.zeros(len(label) + 1, np.int64)
    annotations, ious, count = np.empty(len(label), np.int64), np.empty(len(label)), 0
    for image in range(len(first_candidate) - 1):
        start, stop = first_annotation[image], first_annotation[image + 1]
        # Edge by edge, so that the processor takes several annotations at a time.
        columns, row = np.ascontiguousarray(true_boxes[start:stop].T).T, np.empty(stop - start)
        labels, crowds, masked = true_label[start:stop], crowd[start:stop], true_pixels[start:stop].any()
        for candidate in range(first_candidate[image], first_candidate[image + 1]):
            one, own = detection[candidate], label[candidate]
            area = box_area(boxes, one)
            for other in range(len(row)):
                shared = box_intersection(boxes, one, columns, other) * (labels[other] == own)
                row[other] = iou_of_areas(shared, area, box_area(columns, other), crowds[other])
            for other in range(start, stop if masked and pixels[one] else start):
                if row[other - start] > 0 and true_pixels[other]:
                    mask = runs[first_run[one] : first_run[one + 1]]
                    shared = mask_intersection(
                        mask, true_runs[true_first_run[other] : true_first_run[other + 1]]
                    )
                    row[other - start] = iou_of_areas(shared, pixels[one], true_pixels[other], crowd[other])
            if count + len(row) > len(ious):
                annotations, ious = (
                    np.resize(annotations, 2 * count + len(row)),
                    np.resize(ious, 2 * count + len(row)),
                )
            for other in range(len(row)):
                annotations[count], ious[count] = start + other, row[other]
                count += row[other] >= least_iou
            offsets[candidate + 1] = count
    return offsets, annotations[:count], ious[:count]
