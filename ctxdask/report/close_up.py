"""A zoomed crop of an image, and its whole scene, as the macro `view` of `parts.html` draws them.

Tags stand in margins above and below the crop, each with a line to its box, so none hides an object.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from ctxdask.arrays import Floats, Pixels
from ctxdask.errors import InputError
from ctxdask.formats.photographs import load_photograph
from ctxdask.report.page import picture_uri
from ctxdask.scenes import Scenes

Tone = Literal["good", "bad", "note", "accent", "plain"]

WIDTH, HEIGHT = 320, 240
"""A crop's size in the units of its SVG."""
MARGIN, LETTER, GAP = 20, 7.2, 4
"""The height of a row of tags, the width of a letter, and the room around a tag's text."""
MOST_LETTERS = 40
LEAST_ZOOM_PIXELS = 112
MOST_WIDENING = 2
_ARROWS = "↖↑↗← →↙↓↘"


class Box(NamedTuple):
    xyxy: Floats
    """In the image's own units."""
    text: str = ""
    tone: Tone = "plain"
    dashed: bool = False
    cited: bool = False
    """Some text refers to its tag, so that comes first, and has an arrow if the box is outside the crop."""


class Tag(NamedTuple):
    box: Box
    text: str
    left: float
    width: float
    above: bool


@dataclass(frozen=True)
class View:
    """Boxes are in the units of the SVG, in which the picture is `width` by `height`."""

    width: float
    height: float
    margin: int
    photograph: str | None
    """A data URI."""
    boxes: Sequence[Box]
    tags: Sequence[Tag]
    window: Floats | None = None
    """In a whole scene, what its crop shows."""


def backdrop(photograph: str) -> Pixels | None:
    """The photograph, or None if it is missing or unreadable, since that should not fail a finished run."""
    try:
        return load_photograph(photograph) if photograph else None
    except (InputError, OSError) as error:
        logging.getLogger(__name__).warning("Drawn without its photograph: %s", error)
        return None


@dataclass(frozen=True)
class Frame:
    """One image to draw. Make it once for all its close-ups, since it holds the decoded photograph."""

    size: Floats
    photograph: Image.Image | None

    @staticmethod
    def of(scenes: Scenes, row: int) -> "Frame":
        images, pixels = scenes.images, backdrop(scenes.images.photograph[row])
        size = np.maximum([images.width[row], images.height[row]], 1.0)
        return Frame(size, None if pixels is None else Image.fromarray(pixels))

    def window(self, focus: Floats, wanted: Sequence[Floats] = ()) -> Floats:
        """The part of the image around `focus`, with any of the boxes `wanted` that cost little zoom."""
        first = window = self._around(focus)
        for box in wanted:
            wider = self._around(more := np.vstack([focus, box]))
            if (wider[2:] - wider[:2] <= MOST_WIDENING * (first[2:] - first[:2])).all():
                focus, window = more, wider
        return window

    def _around(self, focus: Floats) -> Floats:
        """In a crop's shape, as far as the image allows."""
        corners = np.clip(np.reshape(focus, (-1, 2)), 0, self.size)
        low, high, shape = corners.min(axis=0), corners.max(axis=0), np.array([WIDTH, HEIGHT])
        # With no photograph, the neighbours are all that a reader has to go by.
        room, least = (1.6, 0.05) if self.photograph else (1.7, 0.25)
        pixels = LEAST_ZOOM_PIXELS / self.photograph.width if self.photograph else 0
        scale = max((room * (high - low) / shape).max(), max(least, pixels) * self.size[0] / WIDTH)
        extent = np.minimum(scale * shape, self.size)
        corner = np.clip((low + high - extent) / 2, 0, self.size - extent)
        return np.concatenate([corner, corner + extent])

    def crop(self, window: Floats, boxes: Sequence[Box]) -> View:
        """The first `boxes` are the first to get a tag, and are drawn on top."""
        size, placed = _placed(window, boxes)
        return View(*size, MARGIN, self._picture(window, 512), placed, _tags(placed, *size))

    def scene(self, window: Floats, boxes: Sequence[Box]) -> View:
        whole = np.concatenate([[0, 0], self.size])
        size, (outline, *placed) = _placed(whole, [Box(window), *boxes])
        return View(*size, 0, self._picture(whole, 200), placed, (), outline.xyxy)

    def _picture(self, window: Floats, longest_side: int) -> str | None:
        pixels = self.pixels(window, longest_side, most_zoom=2)
        return None if pixels is None else picture_uri(pixels)

    def pixels(self, window: Floats, longest_side: float, most_zoom: float) -> Pixels | None:
        if self.photograph is None:
            return None
        # The photograph may be a scaled copy of the one that was annotated.
        part = np.minimum(window * np.tile(self.photograph.size / self.size, 2), self.photograph.size * 2)
        extent = part[2:] - part[:2]
        width, height = np.ceil(extent * min(longest_side / extent.max(), most_zoom)).astype(int).tolist()
        resized = self.photograph.resize((width, height), box=tuple(part.tolist()), reducing_gap=2)
        return np.asarray(resized)


def _placed(window: Floats, boxes: Sequence[Box]) -> tuple[tuple[float, float], list[Box]]:
    """The window's size in the SVG, and the boxes that reach into it."""
    extent = window[2:] - window[:2]
    scale = ([WIDTH, HEIGHT] / extent).min()
    moved = (box._replace(xyxy=scale * (box.xyxy - np.tile(window[:2], 2))) for box in boxes)
    size = scale * extent
    seen = []
    for box in moved:
        across, down = 1 + (box.xyxy[:2] > size) - (box.xyxy[2:] < 0)
        if not (arrow := _ARROWS[3 * down + across].strip()) or box.cited:
            seen.append(box._replace(text=box.text + arrow))
    return (float(size[0]), float(size[1])), seen


def _tags(boxes: Sequence[Box], width: float, height: float) -> list[Tag]:
    """Each goes to the margin nearer its box, or else to the other. With both full, it is left out."""
    sides: dict[bool, list[Tag]] = {True: [], False: []}
    for box in sorted(filter(lambda box: box.text, boxes), key=lambda box: not box.cited):
        text = box.text if len(box.text) <= MOST_LETTERS else box.text[: MOST_LETTERS - 1] + "…"
        length, above = len(text) * LETTER + 2 * GAP, bool(box.xyxy[1::2].clip(0, height).mean() < height / 2)
        for side in (above, not above):
            if sum(tag.width + GAP for tag in sides[side]) + length <= WIDTH:
                sides[side].append(
                    Tag(box, text, box.xyxy[::2].clip(0, width).mean() - length / 2, length, side)
                )
                break
    # A narrow picture stands in the middle of the SVG, and its tags may use the whole width.
    return [tag for side in sides.values() for tag in _spread(side, (width - WIDTH) / 2)]


def _spread(tags: Sequence[Tag], start: float) -> list[Tag]:
    """Moved apart, within `WIDTH` from `start`."""
    tags = sorted(tags, key=lambda tag: tag.left + tag.width / 2)
    before = np.cumsum([0, *(tag.width + GAP for tag in tags)])
    # Less the widths before them, the places of tags that do not overlap never fall.
    wanted = np.array([tag.left for tag in tags]) - before[:-1]
    rising = (np.maximum.accumulate(wanted) + np.minimum.accumulate(wanted[::-1])[::-1]) / 2
    places = rising.clip(start, start + WIDTH + GAP - before[-1]) + before[:-1]
    return [tag._replace(left=left) for tag, left in zip(tags, places.tolist(), strict=True)]
