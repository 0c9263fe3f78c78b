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
from ctxdask.detectors.training import LEAST_EXAMPLES, ObjectIndex, TrainingImage, TrainingSet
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
class WindowCrops(Table):
    crops: Pixels
    is_object: Bools
    held_out: Bools


@dataclass(frozen=True, eq=False)
class HeldOutDetections(Table):
    """Detections on annotated images."""

    margin: Floats
    correct: Bools


@dataclass(frozen=True, eq=False)
class Trainee:
    """A detector in training, and the images that its examples come from."""

    detector: SlidingDetector
    label: int
    keys: Ints

    def objects_in(self, example: TrainingImage) -> Annotations:
        return example.objects[example.objects.label == self.label]


def fit_shapes(
    images: TrainingSet, index: ObjectIndex, specs: dict[int, ClassSpec]
) -> tuple[list[SlidingDetector], list[str]]:
    """A detector for each class, given by label, and a note on each that could not be fitted."""
    trainees = [trainee for label, spec in specs.items() if (trainee := _trainee(index, label, spec))]
    # Boosting detectors go together, to share a dictionary. Groups bound the samples held at one time.
    trainees.sort(key=lambda trainee: not isinstance(trainee.detector, BoostingDetector))
    fitted: list[SlidingDetector] = []
    for start in range(0, len(trainees), CLASSES_AT_ONCE):
        fitted += _fit_group(images, index, trainees[start : start + CLASSES_AT_ONCE])
    names = {detector.name for detector in fitted}
    reason = "too few of its objects are large enough for the detector's window, or of its shape"
    return fitted, [f"{spec.name}: {reason}" for spec in specs.values() if spec.name not in names]


def _trainee(index: ObjectIndex, label: int, spec: ClassSpec) -> Trainee | None:
    kind = BoostingDetector if spec.detector == "boosting" else HogDetector
    objects = index.objects.rows
    cells = objects.area * (np.minimum(objects.enlargement, kind.MOST_ENLARGEMENT) / kind.CELL) ** 2
    reachable = (objects.label == label) & (cells >= GOOD_OVERLAP * kind.AREA)
    if reachable.sum() < LEAST_EXAMPLES:
        return None
    detector = kind.untrained(spec.name, float(np.median(objects.aspect[reachable])))
    return Trainee(detector, label, index.only(reachable).having([label], MOST_OBJECTS))


