"""What a model's input looked like, and what has moved since."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ctxdask.arrays import Floats, Ints
from ctxdask.model.input_check import Tally
from ctxdask.scenes import Scenes

STEPS = 1024
"""Values are summed as whole numbers of these, so that the sums do not depend on the shards."""
LEAST_ERRORS, LEAST_CHANGE = 4.5, 0.15
"""A mean has moved if it changed by so many standard errors, and by such a share of itself."""
LEAST_IMAGES = 10

COUNT, SIZE, SCORE, CLASS = "count", "box size", "top score", "class "

Sums = dict[str, tuple[int, int, int]]
"""For each measure of an image: how many images have a value, the values' sum, and that of their squares."""


@dataclass(frozen=True)
class Profile:
    annotations: Sums
    detections: tuple[Sums, ...] = ()
    """For each detector."""
    tallies: tuple[Tally, ...] = ()

    @staticmethod
    def of(scenes: Scenes, detectors: int) -> Profile:
        tallies = tuple(Tally.of(scenes, detector) for detector in range(detectors))
        if (spare := scenes.images.redundant | scenes.images.set_aside).any():
            scenes = scenes[~spare]
        truth, found, candidates = scenes.annotations, scenes.detections.rows, scenes.candidates
        detections = []
        for detector in range(detectors):
            own = found.detector[found.candidates.owner] == detector
            image, top = candidates.owner[own], np.full(len(scenes), -np.inf)
            np.maximum.at(top, image, candidates.rows.score[own])
            boxes = found.xyxy[found.candidates.owner[own]]
            sums = _of_boxes(scenes, image, candidates.rows.label[own], boxes)
            detections.append(_added(sums, {SCORE: _sums(top[top > -np.inf])}))
        annotations = _of_boxes(scenes, truth.owner, truth.rows.label, truth.rows.xyxy)
        return Profile(annotations, tuple(detections), tallies)

    def __add__(self, other: Profile) -> Profile:
        return Profile(
            _added(self.annotations, other.annotations),
            tuple(map(_added, self.detections, other.detections)),
            tuple(map(Tally.__add__, self.tallies, other.tallies)),
        )

    def moved_from(self, before: Profile) -> Iterator[dict[str, Any]]:
        """Each mean that differs by more than chance explains, with what it is `of`, `was` and is `now`."""
        sources = {"annotations": (before.annotations, self.annotations)}
        for number, pair in enumerate(zip(before.detections, self.detections, strict=False), 1):
            sources[f"detector {number}" if len(self.detections) > 1 else "detections"] = pair
        for source, (old, new) in sources.items():
            for name in sorted(old.keys() | new.keys(), key=lambda name: (name.startswith(CLASS), name)):
                if means := _moved(_sums_of(old, name), _sums_of(new, name)):
                    yield {"of": source, "measure": name, "was": means[0], "now": means[1]}


def _of_boxes(scenes: Scenes, image: Ints, label: Ints, xyxy: Floats) -> Sums:
    images, size = scenes.images, len(scenes.classes)
    counts = np.bincount(image, minlength=len(scenes))
    area = (xyxy[:, 2] - xyxy[:, 0]) * (xyxy[:, 3] - xyxy[:, 1]) / images.width[image] / images.height[image]
    sides = np.bincount(image, np.sqrt(np.abs(area)), len(scenes))[counts > 0] / counts[counts > 0]
    sums = {COUNT: _sums(counts), SIZE: _sums(sides)}
    cells, objects = np.unique(image * size + label, return_counts=True)
    total, squares = (np.bincount(cells % size, objects**power, size).tolist() for power in (1, 2))
    for own in np.flatnonzero(total).tolist():
        sums[CLASS + scenes.classes[own]] = 0, int(total[own]) * STEPS, int(squares[own]) * STEPS**2
    return dict(sorted(sums.items()))


def _sums(values: Floats | Ints) -> tuple[int, int, int]:
    steps = np.rint(np.clip(values, -1e4, 1e4) * STEPS).astype(np.int64)
    return len(steps), int(steps.sum()), int((steps**2).sum())


def _sums_of(sums: Sums, name: str) -> tuple[int, int, int]:
    """Every image has a count of every class, if only 0."""
    images, total, squares = sums.get(name, (0, 0, 0))
    return sums[COUNT][0] if name.startswith(CLASS) else images, total, squares


def _added(first: Sums, second: Sums) -> Sums:
    def both(name: str) -> Any:
        return tuple(map(sum, zip(first.get(name, (0, 0, 0)), second.get(name, (0, 0, 0)), strict=True)))

    return {name: both(name) for name in sorted(first.keys() | second.keys())}


def _moved(old: tuple[int, ...], new: tuple[int, ...]) -> tuple[float, float] | None:
    counts, totals, squares = np.array([old, new], np.float64).T / [[1], [STEPS], [STEPS**2]]
    if counts.min() < LEAST_IMAGES:
        return None
    means = totals / counts
    pooled = squares.sum() / counts.sum() - (totals.sum() / counts.sum()) ** 2
    # One image with many objects of a rare class is no trend, and it shows in its own side's variance.
    own = ((squares / counts - means**2) / counts).sum()
    error = np.sqrt(max(pooled * (1 / counts).sum(), own, 0))
    if abs(means[1] - means[0]) <= max(LEAST_ERRORS * error, LEAST_CHANGE * abs(means[0])):
        return None
    return round(float(means[0]), 4), round(float(means[1]), 4)
