"""The boosting detector (thesis 2.1): patches of training objects vote for the object's centre.

A weak detector is a patch, its place relative to the centre, and a threshold on its normalised
cross-correlation near that place. All classes draw on one dictionary, so each patch is correlated once.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ctxdask.arrays import Bools, Floats, Ints, Pixels, kernel
from ctxdask.detectors.sliding import SlidingDetector

PATCH = 8
PATCHES = 64
FLAT = 32.0
"""Added to the norm under a patch, so that noise in a flat area matches nothing."""
ROUNDS = 160
TRIED_A_ROUND = 300
THRESHOLDS = 32
SHRINKAGE = 0.5


@dataclass(frozen=True, eq=False)
class BoostingDetector(SlidingDetector):
    patches: Floats
    """The dictionary, by (pixel, patch). Each patch has zero mean and unit length."""
    voters: Ints
    """For each weak detector, the row and column of its place in the window, and its patch."""
    thresholds: Floats
    votes: Floats
    bias: float

    CELL: ClassVar[int] = 4
    SURROUND: ClassVar[int] = 10
    REACH: ClassVar[int] = 3
    AREA: ClassVar[int] = 36
    MOST_ENLARGEMENT: ClassVar[float] = 1.6

    @staticmethod
    def untrained(name: str, aspect: float) -> BoostingDetector:
        patches, nothing = np.zeros((PATCH**2, 0), np.float32), np.zeros(0, np.float32)
        rows, columns = BoostingDetector.box_cells(aspect)
        return BoostingDetector(
            name, rows, columns, 1.0, 0.0, patches, np.zeros((0, 3), np.int64), nothing, nothing, 0.0
        )

    @property
    def features_key(self) -> bytes:
        return self.patches.tobytes()

    def features(self, grey: Floats, left: int, right: int) -> Floats:
        return _best_correlations(grey, left, right, self.patches.T.copy()).transpose(0, 2, 1)

    def margins_at(self, features: Floats, row: Ints, column: Ints) -> Floats:
        lines = features.transpose(0, 2, 1)
        offsets = np.ravel_multi_index(tuple(self.voters.T[[0, 2, 1]]), lines.shape)
        start = row * lines[0].size + column
        return (
            _sum_votes(lines.ravel(), start, offsets, self.thresholds.copy(), self.votes.copy()) + self.bias
        )

    def trained(self, descriptors: Floats, is_object: Bools) -> Self:
        """GentleBoost with stumps."""
        levels = np.ascontiguousarray(
            (descriptors.reshape(len(descriptors), -1) * THRESHOLDS).astype(np.uint8).T
        )
        sign = np.where(is_object, 1.0, -1.0)
        weight = 1 / np.where(is_object, is_object.sum(), (~is_object).sum())
        rng = np.random.default_rng(0)
        stumps, bias = [], 0.0
        for _ in range(ROUNDS):
            weight /= weight.sum()
            tried = rng.integers(len(levels), size=TRIED_A_ROUND)
            # By (feature, threshold, side): the weight of the others and of the objects below the threshold.
            below = _histograms(levels, tried, is_object.view(np.uint8), weight).cumsum(axis=1)
            sides = np.stack([below, below[:, -1:] - below])
            surplus = sides[..., 1] - sides[..., 0]
            answer = surplus / (sides.sum(axis=3) + 1e-3)
            feature, level = np.unravel_index((answer * surplus).sum(axis=0).argmax(), below.shape[:2])
            low, high = SHRINKAGE * answer[:, feature, level]
            weight *= np.exp(-sign * np.where(levels[tried[feature]] > level, high, low))
            stumps.append((tried[feature], (level + 1) / THRESHOLDS, high - low))
            bias += float(low)
        chosen, thresholds, votes = np.array(sorted(stumps), np.float32).T.copy()
        voters = np.column_stack(np.unravel_index(chosen.astype(np.int64), descriptors.shape[1:]))
        return replace(self, voters=voters, thresholds=thresholds, votes=votes, bias=bias)


def choose_patches(crops_by_class: Sequence[Pixels]) -> Floats:
    """A dictionary of patches cut from the objects: each in turn best matches what the others do not."""
    rng = np.random.default_rng(0)
    cut = []
    for crops in crops_by_class:
        margin = BoostingDetector.SURROUND - PATCH // 2
        places = sliding_window_view(crops[:, margin:-margin, margin:-margin], (PATCH, PATCH), axis=(1, 2))
        cut.append(places[tuple(rng.integers(places.shape[:3], size=(1600 // len(crops_by_class) + 1, 3)).T)])
    patches = np.concatenate(cut).reshape(-1, PATCH**2).astype(np.float32)
    patches -= patches.mean(axis=1, keepdims=True)
    length = np.linalg.norm(patches, axis=1, keepdims=True)
    unit = patches / np.maximum(length, 1e-3)
    match = np.abs(unit @ (patches / np.hypot(length, FLAT)).T)
    explained, chosen = np.zeros(len(patches), np.float32), []
    for _ in range(PATCHES):
        chosen.append(np.maximum(match, explained).sum(axis=1).argmax())
        explained = np.maximum(explained, match[chosen[-1]])
    return np.ascontiguousarray(unit[chosen].T, np.float32)


@kernel(fastmath=True)
def _best_correlations(grey: Floats, left: int, right: int, patches: Floats) -> Floats:
    """Each patch's strongest correlation, of either sign, over the 3 x 3 even pixels around every fourth.

    The result is by (row, patch, column), and `patches` by (patch, pixel), so that all loops run along rows.
    """
    rows, columns = (grey.shape[0] - PATCH) // 4, ((right - left - PATCH) // 2 + 1) // 2
    across = 2 * columns + 1  # Every fourth pixel, and then those between.
    best = np.zeros((rows, len(patches), columns), np.float32)
    # The last PATCH rows of pixels under each place. A new row takes the oldest one's slot.
    under, sums = np.empty((PATCH * PATCH, across), np.float32), np.empty((2, across), np.float32)
    turned = np.empty((PATCH // 2, len(patches), PATCH * PATCH), np.float32)
    for turn, patch, k in np.ndindex(turned.shape):
        turned[turn, patch, (k + 2 * turn * PATCH) % (PATCH * PATCH)] = patches[patch, k]
    for y in range(2 * rows + 1):
        for line in range(2 * y + PATCH - 2 if y else 0, 2 * y + PATCH):
            for dx in range(PATCH):
                pixels, slot = grey[line, left + dx :], under[line % PATCH * PATCH + dx]
                for x in range(columns + 1):
                    slot[x] = pixels[4 * x]
                slot = slot[columns + 1 :]
                for x in range(columns):
                    slot[x] = pixels[4 * x + 2]
        sums[:] = 0
        for k in range(PATCH * PATCH):
            for x in range(across):
                value = under[k, x] - under[0, x]  # Small numbers keep the spread precise.
                sums[0, x] += value
                sums[1, x] += value * value
        scale = np.float32(1) / np.sqrt(np.float32(FLAT**2) + sums[1] - sums[0] ** 2 / np.float32(PATCH**2))
        found, between = np.dot(turned[y % (PATCH // 2)], under), scale[columns + 1 :]
        for row in range(max((y - 1) // 2, 0), min(y // 2 + 1, rows)):
            for k in range(len(patches)):
                own, middle, strongest = found[k], found[k, columns + 1 :], best[row, k]
                for x in range(columns):
                    a, b = abs(own[x]) * scale[x], abs(own[x + 1]) * scale[x + 1]
                    c, d = abs(middle[x]) * between[x], strongest[x]
                    a, c = a if a > b else b, c if c > d else d
                    strongest[x] = a if a > c else c
    return best


@kernel(fastmath=True)
def _sum_votes(features: Floats, start: Ints, offsets: Ints, thresholds: Floats, votes: Floats) -> Floats:
    """Windows that follow one another in a row are summed side by side."""
    sums, first = np.zeros(len(start), np.float32), 0
    while first < len(start):
        count = 1
        while first + count < len(start) and start[first + count] == start[first] + count:
            count += 1
        for voter in range(len(offsets)):
            at, threshold, vote = np.uint64(start[first] + offsets[voter]), thresholds[voter], votes[voter]
            for window in range(np.uint64(count)):
                passes = features[at + window] >= threshold
                sums[np.uint64(first) + window] += vote if passes else np.float32(0)
        first += count
    return sums


@kernel()
def _histograms(levels: Pixels, tried: Ints, side: Pixels, weight: Floats) -> Floats:
    totals = np.zeros((len(tried), THRESHOLDS + 1, 2))
    for feature in range(len(tried)):
        for sample in range(len(weight)):
            totals[feature, levels[tried[feature], sample], side[sample]] += weight[sample]
    return totals
