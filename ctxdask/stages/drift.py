"""The drift stage of `retrain`: how today's images and detections differ from the current model's record."""

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Any

from ctxdask.model.profile import Profile
from ctxdask.model.trained import Model
from ctxdask.runtime.run import Run
from ctxdask.scenes import Scenes
from ctxdask.stages.seen import Seen
from ctxdask.stages.shards import Dataset


def drift(
    run: Run, datasets: Sequence[Dataset], current: Model | None, seen: Seen
) -> tuple[list[dict[str, Any]] | None, Profile]:
    """What moved, among the new images and among the known ones; None without a record. Also all images."""
    both = [
        pair
        for data in datasets
        for pair in data.each_image(run, "drift", _profiles, seen, data.detector_count)
    ]
    new, known = (reduce(add, side) for side in zip(*both, strict=True))
    if current is None or (record := current.inputs) is None:
        return None, new + known
    sides = {"new": new, "known": known}
    moved = [{"images": name} | one for name, side in sides.items() for one in side.moved_from(record)]
    return moved, new + known


def _profiles(scenes: Scenes, seen: Seen, detectors: int) -> tuple[Profile, Profile]:
    known = seen.met(scenes)
    return Profile.of(scenes[~known], detectors), Profile.of(scenes[known], detectors)
