"""What the learned model costs: one fit, a shard's labels, and one image of 100 detections."""

import time

import numpy as np

from benchmarks.common import best_seconds, print_table
from benchmarks.real_detectors import load
from ctxdask.correction import fit_learned
from ctxdask.correction.explain import explain
from ctxdask.correction.threshold import ThresholdModel
from ctxdask.splits import assign_folds


def costs(detector: str) -> list[object]:
    scenes, context = load(detector)
    held = assign_folds(scenes.images, 5) == 0
    training, test = scenes[~held], scenes[held]
    fit_learned(training[:200], context).label(test[:2])
    start = time.process_time()
    model = fit_learned(training, context)
    fitting = time.process_time() - start
    threshold = ThresholdModel.fit(training)

    crowded = test[np.flatnonzero(test.candidates.counts >= 100)[:20]]
    place = np.arange(len(crowded.candidates.rows)) - crowded.candidates.offsets[crowded.candidates.owner]
    crowded = crowded.keep_candidates(place < 100)
    images = [crowded[row : row + 1] for row in range(len(crowded))]
    arrays = [
        (one.detections.rows.xyxy, one.candidates.rows.label, one.candidates.rows.score, size)
        for one, size in zip(
            images, zip(crowded.images.width, crowded.images.height, strict=True), strict=True
        )
    ]
    jobs = [
        (lambda: model.label(test), len(test.candidates.rows) / 100),
        (lambda: [model.label_image(*one) for one in arrays], len(images)),
        (lambda: [threshold.label(one) for one in images], len(images)),
        (lambda: [explain(model, one) for one in images], len(images)),
    ]
    milliseconds = [1000 * best_seconds(job, 5, time.process_time) / count for job, count in jobs]
    return [detector, len(training.candidates.rows), fitting, *milliseconds]


if __name__ == "__main__":
    print_table(
        "The learned model on one core (times after the fit are ms for 100 detections)",
        [
            "Detector",
            "Detections fitted on",
            "Fit (s)",
            "In a shard",
            "One image",
            "One image, `threshold`",
            "Explaining all",
        ],
        [costs("tiny-yolo"), costs("detr")],
    )
