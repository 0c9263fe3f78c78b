"""Fitted detectors as one savable value, and running any detector over scenes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ctxdask import masks
from ctxdask.arrays import Floats, Pixels
from ctxdask.detectors import grid
from ctxdask.detectors.boosting import BoostingDetector
from ctxdask.detectors.hog import HogDetector
from ctxdask.detectors.layout import SIDES, SurfaceLayout
from ctxdask.detectors.pixel import PixelDetector, colour_codes
from ctxdask.detectors.pretrained import HubDetector, HubFeatures
from ctxdask.detectors.protocol import Detector
from ctxdask.detectors.pyramid import Pyramid
from ctxdask.detectors.regions import RegionDetector
from ctxdask.detectors.scene import SceneClassifier
from ctxdask.detectors.sliding import SlidingDetector
from ctxdask.detectors.surface import SurfaceDetector
from ctxdask.detectors.training import batches, in_frame
from ctxdask.detectors.view import CellChannels
from ctxdask.errors import InputError
from ctxdask.scenes import SCENE, Detections, Scenes
from ctxdask.tables import Ragged, concat

MOST_SHAPES = 48
"""Detections an image, from all the shape detectors together."""


@dataclass(frozen=True, eq=False)
class DetectorSuite:
    classes: tuple[str, ...]
    boosting: tuple[BoostingDetector, ...] = ()
    hog: tuple[HogDetector, ...] = ()
    pixel: tuple[PixelDetector, ...] = ()
    surface: SurfaceDetector | None = None
    regions: RegionDetector | None = None
    pretrained: HubDetector | None = None
    features: HubFeatures | None = None
    layout: SurfaceLayout | None = None
    scene: SceneClassifier | None = None
    knows_geometry: bool = False
    """Whether the layout saw support surfaces and others, so that it can give horizontality."""
    notes: tuple[str, ...] = ()
    """The classes that were skipped, and why."""

    @cached_property
    def window_detectors(self) -> dict[str, SlidingDetector]:
        return {detector.name: detector for detector in (*self.boosting, *self.hog)}

    @property
    def detects(self) -> bool:
        """False for a suite that only gives horizontality."""
        return bool(self.window_detectors or self.pixel or self.surface or self.regions or self.pretrained)

    def layout_only(self) -> DetectorSuite | None:
        """A suite that adds horizontality to detections from elsewhere, if this one can."""
        if not self.knows_geometry:
            return None
        return DetectorSuite(self.classes, features=self.features, layout=self.layout, knows_geometry=True)

    def __call__(self, picture: Pixels) -> Detections:
        return next(self.examine([picture]))[0]

    def surface_layout(self, picture: Pixels) -> Floats:
        """The support, vertical and sky confidences, on a 64 x 64 grid stretched over the picture."""
        if self.layout is None or not self.knows_geometry:
            raise InputError(
                "these detectors have no surface layout: their classes lacked geometries or examples"
            )
        return self.layout.maps(self._views([picture])[0])[:SIDES]

    def examine(self, pictures: Sequence[Pixels]) -> Iterator[tuple[Detections, Floats | None]]:
        """For each picture of a batch, its detections and its map of support confidence."""
        views = self._views(pictures) if self.layout else []
        queries = self.pretrained.detect(pictures) if self.pretrained else []
        for place, picture in enumerate(pictures):
            found = [Detections.of()]
            support = None
            if self.pretrained:
                found.append(self._numbered(queries[place], self.pretrained.classes))
            if self.pixel:
                codes = colour_codes(picture)
                found += [self._numbered(one.detect(codes, picture.shape), one.classes) for one in self.pixel]
            if self.layout:
                maps = self.layout.maps(views[place])
                support = maps[0] if self.knows_geometry else None
                if self.surface:
                    found.append(
                        self._numbered(self.surface.detect(maps[:SIDES], picture.shape), self.surface.classes)
                    )
                if self.regions:
                    regions = self.regions.detect(maps, views[place], picture.shape)
                    found.append(self._numbered(regions, self.regions.classes))
            others = concat(found)
            objects = concat([self._shapes(picture, others), others])
            if self.scene:
                rows, chances = len(objects.candidates.rows), self.scene(views[place])
                data = {SCENE + kind: np.full(rows, chance, np.float32) for kind, chance in chances.items()}
                objects = replace(objects, candidates=objects.candidates.with_columns(data=data))
            yield objects, support

    def _views(self, pictures: Sequence[Pixels]) -> list[CellChannels]:
        return (
            self.features.views(pictures)
            if self.features
            else [CellChannels.of(picture) for picture in pictures]
        )

    def _shapes(self, picture: Pixels, others: Detections) -> Detections:
        if not self.window_detectors:
            return Detections.of()
        found = self._scan(picture, others)
        return found[np.sort(np.argsort(-found.candidates.rows.score, kind="stable")[:MOST_SHAPES])]

    def _scan(self, picture: Pixels, others: Detections) -> Detections:
        """The window detectors' objects. A full scan has no use for what the `others` found."""
        pyramid = Pyramid(picture)
        return concat([self._numbered(one(pyramid), one.classes) for one in self.window_detectors.values()])

    def _numbered(self, found: Detections, own_classes: Sequence[str]) -> Detections:
        place = np.array([self.classes.index(name) for name in own_classes], np.int32)
        return replace(
            found, candidates=found.candidates.with_columns(label=place[found.candidates.rows.label])
        )


