"""Assume each image's scene type known, so that only that type's classes remain."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ctxdask.arrays import Bools
from ctxdask.classes import ClassSpec
from ctxdask.scenes import Scenes


def allowed(scenes: Scenes, specs: Sequence[ClassSpec]) -> Bools:
    """For each candidate, whether its class belongs in its image.

    A class without a type belongs anywhere. An image whose type is empty, or is no class's, takes any class.
    """
    type_of = {spec.name: spec.scene_type for spec in specs if spec.scene_type}
    number = {scene_type: index for index, scene_type in enumerate(dict.fromkeys(type_of.values()))}
    of_class = np.array([number.get(type_of.get(name, ""), -1) for name in scenes.classes], np.int64)
    of_image = np.array([number.get(name, -1) for name in scenes.images.scene_type.tolist()], np.int64)
    wanted, found = of_class[scenes.candidates.rows.label], of_image[scenes.candidates.owner]
    fits: Bools = (wanted < 0) | (found < 0) | (wanted == found)
    return fits


def restrict(scenes: Scenes, specs: Sequence[ClassSpec]) -> Scenes:
    """Drop the candidates that are not `allowed`; the annotations stay whole.

    The rest of a family share its probability, which takes the class frequencies of (2.9) and (2.13) among
    the classes that remain.
    """
    keep = allowed(scenes, specs)
    candidates = scenes.detections.rows.candidates
    score = candidates.rows.score.copy()
    shared = np.flatnonzero(candidates.rows.family >= 0)
    _, family = np.unique(
        candidates.owner[shared] << 16 | candidates.rows.family[shared], return_inverse=True
    )
    whole, left = np.bincount(family, score[shared]), np.bincount(family, score[shared] * keep[shared])
    score[shared] *= np.divide(whole, left, out=np.ones(len(left)), where=left > 0)[family]
    detections = scenes.detections.with_columns(candidates=candidates.with_columns(score=score))
    return replace(scenes, detections=detections).keep_candidates(keep)
