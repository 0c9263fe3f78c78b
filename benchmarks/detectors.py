"""The classic detectors' speed on 640 x 480 photographs, and the surface layout's accuracy.

`--pretrained` adds the pretrained kind, which takes several minutes more.
"""

import sys
import time
from dataclasses import replace
from functools import partial

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import plain_detectors
from benchmarks.common import best_seconds, print_table, real_data
from ctxdask.detectors.fitting import fit_suite
from ctxdask.detectors.hog import HogDetector
from ctxdask.detectors.layout import GEOMETRIES
from ctxdask.detectors.pyramid import STEP
from ctxdask.detectors.region_fitting import ClassRoles
from ctxdask.detectors.suite import DetectorSuite
from ctxdask.detectors.training import InMemory, ObjectIndex, TrainingImage
from ctxdask.formats.class_file import load_classes
from ctxdask.formats.datasets import read_dataset
from ctxdask.formats.photographs import load_photograph
from ctxdask.scenes import Scenes
from ctxdask.splits import assign_folds

SPECS = load_classes("thesis").specs


def with_pictures(scenes):
    images = scenes.images
    sizes = zip(images.width, images.height, strict=True)
    return InMemory(scenes, list(map(load_photograph, images.photograph, sizes)))


def milliseconds(detect, pictures):
    detect(pictures[0])
    seconds = [best_seconds(partial(detect, picture), 2, time.process_time) for picture in pictures]
    return 1000 * float(np.mean(seconds))


def opencv_hog(detector):
    """OpenCV's scan with the window of this detector, given the grey picture that it is fastest on."""
    size = (8 * (detector.columns + 2), 8 * (detector.rows + 2))
    theirs = cv2.HOGDescriptor(size, (16, 16), (8, 8), (8, 8), 9)
    # No window passes, so it spends nothing on grouping.
    theirs.setSVMDetector(np.append(np.zeros(detector.weights.size), -1).astype(np.float32))
    return lambda picture: theirs.detectMultiScale(
        cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), winStride=(8, 8), scale=STEP
    )


def speeds(suite, pictures):
    person, screen, sky = suite.window_detectors["person"], suite.window_detectors["screen"], suite.pixel[-1]
    standard = HogDetector("person", 14, 6, 1.0, -9.0, np.zeros((15, 7, 36), np.float32), 0.0)
    surface = DetectorSuite(suite.classes, surface=suite.surface, layout=suite.layout)
    plain = "scikit-image and scikit-learn"
    contests = [
        ("HOG, person", person, "OpenCV", opencv_hog(person)),
        ("HOG, 64 x 128 window", standard, "OpenCV", opencv_hog(standard)),
        ("HOG, person", person, plain, plain_detectors.plain_hog(person)),
        ("boosting, screen", screen, plain, plain_detectors.plain_boosting(screen)),
        ("pixel, sky", sky, plain, plain_detectors.plain_pixel(sky)),
        ("surface, with its layout", surface, plain, plain_detectors.plain_surface(suite.layout)),
    ]
    for name, ours, peer, theirs in contests:
        our_time, their_time = milliseconds(ours, pictures), milliseconds(theirs, pictures)
        yield name, our_time, peer, their_time, their_time / our_time
    yield (
        "boosting, 4 classes",
        milliseconds(DetectorSuite(suite.classes, suite.boosting), pictures),
        "",
        "",
        "",
    )
    yield "classic, all 14 classes", milliseconds(suite, pictures), "", "", ""


def accuracy(name, layout_of, truths):
    found = np.stack([layout_of(place).argmax(axis=0) for place in range(len(truths))])
    right = found == truths
    by_geometry = [float(right[truths == geometry].mean()) for geometry in range(len(GEOMETRIES))]
    return name, float(right[truths >= 0].mean()), *by_geometry


def visible_geometry(images):
    roles = ClassRoles.of(SPECS, ObjectIndex.of(images.scenes), [])
    examples = (
        TrainingImage(0, picture, images.scenes.annotations.at(place))
        for place, picture in enumerate(images.pictures)
    )
    return np.stack([roles.truth(example).visible_geometry() for example in examples])


def main():
    cv2.setNumThreads(1)
    scenes, coco, bilkent = (
        read_dataset(real_data(name), "thesis") for name in ("labelme-scenes", "coco-photos", "bilkent-cs484")
    )
    fold = assign_folds(scenes.images, 4)
    training, held_out = with_pictures(scenes[fold == 0]), with_pictures(scenes[fold == 1])
    suite = fit_suite(with_pictures(Scenes.join([training.scenes, coco])), SPECS)
    standard = bilkent[(bilkent.images.width == 640) & (bilkent.images.height == 480)]
    pictures = with_pictures(standard[:: len(standard) // 4][:4]).pictures
    rows, suites = list(speeds(suite, pictures)), {"classic": suite}
    if "--pretrained" in sys.argv:
        suites["pretrained"] = pretrained = fit_suite(training, SPECS, "pretrained")
        rows.append(
            (
                "pretrained, without DETR",
                milliseconds(replace(pretrained, pretrained=None), pictures),
                "",
                "",
                "",
            )
        )
        rows.append(("pretrained, all 14 classes", milliseconds(pretrained, pictures), "", "", ""))
    print_table("One core, 640 x 480", ["detector", "ms", "beside", "its ms", "times as fast"], rows)

    truths, seen = visible_geometry(held_out), visible_geometry(training)
    usual = np.stack([(seen == geometry).mean(axis=0) for geometry in range(len(GEOMETRIES))])
    rows = [accuracy("position alone", lambda _: usual, truths)]
    for name, one in suites.items():
        rows.append(
            accuracy(name, lambda place, one=one: one.surface_layout(held_out.pictures[place]), truths)
        )
    title = f"Surface layout: pixel accuracy on {len(truths)} held-out photographs of labelme-scenes"
    print_table(title, ["layout", "all", *GEOMETRIES], rows)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
