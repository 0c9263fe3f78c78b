"""A world in which context tells what the detector cannot, for testing the learned model."""

from dataclasses import replace

import numpy as np

from ctxdask.scenes import Annotations, Candidates, Detections, Images, Scenes
from ctxdask.tables import Ragged

CLASSES = ("keyboard", "mouse", "road", "car")
SIZE = 200


def contextual_scenes(seed, images):
    """A mouse lies beside a keyboard and a car on a road. The detector cannot tell a mouse from a car."""
    rng = np.random.default_rng(seed)
    truth, found = [], []
    for image in range(images):
        indoors = image % 2 == 0
        x, y = rng.uniform(20, 90, 2)
        large, small = np.array([x, y, x + 60, y + 30]), np.array([x + 65, y, x + 85, y + 20])
        truth += [(0 if indoors else 2, *large), (1 if indoors else 3, *small)]
        seen = small + rng.normal(0, 1, 4)
        stray = np.tile(rng.uniform(0, 180, 2), 2) + np.array([0, 0, 20, 20])
        found += [
            (0 if indoors else 2, rng.uniform(0.7, 1), *large + rng.normal(0, 1, 4)),
            (1, rng.uniform(0.2, 0.6), *seen),
            (3, rng.uniform(0.2, 0.6), *seen),
            (rng.choice([1, 3]), rng.uniform(0, 0.4), *stray),
        ]
    truth, found = np.array(truth), np.array(found)
    return Scenes.of(
        CLASSES,
        Images.of([f"{seed}-{image}" for image in range(images)], SIZE, SIZE),
        Ragged.from_counts(Annotations.of(truth[:, 0], truth[:, 1:]), [2] * images),
        Ragged.from_counts(
            Detections.of(found[:, 2:], Candidates.of(found[:, 0], found[:, 1])), [4] * images
        ),
    )


def shifted_scenes(seed, images, shift=(0.1, 0, 0.1, -0.08)):
    """`contextual_scenes` by a detector whose edges are off by these shares of a box's size."""
    scenes = contextual_scenes(seed, images)
    xyxy = scenes.detections.rows.xyxy
    xyxy = xyxy + shift * np.tile(xyxy[:, 2:] - xyxy[:, :2], 2)
    return replace(scenes, detections=scenes.detections.with_columns(xyxy=xyxy.round(2)))
