"""The HOG detector (thesis 2.1): a linear classifier over blocks of gradient histograms."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints, kernel
from ctxdask.detectors.gradients import BINS, normalised_blocks, orientation_histograms
from ctxdask.detectors.sliding import SlidingDetector


@dataclass(frozen=True, eq=False)
class HogDetector(SlidingDetector):
    weights: Floats
    """By (block row, block column, channel). The blocks reach one cell past the box."""
    bias: float

    CELL: ClassVar[int] = 8
    SURROUND: ClassVar[int] = 13
    REACH: ClassVar[int] = 1
    AREA: ClassVar[int] = 24
    MOST_ENLARGEMENT: ClassVar[float] = np.inf

    @staticmethod
    def untrained(name: str, aspect: float) -> HogDetector:
        rows, columns = HogDetector.box_cells(aspect)
        return HogDetector(
            name, rows, columns, 1.0, 0.0, np.zeros((rows + 1, columns + 1, 4 * BINS), np.float32), 0.0
        )

    @property
    def features_key(self) -> str:
        return "hog"

    def features(self, grey: Floats, left: int, right: int) -> Floats:
        return normalised_blocks(orientation_histograms(grey, left, right, self.CELL))

    def margins_at(self, features: Floats, row: Ints, column: Ints) -> Floats:
        start = (row * features.shape[1] + column) * features.shape[2]
        # A copy, since weights loaded from a model are read-only, which Numba would compile anew for.
        lines = self.weights.reshape(len(self.weights), -1).copy()
        return _dot_products(features.ravel(), features[0].size, start, lines) + self.bias

    def trained(self, descriptors: Floats, is_object: Bools) -> Self:
        from sklearn.svm import LinearSVC

        # Rare classes get more weight, or the classifier would reject almost every window.
        balance = {False: 1, True: max((np.sum(~is_object) / np.sum(is_object)) ** 0.5, 1)}
        mean = descriptors.mean(axis=0)
        svm = LinearSVC(C=0.005, dual=False, tol=0.01, class_weight=balance, intercept_scaling=5)
        svm.fit((descriptors - mean).reshape(len(descriptors), -1), is_object)
        weights = svm.coef_.reshape(self.weights.shape).astype(np.float32)
        return replace(self, weights=weights, bias=float(svm.intercept_[0] - np.vdot(weights, mean)))


@kernel(fastmath=True)
def _dot_products(features: Floats, line_length: int, start: Ints, lines: Floats) -> Floats:
    products = np.empty(len(start), np.float32)
    for window in range(len(start)):
        total = np.float32(0)
        for line in range(len(lines)):
            first = np.uint64(start[window] + line * line_length)
            for k in range(lines.shape[1]):
                total += features[first + np.uint64(k)] * lines[line, k]
        products[window] = total
    return products
