"""What the learned model costs: one fit, a shard's labels, and `Model.relabel` on 100 detections."""

import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

import ctxdask
from benchmarks.common import best_seconds, print_table, real_data
from benchmarks.real_detectors import load
from ctxdask.correction import fit_learned
from ctxdask.formats.class_file import ClassFile
from ctxdask.model.trained import Model
from ctxdask.splits import assign_folds


def costs(detector: str, bare: Model) -> list[object]:
    scenes, context = load(detector)
    held = assign_folds(scenes.images, 5) == 0
    training, test = scenes[~held], scenes[held]
    fit_learned(training[:200], context).label(test[:2])
    start = time.process_time()
    learned = fit_learned(training, context)
    fitting = time.process_time() - start
    labeller = replace(bare.labeller, learned=learned)
    model = replace(bare, class_file=ClassFile.of(scenes.classes), labeller=labeller)

    # The 20 fullest images. One with under 100 detections is filled up from the next fullest.
    fullest = test[np.argsort(-test.candidates.counts, kind="stable")]
    rows, size = fullest.candidates.rows, (int(test.images.width.max()), int(test.images.height.max()))
    names = np.array(scenes.classes)[rows.label].tolist()
    spans = [slice(first, first + 100) for first in fullest.candidates.offsets[:20]]
    images = [(fullest.detections.rows.xyxy[span], names[span], rows.score[span]) for span in spans]
    jobs = [
        (lambda: learned.label(test), len(test.candidates.rows) / 100, 3),
        (lambda: [model.relabel(*one, size=size) for one in images], len(images), 30),
        (lambda: [model.relabel(*one, size=size, explain=True) for one in images], len(images), 2),
    ]
    milliseconds = [
        1000 * best_seconds(job, repeats, time.process_time) / count for job, count, repeats in jobs
    ]
    return [detector, len(training.candidates.rows), fitting, *milliseconds]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        bare = ctxdask.train(real_data("kitti") / "train.json", Path(scratch) / "model.ctx", workers=1)
    print_table(
        "The learned model on one core (times after the fit are ms for 100 detections)",
        ["Detector", "Detections fitted on", "Fit (s)", "In a shard", "One image", "Explaining all"],
        [costs(name, bare) for name in sys.argv[1:] or ("tiny-yolo", "detr", "mobilenet-yolov3")],
    )
