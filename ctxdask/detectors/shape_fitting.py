"""Fitting the shape detectors: examples, hard negatives, and calibration on images that were held out."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints, Pixels
from ctxdask.detectors.boosting import BoostingDetector, choose_patches
from ctxdask.detectors.protocol import Windows
from ctxdask.detectors.pyramid import Pyramid
from ctxdask.detectors.sliding import MOST_DETECTIONS, SlidingDetector, box_areas, shared_areas, suppress
from ctxdask.detectors.training import LEAST_EXAMPLES, Census, Example, TrainingSet
from ctxdask.scenes import Annotations
from ctxdask.tables import Table, concat

CLASSES_AT_ONCE = 8
MOST_OBJECTS = 800
OBJECTS_AN_IMAGE = 20
WINDOWS_AN_OBJECT = 2
BACKGROUND_IMAGES = 300
RANDOM_WINDOWS = 1500
HARD_WINDOWS = 2400
WINDOWS_AN_IMAGE = 50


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


def fit_shapes(
    images: TrainingSet, census: Census, untrained: dict[int, SlidingDetector]
) -> tuple[list[SlidingDetector], list[str]]:
    """The fitted detectors, by label, and a note on each class that could not be fitted."""
    pupils = [
        Pupil(detector, label, census.having([label], MOST_OBJECTS)) for label, detector in untrained.items()
    ]
    # Boosting detectors go together, to share a dictionary. Groups bound the samples held at one time.
    pupils.sort(key=lambda pupil: not isinstance(pupil.detector, BoostingDetector))
    fitted: list[SlidingDetector] = []
    for start in range(0, len(pupils), CLASSES_AT_ONCE):
        fitted += _fit_group(images, census, pupils[start : start + CLASSES_AT_ONCE])
    unfitted = [
        detector.name for detector in untrained.values() if detector.name not in {one.name for one in fitted}
    ]
    return fitted, [
        f"{name}: too few of its objects fit the detector's window in size and shape" for name in unfitted
    ]


def _fit_group(images: TrainingSet, census: Census, pupils: Sequence[Pupil]) -> list[SlidingDetector]:
    background = census[~is_held_out(census.key)].first(BACKGROUND_IMAGES)
    held_out = census[is_held_out(census.key)].first(BACKGROUND_IMAGES)
    keys = np.unique(np.concatenate([background, *(pupil.keys for pupil in pupils)]))
    look = partial(_first_samples, pupils, background, _quota(RANDOM_WINDOWS, background))
    gathered = [concat(column) for column in zip(*images.gather("sample windows", keys, look), strict=True)]
    able = [(pupil, found) for pupil, found in zip(pupils, gathered, strict=True) if _is_enough(found)]
    if not able:
        return []
    pupils, samples = zip(*able, strict=True)
    pupils = _with_dictionary(pupils, samples)
    for stage, keys in (("mine hard negatives", background), ("calibrate", held_out)):
        jobs = [
            partial(_train, pupil.detector, found[~found.held_out])
            for pupil, found in zip(pupils, samples, strict=True)
        ]
        detectors = images.run("train shape detectors", jobs)
        pupils = [
            replace(pupil, detector=detector) for pupil, detector in zip(pupils, detectors, strict=True)
        ]
        # A handful of images may have none held out; the detectors are then calibrated on what they saw.
        keys = keys if len(keys) else background
        scans = list(
            zip(*images.gather(stage, keys, partial(_scan, pupils, _quota(HARD_WINDOWS, keys))), strict=True)
        )
        samples = tuple(
            concat([found, *(hard for hard, _ in scan)]) for found, scan in zip(samples, scans, strict=True)
        )
    jobs = [
        partial(_finish, pupil.detector, found, concat([trials for _, trials in scan]))
        for pupil, found, scan in zip(pupils, samples, scans, strict=True)
    ]
    return images.run("train shape detectors", jobs)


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


def _overlaps(xyxy: Floats, box: Floats) -> Floats:
    shared = shared_areas(xyxy, box)
    return shared / (box_areas(xyxy) + abs(box_areas(box)) - shared)


def _best_overlap(xyxy: Floats, objects: Annotations) -> Floats:
    best = np.zeros(len(xyxy))
    for box, crowd in zip(objects.xyxy, objects.crowd, strict=True):
        best = np.maximum(best, shared_areas(xyxy, box) / box_areas(xyxy) if crowd else _overlaps(xyxy, box))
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
            objects = example.objects[example.objects.label == pupil.label]
            windows = pupil.detector.windows(pyramid.width, pyramid.height)
            on_objects: list[int] = []
            for box in objects.xyxy[~objects.crowd][: OBJECTS_AN_IMAGE if example.key in pupil.keys else 0]:
                overlap = _overlaps(windows.xyxy, box)
                close = np.flatnonzero(overlap >= 0.55)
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


def _scan(
    pupils: Sequence[Pupil], quota: int, examples: Iterable[Example]
) -> Iterator[list[tuple[Samples, Trials]]]:
    """Each detector's best mistakes, and how its detections fared."""
    for example in examples:
        pyramid = Pyramid(example.picture)
        found = []
        for pupil in pupils:
            objects = example.objects[example.objects.label == pupil.label]
            windows = pupil.detector.windows(pyramid.width, pyramid.height)
            margin = pupil.detector.margins(pyramid, windows)
            top = (
                np.flatnonzero(margin >= np.quantile(margin, 0.95)) if len(margin) else np.zeros(0, np.int64)
            )
            best = top[suppress(windows.xyxy[top], margin[top], max(quota, MOST_DETECTIONS))]
            hard = _samples(
                pupil.detector, pyramid, _background(windows[best], objects)[:quota], False, example.key
            )
            best = best[:MOST_DETECTIONS]
            found.append((hard, Trials(margin[best], _best_overlap(windows.xyxy[best], objects) >= 0.5)))
        yield found


def _train(detector: SlidingDetector, samples: Samples) -> SlidingDetector:
    objects = samples[samples.is_object]
    samples = concat([samples, replace(objects, crops=objects.crops[:, :, ::-1])])
    descriptors = np.stack([detector.features(crop.astype(np.float32, order="C")) for crop in samples.crops])
    return detector.trained(descriptors, samples.is_object)


def _finish(detector: SlidingDetector, samples: Samples, trials: Trials) -> SlidingDetector:
    slope, intercept = platt_scaling(trials.margin, trials.correct)
    return replace(_train(detector, samples), slope=slope, intercept=intercept)


def platt_scaling(margin: Floats, correct: Bools) -> tuple[float, float]:
    """A rising logistic curve. A weak prior settles it where few detections, or none, were correct."""
    from scipy.optimize import minimize

    centre, spread = (float(margin.mean()), float(margin.std()) or 1.0) if len(margin) else (0.0, 1.0)
    standard = (margin - centre) / spread

    def loss(curve: Floats) -> float:
        log_odds = curve[0] * standard + curve[1]
        prior = (curve[0] - 1) ** 2 / 2 + (curve[1] + 3) ** 2 / 8
        return float(np.sum(np.logaddexp(0, log_odds) - correct * log_odds) + prior)

    slope, intercept = minimize(loss, [1, -3], bounds=[(0.25, None), (None, None)]).x
    return float(slope / spread), float(intercept - slope * centre / spread)
