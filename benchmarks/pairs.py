"""Pair features and their counts on coco-train, beside a per-image NumPy loop; and the published settings."""

import time
from collections import deque
from functools import reduce
from itertools import pairwise
from operator import add

import numpy as np

from benchmarks.common import best_seconds, print_table, real_data
from ctxdask.arrays import Ints
from ctxdask.context.counts import Counts
from ctxdask.context.pairs import pair_features
from ctxdask.context.published import PublishedModel, count_published
from ctxdask.formats.datasets import read_dataset
from ctxdask.formats.detections import read_scenes
from ctxdask.scenes import Scenes

SHARD = 8_000


def numpy_loop(scenes: Scenes) -> Ints:
    """The overlap and end-point histograms of boxes: (3, classes * classes, 400)."""
    classes, table = len(scenes.classes), scenes.annotations.rows
    counts = np.zeros((3, classes * classes, 400), np.int64)
    offsets = scenes.annotations.offsets
    for start, stop in pairwise(offsets):
        if stop - start < 2:
            continue
        one, other = np.nonzero(~np.eye(stop - start, dtype=bool))
        xyxy, label = table.xyxy[start:stop], table.label[start:stop]
        low, high, left, right = xyxy[one, :2], xyxy[one, 2:], xyxy[other, :2], xyxy[other, 2:]
        overlap = (np.minimum(high, right) - np.maximum(low, left)).clip(0) / np.maximum(high - low, 1e-9)
        ends = (2 * np.stack([low, high], axis=2) - (left + right)[..., None]) / np.maximum(
            right - left, 1e-9
        )[..., None]
        scaled = np.concatenate([overlap[:, None] * 20, (ends + 50) / 5], axis=1)
        bins = (scaled + 1e-9).clip(0, 19).astype(int)
        rows = (label[one] * classes + label[other])[:, None]
        np.add.at(counts, (np.arange(3), rows, bins[..., 0] * 20 + bins[..., 1]), 1)
    return counts


def counting() -> None:
    scenes = read_dataset(real_data("coco-train"))
    shards = [scenes[start : start + SHARD] for start in range(0, len(scenes), SHARD)]

    def count() -> Counts:
        return reduce(add, map(count_published, shards))

    def list_features() -> None:
        deque((pair_features(shard.annotations) for shard in shards), 0)

    start = time.process_time()
    expected = numpy_loop(scenes)
    plain = time.process_time() - start
    found = np.stack([table.toarray() for table in map(count().by_pair.get, ("O", "E0", "E90"))])
    seconds = [best_seconds(job, clock=time.process_time) for job in (count, list_features)]
    print_table(
        f"coco-train: {expected[0].sum():,} pairs; {np.abs(found - expected).sum() // 2} counts differ",
        ["Method", "CPU seconds", "Times the loop"],
        [
            ["NumPy loop over images: features and counts", plain, 1.0],
            ["`count_published`: features and counts, shards added up", seconds[0], plain / seconds[0]],
            ["`pair_features`: features kept as arrays", seconds[1], plain / seconds[1]],
            ["Both together", sum(seconds), plain / sum(seconds)],
        ],
    )


def labelling() -> None:
    folder = real_data("voc2007")
    scenes = read_scenes(folder, folder / "detections" / "tiny-yolo", split="all")
    tested = scenes.detections.counts > 0
    # Stand-in horizontality, so that the settings with H are timed too.
    rng = np.random.default_rng(0)
    for table in scenes.annotations.rows, scenes.detections.rows:
        table.horizontality[:] = rng.random(len(table))
    model, scenes = PublishedModel.fit(count_published(scenes[~tested])), scenes[tested]
    model.label(scenes[:1])
    seconds = best_seconds(lambda: model.label(scenes), 1, time.process_time)
    print_table(
        "All 18 settings on VOC 2007 test with tiny-yolo",
        ["Images", "Detections", "CPU seconds"],
        [[len(scenes), len(scenes.detections.rows), seconds]],
    )


if __name__ == "__main__":
    counting()
    labelling()
