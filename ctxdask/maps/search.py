"""Guided search: visit a classifier's windows likeliest first, and stop early."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import repeat

import numpy as np

from ctxdask.arrays import Floats, Ints, Pixels
from ctxdask.detectors.protocol import WindowDetector
from ctxdask.errors import InputError
from ctxdask.maps.frame import unit_boxes
from ctxdask.maps.map_set import MapSet, Source, SourceLike
from ctxdask.maps.probability import ProbabilityMap
from ctxdask.scenes import Detections
from ctxdask.tables import concat

SIZES_AN_OCTAVE = 16
BATCH = 256


def window_mass(found: ProbabilityMap, xyxy: Floats) -> Floats:
    """For each window of a scan, the chance that it is the one nearest the target. These add up to 1."""
    xyxy = np.asarray(xyxy, np.float64)
    if xyxy.ndim != 2 or xyxy.shape[1] != 4 or not np.isfinite(xyxy).all():
        raise InputError("windows must be rows of four finite numbers: left, top, right, bottom")
    if not len(xyxy):
        return np.zeros(0)
    boxes = unit_boxes(xyxy, found.frame)
    # A window stands for its share of the ground that the windows of its size cover between them.
    area = np.maximum((xyxy[:, 2] - xyxy[:, 0]) * (xyxy[:, 3] - xyxy[:, 1]), 1e-12)
    size = np.rint(np.log2(area / area.min()) * SIZES_AN_OCTAVE / 2).astype(np.int64)
    ground = (1.1 - boxes[:, 2]) * (1.1 - boxes[:, 3])
    mass = found.at(boxes) * ground / np.bincount(size)[size]
    if found.box is not None:
        mass *= found.box.scale_density(boxes)
    shares: Floats = mass / mass.sum()
    return shares


def visiting_order(
    found: ProbabilityMap, xyxy: Floats, *, mass: float = 1.0, budget: int | None = None
) -> Ints:
    """The windows to visit, likeliest first, until they hold `mass` of the map or number `budget`."""
    if not 0 < mass <= 1:
        raise InputError(f"mass must be above 0 and at most 1, not {mass}")
    if budget is not None and budget < 0:
        raise InputError(f"the budget must be a number of windows, not {budget}")
    chance = window_mass(found, xyxy)
    order = np.argsort(-chance, kind="stable")
    if mass < 1:
        order = order[: np.searchsorted(np.cumsum(chance[order]), mass) + 1]
    return order[:budget]


@dataclass(frozen=True, eq=False)
class Visited:
    index: Ints
    """The windows that were scored, in the order of their visit."""
    score: Floats


def guided_search(
    found: ProbabilityMap,
    xyxy: Floats,
    classifier: Callable[[Floats], Floats],
    *,
    mass: float = 1.0,
    budget: int | None = None,
    enough: float = np.inf,
) -> Visited:
    """Give `classifier` batches of boxes to score. A batch with a score of `enough` also ends the search."""
    order = visiting_order(found, xyxy, mass=mass, budget=budget)
    scores: list[Floats] = [np.zeros(0)]
    for start in range(0, len(order), BATCH):
        batch = np.asarray(xyxy)[order[start : start + BATCH]]
        scores.append(np.asarray(classifier(batch), np.float64))
        if scores[-1].shape != (len(batch),):
            raise InputError(f"the classifier gave scores of shape {scores[-1].shape} for {len(batch)} boxes")
        if (scores[-1] >= enough).any():
            break
    score = np.concatenate(scores)
    return Visited(order[: len(score)], score)


@dataclass(frozen=True, eq=False)
class GuidedDetector:
    """Window detectors run in turn, each on the map that the earlier ones' finds give it."""

    detectors: Mapping[str, WindowDetector]
    """By class. Put the most reliable first."""
    maps: MapSet
    share: float = 1 / 3
    """The most of its windows that a detector may score."""
    mass: float = 1.0
    least_presence: float = 0.0
    """A class less likely than this to be in the picture is not looked for."""
    least_source: float = 0.5
    """A find guides later detectors if it is at least this probable."""

    def __post_init__(self) -> None:
        if not 0 < self.share <= 1:
            raise InputError(f"the share of windows must be above 0 and at most 1, not {self.share}")

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.detectors)

    def __call__(
        self, picture: Pixels, /, known: Iterable[SourceLike] = (), scene_type: str | None = None
    ) -> Detections:
        """`known` objects guide every detector: another detector's finds, or a fixed camera's furniture."""
        height, width = picture.shape[:2]
        sources, found = list(known), [Detections.of()]
        for label, (name, detector) in enumerate(self.detectors.items()):
            where = self.maps.where(name, sources, frame=(width, height), scene_type=scene_type)
            if where.presence < self.least_presence:
                continue
            windows = detector.windows(width, height)
            budget = int(self.share * len(windows))
            chosen = windows[np.sort(visiting_order(where, windows.xyxy, mass=self.mass, budget=budget))]
            own = detector.detections(chosen, detector.score(picture, chosen))
            candidates = own.candidates.with_columns(label=np.full(len(own), label, np.int32))
            found.append(replace(own, candidates=candidates))
            sure = candidates.rows.score >= self.least_source
            sources += map(Source, repeat(name), own.xyxy[sure], candidates.rows.score[sure])
        return concat(found)