def detect_scenes(
    detector: Detector,
    scenes: Scenes,
    pictures: Sequence[Pixels],
    renamed: Mapping[str, str | None] | None = None,
) -> Scenes:
    """The scenes with the detector's objects, and with horizontality if it has a surface layout.

    Classes are joined by name, after the detector's are `renamed`. A suite that only has a layout keeps
    the detections that the scenes came with.
    """
    if len(pictures) != len(scenes):
        raise InputError(f"{len(scenes)} images came with {len(pictures)} pictures")
    if not len(scenes):
        return scenes
    keeps_detections = isinstance(detector, DetectorSuite) and not detector.detects
    found, of_annotations = [], []
    for places in batches(range(len(scenes))):
        batch = [in_frame(pictures[place], scenes.images, place) for place in places]
        results = (
            detector.examine(batch)
            if isinstance(detector, DetectorSuite)
            else ((_checked(detector(picture), detector), None) for picture in batch)
        )
        for place, picture, (detections, support) in zip(places, batch, results, strict=True):
            annotations = scenes.annotations.at(place)
            detections = scenes.detections.at(place) if keeps_detections else detections
            if support is None:
                found.append(detections)
                of_annotations.append(annotations.horizontality)
            else:
                found.append(
                    replace(detections, horizontality=grid.mean_over(support, detections, picture.shape))
                )
                of_annotations.append(grid.mean_over(support, annotations, picture.shape))
    detected = Scenes.of(
        scenes.classes if keeps_detections else detector.classes,
        scenes.images,
        detections=Ragged.from_counts(concat(found), [len(one) for one in found]),
    )
    return replace(
        detected.with_classes(scenes.classes, None if keeps_detections else renamed),
        annotations=scenes.annotations.with_columns(horizontality=concat(of_annotations)),
    )


def _checked(found: Detections, detector: Detector) -> Detections:
    """A user's detections. An object with a mask gets the mask's box."""
    name = type(detector).__name__
    if not isinstance(found, Detections):
        raise InputError(f"the detector {name} must return Detections, not {type(found).__name__}")
    candidates = found.candidates.rows
    if found.candidates.offsets[-1] != len(candidates):
        raise InputError(f"the detector {name} gave {len(found)} boxes but {len(candidates)} scores")
    if np.any((candidates.label < 0) | (candidates.label >= len(detector.classes))):
        raise InputError(
            f"the detector {name} gave a label that does not index its {len(detector.classes)} classes"
        )
    if not (np.isfinite(found.xyxy).all() and np.isfinite(candidates.score).all()):
        raise InputError(f"the detector {name} gave a box or a score that is not a finite number")
    xyxy = np.where((found.masks.counts > 0)[:, None], masks.bounding_boxes(found.masks), found.xyxy)
    return replace(found, xyxy=np.hstack([xyxy[:, :2], np.maximum(xyxy[:, :2], xyxy[:, 2:])]))
