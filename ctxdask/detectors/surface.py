"""Surface orientation (thesis 2.3): regions of like horizontality and verticality."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from ctxdask import masks
from ctxdask.arrays import Floats, Ints
from ctxdask.detectors import grid
from ctxdask.detectors.pixel import LEAST_SHARE, shared_by_frequency
from ctxdask.scenes import Detections

FIRST_CENTRES = np.array([[1, 0], [0, 1], [0, 0]], np.float32)
"""k-means starts from pure support, pure vertical and pure sky."""
MOST_REGIONS = 3


@dataclass(frozen=True, eq=False)
class SurfaceDetector:
    classes: tuple[str, ...]
    geometry: Ints
    """For each class, 0 if it is a support surface and 1 if it is vertical."""
    frequency: Floats
    """Each class's share of the training objects of its geometry, as in (2.13) and (2.14)."""

    @staticmethod
    def fit(classes: Sequence[str], geometry: Ints, counts: Ints) -> SurfaceDetector:
        return SurfaceDetector(tuple(classes), geometry, counts / np.bincount(geometry, counts)[geometry])

    def detect(self, layout: Floats, frame: grid.Shape) -> Detections:
        """`layout` holds maps of the support, vertical and sky confidences."""
        with warnings.catch_warnings():
            # A picture without sky leaves a cluster empty.
            warnings.simplefilter("ignore", UserWarning)
            cluster = scipy.cluster.vq.kmeans2(layout[:2].reshape(2, -1).T, FIRST_CENTRES, minit="matrix")[1]
        regions, confidence = [], []
        for number in range(len(FIRST_CENTRES)):
            members = cluster.reshape(layout.shape[1:]) == number
            for region, (rows, columns) in grid.components(members, LEAST_SHARE * members.size, MOST_REGIONS):
                regions.append(masks.encode(region, columns.start, rows.start))
                confidence.append(layout[:2, rows, columns][:, region].mean(axis=1, dtype=np.float64))
        probability = np.reshape(confidence, (-1, 2))[:, self.geometry] * self.frequency
        candidates = shared_by_frequency(probability, self.geometry)
        return grid.region_detections(regions, layout.shape[1:], frame, candidates)
