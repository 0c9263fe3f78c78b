"""Fitting detectors on shards: a task a shard to gather samples, and a task a detector to train."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np

from ctxdask.arrays import Ints, Pixels
from ctxdask.classes import ClassSpec
from ctxdask.detectors.fitting import fit_suite
from ctxdask.detectors.suite import DetectorSuite
from ctxdask.detectors.training import ImageMapper, ObjectIndex, Result, by_key, map_images
from ctxdask.errors import InputError
from ctxdask.formats.class_file import ClassFile
from ctxdask.formats.photographs import load_photograph
from ctxdask.runtime.run import Run
from ctxdask.scenes import Images, Scenes
from ctxdask.stages.shards import Shard
from ctxdask.tables import concat

FEW_IMAGES = 16
"""A fit on so few is not worth starting a cluster for."""


def fit_detectors(run: Run, shards: Sequence[Shard], specs: Sequence[ClassSpec], kind: str) -> DetectorSuite:
    """See `fit_suite` for the kinds. Images without a photograph are left out. The caller reports `notes`."""
    images = _Sharded(run, shards, tuple(spec.name for spec in specs))
    return fit_suite(images, specs, kind, ClassFile(tuple(specs)).find)


@dataclass(frozen=True, eq=False)
class _Sharded:
    runner: Run
    shards: Sequence[Shard]
    classes: tuple[str, ...]

    @cached_property
    def _indexes(self) -> list[ObjectIndex]:
        return self.runner.map("count examples", _index, self.shards, self.classes)

    def index(self) -> ObjectIndex:
        return concat([ObjectIndex.of(Scenes.of(self.classes, Images.of())), *self._indexes])

    def gather(self, stage: str, keys: Ints, mapper: ImageMapper[Result]) -> list[Result]:
        if len(keys) > FEW_IMAGES:
            self.runner.use_cluster()
        shards = [
            shard
            for shard, own in zip(self.shards, self._indexes, strict=True)
            if np.isin(own.key, keys).any()
        ]
        return by_key(
            chain.from_iterable(self.runner.map(stage, _map_shard, shards, self.classes, keys, mapper))
        )

    def run(self, stage: str, jobs: Sequence[Callable[[], Any]]) -> list[Any]:
        return self.runner.map(stage, operator.call, jobs)


def _photographed(shard: Shard, classes: tuple[str, ...]) -> Scenes:
    scenes = shard.load()
    return scenes[scenes.images.photograph != ""].with_classes(classes)


def _index(shard: Shard, classes: tuple[str, ...]) -> ObjectIndex:
    return ObjectIndex.of(_photographed(shard, classes))


def _map_shard(
    shard: Shard, classes: tuple[str, ...], keys: Ints, mapper: ImageMapper[Result]
) -> list[tuple[int, Result]]:
    scenes = _photographed(shard, classes)
    return map_images(scenes, partial(picture_of, scenes), keys, mapper)


def picture_of(scenes: Scenes, image: int) -> Pixels:
    images = scenes.images
    if not images.photograph[image]:
        raise InputError("its photograph was not found")
    return load_photograph(images.photograph[image], (images.width[image], images.height[image]))
