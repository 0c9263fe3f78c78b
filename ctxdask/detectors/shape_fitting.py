"""Fitting the shape detectors: examples, hard negatives, and calibration on images that were held out."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints, Pixels
from ctxdask.classes import ClassSpec
from ctxdask.detectors.boosting import BoostingDetector, choose_patches
from ctxdask.detectors.hog import HogDetector
from ctxdask.detectors.protocol import Windows
from ctxdask.detectors.pyramid import Pyramid
from ctxdask.detectors.sliding import MOST_DETECTIONS, SlidingDetector, suppress
from ctxdask.detectors.training import LEAST_EXAMPLES, Census, Example, TrainingSet
from ctxdask.geometry import pairwise_iou
from ctxdask.learning.calibration import platt_scaling
from ctxdask.scenes import Annotations
from ctxdask.tables import Column, Table, concat

CLASSES_AT_ONCE = 8
MOST_OBJECTS = 800
OBJECTS_AN_IMAGE = 20
WINDOWS_AN_OBJECT = 2
GOOD_OVERLAP = 0.55
BACKGROUND_IMAGES = 300
RANDOM_WINDOWS = 1200
MINING_ROUNDS = 2
HARD_WINDOWS = 1500
WINDOWS_AN_IMAGE = 24


def is_held_out(key: Ints | int) -> Bools:
    return np.equal(key % 4, 0)


@dataclass(frozen=True, eq=False)
class Samples(Table):
    crops: Pixels
    is_object: Bools
    held_out: Bools


@dataclass(frozen=True, eq=False)
class Trials(Table):
    """Detections on annotated images."""

    margin: Floats
    correct: Bools


@dataclass(frozen=True, eq=False)
class Pupil:
    """A detector in training, and the images that its examples come from."""

    detector: SlidingDetector
    label: int
    keys: Ints

    def objects_in(self, example: Example) -> Annotations:
        return example.objects[example.objects.label == self.label]


def fit_shapes(
    images: TrainingSet, census: Census, specs: dict[int, ClassSpec]
) -> tuple[list[SlidingDetector], list[str]]:
    """A detector for each class, given by label, and a note on each that could not be fitted."""
    pupils = [pupil for label, spec in specs.items() if (pupil := _enrol(census, label, spec))]
    # Boosting detectors go together, to share a dictionary. Groups bound the samples held at one time.
    pupils.sort(key=lambda pupil: not isinstance(pupil.detector, BoostingDetector))
    fitted: list[SlidingDetector] = []
    for start in range(0, len(pupils), CLASSES_AT_ONCE):
        fitted += _fit_group(images, census, pupils[start : start + CLASSES_AT_ONCE])
    names = {detector.name for detector in fitted}
    reason = "too few of its objects are large enough for the detector's window, or of its shape"
    return fitted, [f"{spec.name}: {reason}" for spec in specs.values() if spec.name not in names]


def _enrol(census: Census, label: int, spec: ClassSpec) -> Pupil | None:
    kind = BoostingDetector if spec.detector == "boosting" else HogDetector
    marks = census.marks.rows
    cells = marks.area * (np.minimum(marks.enlargement, kind.MOST_ENLARGEMENT) / kind.CELL) ** 2
    reachable = (marks.label == label) & (cells >= GOOD_OVERLAP * kind.AREA)
    if reachable.sum() < LEAST_EXAMPLES:
        return None
    detector = kind.untrained(spec.name, float(np.median(marks.aspect[reachable])))
    return Pupil(detector, label, census.only(reachable).having([label], MOST_OBJECTS))


def _fit_group(images: TrainingSet, census: Census, pupils: Sequence[Pupil]) -> list[SlidingDetector]:
    with_objects = np.unique(np.concatenate([pupil.keys for pupil in pupils]))
    # Half the background is from the objects' own images. Where datasets are mixed, a detector would
    # otherwise learn to tell the datasets apart.
    seen = (
        np.sort(keys[~is_held_out(keys)])[: BACKGROUND_IMAGES // 2] for keys in (census.key, with_objects)
    )
    background = np.union1d(*seen)
    look = partial(_first_samples, pupils, background, _quota(RANDOM_WINDOWS, background))
    gathered = _by_class(images.gather("sample windows", np.union1d(background, with_objects), look))
    able = [(pupil, found) for pupil, found in zip(pupils, gathered, strict=True) if _is_enough(found)]
    if not able:
        return []
    pupils, samples = zip(*able, strict=True)
    pupils = _trained(images, _with_dictionary(pupils, samples), samples)
    for keys in np.array_split(background, min(MINING_ROUNDS, len(background))):
        hard = _by_class(
            images.gather("mine hard negatives", keys, partial(_mine, pupils, _quota(HARD_WINDOWS, keys)))
        )
        samples = tuple(concat(pair) for pair in zip(samples, hard, strict=True))
        pupils = _trained(images, pupils, samples)
    held_out = np.sort(census.key[is_held_out(census.key)])[:BACKGROUND_IMAGES]
    # A handful of images may have none held out; the detectors are then calibrated on what they saw.
    trials = _by_class(
        images.gather("calibrate", held_out if len(held_out) else background, partial(_try, pupils))
    )
    jobs = [
        partial(_finish, pupil.detector, found, tried)
        for pupil, found, tried in zip(pupils, samples, trials, strict=True)
    ]
    return images.run("train shape detectors", jobs)


def _by_class(by_image: Sequence[Sequence[Column]]) -> list[Column]:
    return [concat(column) for column in zip(*by_image, strict=True)]


def _trained(images: TrainingSet, pupils: Sequence[Pupil], samples: Sequence[Samples]) -> list[Pupil]:
    jobs = [
        partial(_train, pupil.detector, found[~found.held_out])
        for pupil, found in zip(pupils, samples, strict=True)
    ]
    detectors = images.run("train shape detectors", jobs)
    return [replace(pupil, detector=detector) for pupil, detector in zip(pupils, detectors, strict=True)]


def _quota(windows: int, keys: Ints) -> int:
    return min(-(-windows // max(len(keys), 1)), WINDOWS_AN_IMAGE)


def _is_enough(samples: Samples) -> bool:
    seen = samples.is_object[~samples.held_out]
    return bool(samples.is_object.sum() >= LEAST_EXAMPLES and seen.any() and not seen.all())


def _with_dictionary(pupils: Sequence[Pupil], samples: Sequence[Samples]) -> list[Pupil]:
    objects = [
        found.crops[found.is_object & ~found.held_out]
        for pupil, found in zip(pupils, samples, strict=True)
        if isinstance(pupil.detector, BoostingDetector)
    ]
    if not objects:
        return list(pupils)
    patches = choose_patches(objects)
    return [
        replace(pupil, detector=replace(pupil.detector, patches=patches))
        if isinstance(pupil.detector, BoostingDetector)
        else pupil
        for pupil in pupils
    ]


def _best_overlap(xyxy: Floats, objects: Annotations) -> Floats:
    best: Floats = pairwise_iou(xyxy, objects.xyxy, objects.crowd).max(axis=1, initial=0)
    return best


def _background(windows: Windows, objects: Annotations) -> Windows:
    return windows[_best_overlap(windows.xyxy, objects) < 0.3]


def _samples(
    detector: SlidingDetector, pyramid: Pyramid, windows: Windows, is_object: bool, key: int
) -> Samples:
    count = len(windows)
    return Samples(
        detector.crops(pyramid, windows), np.full(count, is_object), np.full(count, is_held_out(key))
    )


def _first_samples(
    pupils: Sequence[Pupil], background: Ints, quota: int, examples: Iterable[Example]
) -> Iterator[list[Samples]]:
    for example in examples:
        pyramid = Pyramid(example.picture)
        found = []
        for pupil in pupils:
            objects = pupil.objects_in(example)
            windows = pupil.detector.windows(pyramid.width, pyramid.height)
            on_objects: list[int] = []
            for box in objects.xyxy[~objects.crowd][: OBJECTS_AN_IMAGE if example.key in pupil.keys else 0]:
                overlap = pairwise_iou(box[None], windows.xyxy)[0]
                close = np.flatnonzero(overlap >= GOOD_OVERLAP)
                on_objects += close[np.argsort(-overlap[close], kind="stable")[:WINDOWS_AN_OBJECT]].tolist()
            count = min(quota, len(windows)) if example.key in background else 0
            others = _background(
                windows[example.rng(pupil.detector.name).choice(len(windows), count, replace=False)], objects
            )
            positives = _samples(
                pupil.detector, pyramid, windows[np.array(on_objects, np.int64)], True, example.key
            )
            found.append(concat([positives, _samples(pupil.detector, pyramid, others, False, example.key)]))
        yield found


def _best_windows(pupil: Pupil, pyramid: Pyramid, most: int) -> tuple[Windows, Floats]:
    windows = pupil.detector.windows(pyramid.width, pyramid.height)
    margin = pupil.detector.margins(pyramid, windows)
    best = suppress(windows.xyxy, margin, most)
    return windows[best], margin[best]


def _mine(pupils: Sequence[Pupil], quota: int, examples: Iterable[Example]) -> Iterator[list[Samples]]:
    for example in examples:
        pyramid = Pyramid(example.picture)
        mistakes = (
            _background(_best_windows(pupil, pyramid, quota)[0], pupil.objects_in(example))
            for pupil in pupils
        )
        yield [
            _samples(pupil.detector, pyramid, windows, False, example.key)
            for pupil, windows in zip(pupils, mistakes, strict=True)
        ]


def _try(pupils: Sequence[Pupil], examples: Iterable[Example]) -> Iterator[list[Trials]]:
    for example in examples:
        pyramid = Pyramid(example.picture)
        trials = []
        for pupil in pupils:
            windows, margin = _best_windows(pupil, pyramid, MOST_DETECTIONS)
            trials.append(Trials(margin, _best_overlap(windows.xyxy, pupil.objects_in(example)) >= 0.5))
        yield trials


def _train(detector: SlidingDetector, samples: Samples) -> SlidingDetector:
    objects = samples[samples.is_object]
    samples = concat([samples, replace(objects, crops=objects.crops[:, :, ::-1])])
    crops = samples.crops.astype(np.float32, order="C")
    descriptors = np.stack([detector.features(crop, 0, crops.shape[2]) for crop in crops])
    return detector.trained(descriptors, samples.is_object)


def _finish(detector: SlidingDetector, samples: Samples, trials: Trials) -> SlidingDetector:
    """The held-out objects join the last fit. New negatives would shift the margins that were calibrated."""
    slope, intercept = platt_scaling(trials.margin, trials.correct)
    return replace(
        _train(detector, samples) if samples.held_out.any() else detector, slope=slope, intercept=intercept
    )
