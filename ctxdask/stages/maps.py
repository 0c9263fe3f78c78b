"""The stages that measure how well each kind of probability map finds a class in held-out images."""

import logging
from dataclasses import dataclass
from functools import partial

import msgspec
import numpy as np

from ctxdask.arrays import Floats
from ctxdask.errors import InputError
from ctxdask.maps.holdout import MAPS, Split, efforts, eligible, lowest_hashes, score_split
from ctxdask.maps.map_set import unknown_class
from ctxdask.runtime.run import Run
from ctxdask.scenes import Scenes
from ctxdask.stages.shards import Dataset, Shard
from ctxdask.tables import concat

log = logging.getLogger(__name__)

FEWEST_IMAGES = 10
MOST_RESTARTS = 100_000
TARGETS_FOUND = (0.5, 0.75, 0.9, 0.99)


@dataclass(frozen=True)
class MapScores:
    """Means over every split's held-out targets. None for a map that needs a source, when there is none."""

    map: str
    error: float | None = None
    """The squared distance from the map's centroid to the target, in the 100 x 100 frame."""
    size: float | None = None
    """The share of the frame in the map's 90% region."""
    coverage: float | None = None
    """The share of targets in that region."""


@dataclass(frozen=True)
class Efficacy:
    found: float
    searched: dict[str, float]
    """By map, and for a linear scan: the share of the frame searched to find that share of the targets."""


@dataclass(frozen=True)
class MapsResult:
    target: str
    source: str | None
    images: int
    components: list[int]
    """Of each split's object map."""
    results: list[MapScores]
    efficacy: list[Efficacy]


def check_options(splits: int, restarts: int, max_images: int) -> None:
    if splits < 1 or not 1 <= restarts <= MOST_RESTARTS or max_images < FEWEST_IMAGES:
        raise InputError(
            f"maps needs a split, 1 to {MOST_RESTARTS:,} restarts, and {FEWEST_IMAGES} or more images"
        )


def select(
    run: Run, data: Dataset, target: str, source: str | None, most: int
) -> tuple[Scenes, str, str | None]:
    """At most `most` of the images that qualify, and the two classes as the dataset names them."""
    target, source = _class_in(data, target), None if source is None else _class_in(data, source)
    if source == target:
        raise InputError(f"the source and the target are both {target!r}; name two classes")
    merge = partial(_merge_samples, most=most)
    available, scenes = run.reduce("select", _sample_shard, data.shards, merge, target, source, most)
    if available < FEWEST_IMAGES:
        wanted = f"a {target}" if source is None else f"exactly one {target} and one {source}"
        raise InputError(f"maps needs {FEWEST_IMAGES} images with {wanted}; {data.location} has {available}")
    if available > len(scenes):
        log.info("Using %s of the %s images that qualify", f"{len(scenes):,}", f"{available:,}")
    return scenes, target, source


def report(
    scored: list[Split], images: int, target: str, source: str | None
) -> tuple[MapsResult, list[bytes]]:
    """The result, and the contents of its JSON file and of the two figures."""
    searched = efforts(scored)
    efficacy = [
        Efficacy(found, {name: float(np.quantile(one, found)) for name, one in searched.items()})
        for found in TARGETS_FOUND
    ]
    components = [split.components for split in scored]
    result = MapsResult(
        target, source, images, components, [_scores(name, scored) for name in MAPS], efficacy
    )
    return result, [
        msgspec.json.format(msgspec.json.encode(result)),
        *_draw(scored[0], searched, target, source),
    ]


def _class_in(data: Dataset, name: str) -> str:
    found = data.class_file.find(name)
    if found is None:
        raise unknown_class(name, data.classes)
    return found


Sample = tuple[int, Scenes]
"""How many images qualify, and those of them with the lowest hashes."""


def _sample_shard(shard: Shard, target: str, source: str | None, most: int) -> Sample:
    loaded = shard.load()
    scenes = eligible(Scenes.of(loaded.classes, loaded.images, loaded.annotations), target, source)
    return len(scenes), lowest_hashes(scenes, most)


def _merge_samples(first: Sample, second: Sample, most: int) -> Sample:
    return first[0] + second[0], lowest_hashes(concat([first[1], second[1]]), most)


def score(seed: int, scenes: Scenes, target: str, source: str | None, restarts: int) -> Split:
    return score_split(scenes, target, source, seed, restarts)


def _scores(name: str, splits: list[Split]) -> MapScores:
    if name not in splits[0].trials:
        return MapScores(name)
    trials = concat([split.trials[name] for split in splits])
    return MapScores(
        name, float(trials.error.mean()), float(trials.size.mean()), float(trials.covered.mean())
    )


def _draw(split: Split, searched: dict[str, Floats], target: str, source: str | None) -> list[bytes]:
    from ctxdask.report.close_up import backdrop
    from ctxdask.report.map_figures import efficacy_figure, examples_figure, figure_png

    examples = split.examples
    pictures = [backdrop(example.photograph) for example in examples]
    return [
        figure_png(efficacy_figure(searched, examples[0].maps["object"], split.training_centres, target)),
        figure_png(examples_figure(examples, pictures, target, source)),
    ]
