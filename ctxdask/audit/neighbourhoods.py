"""The classifier's input for a box: its shape, its nearest neighbours, and the other classes in its image."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from ctxdask.arrays import Floats, Ints, kernel
from ctxdask.correction.shapes import (
    BOTTOM,
    FILL,
    LEFT,
    LOG_HEIGHT,
    LOG_WIDTH,
    RIGHT,
    TOP,
    Objects,
    pair_geometry,
)
from ctxdask.geometry import iou_of
from ctxdask.scenes import Scenes
from ctxdask.splits import image_keys, stable_hash
from ctxdask.tables import Ragged, Table, concat

NEIGHBOURS = 10
BoxColumn = IntEnum(
    "BoxColumn",
    "log_width log_height log_aspect centre_y bottom top off_centre width height at_side at_top at_bottom "
    "fill",
    start=0,
)
PairColumn = IntEnum(
    "PairColumn",
    "constant dx_by_other dy_by_other dx_by_own dy_by_own wider taller width_gap height_gap aspect_gap "
    "inside covered iou bottom_offset top_offset dy_gap dx dy other_aspect own_height own_aspect",
    start=0,
)
ASPECT_BINS, HEIGHT_BINS = 9, 8
FIRST_BIN, PAIR_TERMS = len(BoxColumn), len(PairColumn)
SHAPE_TERMS = FIRST_BIN + ASPECT_BINS + HEIGHT_BINS
NOTHING, EVERYTHING = -1, -2
"""In place of a class whose objects are to be hidden."""


@dataclass(frozen=True, eq=False)
class ImageBoxes(Table):
    """Images cut down to what the audit learns from, so that many fit in one task. Crowds are left out."""

    key: Ints
    """A hash of the image's name."""
    scene: Ints
    """The number of its scene type, or -1."""
    label: Ragged[Ints]
    shape: Ragged[Floats]

    @staticmethod
    def of(scenes: Scenes, scene_types: Sequence[str]) -> ImageBoxes:
        objects = scenes.annotations.where(~scenes.annotations.rows.crowd)
        label = objects.rows.label
        shape = Objects.of(scenes.images, objects.offsets, label, np.arange(len(label)), objects.rows).shape
        number = {name: index for index, name in enumerate(scene_types)}
        return ImageBoxes(
            image_keys(scenes.images, "audit"),
            np.array([number.get(name, -1) for name in scenes.images.scene_type.tolist()], np.int32),
            Ragged(label, objects.offsets),
            Ragged(shape, objects.offsets),
        )


def sample(scenes: Scenes, share: float, salt: str = "audit") -> Scenes:
    """About that share of the images, the same ones however they are batched. Groups may be divided."""
    return scenes if share >= 1 else scenes[stable_hash(scenes.images.name.tolist(), salt) / 2.0**64 <= share]


class Neighbourhoods(NamedTuple):
    """Boxes to ask about: first the annotations, listed by image, then any other boxes."""

    offsets: Ints
    label: Ints
    """For each annotation."""
    scene: Ints
    """For each image."""
    shape: Floats
    image: Ints
    own: Ints
    """For each box, the annotation that it stands for and must not see, or -1."""
    nearest: Ints
    """For each box, annotations of its image, nearest first, padded with -1."""

    @staticmethod
    def of(image_boxes: ImageBoxes) -> Neighbourhoods:
        labels, shape = image_boxes.label, image_boxes.shape.rows
        rows = np.arange(len(shape))
        nearest = _nearest(labels.offsets, shape, labels.owner, rows, 0)
        return Neighbourhoods(
            labels.offsets, labels.rows, image_boxes.scene, shape, labels.owner, rows, nearest
        )

    def with_boxes(self, shape: Floats, image: Ints, own: Ints) -> Neighbourhoods:
        shape, image, own = concat([self.shape, shape]), concat([self.image, image]), concat([self.own, own])
        nearest = np.concatenate([self.nearest, _nearest(self.offsets, shape, image, own, len(self.own))])
        return self._replace(shape=shape, image=image, own=own, nearest=nearest)


