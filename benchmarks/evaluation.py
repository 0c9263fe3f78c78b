"""From two files to COCO's twelve numbers and TIDE's errors, beside other evaluators, on one thread."""

import contextlib
import io
import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any

os.environ["RAYON_NUM_THREADS"] = "1"

import hotcoco
import numpy as np
import pycocotools.coco
import pycocotools.cocoeval

import ctxdask
from benchmarks.common import best_seconds, print_table, real_data

SETS = {
    "coco": ("val.json", "val-detr.json"),
    "kitti": ("val.json", "val-fpointnet.json"),
    "teeth": ("test.json", "test-yolov8s.json"),
}
Numbers = tuple[list[float], list[float] | None]


def ours(truth: str, found: str) -> Numbers:
    result = ctxdask.evaluate(truth, found, workers=1)
    return result["coco"], list(result["errors"].values())


def peer(dataset: Any, evaluator: Any, with_errors: bool, truth: str, found: str) -> Numbers:
    annotations = dataset(truth)
    run = evaluator(annotations, annotations.loadRes(found), "bbox")
    run.evaluate()
    run.accumulate()
    run.summarize()
    gains = run.tide_errors()["delta_ap"] if with_errors else None
    return list(run.stats), gains and [gains[kind] for kind in ("Cls", "Loc", "Both", "Dupe", "Bkg", "Miss")]


JOBS: dict[str, Callable[[str, str], Numbers]] = {
    "ctxdask": ours,
    "hotcoco, with errors": partial(peer, hotcoco.COCO, hotcoco.COCOeval, True),
    "hotcoco": partial(peer, hotcoco.COCO, hotcoco.COCOeval, False),
    "pycocotools": partial(peer, pycocotools.coco.COCO, pycocotools.cocoeval.COCOeval, False),
}


def main() -> None:
    rows = []
    for name, pair in SETS.items():
        paths = [str(real_data(name) / file) for file in pair]
        with contextlib.redirect_stdout(io.StringIO()):
            found = [job(*paths) for job in JOBS.values()]
            seconds = [
                best_seconds(partial(job, *paths), 1 if peer == "pycocotools" else 7, time.process_time)
                for peer, job in JOBS.items()
            ]
        apart = max(
            np.abs(np.subtract(found[0][0], found[3][0])).max(),
            np.abs(np.subtract(found[0][1], found[1][1])).max(),
        )
        rows.append(
            [
                name,
                f"{seconds[0]:.3f}",
                *(f"{one:.3f} ({one / seconds[0]:.1f}x)" for one in seconds[1:]),
                f"{apart:.0e}",
            ]
        )
    print_table("CPU seconds, and times ours", ["Set", *JOBS, "Largest difference"], rows)


if __name__ == "__main__":
    main()
