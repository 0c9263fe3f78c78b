"""How a fit reaches its images, wherever they are. Images are picked, ordered and seeded by name alone."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Protocol, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from ctxdask.arrays import Bools, Floats, Ints, Pixels
from ctxdask.detectors import grid
from ctxdask.detectors.hub import GPU_BATCH
from ctxdask.detectors.pyramid import top_scale
from ctxdask.errors import InputError
from ctxdask.scenes import Annotations, Images, Scenes
from ctxdask.splits import stable_hash
from ctxdask.tables import Ragged, Table

Result = TypeVar("Result")
Item = TypeVar("Item")

LEAST_EXAMPLES = 5


def batches(items: Iterable[Item]) -> Iterator[list[Item]]:
    """As many pictures at a time as a GPU takes."""
    rest = iter(items)
    while batch := list(islice(rest, GPU_BATCH)):
        yield batch


def keys_of(images: Images) -> Ints:
    return stable_hash(images.name, "detectors")


def in_frame(picture: Pixels, images: Images, place: int) -> Pixels:
    """The picture at the size that the annotations give it, which a reduced copy no longer has."""
    if picture.dtype != np.uint8 or picture.ndim != 3 or picture.shape[2] != 3 or not picture.size:
        raise InputError(
            f"the picture of {images.name[place]} must be RGB uint8 of shape (height, width, 3), "
            f"not {picture.dtype} of shape {picture.shape}"
        )
    if not images.sized[place]:
        return picture
    return grid.resized(picture, int(images.width[place]), int(images.height[place]))


@dataclass(frozen=True, eq=False)
class IndexedObjects(Table):
    label: Ints
    aspect: Floats
    area: Floats
    enlargement: Floats
    """The scale of the top of its picture's pyramid."""
    masked: Bools


@dataclass(frozen=True, eq=False)
class ObjectIndex(Table):
    """Each image's key, and the class and size of its objects: enough to plan a fit."""

    key: Ints
    objects: Ragged[IndexedObjects]

    @staticmethod
    def of(scenes: Scenes) -> ObjectIndex:
        objects = scenes.annotations.rows
        width, height = (objects.xyxy[:, 2:] - objects.xyxy[:, :2]).T
        usable = ~objects.crowd & (width > 0) & (height > 0)
        scale = np.array(list(map(top_scale, scenes.images.width.tolist(), scenes.images.height.tolist())))
        indexed = IndexedObjects(
            objects.label,
            width / np.where(usable, height, 1),
            width * height,
            scale[scenes.annotations.owner],
            objects.masks.counts > 0,
        )
        return ObjectIndex(keys_of(scenes.images), Ragged(indexed, scenes.annotations.offsets).where(usable))

    def only(self, keep: Bools) -> ObjectIndex:
        return ObjectIndex(self.key, self.objects.where(keep))

    def counts(self, labels: Sequence[int]) -> Ints:
        return np.bincount(self.objects.rows.label, minlength=max(labels, default=0) + 1)[list(labels)]

    def having(self, labels: Sequence[int], objects: int | None = None) -> Ints:
        """The keys of the images with these classes, lowest first, until they hold `objects` of them."""
        owners = self.objects.owner[np.isin(self.objects.rows.label, labels)]
        return np.unique(np.sort(self.key[owners])[:objects])


@dataclass(frozen=True, eq=False)
class TrainingImage:
    key: int
    picture: Pixels
    objects: Annotations
    scene_type: str = ""

    def rng(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng([self.key, *purpose.encode()])


ImageMapper = Callable[[Iterable[TrainingImage]], Iterable[Result]]
"""Gives one result for each example, in order."""


def map_images(
    scenes: Scenes, picture: Callable[[int], Pixels], keys: Ints, mapper: ImageMapper[Result]
) -> list[tuple[int, Result]]:
    """One shard's part of `TrainingSet.gather`. Only the pictures asked for are opened, one at a time."""
    own_keys = keys_of(scenes.images)
    places = np.flatnonzero(np.isin(own_keys, keys)).tolist()

    def examples() -> Iterator[TrainingImage]:
        for place in places:
            yield TrainingImage(
                int(own_keys[place]),
                in_frame(picture(place), scenes.images, place),
                scenes.annotations.at(place),
                scenes.images.scene_type[place],
            )

    return list(zip(own_keys[places].tolist(), mapper(examples()), strict=True))


def by_key(results: Iterable[tuple[int, Result]]) -> list[Result]:
    return [result for _, result in sorted(results, key=lambda pair: pair[0])]


class TrainingSet(Protocol):
    """Annotated pictures whose labels index the class specifications, and a way to run jobs."""

    def index(self) -> ObjectIndex: ...

    def gather(self, stage: str, keys: Ints, mapper: ImageMapper[Result]) -> list[Result]:
        """What `mapper` makes of each image that has one of these keys, in order of key."""

    def run(self, stage: str, jobs: Sequence[Callable[[], Any]]) -> list[Any]: ...


@dataclass(frozen=True, eq=False)
class InMemory:
    """A `TrainingSet` in this process: annotated `scenes`, and an RGB `uint8` picture for each image."""

    scenes: Scenes
    pictures: Sequence[Pixels]

    def index(self) -> ObjectIndex:
        return ObjectIndex.of(self.scenes)

    def gather(self, stage: str, keys: Ints, mapper: ImageMapper[Result]) -> list[Result]:
        with threadpool_limits(1):  # As on a worker, so that sums round the same way.
            return by_key(map_images(self.scenes, self.pictures.__getitem__, keys, mapper))

    def run(self, stage: str, jobs: Sequence[Callable[[], Any]]) -> list[Any]:
        with threadpool_limits(1):
            return [job() for job in jobs]