def _fit_group(images: TrainingSet, index: ObjectIndex, trainees: Sequence[Trainee]) -> list[SlidingDetector]:
    with_objects = np.unique(np.concatenate([trainee.keys for trainee in trainees]))
    # Half the background is from the objects' own images. Where datasets are mixed, a detector would
    # otherwise learn to tell the datasets apart.
    seen = (np.sort(keys[~is_held_out(keys)])[: BACKGROUND_IMAGES // 2] for keys in (index.key, with_objects))
    background = np.union1d(*seen)
    mapper = partial(_first_samples, trainees, background, _quota(RANDOM_WINDOWS, background))
    gathered = _by_class(images.gather("sample windows", np.union1d(background, with_objects), mapper))
    able = [(trainee, found) for trainee, found in zip(trainees, gathered, strict=True) if _is_enough(found)]
    if not able:
        return []
    trainees, samples = zip(*able, strict=True)
    trainees = _trained(images, _with_dictionary(trainees, samples), samples)
    for keys in np.array_split(background, min(MINING_ROUNDS, len(background))):
        hard = _by_class(
            images.gather("mine hard negatives", keys, partial(_mine, trainees, _quota(HARD_WINDOWS, keys)))
        )
        samples = tuple(concat(pair) for pair in zip(samples, hard, strict=True))
        trainees = _trained(images, trainees, samples)
    held_out = np.sort(index.key[is_held_out(index.key)])[:BACKGROUND_IMAGES]
    # A handful of images may have none held out; the detectors are then calibrated on what they saw.
    detected = _by_class(
        images.gather(
            "calibrate", held_out if len(held_out) else background, partial(_detect_held_out, trainees)
        )
    )
    jobs = [
        partial(_finish, trainee.detector, found, tried)
        for trainee, found, tried in zip(trainees, samples, detected, strict=True)
    ]
    return images.run("train shape detectors", jobs)


def _by_class(by_image: Sequence[Sequence[Column]]) -> list[Column]:
    return [concat(column) for column in zip(*by_image, strict=True)]


def _trained(
    images: TrainingSet, trainees: Sequence[Trainee], samples: Sequence[WindowCrops]
) -> list[Trainee]:
    jobs = [
        partial(_train, trainee.detector, found[~found.held_out])
        for trainee, found in zip(trainees, samples, strict=True)
    ]
    detectors = images.run("train shape detectors", jobs)
    return [
        replace(trainee, detector=detector) for trainee, detector in zip(trainees, detectors, strict=True)
    ]


def _quota(windows: int, keys: Ints) -> int:
    return min(-(-windows // max(len(keys), 1)), WINDOWS_AN_IMAGE)


def _is_enough(samples: WindowCrops) -> bool:
    seen = samples.is_object[~samples.held_out]
    return bool(samples.is_object.sum() >= LEAST_EXAMPLES and seen.any() and not seen.all())


def _with_dictionary(trainees: Sequence[Trainee], samples: Sequence[WindowCrops]) -> list[Trainee]:
    objects = [
        found.crops[found.is_object & ~found.held_out]
        for trainee, found in zip(trainees, samples, strict=True)
        if isinstance(trainee.detector, BoostingDetector)
    ]
    if not objects:
        return list(trainees)
    patches = choose_patches(objects)
    return [
        replace(trainee, detector=replace(trainee.detector, patches=patches))
        if isinstance(trainee.detector, BoostingDetector)
        else trainee
        for trainee in trainees
    ]


def _best_overlap(xyxy: Floats, objects: Annotations) -> Floats:
    best: Floats = pairwise_iou(xyxy, objects.xyxy, objects.crowd).max(axis=1, initial=0)
    return best


def _background(windows: Windows, objects: Annotations) -> Windows:
    return windows[_best_overlap(windows.xyxy, objects) < 0.3]


def _samples(
    detector: SlidingDetector, pyramid: Pyramid, windows: Windows, is_object: bool, key: int
) -> WindowCrops:
    count = len(windows)
    return WindowCrops(
        detector.crops(pyramid, windows), np.full(count, is_object), np.full(count, is_held_out(key))
    )


def _first_samples(
    trainees: Sequence[Trainee], background: Ints, quota: int, examples: Iterable[TrainingImage]
) -> Iterator[list[WindowCrops]]:
    for example in examples:
        pyramid = Pyramid(example.picture)
        found = []
        for trainee in trainees:
            objects = trainee.objects_in(example)
            windows = trainee.detector.windows(pyramid.width, pyramid.height)
            on_objects: list[int] = []
            for box in objects.xyxy[~objects.crowd][: OBJECTS_AN_IMAGE if example.key in trainee.keys else 0]:
                overlap = pairwise_iou(box[None], windows.xyxy)[0]
                close = np.flatnonzero(overlap >= GOOD_OVERLAP)
                on_objects += close[np.argsort(-overlap[close], kind="stable")[:WINDOWS_AN_OBJECT]].tolist()
            count = min(quota, len(windows)) if example.key in background else 0
            others = _background(
                windows[example.rng(trainee.detector.name).choice(len(windows), count, replace=False)],
                objects,
            )
            positives = _samples(
                trainee.detector, pyramid, windows[np.array(on_objects, np.int64)], True, example.key
            )
            found.append(concat([positives, _samples(trainee.detector, pyramid, others, False, example.key)]))
        yield found


def _best_windows(trainee: Trainee, pyramid: Pyramid, most: int) -> tuple[Windows, Floats]:
    windows = trainee.detector.windows(pyramid.width, pyramid.height)
    margin = trainee.detector.margins(pyramid, windows)
    best = suppress(windows.xyxy, margin, most)
    return windows[best], margin[best]


def _mine(
    trainees: Sequence[Trainee], quota: int, examples: Iterable[TrainingImage]
) -> Iterator[list[WindowCrops]]:
    for example in examples:
        pyramid = Pyramid(example.picture)
        mistakes = (
            _background(_best_windows(trainee, pyramid, quota)[0], trainee.objects_in(example))
            for trainee in trainees
        )
        yield [
            _samples(trainee.detector, pyramid, windows, False, example.key)
            for trainee, windows in zip(trainees, mistakes, strict=True)
        ]


def _detect_held_out(
    trainees: Sequence[Trainee], examples: Iterable[TrainingImage]
) -> Iterator[list[HeldOutDetections]]:
    for example in examples:
        pyramid = Pyramid(example.picture)
        detected = []
        for trainee in trainees:
            windows, margin = _best_windows(trainee, pyramid, MOST_DETECTIONS)
            detected.append(
                HeldOutDetections(margin, _best_overlap(windows.xyxy, trainee.objects_in(example)) >= 0.5)
            )
        yield detected


def _train(detector: SlidingDetector, samples: WindowCrops) -> SlidingDetector:
    objects = samples[samples.is_object]
    samples = concat([samples, replace(objects, crops=objects.crops[:, :, ::-1])])
    crops = samples.crops.astype(np.float32, order="C")
    descriptors = np.stack([detector.features(crop, 0, crops.shape[2]) for crop in crops])
    return detector.trained(descriptors, samples.is_object)


def _finish(detector: SlidingDetector, samples: WindowCrops, detected: HeldOutDetections) -> SlidingDetector:
    """The held-out objects join the last fit. New negatives would shift the margins that were calibrated."""
    slope, intercept = platt_scaling(detected.margin, detected.correct)
    return replace(
        _train(detector, samples) if samples.held_out.any() else detector, slope=slope, intercept=intercept
    )
