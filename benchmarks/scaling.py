"""More workers, and more images: `python -m benchmarks.scaling [workers] [tasks] [images]`."""

import logging
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import ctxdask
from benchmarks.common import best_seconds, print_table, real_data
from benchmarks.memory import HEADER, watch
from ctxdask.runtime.run import open_run
from ctxdask.runtime.watching import Watcher, watched_by


class Stopwatch(Watcher):
    """Times each named set of tasks, from handing it out to its last result."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self._start = 0.0

    def progress(self, task: str, done: int, total: int) -> None:
        if done == 0:
            self._start = time.perf_counter()
        elif done == total:
            self.seconds[task] = time.perf_counter() - self._start


def more_workers(folder: Path) -> None:
    bilkent, scenes, voc = real_data("bilkent-cs484"), real_data("labelme-scenes"), real_data("voc2007")
    ctxdask.train(bilkent, folder / "detectors.ctx", detectors="classic", classes="thesis")
    jobs = {
        "detect": lambda out, workers: ctxdask.detect(
            scenes, out, model=folder / "detectors.ctx", workers=workers
        ),
        "solve": lambda out, workers: ctxdask.crossval(
            voc / "ImageSets/Main/test.txt", out, detections=voc / "detections/tiny-yolo", workers=workers
        ),
    }
    rows = []
    for task, job in jobs.items():
        seconds = []
        for workers in (1, 2):
            with watched_by(stopwatch := Stopwatch(), logging.NullHandler()):
                job(folder / f"{task}{workers}", workers)
            seconds.append(stopwatch.seconds[task])
        rows.append([task, *(round(one, 2) for one in (*seconds, seconds[0] / seconds[1]))])
    print_table("Workers", ["Stage", "One (s)", "Two (s)", "Speed-up"], rows)


def more_tasks(folder: Path) -> None:
    with open_run(workers=2) as run:
        rows = [
            [
                f"{items:,}",
                round(best_seconds(partial(run.map, "nothing", abs, range(items)), 2, time.process_time), 2),
            ]
            for items in (256, 2560, 73_000)
        ]
    print_table("A stage that does nothing", ["Items", "CPU seconds of the driver and scheduler"], rows)


def more_images(folder: Path) -> None:
    source, rows = real_data("coco-train"), []
    for copies in (1, 10):
        (tiled := folder / f"tiled{copies}" / "labels").mkdir(parents=True)
        (tiled.parent / "classes.txt").symlink_to(source / "classes.txt")
        for copy in range(copies):
            (tiled / f"copy{copy}").symlink_to(source / "labels")
    for command, output in (("train", "--model"), ("ingest", "--store")):
        for copies in (1, 10):
            usage = watch(command, folder / f"tiled{copies}", output, folder / f"{command}{copies}")
            rows.append([command, f"{117_266 * copies:,}", *usage.cells()])
    print_table("Images", ["Command", "Images", *HEADER], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[1:] or ["workers", "tasks", "images"]:
            {"workers": more_workers, "tasks": more_tasks, "images": more_images}[name](Path(scratch))
