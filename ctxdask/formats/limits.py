"""The stated limits on input. Each lies above real use, and is checked before the work it would cause."""

from ctxdask.errors import InputError

PIXELS_AN_IMAGE = 170_000_000
"""For what is decoded: a photograph, or a mask saved as a picture."""
PIXELS_A_SIDE = 1_000_000
BYTES_A_ROW = 200_000_000
"""Of one image or object in a JSON file."""
OBJECTS_AN_IMAGE = 10_000
POINTS_A_POLYGON = 100_000
CLASS_NUMBER = 100_000
FURTHER_COLUMNS = 256
CHARACTERS_A_NAME = 1_000
RUNS_AN_IMAGE = 5_000_000
"""Stretches of pixels in all of an image's masks: a few points can describe millions."""


def check(count: float, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(f"{count:,.0f} {what} is over the limit of {limit:,}")


def check_runs(count: float) -> None:
    check(count, RUNS_AN_IMAGE, "runs of pixels in the masks of an image")


def check_frame(width: float, height: float) -> None:
    check(max(width, height), PIXELS_A_SIDE, "pixels on a side of an image")


def check_size(width: float, height: float) -> None:
    check(max(width, 1) * max(height, 1), PIXELS_AN_IMAGE, "pixels in an image")
