"""COCO's AP of DETR's detections, beside other evaluators. Files are read before the clock starts."""

import contextlib
import io
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import faster_coco_eval
import pycocotools.coco
import pycocotools.cocoeval

from benchmarks.common import best_seconds, print_table, real_data
from ctxdask.evaluation.matching import match
from ctxdask.evaluation.measures import measure
from ctxdask.formats.detections import read_scenes


def peer(dataset: Any, evaluator: Any) -> Callable[[], float]:
    truth = dataset(str(real_data("coco") / "val.json"))
    found = truth.loadRes(str(real_data("coco") / "val-detr.json"))

    def coco_ap() -> float:
        run = evaluator(truth, found, "bbox")
        # The same work as ours: one range of sizes and one limit, not COCO's four and three.
        run.params.areaRng, run.params.areaRngLbl, run.params.maxDets = [[0, 1e10]], ["all"], [100]
        run.evaluate()
        run.accumulate()
        precision = run.eval["precision"]
        return float(precision[precision >= 0].mean())

    return coco_ap


def main() -> None:
    scenes = read_scenes(real_data("coco") / "val.json", real_data("coco") / "val-detr.json")
    with contextlib.redirect_stdout(io.StringIO()):
        jobs = {
            "ctxdask": lambda: measure(match(scenes)).overall.coco_ap,
            "faster-coco-eval": peer(
                faster_coco_eval.COCO, partial(faster_coco_eval.COCOeval_faster, print_function=print)
            ),
            "pycocotools": peer(pycocotools.coco.COCO, pycocotools.cocoeval.COCOeval),
        }
        results = {name: (job(), best_seconds(job, 2, time.process_time)) for name, job in jobs.items()}
    ours = results["ctxdask"][1]
    print_table(
        f"AP of {len(scenes.candidates.rows):,} detections",
        ["Evaluator", "COCO AP", "CPU seconds", "Times ours"],
        [[name, f"{ap:.8f}", f"{cpu:.2g}", f"{cpu / ours:.1f}"] for name, (ap, cpu) in results.items()],
    )


if __name__ == "__main__":
    main()
