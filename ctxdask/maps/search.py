"""Guided search: visit a classifier's windows likeliest first, and stop early."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from itertools import repeat

import numpy as np
from numpy.typing import ArrayLike

from ctxdask.arrays import Floats, Ints, Pixels
from ctxdask.detectors.protocol import WindowDetector, Windows
from ctxdask.detectors.pyramid import Pyramid
from ctxdask.detectors.sliding import SlidingDetector
from ctxdask.detectors.suite import DetectorSuite
from ctxdask.errors import InputError
from ctxdask.maps.frame import cell_of, target_terms, unit_boxes
from ctxdask.maps.map_set import KnownObject, MapSet, SourceLike
from ctxdask.maps.probability import ProbabilityMap
from ctxdask.scenes import Detections
from ctxdask.tables import concat

SIZES_AN_OCTAVE = 16
BATCH = 256


@dataclass(frozen=True, eq=False)
class Scan:
    """All the windows of a full scan, measured once so that any map can rank them quickly."""

    xyxy: Floats
    cell: Ints
    terms: Floats
    """The `target_terms` of each window, as columns."""
    ground: Floats
    """Its share of the places that the windows of its size cover between them."""

    @staticmethod
    def of(xyxy: ArrayLike, frame: tuple[float, float]) -> Scan:
        """From the windows' boxes `xyxy` and the picture's (width, height) `frame`, in the same units."""
        xyxy = np.asarray(xyxy, np.float64)
        if xyxy.ndim != 2 or xyxy.shape[1] != 4 or not np.isfinite(xyxy).all():
            raise InputError("windows must be rows of four finite numbers: left, top, right, bottom")
        boxes = unit_boxes(xyxy, frame)
        area = np.maximum((xyxy[:, 2] - xyxy[:, 0]) * (xyxy[:, 3] - xyxy[:, 1]), 1e-12)
        size = np.rint(np.log2(area / area.min(initial=np.inf)) * SIZES_AN_OCTAVE / 2).astype(np.int64)
        ground = (1.1 - boxes[:, 2]) * (1.1 - boxes[:, 3]) / np.bincount(size)[size]
        terms = np.ascontiguousarray(target_terms(boxes).T, np.float32)
        return Scan(xyxy, cell_of(boxes), terms, ground.astype(np.float32))

    def chances(self, found: ProbabilityMap) -> Floats:
        """For each window, the chance that it is the one nearest the target. These add up to 1."""
        chance = found.probability.ravel().take(self.cell) * self.ground
        if found.box is not None:
            chance *= found.box.scale_density(self.terms)
        chance /= chance.sum()
        return chance


def likeliest(chance: Floats, mass: float = 1.0, budget: int | None = None) -> Ints:
    """The places, ascending, of the likeliest windows: as many as hold `mass`, and at most `budget`."""
    if not 0 < mass <= 1:
        raise InputError(f"mass must be above 0 and at most 1, not {mass}")
    if budget is not None and budget < 0:
        raise InputError(f"the budget must be a number of windows, not {budget}")
    descending = np.sort(chance)[::-1][:budget]
    if mass < 1:
        descending = descending[: np.searchsorted(np.cumsum(descending, dtype=np.float64), mass) + 1]
    last = descending[-1] if len(descending) else np.inf
    chosen = chance > last
    chosen[np.flatnonzero(chance == last)[: len(descending) - np.count_nonzero(chosen)]] = True
    return np.flatnonzero(chosen)


@dataclass(frozen=True, eq=False)
class Visited:
    index: Ints
    """The windows that were scored, in the order of their visit."""
    score: Floats


def guided_search(
    found: ProbabilityMap,
    scan: Scan,
    classifier: Callable[[Floats], Floats],
    *,
    mass: float = 1.0,
    budget: int | None = None,
    enough: float = np.inf,
) -> Visited:
    """Score the likeliest windows first, until any limit is reached.

    Args:
        found: The target's map, from `MapSet.where`.
        scan: All the windows.
        classifier: Gives a score for each box of a batch of `xyxy`.
        mass: The share of the map's probability to visit (default: 1).
        budget: The most windows to score (default: no limit).
        enough: Stop after a batch with a score this high (default: never).
    """
    chance = scan.chances(found)
    chosen = likeliest(chance, mass, budget)
    order = chosen[np.argsort(-chance[chosen], kind="stable")]
    scores: list[Floats] = [np.zeros(0)]
    for start in range(0, len(order), BATCH):
        batch = scan.xyxy[order[start : start + BATCH]]
        scores.append(np.asarray(classifier(batch), np.float64))
        if scores[-1].shape != (len(batch),):
            raise InputError(f"the classifier gave scores of shape {scores[-1].shape} for {len(batch)} boxes")
        if (scores[-1] >= enough).any():
            break
    score = np.concatenate(scores)
    return Visited(order[: len(score)], score)


@dataclass(frozen=True, eq=False)
class GuidedDetector:
    """Window detectors run in turn, each on the map that the earlier ones' detections give it."""

    detectors: Mapping[str, WindowDetector]
    """By class. Put the most reliable first."""
    maps: MapSet
    share: float = 1 / 3
    """The most of its windows that a detector may score."""
    mass: float = 1.0
    """The share of a map's probability after which its detector stops."""
    least_presence: float = 0.0
    """A class less likely than this to be in the picture is not looked for."""
    least_source: float = 0.5
    """A detection guides later detectors if it is at least this probable."""

    def __post_init__(self) -> None:
        _checked_share(self.share)

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.detectors)

    def __call__(
        self, picture: Pixels, /, known: Iterable[SourceLike] = (), scene_type: str | None = None
    ) -> Detections:
        """`known` objects guide every detector: another detector's output, or a fixed camera's furniture."""
        height, width = picture.shape[:2]
        # The built-in detectors share a pyramid's features; any other gets the picture itself.
        pyramid = Pyramid(picture)
        sources, found = list(known), [Detections.of()]
        for label, (name, detector) in enumerate(self.detectors.items()):
            chosen = detector.windows(width, height)
            if self.maps.has_map(name):  # Detectors may come from other images than the maps.
                where = self.maps.where(name, sources, frame=(width, height), scene_type=scene_type)
                if where.presence < self.least_presence:
                    continue
                chance = _scan_of(chosen, width, height).chances(where)
                chosen = chosen[likeliest(chance, self.mass, int(self.share * len(chosen)))]
            pixels = pyramid if isinstance(detector, SlidingDetector) else picture
            own = detector.detections(chosen, detector.score(pixels, chosen))
            candidates = own.candidates.with_columns(label=np.full(len(own), label, np.int32))
            found.append(replace(own, candidates=candidates))
            sure = candidates.rows.score >= self.least_source
            sources += map(KnownObject, repeat(name), own.xyxy[sure], candidates.rows.score[sure])
        return concat(found)


