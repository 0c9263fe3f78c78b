"""Where to cut images into shards, so that a task's time and memory follow no one image count."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from ctxdask.arrays import Floats, Ints
from ctxdask.scenes import Scenes
from ctxdask.tables import offsets_of

Work = Literal["annotations", "detections", "photographs"]

IMAGES: dict[Work, tuple[int, int]] = {
    "annotations": (512, 8192),
    "detections": (256, 4096),
    "photographs": (16, 256),
}
"""The least and most images in a shard of light images. Within these, a dataset has about 16 shards."""

# Any one of these fills a shard.
ANNOTATIONS = 32_768
DETECTIONS = 100_000
RELABELLED = 25_000
"""Detections for `relabel`, which takes 3 KB for each and gains nothing from large shards."""
PAIRS = 32_000_000
RUNS = 1_500_000
PIXELS = 256_000_000


def share(objects: Ints, most: int, runs: Ints | Floats) -> Floats:
    """How much of a shard each image fills, with its objects, their pairs and their masks."""
    return np.maximum(objects * np.maximum(1 / most, objects / PAIRS), runs / RUNS)


def spans(shares: Floats, size: int) -> list[tuple[int, int]]:
    """Stretches of `size` images, each divided evenly if it would overfill a shard."""
    edges = []
    for start in range(0, len(shares), size):
        before = np.cumsum(own := shares[start : start + size]) - own
        parts = np.ceil(total := max(own.sum(), 1))
        part = np.minimum(before * parts // total, parts - 1)
        edges += (start + np.flatnonzero(np.diff(part, prepend=-1))).tolist()
    return list(pairwise([*edges, len(shares)]))


@dataclass(frozen=True)
class Sizing:
    work: Work
    given: int | None = None
    """The user's most images in a shard."""

    def size(self, images: int) -> int:
        least, most = IMAGES[self.work]
        return self.given or min(max(1 << (images // 16).bit_length(), least), most)

    def with_photographs(self, shares: Floats, width: Ints, height: Ints) -> Floats:
        return np.maximum(shares, width / PIXELS * height) if self.work == "photographs" else shares

    def shares(self, scenes: Scenes) -> Floats:
        """Of annotations that were just read."""
        truth, images = scenes.annotations, scenes.images
        runs = np.diff(offsets_of(truth.rows.masks.counts + truth.rows.outlines.counts)[truth.offsets])
        return self.with_photographs(share(truth.counts, ANNOTATIONS, runs), images.width, images.height)