TRAITS = (("small", "large"), ("narrow", "wide"), ("high in the picture", "low in the picture"))


def traits(shape: Floats) -> Floats:
    """For each box, measures that can be put into the words of `TRAITS`."""
    width, height = shape[:, LOG_WIDTH], shape[:, LOG_HEIGHT]
    return np.stack([width + height, width - height, 4 * (shape[:, TOP] + shape[:, BOTTOM])], 1, dtype=float)


class ClassifierInput(NamedTuple):
    """The network's input."""

    alone: Floats
    """For each box: its shape's terms, the classes in its image, the scene type, and room for more."""
    offsets: Ints
    """Where each box's neighbours lie in the next two."""
    pairs: Floats
    neighbour: Ints
    """Their labels."""


@kernel()
def _nearest(offsets: Ints, shape: Floats, image: Ints, own: Ints, start: int) -> Ints:
    nearest = np.full((len(own) - start, NEIGHBOURS), -1, np.int32)
    distances = np.empty(NEIGHBOURS)
    for box in range(start, len(own)):
        listed, count = nearest[box - start], 0
        for other in range(offsets[image[box]], offsets[image[box] + 1]):
            gap = apart = 0.0
            for low, high in ((LEFT, RIGHT), (TOP, BOTTOM)):
                gap += max(shape[box, low] - shape[other, high], shape[other, low] - shape[box, high], 0) ** 2
                apart += (shape[box, low] + shape[box, high] - shape[other, low] - shape[other, high]) ** 2
            unlike = abs(shape[box, LOG_HEIGHT] - shape[other, LOG_HEIGHT])
            distance = np.sqrt(gap) + 0.15 * np.sqrt(apart) + 0.02 * unlike
            if other == own[box] or (count == NEIGHBOURS and distance >= distances[-1]):
                continue
            count = min(count + 1, NEIGHBOURS)
            place = count - 1
            while place and distances[place - 1] > distance:
                distances[place], listed[place] = distances[place - 1], listed[place - 1]
                place -= 1
            distances[place], listed[place] = distance, other
    return nearest


@kernel()
def gather(around: Neighbourhoods, boxes: Ints, hidden: Ints, classes: int, width: int) -> ClassifierInput:
    """The input for `boxes`, each with the objects of its `hidden` class taken away."""
    alone = np.zeros((len(boxes), width), np.float32)
    offsets = np.zeros(len(boxes) + 1, np.int64)
    pairs = np.empty((len(boxes) * NEIGHBOURS, PAIR_TERMS), np.float32)
    neighbour = np.empty(len(pairs), np.int32)
    count = 0
    for row in range(len(boxes)):
        box = boxes[row]
        image = around.image[box]
        _describe_shape(around.shape, box, alone[row])
        if hidden[row] != EVERYTHING:
            for other in range(around.offsets[image], around.offsets[image + 1]):
                if other != around.own[box] and around.label[other] != hidden[row]:
                    # The first of a class counts 1, and each further one less than the last.
                    column = SHAPE_TERMS + around.label[other]
                    alone[row, column] += 1 / (1 + 1.5 * alone[row, column] ** 2)
            if around.scene[image] >= 0:
                alone[row, SHAPE_TERMS + classes + around.scene[image]] = 1
            for other in around.nearest[box]:
                if other >= 0 and around.label[other] != hidden[row]:
                    _describe_pair(around.shape, box, other, pairs[count])
                    neighbour[count] = around.label[other]
                    count += 1
        offsets[row + 1] = count
    return ClassifierInput(alone, offsets, pairs[:count], neighbour[:count])


