"""The time that `apply` takes for a thousand decisions, beside a plain copy of the dataset."""

import csv
import shutil
import tempfile
import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import numpy as np

import ctxdask
from benchmarks.common import best_seconds, print_table, real_data
from ctxdask.formats.datasets import read_dataset
from ctxdask.formats.decisions import ACTIONS, EDGES, image_key
from ctxdask.scenes import Scenes

SETS = {"coco": "val.json", "ppe": "data.yaml", "voc2007": "", "labelme-scenes": ""}
DECISIONS = 1_000


def write_decisions(scenes: Scenes, file: Path) -> None:
    """Each kind in turn, on images picked at random. A new box is the middle of its image."""
    rng = np.random.default_rng(0)
    with file.open("w", newline="") as stream:
        table = csv.writer(stream)
        table.writerow(["decision", "action", "image", "new_label", *EDGES, "key"])
        for number, row in enumerate(rng.permutation(np.flatnonzero(scenes.annotations.counts))[:DECISIONS]):
            action, size = (
                ACTIONS[number % len(ACTIONS)],
                (scenes.images.width[row], scenes.images.height[row]),
            )
            label = rng.choice(scenes.classes) if action in ("relabel", "add") else ""
            box = np.r_[size, size] * [1, 1, 3, 3] // 4 if action in ("move", "add") else [""] * 4
            place = (
                "" if action in ("add", "drop_image") else f"-{rng.integers(scenes.annotations.counts[row])}"
            )
            table.writerow(
                ["accept", action, scenes.images.name[row], label, *box, image_key(scenes, row) + place]
            )


def measure(name: str, scratch: Path) -> list[object]:
    folder, decisions = real_data(name), scratch / "decisions.csv"
    dataset, outs = folder / SETS[name], (scratch / str(number) for number in count())
    write_decisions(scenes := read_dataset(dataset), decisions)
    lone = dataset.suffix == ".json"
    copy = (
        (lambda: shutil.copyfile(dataset, next(outs)))
        if lone
        else lambda: shutil.copytree(folder, next(outs))
    )
    jobs = (lambda: ctxdask.apply(dataset, decisions, next(outs)), copy)
    files = 1 if lone else sum(path.is_file() for path in folder.rglob("*"))
    return [
        name,
        files,
        len(scenes.annotations.rows),
        *(best_seconds(job, 2, time.process_time) for job in jobs),
    ]


def rows() -> Iterator[list[object]]:
    for name in SETS:
        with tempfile.TemporaryDirectory() as scratch:
            yield measure(name, Path(scratch))


def main() -> None:
    header = ["Set", "Files", "Annotations", "apply", "A plain copy"]
    print_table(f"CPU seconds for {DECISIONS:,} decisions", header, rows())


if __name__ == "__main__":
    main()
