"""Fitting a whole suite: which detector each class gets, and which classes are skipped."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ctxdask.classes import ClassSpec
from ctxdask.detectors.boosting import BoostingDetector
from ctxdask.detectors.hog import HogDetector
from ctxdask.detectors.hub import DEFAULT_DETECTOR, DEFAULT_FEATURES, HubModel
from ctxdask.detectors.layout import GEOMETRIES
from ctxdask.detectors.pixel import GAUSSIANS, Colours, PixelDetector, sample_colours
from ctxdask.detectors.pretrained import HubDetector, HubFeatures
from ctxdask.detectors.region_fitting import fit_layout
from ctxdask.detectors.shape_fitting import fit_shapes
from ctxdask.detectors.suite import DetectorSuite
from ctxdask.detectors.surface import SurfaceDetector
from ctxdask.detectors.training import LEAST_EXAMPLES, ObjectIndex, TrainingImage, TrainingSet
from ctxdask.errors import InputError
from ctxdask.tables import concat

COLOURED_OBJECTS = 400


def fit_suite(
    images: TrainingSet,
    specs: Sequence[ClassSpec],
    kind: str = "classic",
    find: Callable[[str], str | None] | None = None,
) -> DetectorSuite:
    """Fit a detector for each class that has enough examples.

    Args:
        images: The annotated pictures, such as `InMemory(scenes, pictures)`.
        specs: The classes, in the order of the annotations' labels.
        kind: `classic` (default), `published` (without the region detector), `pretrained`,
            `pretrained:NAME` (a detector from the hub or a folder), or `layout` (only horizontality).
        find: Gives the class for a pretrained network's name (default: exact names and synonyms).
    """
    family, _, network = kind.partition(":")
    if family != "pretrained" and kind not in ("classic", "published", "layout"):
        raise InputError(
            f"unknown detectors {kind!r}: choose classic, published, pretrained or pretrained:NAME"
        )
    index = images.index()
    suite = DetectorSuite(tuple(spec.name for spec in specs))
    if family == "layout":
        return _with_layout(suite, images, index, specs, [])
    counts = dict(zip(suite.classes, index.counts(range(len(specs))).tolist(), strict=True))
    if family == "pretrained":
        meanings = {name: spec.name for spec in specs for name in (*spec.synonyms, spec.name)}
        detector = HubDetector.named(network or DEFAULT_DETECTOR, find or meanings.get)
        suite = replace(suite, pretrained=detector if detector.classes else None)
        counts = {name: count for name, count in counts.items() if name not in detector.classes}
    able = [spec for spec in specs if counts.get(spec.name, 0) >= LEAST_EXAMPLES]
    few = [
        f"{name}: it has {count} examples of the {LEAST_EXAMPLES} needed"
        for name, count in counts.items()
        if count < LEAST_EXAMPLES
    ]
    suite = replace(suite, notes=tuple(few))
    if family == "pretrained":
        suite = _with_layout(
            suite, images, index, specs, able, HubFeatures(HubModel.pinned(DEFAULT_FEATURES))
        )
    else:
        mapped = [spec for spec in able if spec.detector in ("pixel", "surface") and family == "classic"]
        suite = _with_layout(suite, images, index, specs, mapped)
        suite = _with_surface(suite, index, [spec for spec in able if spec.detector == "surface"])
        suite = _with_pixel(suite, images, index, [spec for spec in able if spec.detector == "pixel"])
        suite = _with_shapes(
            suite, images, index, [spec for spec in able if spec.detector not in ("pixel", "surface")]
        )
    if not suite.detects:
        reasons = "; ".join(suite.notes[:5]) or "there are no classes"
        raise InputError(f"no detector could be fitted on these {len(index)} photographs ({reasons})")
    return replace(suite, notes=tuple(f"No detector for {note}" for note in suite.notes))


def _labels(suite: DetectorSuite, specs: Sequence[ClassSpec]) -> list[int]:
    return [suite.classes.index(spec.name) for spec in specs]


def _with_layout(
    suite: DetectorSuite,
    images: TrainingSet,
    index: ObjectIndex,
    specs: Sequence[ClassSpec],
    mapped: Sequence[ClassSpec],
    features: HubFeatures | None = None,
) -> DetectorSuite:
    fit = fit_layout(images, index, specs, [spec.name for spec in mapped], features)
    # The classic kind has other detectors for these classes.
    lost = [f"{spec.name}: too few photographs show it" for spec in mapped if features and not fit.regions]
    return replace(suite, **vars(fit), notes=(*suite.notes, *lost))


def _with_surface(suite: DetectorSuite, index: ObjectIndex, specs: Sequence[ClassSpec]) -> DetectorSuite:
    able = [spec for spec in specs if suite.knows_geometry and spec.geometry in GEOMETRIES[:2]]
    if not suite.regions:
        reason = "the surface detector needs its geometry, and examples of support and of other surfaces"
        suite = replace(
            suite, notes=(*suite.notes, *(f"{spec.name}: {reason}" for spec in specs if spec not in able))
        )
    if not able:
        return suite
    geometry = np.array([GEOMETRIES.index(spec.geometry) for spec in able])
    surface = SurfaceDetector.fit([spec.name for spec in able], geometry, index.counts(_labels(suite, able)))
    return replace(suite, surface=surface)


def _with_pixel(
    suite: DetectorSuite, images: TrainingSet, index: ObjectIndex, specs: Sequence[ClassSpec]
) -> DetectorSuite:
    groups: dict[str, list[int]] = {}
    for spec, label in zip(specs, _labels(suite, specs), strict=True):
        groups.setdefault(spec.group or spec.name, []).append(label)
    if not groups:
        return suite
    keys = np.unique(np.concatenate([index.having(labels, COLOURED_OBJECTS) for labels in groups.values()]))
    samples = images.gather("sample colours", keys, partial(_colours, list(groups.values())))
    jobs, notes = [], list(suite.notes)
    for labels, sampled in zip(groups.values(), zip(*samples, strict=True), strict=True):
        names, colours = [suite.classes[label] for label in labels], concat(sampled)
        if colours.is_target.sum() < GAUSSIANS:
            notes += [f"{name}: its objects cover too few pixels" for name in names]
        else:
            jobs.append(partial(PixelDetector.fit, names, index.counts(labels), colours))
    return replace(suite, pixel=tuple(images.run("train pixel detectors", jobs)), notes=tuple(notes))


def _colours(groups: Sequence[Sequence[int]], examples: Iterable[TrainingImage]) -> Iterator[list[Colours]]:
    for example in examples:
        rng, objects = example.rng("colours"), example.objects
        yield [
            sample_colours(example.picture, objects[np.isin(objects.label, labels)], rng) for labels in groups
        ]


def _with_shapes(
    suite: DetectorSuite, images: TrainingSet, index: ObjectIndex, specs: Sequence[ClassSpec]
) -> DetectorSuite:
    fitted, notes = fit_shapes(images, index, dict(zip(_labels(suite, specs), specs, strict=True)))
    return replace(
        suite,
        boosting=tuple(detector for detector in fitted if isinstance(detector, BoostingDetector)),
        hog=tuple(detector for detector in fitted if isinstance(detector, HogDetector)),
        notes=(*suite.notes, *notes),
    )
