"""How far apart two images' layouts are, and which pairs are worth comparing."""

import numpy as np
import scipy

from ctxdask.arrays import Floats, Ints, kernel
from ctxdask.geometry import box_iou
from ctxdask.tables import Ragged

MARGIN = 0.01
"""Boxes grow by this share of the frame, so that a pixel of jitter does not part two small ones."""
MOST_COMPARED = 16
"""Of each image's boxes, only the largest look for their match, which keeps a crowd's cost linear."""
NEIGHBOURS = 4
REACH = 0.04
"""No neighbour is looked for beyond this share of the frame."""


def padded(boxes: Ragged[Floats]) -> Ragged[Floats]:
    return Ragged(boxes.rows + np.array([-MARGIN, -MARGIN, MARGIN, MARGIN]), boxes.offsets)


def distances(boxes: Ragged[Floats], first: Ints, second: Ints) -> Floats:
    """For each pair of images, the mean over their `padded` boxes of 1 less the best IoU in the other."""
    return _distances(boxes.rows, boxes.offsets, first.astype(np.int64), second.astype(np.int64))


@kernel()
def _distances(boxes: Floats, offsets: Ints, first: Ints, second: Ints) -> Floats:
    found = np.ones(len(first))
    for pair in range(len(first)):
        total = count = 0.0
        for one, other in ((first[pair], second[pair]), (second[pair], first[pair])):
            for box in range(offsets[one], min(offsets[one + 1], offsets[one] + MOST_COMPARED)):
                best = 0.0
                for rival in range(offsets[other], offsets[other + 1]):
                    best = max(best, box_iou(boxes, box, boxes, rival))
                total, count = total + 1 - best, count + 1
        if count:
            found[pair] = total / count
    return found


def information(boxes: Ragged[Floats]) -> Floats:
    """How many boxes each image has, where an edge on the frame, which many share, does not count."""
    free = (np.abs(boxes.rows - np.array([0, 0, 1, 1], np.float32)) > MARGIN).sum(axis=1)
    return np.bincount(boxes.owner, free, len(boxes)) / 4


def moments(boxes: Ragged[Floats]) -> tuple[Ints, Floats]:
    """The images that have boxes, and the means and spreads of those."""
    images = np.flatnonzero(boxes.counts)
    starts, counts = boxes.offsets[images], boxes.counts[images, None]
    values = boxes.rows.astype(np.float64)
    mean, square = (np.add.reduceat(power, starts) / counts for power in (values, values**2))
    spread = np.sqrt(np.maximum(square - mean**2, 0))
    return images, np.hstack([mean, spread[:, :2] + spread[:, 2:]])


def largest(boxes: Ragged[Floats]) -> tuple[Ints, Floats]:
    """The two largest boxes of each image that has several. They stay when other objects come and go."""
    place = np.arange(len(boxes.rows)) - boxes.offsets[boxes.owner]
    rows = np.flatnonzero((place < 2) & (boxes.counts[boxes.owner] > 1))
    return boxes.owner[rows], boxes.rows[rows]


def nearest(image: Ints, points: Floats, neighbours: int) -> tuple[Ints, Ints]:
    """Pairs of images whose points are neighbours."""
    # A tree cannot split equal points, and would compare them all.
    points = points + np.random.default_rng(0).normal(0, 1e-6, points.shape)
    tree = scipy.spatial.KDTree(points, balanced_tree=False)
    # In the tree's own order, one query leaves in the cache what the next needs.
    _, found = tree.query(points[tree.indices], neighbours + 1, eps=0.5, distance_upper_bound=REACH)
    row, column = np.nonzero(found < len(points))
    first, second = image[tree.indices[row]], image[found[row, column]]
    return first[first != second], second[first != second]
