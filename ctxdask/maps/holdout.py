"""The maps paper's experiments: fit on a random half of the images, and look for the targets of the other."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ctxdask import masks
from ctxdask.arrays import Bools, Floats, Ints
from ctxdask.errors import InputError
from ctxdask.learning.mixture import RESTARTS, fit_mixture
from ctxdask.maps.frame import CELLS, annotated_boxes, cell_of, frames
from ctxdask.maps.map_set import KnownObject, MapSet
from ctxdask.maps.probability import ProbabilityMap, draw_mixture
from ctxdask.maps.statistics import count_maps
from ctxdask.maps.windowed import WindowedMaps
from ctxdask.scenes import Scenes
from ctxdask.splits import shuffled
from ctxdask.tables import Ragged, Table, concat

MAPS = ("object", "scene", "scene+area", "conditional")
LINEAR = "linear"
REGION_MASS = 0.9
EXAMPLES = 4


@dataclass(frozen=True, eq=False)
class TargetScores(Table):
    """One row for each held-out target."""

    error: Floats
    """The squared distance from the map's centroid, in the 100 x 100 frame."""
    size: Floats
    """The share of the frame in the map's 90% region."""
    covered: Bools
    effort: Floats
    """The share of the frame searched on reaching the target."""

    @staticmethod
    def of(found: ProbabilityMap, targets: Floats) -> "TargetScores":
        level = found.level(REGION_MASS)
        return TargetScores(
            (((targets[:, :2] - found.centre) * CELLS) ** 2).sum(axis=1),
            np.full(len(targets), np.count_nonzero(found.probability >= level) / CELLS**2),
            found.at(targets) >= level,
            found.effort(targets),
        )


@dataclass(frozen=True, eq=False)
class MapExample:
    """A held-out image to draw, with unit boxes."""

    name: str
    photograph: str
    sources: Floats
    targets: Floats
    maps: dict[str, ProbabilityMap]


@dataclass(frozen=True, eq=False)
class Split:
    trials: dict[str, TargetScores]
    linear_effort: Floats
    components: int
    training_centres: Floats
    examples: list[MapExample]


def eligible(scenes: Scenes, target: str, source: str | None) -> Scenes:
    """Images with one target and one source, cut down to those two; with no source, any with a target."""
    scenes = scenes.keep_annotations(~scenes.annotations.rows.crowd)
    if source is not None:
        scenes = scenes.with_classes((target, source))

    def count(name: str) -> Ints:
        return np.bincount(scenes.annotations.owner[_is(scenes, name)], minlength=len(scenes))

    return scenes[count(target) > 0 if source is None else (count(target) == 1) & (count(source) == 1)]


def lowest_hashes(scenes: Scenes, most: int) -> Scenes:
    """A sample that does not depend on the images' order, and can be taken a shard at a time."""
    return scenes[shuffled(scenes.images, "maps")[:most]]


def efforts(splits: Sequence[Split]) -> dict[str, Floats]:
    """For a linear scan and each map, the share of the frame searched on reaching each target."""
    return {LINEAR: np.concatenate([split.linear_effort for split in splits])} | {
        name: np.concatenate([split.trials[name].effort for split in splits]) for name in splits[0].trials
    }


def score_split(
    scenes: Scenes, target: str, source: str | None, seed: int, restarts: int = RESTARTS
) -> Split:
    """Score every map on `eligible` scenes. With no source, `conditional` is given all other classes."""
    order = shuffled(scenes.images, f"maps/{seed}")
    unit = scenes.images.unit[order]
    starts = 1 + np.flatnonzero(unit[1:] != unit[:-1])
    if not len(starts):
        raise InputError(f"the images with a {target} are all one group, so none can be held out")
    half = starts[np.abs(starts - len(order) // 2).argmin()]
    training, held_out = scenes[order[:half]], scenes[order[half:]]
    centres = annotated_boxes(training)[_is(training, target), :2]
    mixture = fit_mixture(centres, restarts=restarts)
    object_map = ProbabilityMap(draw_mixture(mixture.components))

    boxes, wanted = annotated_boxes(held_out), _is(held_out, target)
    targets = Ragged(boxes, held_out.annotations.offsets).where(wanted)
    sources = Ragged(boxes, held_out.annotations.offsets).where(~wanted)
    trials: dict[str, list[TargetScores]] = {}
    examples = []
    for image, found in enumerate(_maps(training, held_out, target, source, object_map)):
        for name, one in found.items():
            trials.setdefault(name, []).append(TargetScores.of(one, targets.at(image)))
        if image < EXAMPLES:
            name, photograph = str(held_out.images.name[image]), str(held_out.images.photograph[image])
            examples.append(MapExample(name, photograph, sources.at(image), targets.at(image), found))
    return Split(
        {name: concat(listed) for name, listed in trials.items()},
        (cell_of(targets.rows) + 1) / CELLS**2,
        len(mixture.components),
        centres,
        examples,
    )


def _maps(
    training: Scenes, held_out: Scenes, target: str, source: str | None, object_map: ProbabilityMap
) -> Iterator[dict[str, ProbabilityMap]]:
    """Each held-out image's maps, by name. None of them sees an object of the target's class."""
    of_target = np.repeat([name == target for name in training.classes], len(training.classes))
    map_set = MapSet.fit(count_maps(training, of_target))
    known = held_out.keep_annotations(~_is(held_out, target))
    boxes, areas = annotated_boxes(known), _areas(known)
    if source is not None:
        stored, is_source = annotated_boxes(training)[:, :2], _is(training, source)
        windowed = WindowedMaps(
            stored[is_source], _areas(training)[is_source], stored[~is_source], object_map
        )
    corners = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
    for image, scene_type in enumerate(known.images.scene_type):
        found = {"object": object_map}
        if source is not None:
            found["scene"] = windowed.given(boxes[image, :2])
            found["scene+area"] = windowed.given(boxes[image, :2], areas[image])
        rows = range(*known.annotations.offsets[image : image + 2])
        found["conditional"] = map_set.where(
            target,
            [KnownObject(known.classes[known.annotations.rows.label[row]], corners[row]) for row in rows],
            scene_type=scene_type if scene_type in map_set.scene_types else None,
        )
        yield found


def _is(scenes: Scenes, name: str) -> Bools:
    return np.isin(
        scenes.annotations.rows.label, [scenes.classes.index(name)] if name in scenes.classes else []
    )


def _areas(scenes: Scenes) -> Floats:
    """Each annotation's share of its frame: its mask's where it has one."""
    pixels = masks.areas(scenes.annotations.rows.masks)
    whole = frames(scenes).prod(axis=1, dtype=np.float64)[scenes.annotations.owner]
    areas: Floats = np.where(pixels > 0, pixels / whole, annotated_boxes(scenes)[:, 2:].prod(axis=1))
    return areas
