"""`maps`: how well each kind of probability map finds a class in held-out images."""

import logging
from dataclasses import dataclass
from functools import partial

import msgspec
import numpy as np

from ctxdask import files
from ctxdask.arrays import Floats
from ctxdask.errors import InputError
from ctxdask.files import Location
from ctxdask.learning.mixture import RESTARTS
from ctxdask.maps.holdout import MAPS, Split, efforts, eligible, lowest_hashes, score_split
from ctxdask.maps.map_set import unknown_class
from ctxdask.report.backdrop import backdrop
from ctxdask.runtime.run import open_run
from ctxdask.scenes import Scenes
from ctxdask.stages.ingest import Reader
from ctxdask.stages.shards import Dataset, Shard
from ctxdask.tables import concat

log = logging.getLogger(__name__)

FEWEST_IMAGES = 10
MOST_IMAGES = 2000
MOST_RESTARTS = 100_000
TARGETS_FOUND = (0.5, 0.75, 0.9, 0.99)
OUTPUTS = ("metrics.json", "efficacy.png", "maps.png")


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


def maps(
    dataset: Location,
    target: str,
    out: Location,
    *,
    source: str | None = None,
    splits: int = 5,
    seed: int = 0,
    restarts: int = RESTARTS,
    max_images: int = MOST_IMAGES,
    classes: Location | None = None,
    format: str | None = None,
    skip_bad: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    shard_size: int | None = None,
) -> MapsResult:
    """Fit maps of `target` on half of the images and score them on the other half, `splits` times over."""
    if splits < 1 or not 1 <= restarts <= MOST_RESTARTS or max_images < FEWEST_IMAGES:
        raise InputError(
            f"maps needs a split, 1 to {MOST_RESTARTS:,} restarts, and {FEWEST_IMAGES} or more images"
        )
    with open_run(out, writes=OUTPUTS, workers=workers, scheduler=scheduler) as run:
        data = run.stage("ingest", Reader(run, skip_bad, shard_size).read, dataset, classes, format=format)
        target, source = _class_in(data, target), None if source is None else _class_in(data, source)
        if source == target:
            raise InputError(f"the source and the target are both {target!r}; name two classes")
        merge = partial(_merge_samples, most=max_images)
        available, scenes = run.stage(
            "select", run.reduce, "select", _sample_shard, data.shards, merge, target, source, max_images
        )
        if available < FEWEST_IMAGES:
            wanted = f"a {target}" if source is None else f"exactly one {target} and one {source}"
            raise InputError(f"maps needs {FEWEST_IMAGES} images with {wanted}; {dataset} has {available}")
        if available > len(scenes):
            log.info("Using %s of the %s images that qualify", f"{len(scenes):,}", f"{available:,}")
        seeds = list(range(seed, seed + splits))
        scored = run.stage("fit", run.map, "fit", _score, seeds, scenes, target, source, restarts)
        searched = efforts(scored)
        result = MapsResult(
            target,
            source,
            len(scenes),
            [split.components for split in scored],
            [_scores(name, scored) for name in MAPS],
            [
                Efficacy(found, {name: float(np.quantile(one, found)) for name, one in searched.items()})
                for found in TARGETS_FOUND
            ],
        )
        figures = run.stage("report", _draw, scored[0], searched, target, source)
        run.check_claim()
        for name, content in zip(
            OUTPUTS, [msgspec.json.format(msgspec.json.encode(result)), *figures], strict=True
        ):
            files.publish(files.join(out, name), content)
        return result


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


def _score(seed: int, scenes: Scenes, target: str, source: str | None, restarts: int) -> Split:
    return score_split(scenes, target, source, seed, restarts)


def _scores(name: str, splits: list[Split]) -> MapScores:
    if name not in splits[0].trials:
        return MapScores(name)
    trials = concat([split.trials[name] for split in splits])
    return MapScores(
        name, float(trials.error.mean()), float(trials.size.mean()), float(trials.covered.mean())
    )


def _draw(split: Split, searched: dict[str, Floats], target: str, source: str | None) -> list[bytes]:
    from ctxdask.report.map_figures import efficacy_figure, examples_figure, figure_png

    examples = split.examples
    pictures = [backdrop(example.photograph) for example in examples]
    return [
        figure_png(efficacy_figure(searched, examples[0].maps["object"], split.training_centres, target)),
        figure_png(examples_figure(examples, pictures, target, source)),
    ]