@kernel()
def _describe_shape(shape: Floats, box: int, terms: Floats) -> None:
    """Here and for pairs, the constants only bring each term to about zero mean and unit spread."""
    left, top, right, bottom = shape[box, LEFT], shape[box, TOP], shape[box, RIGHT], shape[box, BOTTOM]
    aspect = shape[box, LOG_WIDTH] - shape[box, LOG_HEIGHT]
    terms[BoxColumn.log_width] = shape[box, LOG_WIDTH] + 2.3
    terms[BoxColumn.log_height] = shape[box, LOG_HEIGHT] + 2
    terms[BoxColumn.log_aspect] = 1.5 * aspect
    terms[BoxColumn.centre_y] = 2 * (top + bottom - 1)
    terms[BoxColumn.bottom] = 4 * (bottom - 0.6)
    terms[BoxColumn.top] = 4 * (top - 0.4)
    terms[BoxColumn.off_centre] = 3 * abs(left + right - 1) - 1.2
    terms[BoxColumn.width] = 3 * (right - left)
    terms[BoxColumn.height] = 3 * (bottom - top)
    terms[BoxColumn.at_side] = 1 / (1 + 100 * max(left, 0)) + 1 / (1 + 100 * max(1 - right, 0))
    terms[BoxColumn.at_top] = 1 / (1 + 100 * max(top, 0))
    terms[BoxColumn.at_bottom] = 1 / (1 + 100 * max(1 - bottom, 0))
    terms[BoxColumn.fill] = 5 * (shape[box, FILL] - 0.7) if shape[box, FILL] >= 0 else 0
    # Soft bins, so that one layer can single out a band of aspects or heights.
    first = FIRST_BIN
    for bins, fraction in (ASPECT_BINS, aspect / 4.0 + 0.5), (HEIGHT_BINS, 1 + shape[box, LOG_HEIGHT] / 5.0):
        place = min(max(fraction, 0), 0.999) * (bins - 1)
        terms[first + int(place)] = 2 * (1 - place % 1)
        terms[first + int(place) + 1] = 2 * (place % 1)
        first += bins


@kernel(forceinline=True)
def _soft_clip(value: float) -> float:
    """Linear near zero, and levelling off far from it."""
    return 4 * value / (3 + abs(value))


@kernel()
def _describe_pair(shape: Floats, box: int, other: int, terms: Floats) -> None:
    width, height = shape[box, RIGHT] - shape[box, LEFT] + 1e-3, shape[box, BOTTOM] - shape[box, TOP] + 1e-3
    aside, top, bottom, widths, heights, wider, taller, covered, inside = pair_geometry(shape, other, box)
    its_width, its_height = widths - width + 2e-3, heights - height + 2e-3
    step = 8 / (height + its_height)
    terms[PairColumn.constant] = 1
    terms[PairColumn.dx_by_other] = _soft_clip(aside / its_width) - 1
    terms[PairColumn.dy_by_other] = _soft_clip((top + bottom) / its_height)
    terms[PairColumn.dx_by_own] = _soft_clip(aside / width) - 1
    terms[PairColumn.dy_by_own] = _soft_clip((top + bottom) / height)
    terms[PairColumn.wider] = 0.7 * wider
    terms[PairColumn.taller] = 0.7 * taller
    terms[PairColumn.width_gap] = abs(wider) - 1
    terms[PairColumn.height_gap] = abs(taller) - 1
    terms[PairColumn.aspect_gap] = 1.5 * abs(wider - taller) - 1
    terms[PairColumn.inside] = 2 * inside
    terms[PairColumn.covered] = 2 * covered
    terms[PairColumn.iou] = 3 * iou_of(inside, covered)
    terms[PairColumn.bottom_offset] = 0.6 * _soft_clip(bottom * step)
    terms[PairColumn.top_offset] = 0.6 * _soft_clip(top * step)
    terms[PairColumn.dy_gap] = _soft_clip(abs(top + bottom) * step) - 2
    terms[PairColumn.dx] = 2 * aside - 1
    terms[PairColumn.dy] = 2 * (top + bottom)
    terms[PairColumn.other_aspect] = shape[other, LOG_WIDTH] - shape[other, LOG_HEIGHT]
    terms[PairColumn.own_height] = 0.7 * shape[box, LOG_HEIGHT] + 1.5
    terms[PairColumn.own_aspect] = shape[box, LOG_WIDTH] - shape[box, LOG_HEIGHT]
