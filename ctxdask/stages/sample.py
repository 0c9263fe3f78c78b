"""The sample that weights are fitted on. It is the same for any shard size, and its size has a bound."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ctxdask.arrays import Ints
from ctxdask.runtime.run import Run
from ctxdask.scenes import Scenes
from ctxdask.splits import stable_hash
from ctxdask.stages.shards import Dataset, Shard
from ctxdask.tables import Table, concat

log = logging.getLogger(__name__)

MOST_IMAGES = 20_000
MOST_CANDIDATES = 500_000
"""A sample is within both. The tables count every image."""
MOST_WITHOUT_DETECTIONS = 1000
"""Annotations alone only have to show how far to trust the layout."""


@dataclass(frozen=True, eq=False)
class _Ranked(Table):
    rank: Ints
    candidates: Ints
    shard: Ints
    row: Ints


def sample(run: Run, dataset: Dataset, use: str = "Weights are fitted") -> Sequence[Shard]:
    """The images with the lowest hashes, none of them set aside or redundant."""
    most = MOST_IMAGES if dataset.detected else MOST_WITHOUT_DETECTIONS
    # One more than is wanted shows whether any are left out.
    lowest = partial(_lowest, most=most + 1)
    ranked = lowest(run.reduce("sample", _ranked, list(enumerate(dataset.shards)), lowest))
    chosen = ranked[np.cumsum(ranked.candidates) <= MOST_CANDIDATES][:most]
    shards = [
        dataset.shards[at].where(np.isin(np.arange(len(dataset.shards[at])), chosen.row[chosen.shard == at]))
        for at in np.unique(chosen.shard).tolist()
    ]
    if len(chosen) == len(ranked) or not shards:
        return shards
    log.info("%s on a sample of %s images", use, f"{len(chosen):,}")
    scenes: Scenes = run.reduce("sample", Shard.load, shards, lambda *both: concat(both))
    return [Shard(run.parts.hold("sample", scenes), len(scenes), shards[0].class_file)]


def _ranked(numbered: tuple[int, Shard]) -> _Ranked:
    number, scenes = numbered[0], numbered[1].load()
    rows = np.flatnonzero(~(scenes.images.set_aside | scenes.images.redundant))
    rank = stable_hash(scenes.images.name[rows].tolist(), "sample")
    return _Ranked(rank, scenes.candidates.counts[rows], np.full(len(rows), number), rows)


def _lowest(*pieces: _Ranked, most: int) -> _Ranked:
    joined = concat(pieces)
    return joined[np.argsort(joined.rank)[:most]]
