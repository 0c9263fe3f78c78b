"""Seeded random scenes, and a deep comparison."""

import dataclasses

import numpy as np
from scipy.sparse import issparse

from ctxdask import masks
from ctxdask.scenes import Annotations, Candidates, Detections, Images, Scenes
from ctxdask.tables import Ragged


def random_shapes(rng, count, size, with_masks):
    """Boxes, or ragged blobs with their boxes."""
    corner = rng.uniform(0, size * 0.7, (count, 2))
    xyxy = np.hstack([corner, corner + rng.uniform(2, size * 0.3, (count, 2))])
    if not with_masks:
        return xyxy, None
    blobs = []
    for left, top, right, bottom in xyxy.astype(int):
        pixels = rng.random((bottom - top, right - left)) < 0.7
        pixels[0, 0] = True
        blobs.append(masks.encode(pixels, left, top))
    stacked = masks.stack(blobs)
    return masks.bounding_boxes(stacked), stacked


def random_scenes(seed, images=6, classes=3, most=5, size=40, with_masks=False):
    """Some images are empty, and a detection has one or two candidates."""
    rng = np.random.default_rng(seed)
    annotated, detected = rng.integers(0, most + 1, (2, images))
    xyxy, blobs = random_shapes(rng, annotated.sum(), size, with_masks)
    annotations = Annotations.of(
        rng.integers(0, classes, len(xyxy)), xyxy, masks=blobs, horizontality=rng.random(len(xyxy))
    )
    xyxy, blobs = random_shapes(rng, detected.sum(), size, with_masks)
    readings = rng.integers(1, min(classes, 2) + 1, len(xyxy))
    labels = [label for count in readings for label in rng.permutation(classes)[:count]]
    scores = rng.random(len(labels)) / np.repeat(readings, readings)
    candidates = Ragged.from_counts(Candidates.of(labels, scores), readings)
    detections = Detections.of(xyxy, candidates, masks=blobs, horizontality=rng.random(len(xyxy)))
    return Scenes.of(
        [f"class{index}" for index in range(classes)],
        Images.of([f"image{index:04}" for index in range(images)], size, size),
        Ragged.from_counts(annotations, annotated),
        Ragged.from_counts(detections, detected),
    )


def assert_same(first, second):
    if dataclasses.is_dataclass(first):
        assert type(first) is type(second)
        for field in dataclasses.fields(first):
            assert_same(getattr(first, field.name), getattr(second, field.name))
    elif isinstance(first, dict):
        assert first.keys() == second.keys()
        for key in first:
            assert_same(first[key], second[key])
    elif isinstance(first, list | tuple):
        for one, other in zip(first, second, strict=True):
            assert_same(one, other)
    elif issparse(first):
        assert first.shape == second.shape
        assert (first != second).nnz == 0
    else:
        np.testing.assert_array_equal(first, second, strict=isinstance(first, np.ndarray))
