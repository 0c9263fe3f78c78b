"""What is to change in a dataset, in terms that hold for every format."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from ctxdask.arrays import Floats, Ints
from ctxdask.errors import InputError
from ctxdask.formats import polygons
from ctxdask.formats.base import DatasetFiles
from ctxdask.formats.reading import Entry
from ctxdask.formats.vocabulary import Vocabulary
from ctxdask.scenes import Scenes
from ctxdask.tables import counting_up

Found = TypeVar("Found")

STRETCHED = "its outline was stretched to the box"
BOX_AS_OUTLINE = "its outline is its box"


@dataclass
class Edit:
    """Of one annotation, or a new one. What is None stays as it is."""

    row: int
    """The first row of the decisions that asks for it."""
    name: str | None = None
    box: Floats | None = None
    deleted: bool = False
    note: str = ""
    """What an editor has to add to the list of changes."""
    id: str = ""
    """The id that an editor gave to a new annotation."""


@dataclass
class ImageEdits:
    entry: Entry
    place: int
    """Among the images of its file, if that holds several."""
    scene: Scenes
    """This image alone, as it was read."""
    changed: dict[int, Edit] = field(default_factory=dict)
    """By the annotation's place."""
    added: list[Edit] = field(default_factory=list)
    dropped: int = 0
    """The row of the decisions that drops it, if any."""

    @property
    def size(self) -> Floats:
        """Width, height, width, height: a box's units."""
        return np.array([self.scene.images.width[0], self.scene.images.height[0]] * 2, np.float64)

    def among(self, objects: Sequence[Found]) -> Iterator[tuple[Found, Edit]]:
        """Each edit with its object, from all the image's objects as an editor finds them in the file."""
        if len(objects) != len(self.scene.annotations.rows):
            raise InputError(f"{self.entry.location} has changed while it was being read")
        return ((objects[place], edit) for place, edit in self.changed.items())


@dataclass(frozen=True)
class Plan:
    source: DatasetFiles
    vocabulary: Vocabulary
    outlined: bool
    """Most of the dataset's annotations have masks."""
    photographs: Counter[str]
    """How many images use each."""
    images: list[ImageEdits]
    new_classes: dict[str, int]
    """Each class that the dataset lacks, with the first row that names it."""

    @property
    def edited(self) -> list[ImageEdits]:
        return [image for image in self.images if not image.dropped]


def stretched(points: Floats, box: Floats) -> Floats:
    """Points of shape (n, 2), moved so that `box` is their extent."""
    extent = np.ptp(points, axis=0)
    share = np.where(extent > 0, (points - points.min(axis=0)) / np.maximum(extent, 1e-12), 0.5)
    moved: Floats = box[:2] + share * (box[2:] - box[:2])
    return moved


def whole_pixels(box: Floats) -> tuple[int, int, int, int]:
    """Left, top, width and height, of at least one pixel."""
    left, top, right, bottom = np.rint(box).astype(int).tolist()
    return left, top, max(right - left, 1), max(bottom - top, 1)


def stretched_runs(runs: Ints, box: Floats) -> Ints:
    """A mask, moved so that `box` is its extent."""
    left, top, width, height = whole_pixels(box)
    first, start = runs[0, 0], runs[:, 1].min()
    source = first + (np.arange(height) + 0.5) * (runs[-1, 0] + 1 - first) // height
    begin, end = (np.searchsorted(runs[:, 0], source, side) for side in ("left", "right"))
    columns = (runs[counting_up(begin, end - begin), 1:] - start) * (width / (runs[:, 2].max() - start))
    rows = np.repeat(top + np.arange(height), end - begin)
    return polygons.union([np.column_stack([rows, left + np.rint(columns).astype(np.int64)])])


def corners(box: Floats) -> Floats:
    """Clockwise from the top left, of shape (4, 2)."""
    return np.take(box, [[0, 1], [2, 1], [2, 3], [0, 3]])


def rounded(values: Floats, whole: bool = False) -> list[float]:
    """Pixels to write, flat, with whole numbers as integers."""
    return [int(one) if one % 1 == 0 else one for one in np.round(values, 0 if whole else 2).ravel().tolist()]
