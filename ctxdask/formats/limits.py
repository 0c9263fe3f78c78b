"""The stated limits on input. Each lies above real use, and is checked before the work it would cause."""

from ctxdask.errors import InputError

PIXELS_AN_IMAGE = 170_000_000
OBJECTS_AN_IMAGE = 10_000
POINTS_A_POLYGON = 100_000
RUNS_A_MASK = 2_000_000
NESTING = 64


def check(count: float, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(f"{count:,.0f} {what} is over the limit of {limit:,}")


def check_size(width: float, height: float) -> None:
    check(max(width, 1) * max(height, 1), PIXELS_AN_IMAGE, "pixels in an image")
