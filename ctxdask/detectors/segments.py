"""Outlines from the bottom up: watershed basins, merged two at a time while they look and are mapped alike.

Thresholding a class map cannot part a small building from its neighbours, or a tree from a wood.
"""

from __future__ import annotations

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints, kernel

LEAST_CELLS = 10
LEAST_CONFIDENCE = 0.12
RIVAL_SHARE = 0.6
"""A segment is also proposed for any class with this share of its best class's confidence."""
MOST_SEGMENTS = 100
WEIGHTS = ((0.3, 3.0), (3.0, 1.0))
"""Beside the classes, of the colours and of the boxes that cells expect. Each pair gives one merge tree."""
SIZE_POWER = 0.7
"""At 1, merging is Ward's method. With less, small distinct things last longer."""


def segments(class_maps: Floats, colours: Floats, reach: Floats, edges: Floats) -> tuple[Bools, Ints]:
    """The cells and the class of the last segments of each merge tree. All arguments are maps on one grid."""
    from skimage.segmentation import watershed

    basin = watershed(edges.sum(axis=0, dtype=np.float32)).clip(1) - 1  # A flat picture has no basin.
    neighbours, chosen, labels = _neighbours(basin), [], []
    for of_colours, of_reach in WEIGHTS:
        described = np.concatenate([class_maps, of_colours * colours, of_reach * reach], dtype=np.float32)
        members, size, mean = _merged(basin, described, neighbours.copy())
        confidence = mean[:, : len(class_maps)]
        least = np.maximum(RIVAL_SHARE * confidence.max(axis=1, keepdims=True), LEAST_CONFIDENCE)
        proposed = (confidence >= least) & (size >= LEAST_CELLS)[:, None]
        proposed[np.flatnonzero(proposed.any(axis=1))[:-MOST_SEGMENTS]] = False
        segment, label = np.nonzero(proposed)
        chosen.append(members[segment])
        labels.append(label)
    return np.concatenate(chosen).take(basin, axis=1), np.concatenate(labels)


def _neighbours(basin: Ints) -> Ints:
    """Each pair of basins that touch, once."""
    touch = np.zeros((basin.max() + 1,) * 2, np.bool_)
    touch[basin[1:], basin[:-1]] = touch[basin[:, 1:], basin[:, :-1]] = True
    return np.ascontiguousarray(np.argwhere(np.triu(touch | touch.T, 1)))


@kernel()
def _merged(basin: Ints, maps: Floats, pairs: Ints) -> tuple[Bools, Floats, Floats]:
    """Every node of the merge tree, basins first: its basins, its size and its mean of each map.

    `pairs` are the basins that touch, and are used up.
    """
    basins = basin.max() + 1
    members = np.zeros((2 * basins - 1, basins), np.bool_)
    size, mean = np.zeros(len(members)), np.zeros((len(members), len(maps)))
    for y in range(basin.shape[0]):
        for x in range(basin.shape[1]):
            own = basin[y, x]
            members[own, own] = True
            size[own] += 1
            for k in range(len(maps)):
                mean[own, k] += (maps[k, y, x] - mean[own, k]) / size[own]
    cost, left, first, second = np.empty(len(pairs)), len(pairs), -1, -1
    for pair in range(left):
        cost[pair] = _cost(size, mean, pairs[pair, 0], pairs[pair, 1])
    for node in range(basins, len(members)):
        # One pass hands the last merge's pairs over to its node, and finds the cheapest.
        best, lowest, pair = 0, np.inf, 0
        while pair < left:
            one, other = pairs[pair, 0], pairs[pair, 1]
            lost_one, lost_other = (one == first) | (one == second), (other == first) | (other == second)
            if lost_one & lost_other:
                left -= 1
                pairs[pair, 0], pairs[pair, 1], cost[pair] = pairs[left, 0], pairs[left, 1], cost[left]
                continue
            if lost_one | lost_other:
                pairs[pair, 0], pairs[pair, 1] = node - 1, other if lost_one else one
                cost[pair] = _cost(size, mean, pairs[pair, 0], pairs[pair, 1])
            if cost[pair] < lowest:
                best, lowest = pair, cost[pair]
            pair += 1
        first, second = pairs[best, 0], pairs[best, 1]
        size[node] = size[first] + size[second]
        for k in range(len(maps)):
            mean[node, k] = (size[first] * mean[first, k] + size[second] * mean[second, k]) / size[node]
        for k in range(basins):
            members[node, k] = members[first, k] | members[second, k]
    return members, size, mean


@kernel(forceinline=True)
def _cost(size: Floats, mean: Floats, one: int, other: int) -> float:
    distance = 0.0
    for k in range(mean.shape[1]):
        distance += (mean[one, k] - mean[other, k]) ** 2
    return float(distance * (size[one] * size[other] / (size[one] + size[other])) ** SIZE_POWER)