@dataclass(frozen=True, eq=False, kw_only=True)
class GuidedSuite(DetectorSuite):
    """A suite whose window detectors are guided, by its other detectors' objects and by one another's."""

    maps: MapSet
    share: float

    @staticmethod
    def of(suite: DetectorSuite, maps: MapSet, share: float) -> GuidedSuite:
        if not suite.window_detectors:
            raise InputError("--guided needs HOG or boosting detectors, and the model holds none")
        own = {field.name: getattr(suite, field.name) for field in fields(DetectorSuite)}
        return GuidedSuite(**own, maps=maps, share=_checked_share(share))

    def _scan(self, picture: Pixels, others: Detections) -> Detections:
        guided, rows = GuidedDetector(self.window_detectors, self.maps, self.share), others.candidates.rows
        # A family's score is no probability that there is such an object.
        sure = np.flatnonzero((rows.score >= guided.least_source) & (rows.family < 0))
        known = [
            KnownObject(
                self.classes[rows.label[row]], others.xyxy[others.candidates.owner[row]], rows.score[row]
            )
            for row in sure
        ]
        return self._numbered(guided(picture, known), guided.classes)


def _checked_share(share: float) -> float:
    if not 0 < share <= 1:
        raise InputError(f"the share of windows must be above 0 and at most 1, not {share}")
    return share


@lru_cache(maxsize=32)
def _scan_of(windows: Windows, width: int, height: int) -> Scan:
    return Scan.of(windows.xyxy, (width, height))
