"""Carrying a model over from small pictures to sharper ones.

A class that was a few pixels across in training was seldom found, so the model learned to distrust its
detections. That is no reason to distrust them where the class can be seen.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints
from ctxdask.scenes import Scenes

FULL_SIDE = 640
"""Detectors commonly reduce a picture to about this, so a larger one is no sharper to them."""
CLEAR_SIZE = 32
"""COCO's bound on small objects, in pixels."""
SUREST = 20
"""If half of so many best-scored detections were correct, the class's scores are trusted as they are."""


@dataclass(frozen=True, eq=False)
class Resolution:
    side: float
    """The longest side of any training picture."""
    sizes: Floats
    """The root of each class's median area, in pixels, up to `CLEAR_SIZE`; that too for a trusted class."""

    @staticmethod
    def fit(scenes: Scenes, correct: Bools) -> Resolution | None:
        """None unless every picture is known to be under half of `FULL_SIDE`. `correct` is by candidate."""
        images, rows = scenes.images, scenes.annotations.rows
        side = float(np.maximum(images.width, images.height).max())
        if side >= FULL_SIDE / 2 or not images.sized.all():
            return None
        size = np.sqrt(np.abs(np.prod(rows.xyxy[:, 2:] - rows.xyxy[:, :2], axis=1)))
        sizes, found = np.full(len(scenes.classes), float(CLEAR_SIZE)), scenes.candidates.rows
        for label in np.unique(rows.label):
            own = np.flatnonzero(found.label == label)
            surest = correct[own[np.argsort(-found.score[own], kind="stable")[:SUREST]]]
            if 2 * surest.sum() < len(surest):
                sizes[label] = np.clip(np.median(size[rows.label == label]), 1, CLEAR_SIZE)
        return Resolution(side, sizes)

    def shift(self, side: Floats, label: Ints) -> Floats:
        """What to add to the log-odds of candidates in pictures of these longer sides.

        The odds grow as the class's usual size does, until it is clear.
        """
        zoom = np.clip(side, self.side, FULL_SIDE) / self.side
        return np.asarray(np.log(np.minimum(zoom, CLEAR_SIZE / self.sizes[label])))
