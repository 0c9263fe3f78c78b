"""The step `refine`: each edge of a box moves toward where annotators would put it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints, kernel
from ctxdask.correction.features.edges import LEAST_CONFIDENCE
from ctxdask.correction.features.evidence import Inputs
from ctxdask.correction.features.registry import describe
from ctxdask.correction.shapes import PIXELS
from ctxdask.learning.network import Networks
from ctxdask.learning.trees import Trees
from ctxdask.scenes import Scenes

REFINING_EVIDENCE = ("detector", "proposal", "priors", "edges")
"""The evidence that a new refiner learns from."""
UNIT = 0.1
"""Offsets are in this share of the box's width or height."""
_FARTHEST = 0.4
"""No edge moves by more than this share of the box's size, so edges never cross."""


@dataclass(frozen=True, eq=False)
class Refiner:
    evidence: tuple[str, ...]
    bias: Floats
    """Each edge's median offset, which the learners correct."""
    networks: Networks
    trees: tuple[Trees, Trees, Trees, Trees]
    """For the left, top, right and bottom edge."""
    shares: Floats
    """By edge, how much is made of each of the three moves."""

    def apply(self, inputs: Inputs, xyxy: Floats, frame: Floats) -> Floats:
        """The candidates' new boxes; NaN for one that stays.

        Args:
            inputs: The candidates.
            xyxy: Each one's box, in pixels.
            frame: The width and height of each one's image.
        """
        rows = movable(inputs).nonzero()[0]
        offsets = self.offsets(describe(inputs, self.evidence).take(rows, axis=0), inputs.objects.label[rows])
        return move(xyxy, frame, rows, offsets, self.shares)

    def offsets(self, features: Floats, label: Ints) -> Floats:
        """By row and edge, the three moves: the bias, the networks' and the trees'."""
        offsets, columns = np.empty((len(label), 4, 3)), np.ascontiguousarray(features.T)
        offsets[:, :, 0], offsets[:, :, 1] = self.bias, self.networks.apply(features, label)
        for edge, trees in enumerate(self.trees):
            offsets[:, edge, 2] = trees.apply(columns)
        return offsets


def boxes_and_frames(scenes: Scenes) -> tuple[Floats, Floats]:
    """What `Refiner.apply` needs of each candidate."""
    found, sizes = scenes.detections.rows, np.stack([scenes.images.width, scenes.images.height], axis=1)
    return found.xyxy[found.candidates.owner], sizes[scenes.candidates.owner].astype(np.float64)


def movable(inputs: Inputs) -> Bools:
    """A mask stays as it is, and so does its box. A hopeless candidate is not worth the time."""
    found: Bools = (inputs.confidence >= LEAST_CONFIDENCE) & (inputs.objects.shape[:, PIXELS] == 0)
    return found


@kernel()
def move(xyxy: Floats, frame: Floats, rows: Ints, offsets: Floats, shares: Floats) -> Floats:
    """The boxes of `rows`, moved, and NaN for the others. No edge moves outward beyond the frame."""
    moved = np.full((len(xyxy), 4), np.nan)
    for place, row in enumerate(rows):
        for edge in range(4):
            axis, old = edge % 2, xyxy[row, edge]
            size = max(xyxy[row, axis + 2] - xyxy[row, axis], 0.0)
            offset = 0.0
            for part in range(shares.shape[1]):
                offset += UNIT * shares[edge, part] * offsets[place, edge, part]
            new = old + size * min(max(offset, -_FARTHEST), _FARTHEST)
            moved[row, edge] = min(max(new, min(old, 0.0)), max(old, frame[row, axis]))
    return moved
