"""What ctxdask asks of a detector, and of one that can score chosen windows."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from ctxdask.arrays import Floats, Ints, Pixels
from ctxdask.detectors.pyramid import Pyramid
from ctxdask.scenes import Detections
from ctxdask.tables import Table


@runtime_checkable
class Detector(Protocol):
    @property
    def classes(self) -> tuple[str, ...]:
        """The names that the labels of its candidates index."""

    def __call__(self, picture: Pixels, /) -> Detections:
        """The objects in one upright RGB picture of shape (height, width, 3)."""


@dataclass(frozen=True, eq=False)
class Windows(Table):
    """Places where a detector can look. Index it to choose some: `windows[order[:budget]]`."""

    xyxy: Floats
    """The box that the window reports, in the picture's pixels."""
    level: Ints
    row: Ints
    column: Ints


@runtime_checkable
class WindowDetector(Detector, Protocol):
    """A detector of one class. Calling it is the same as scoring every window."""

    def windows(self, width: int, height: int) -> Windows:
        """Every window in a picture of this size in pixels: the smallest first, then in reading order."""

    def score(self, picture: Pixels | Pyramid, windows: Windows) -> Floats:
        """The probability of each of `windows` in the RGB `picture`, whatever other windows are listed.

        Calls that are given one `Pyramid` in place of the picture share its levels and features.
        """

    def detections(self, windows: Windows, probability: Floats) -> Detections:
        """The best of `windows` after non-maximum suppression, given each one's `probability`."""
