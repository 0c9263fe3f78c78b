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
        label = np.repeat(scenes.candidates.rows.label, np.diff(self.offsets))
        keep = np.flatnonzero((self.iou >= 0.5) & (label == scenes.annotations.rows.label[self.annotation]))
        return Overlaps(np.searchsorted(keep, self.offsets), self.annotation[keep], self.iou[keep])


def _shapes(objects: Annotations | Detections) -> _Shapes:
    return objects.xyxy, objects.masks.rows, objects.masks.offsets, areas(objects.masks)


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
    annotations = [0][:0]
    ious = [0.0][:0]
    for image in range(len(first_candidate) - 1):
        for candidate in range(first_candidate[image], first_candidate[image + 1]):
            one = detection[candidate]
            for other in range(first_annotation[image], first_annotation[image + 1]):
                if label[candidate] != true_label[other]:
                    continue
                shared = box_intersection(boxes, one, true_boxes, other)
                if shared <= 0:
                    continue
                area, true_area = box_area(boxes, one), box_area(true_boxes, other)
                if pixels[one] and true_pixels[other]:
                    mask = runs[first_run[one] : first_run[one + 1]]
                    true_mask = true_runs[true_first_run[other] : true_first_run[other + 1]]
                    shared = mask_intersection(mask, true_mask)
                    area, true_area = pixels[one], true_pixels[other]
                iou = iou_of_areas(shared, area, true_area, crowd[other])
                if iou >= least_iou:
                    annotations.append(other)
                    ious.append(iou)
            offsets[candidate + 1] = len(ious)
    return offsets, np.array(annotations), np.array(ious)
