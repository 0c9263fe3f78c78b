"""What a class file says about each class."""

from dataclasses import dataclass
from typing import Literal

Geometry = Literal["support", "vertical", "sky"]
DetectorKind = Literal["boosting", "hog", "pixel", "surface"]


@dataclass(frozen=True)
class ClassSpec:
    name: str
    synonyms: tuple[str, ...] = ()
    scene_type: str | None = None
    """The only type of scene that holds this class, when the type is assumed known."""
    geometry: Geometry | None = None
    """What the class's pixels teach the surface layout."""
    detector: DetectorKind | None = None
    group: str | None = None
    """Pixel classes of one group, such as vegetation, share a detector."""
