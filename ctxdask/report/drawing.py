"""Boxes over a photograph, as the `scene` macro of `parts.html` draws them."""

import logging
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ctxdask.arrays import Floats, Pixels
from ctxdask.errors import InputError
from ctxdask.formats.photographs import load_photograph
from ctxdask.report.page import picture_uri

Tone = Literal["good", "bad", "note", "plain", "faint"]


@dataclass(frozen=True)
class Mark:
    """A box in per cent of the frame."""

    left: float
    top: float
    width: float
    height: float
    text: str
    tone: Tone


@dataclass(frozen=True)
class Canvas:
    width: int
    height: int
    photograph: str | None
    """A data URI."""

    @staticmethod
    def of(width: int, height: int, picture: Pixels | None = None) -> "Canvas":
        return Canvas(
            max(int(width), 1), max(int(height), 1), None if picture is None else picture_uri(picture)
        )

    def mark(self, xyxy: Floats, text: str = "", tone: Tone = "plain") -> Mark:
        left, top, right, bottom = np.clip(100 * xyxy / ([self.width, self.height] * 2), 0, 100).tolist()
        return Mark(left, top, max(right - left, 0), max(bottom - top, 0), text, tone)


def backdrop(photograph: str) -> Pixels | None:
    """The photograph, or None if it is missing or unreadable, since that should not fail a finished run."""
    try:
        return load_photograph(photograph) if photograph else None
    except (InputError, OSError) as error:
        logging.getLogger(__name__).warning("Drawn without its photograph: %s", error)
        return None
