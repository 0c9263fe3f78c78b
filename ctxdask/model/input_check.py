"""Whether detections are on the scale, and in the units, that a model can correct.

Each test must pass any single image of a real detector, at any score cut, so only gross mistakes are refused.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from operator import add
from typing import Literal

import numpy as np

from ctxdask.arrays import Floats, Ints, kernel
from ctxdask.errors import InputError
from ctxdask.formats.undo import DETECTOR_SCORE
from ctxdask.scenes import Scenes

LEAST_SIDE = 8
"""In a smaller frame, pixels cannot be told from fractions."""
UNKNOWN_SIDE = 1e9
OUTSIDE = 0.1
"""A box is outside if it passes the right or bottom edge by this share of the frame."""
USUAL_OUTSIDE = 0.1
"""The share of such boxes to allow for, where none is recorded."""
MOST_MARGIN = 10
"""A model that has seen no scores takes higher ones, if all are from 0 to 100, for percentages."""


@dataclass(frozen=True)
class Tally:
    """Of one detector's output."""

    images: int
    """Those with detections."""
    boxes: int
    fractions: int
    """Boxes of images in which none reaches past the first pixel or two."""
    inverted: int
    outside: int
    stretched: int
    """Boxes that would be sound if their size were their second corner."""
    probabilities: int
    """Scores from 0 to 1."""
    lowest: float
    highest: float

    @staticmethod
    def of_image(xyxy: Floats, score: Floats, size: tuple[int, int]) -> Tally:
        return Tally(*_tally(xyxy, np.array(score), np.array([0, len(score)]), np.array([size], np.float64)))

    @staticmethod
    def of(scenes: Scenes, detector: int) -> Tally:
        images, detections = scenes.images, scenes.detections.rows
        size = np.stack([images.width, images.height], axis=1).astype(np.float64)
        size[~images.sized & (size > 1).any(axis=1)] = UNKNOWN_SIDE
        own = detections.detector[detections.candidates.owner] == detector
        candidates = scenes.candidates.where(own)
        xyxy = detections.xyxy[detections.candidates.owner[own]]
        return Tally(*_tally(xyxy, candidates.rows.score, candidates.offsets, size))

    def __add__(self, other: Tally) -> Tally:
        if not (self.boxes and other.boxes):
            return self if self.boxes else other
        summed = Tally(*map(add, astuple(self), astuple(other)))
        return replace(
            summed, lowest=min(self.lowest, other.lowest), highest=max(self.highest, other.highest)
        )


@kernel()
def _tally(
    xyxy: Floats, score: Floats, offsets: Ints, size: Floats
) -> tuple[int, int, int, int, int, int, int, float, float]:
    images = fractions = inverted = outside = stretched = probabilities = 0
    for image in range(len(size)):
        (width, height), reach = size[image], 0.0
        for row in range(offsets[image], offsets[image + 1]):
            left, top, right, bottom = xyxy[row]
            reach = max(reach, left, top, right, bottom)
            inverted += left - right > width / 50 or top - bottom > height / 50
            outside += right > width * (1 + OUTSIDE) or bottom > height * (1 + OUTSIDE)
            stretched += left <= right - left <= width * 1.5 and top <= bottom - top <= height * 1.5
            probabilities += 0 <= score[row] <= 1
        count = offsets[image + 1] - offsets[image]
        images += count > 0
        fractions += count * (0 < reach < 2 and min(width, height) >= LEAST_SIDE)
    lowest, highest = (score.min(), score.max()) if len(score) else (0.0, 0.0)
    return images, len(score), fractions, inverted, outside, stretched, probabilities, lowest, highest


Expected = Tally | Literal["probabilities", "margins", "nothing"]
"""What a model was trained on: its record, or else what is known of its scores."""


def check_scenes(scenes: Scenes, expected: Sequence[Expected]) -> None:
    """`check_input` for each detector of a batch."""
    if DETECTOR_SCORE in scenes.candidates.rows.data:
        raise InputError("these detections are relabel's output; give that file as --detections instead")
    for detector, own in enumerate(expected):
        check_input(Tally.of(scenes, detector), own, f"detector {detector + 1}: " * (len(expected) > 1))


def check_input(given: Tally, expected: Expected, whose: str = "") -> None:
    """Raise `InputError`, with the likely cause, if the model would harm these detections."""
    if given.boxes and (problem := _of_boxes(given, expected) or _of_scores(given, expected)):
        raise InputError(whose + problem)


def _of_boxes(given: Tally, expected: Expected) -> str | None:
    def some(count: int) -> str:
        return f"{count:,} of {given.boxes:,} boxes"

    if given.fractions > given.boxes / 100:
        return (
            f"{some(given.fractions)} lie within two pixels of the corner, so they seem to be fractions of "
            "the image; multiply them by its width and height"
        )
    if given.inverted > given.boxes / 5:
        return (
            f"{some(given.inverted)} end before they begin, so they seem to give a width and a height in "
            "place of the second corner; give (left, top, right, bottom)"
        )
    # Some detectors do not clip their boxes, and repeat a large one a few times.
    if given.outside < (1 if isinstance(expected, Tally) and expected.outside == 0 else 6):
        return None
    if given.stretched >= 0.98 * given.boxes:
        return (
            f"{some(given.outside)} reach far outside their image, and all would fit if their width and "
            "height were the second corner, so corners seem to be given as sizes; a COCO bbox is (left, top, "
            "width, height)"
        )
    usual = expected.outside / max(expected.boxes, 1) if isinstance(expected, Tally) else USUAL_OUTSIDE
    if given.outside > 8 + given.boxes * (2 * usual + 0.05 + 0.6 / given.images**0.5):
        return (
            f"{some(given.outside)} reach far outside their image; are they in the pixels of another "
            "(width, height), or given by their centres?"
        )
    return None


def _of_scores(given: Tally, expected: Expected) -> str | None:
    if expected == "margins":
        return None
    lowest, highest = (expected.lowest, expected.highest) if isinstance(expected, Tally) else (0.0, 1.0)
    percentages = given.lowest >= 0 and MOST_MARGIN < given.highest <= 100
    if expected == "nothing":
        fits = not percentages
    elif isinstance(expected, Tally) and expected.probabilities < expected.boxes:
        # An image's scores go together, so each image counts for three at most.
        share = max(expected.probabilities / expected.boxes, 0.009)
        rescaled = given.probabilities == given.boxes and share ** min(given.boxes, 3 * given.images) < 1e-6
        slack = 3 * (highest - lowest)
        fits = lowest - slack <= given.lowest and given.highest <= highest + slack and not rescaled
    else:
        lowest, highest, fits = 0.0, 1.0, given.lowest >= -0.1 and given.highest <= 1.1
    if fits:
        return None
    remedy = "divide them by 100" if percentages and highest == 1 else "give them on that scale"
    return (
        f"the scores run from {given.lowest:.3g} to {given.highest:.3g}, but the model is for scores from "
        f"{lowest:.3g} to {highest:.3g}; {remedy}, or train a model on these detections"
    )
