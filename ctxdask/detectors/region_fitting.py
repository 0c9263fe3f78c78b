"""Fitting the surface layout, and the region detector on top of it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ctxdask.arrays import Bools, Ints
from ctxdask.classes import ClassSpec
from ctxdask.detectors import grid
from ctxdask.detectors.layout import GEOMETRIES, GridAnnotations, SurfaceLayout
from ctxdask.detectors.pretrained import HubFeatures
from ctxdask.detectors.regions import FOLDS, RegionDetector, held_out_proposals
from ctxdask.detectors.scene import SceneClassifier
from ctxdask.detectors.training import ObjectIndex, TrainingImage, TrainingSet, batches
from ctxdask.detectors.view import CellChannels

MOST_IMAGES = 1200
OBJECTS_AN_IMAGE = 300
IMAGES_FOR_COMPONENTS = 100

_Seen = tuple[CellChannels, GridAnnotations, str]
"""An image, its objects and its scene type."""


@dataclass(frozen=True, eq=False)
class ClassRoles:
    """For each class, which maps of the layout network its objects are targets for."""

    geometry: Ints
    mapped: Ints
    has_masks: Bools
    is_background: Bools
    """Sky, road and the like, which sets that mark only things leave out."""

    @staticmethod
    def of(specs: Sequence[ClassSpec], index: ObjectIndex, mapped: Sequence[str]) -> ClassRoles:
        objects = index.objects.rows
        return ClassRoles(
            np.array([GEOMETRIES.index(spec.geometry) if spec.geometry else -1 for spec in specs], np.int64),
            np.array([mapped.index(spec.name) if spec.name in mapped else -1 for spec in specs], np.int64),
            np.bincount(objects.label[objects.masked], minlength=len(specs)) > 0,
            np.array([spec.detector in ("pixel", "surface") for spec in specs], np.bool_),
        )

    def trusts(self, label: Ints, masked: Bools) -> Bools:
        return masked | ~self.has_masks[label]

    def truth(self, example: TrainingImage) -> GridAnnotations:
        objects = example.objects[:OBJECTS_AN_IMAGE]
        return GridAnnotations(
            np.packbits(grid.rasterise(objects, example.picture.shape), axis=2),
            self.geometry[objects.label],
            self.mapped[objects.label],
            self.trusts(objects.label, objects.masks.counts > 0) & ~objects.crowd,
            (~self.is_background | self.is_background[objects.label].any())[self.mapped >= 0],
        )


@dataclass(frozen=True, eq=False)
class FittedLayout:
    layout: SurfaceLayout | None = None
    knows_geometry: bool = False
    regions: RegionDetector | None = None
    features: HubFeatures | None = None
    scene: SceneClassifier | None = None


def fit_layout(
    images: TrainingSet,
    index: ObjectIndex,
    specs: Sequence[ClassSpec],
    mapped: Sequence[str],
    features: HubFeatures | None,
) -> FittedLayout:
    """`mapped` names, in the order of `specs`, the classes to propose regions for."""
    roles = ClassRoles.of(specs, index, mapped)
    objects = index.objects.rows
    trusted = index.only(roles.trusts(objects.label, objects.masked))
    geometries = set(roles.geometry[np.unique(trusted.objects.rows.label)].tolist()) - {-1}
    knows_geometry = GEOMETRIES.index("support") in geometries and len(geometries) > 1
    taught = np.flatnonzero((roles.mapped >= 0) | (roles.geometry >= 0) & knows_geometry).tolist()
    if not taught:
        return FittedLayout()
    # A quarter of the images are chosen class by class, so that rare classes have examples.
    rare = [trusted.having([label], max(MOST_IMAGES // 4 // len(taught), 1)) for label in taught]
    keys = np.unique(np.concatenate([trusted.having(taught)[: MOST_IMAGES * 3 // 4], *rare]))
    seen = []
    if features is not None:
        seen = images.gather(
            "describe images", keys[:IMAGES_FOR_COMPONENTS], partial(_describe, roles, features)
        )
        features, seen = images.run("reduce features", [partial(_reduce, features, seen)])[0]
        keys = keys[IMAGES_FOR_COMPONENTS:]
    seen += images.gather("describe images", keys, partial(_describe, roles, features))
    views, truths, scene_types = zip(*seen, strict=True)
    fit_scene = partial(SceneClassifier.fit, views, scene_types)
    if not mapped or len(views) < FOLDS:
        layout, scene = images.run("train the layout", [partial(SurfaceLayout.fit, views, truths), fit_scene])
        return FittedLayout(layout, knows_geometry, None, features, scene)
    jobs = [partial(held_out_proposals, views, truths, fold) for fold in range(FOLDS)]
    *folds, scene = images.run("train the layout", [*jobs, fit_scene])
    members, described, overlaps = zip(*folds, strict=True)
    layout, regions = SurfaceLayout(tuple(network for one in members for network in one.networks)), None
    if any(map(len, overlaps)):
        job = partial(RegionDetector.fit, mapped, np.concatenate(described), np.concatenate(overlaps))
        regions = images.run("train the region scorer", [job])[0]
    return FittedLayout(layout, knows_geometry, regions, features, scene)


def _describe(
    roles: ClassRoles, features: HubFeatures | None, examples: Iterable[TrainingImage]
) -> Iterator[_Seen]:
    for batch in batches(examples):
        views = (
            features.views([one.picture for one in batch])
            if features
            else [CellChannels.of(one.picture) for one in batch]
        )
        yield from zip(views, map(roles.truth, batch), (one.scene_type for one in batch), strict=True)


def _reduce(features: HubFeatures, seen: Sequence[_Seen]) -> tuple[HubFeatures, list[_Seen]]:
    fitted = features.fitted([view for view, _, _ in seen])
    return fitted, [(fitted.projected(view), truth, kind) for view, truth, kind in seen]
