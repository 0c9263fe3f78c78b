"""COCO AP gained against the number of annotated images, from random samples scored on other images."""

import sys

import numpy as np

from benchmarks.common import print_table
from benchmarks.real_detectors import load
from ctxdask.correction import fit_learned
from ctxdask.evaluation.matching import match, match_labelling
from ctxdask.evaluation.measures import measure
from ctxdask.scenes import Scenes
from ctxdask.splits import shuffled

SAMPLES, SCORED = 6, 1000
SIZES = (10, 50, 150, 500)


def gains(detector: str) -> list[list[str]]:
    scenes, context = load(detector)
    found = np.empty((SAMPLES, 1 + len(SIZES)))
    for sample in range(SAMPLES):
        order = shuffled(scenes.images, f"sample {sample}")
        test = scenes[order[-SCORED:]]
        largest = scenes[order[: SIZES[-1]]]
        bare = Scenes.of(scenes.classes, largest.images, largest.annotations)
        before = measure(match(test)).overall.coco_ap or 0
        for place, training in enumerate([bare, *(largest[:size] for size in SIZES)]):
            after = measure(match_labelling(test, fit_learned(training, context).label(test))).overall
            found[sample, place] = 100 * ((after.coco_ap or 0) - before)
    least = (found - found[:, :1]).min(axis=0)
    return [
        [f"`{detector}`, mean", *(f"{one:+.2f}" for one in found.mean(axis=0))],
        ["the worst sample, less annotations alone", "", *(f"{one:+.2f}" for one in least[1:])],
    ]


if __name__ == "__main__":
    rows = [row for name in sys.argv[1:] or ("detr",) for row in gains(name)]
    print_table("COCO AP gain", ["Images with detections", "0", *map(str, SIZES)], rows)
