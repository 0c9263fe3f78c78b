"""Guided search beside a full scan, with the HOG and boosting detectors."""

import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from benchmarks.common import print_table, real_data
from ctxdask.arrays import Pixels
from ctxdask.detectors.fitting import fit_suite
from ctxdask.detectors.protocol import Detector
from ctxdask.detectors.suite import DetectorSuite, detect_scenes
from ctxdask.detectors.training import InMemory
from ctxdask.evaluation.matching import match
from ctxdask.evaluation.measures import measure
from ctxdask.formats.class_file import load_classes
from ctxdask.formats.datasets import read_dataset
from ctxdask.formats.photographs import load_photograph
from ctxdask.maps.map_set import MapSet
from ctxdask.maps.search import GuidedDetector
from ctxdask.maps.statistics import count_maps
from ctxdask.scenes import Candidates, Detections
from ctxdask.splits import assign_folds
from ctxdask.tables import concat


@dataclass
class OneByOne:
    """Detectors that share no features, as when only one class is wanted."""

    detectors: Mapping[str, Detector]

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.detectors)

    def __call__(self, picture: Pixels) -> Detections:
        found = [detector(picture) for detector in self.detectors.values()]
        return concat(
            [
                Detections.of(own.xyxy, Candidates.of(label, own.candidates.rows.score))
                for label, own in enumerate(found)
            ]
        )


def main() -> None:
    """Detectors and maps are fitted on one half of the photographs and run on the other, both ways."""
    classes = load_classes("thesis")
    scenes = read_dataset(real_data("bilkent-cs484"), classes)
    specs = [spec for spec in classes.specs if spec.detector in ("hog", "boosting")]
    scenes = scenes.with_classes([spec.name for spec in specs])
    pictures = [load_photograph(photograph) for photograph in scenes.images.photograph]
    half = assign_folds(scenes.images, 2)
    matches: dict[str, list] = {}
    seconds: Counter[str] = Counter()
    for own in range(2):
        training, held_out = np.flatnonzero(half != own), np.flatnonzero(half == own)
        suite = fit_suite(InMemory(scenes[training], [pictures[one] for one in training]), specs, "published")
        maps = MapSet.fit(count_maps(scenes[training]))
        windowed = suite.window_detectors
        scans = {
            "full scan": DetectorSuite(suite.classes, suite.boosting, suite.hog),
            "a third of the windows": GuidedDetector(windowed, maps),
            "a tenth of the windows": GuidedDetector(windowed, maps, share=0.1),
            "a tenth, object maps only": GuidedDetector(windowed, maps, share=0.1, least_source=2),
            "one class a run, full scan": OneByOne(windowed),
            "one class a run, a third": OneByOne(
                {name: GuidedDetector({name: one}, maps) for name, one in windowed.items()}
            ),
        }
        for name, detector in scans.items():
            detector(pictures[0])
            began = time.perf_counter()
            found = detect_scenes(detector, scenes[held_out], [pictures[one] for one in held_out])
            seconds[name] += time.perf_counter() - began
            matches.setdefault(name, []).append(match(found))
    scores = {name: measure(concat(halves)).overall for name, halves in matches.items()}
    full = scores["full scan"]
    print_table(
        f"bilkent-cs484: {full.truths} objects of {', '.join(scenes.classes)}",
        ["scan", "objects found", "of the full scan's", "AP", "ms an image"],
        [
            (name, own.correct, own.correct / full.correct, own.ap, 1000 * seconds[name] / len(scenes))
            for name, own in scores.items()
        ],
    )


if __name__ == "__main__":
    main()
