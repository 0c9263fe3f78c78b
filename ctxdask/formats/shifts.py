"""Noticing class ids that all exist in the dataset, but mean other classes to the detector."""

import numpy as np

from ctxdask.arrays import Ints
from ctxdask.errors import InputError
from ctxdask.geometry import pairwise_iou
from ctxdask.scenes import Scenes

_IMAGES = 300
_OBJECTS = 100
_FEWEST_HITS = 20


def check_class_ids(scenes: Scenes) -> None:
    """Refuse imported detections that find the annotated objects, but misname nearly all in one fixed way.

    A detector that is merely poor misnames them in many ways.
    """
    found, true = _hits(scenes)
    if len(found) < _FEWEST_HITS or (found == true).mean() > 0.1:
        return
    pairs, times = np.unique(np.stack([found, true], axis=1), axis=0, return_counts=True)
    commonest = np.argsort(-times, kind="stable")
    usual = commonest[np.unique(pairs[commonest, 0], return_index=True)[1]]
    if times[usual].sum() >= 0.7 * len(found) and len(set(pairs[usual, 1].tolist())) > 1:
        said, meant = (scenes.classes[label] for label in pairs[commonest[0]])
        raise InputError(
            f"its class ids seem shifted: what it calls {said} is annotated as {meant}, and so on. "
            "Renumber them, or write class names in their place"
        )


def _hits(scenes: Scenes) -> tuple[Ints, Ints]:
    """For each annotation that is detected, the class of its best-scored detection, and its own."""
    found: list[Ints] = [np.empty(0, np.int32)]
    true: list[Ints] = [np.empty(0, np.int32)]
    candidates, detected = scenes.candidates, scenes.detections
    for image in np.flatnonzero((scenes.annotations.counts > 0) & (detected.counts > 0))[:_IMAGES].tolist():
        truth = slice(*scenes.annotations.offsets[image : image + 2])
        rows = np.arange(*candidates.offsets[image : image + 2])
        rows = rows[np.argsort(-candidates.rows.score[rows], kind="stable")[:_OBJECTS]]
        hit = pairwise_iou(scenes.annotations.rows.xyxy[truth][:_OBJECTS], detected.rows.xyxy[rows]) > 0.5
        found.append(candidates.rows.label[rows[hit.argmax(axis=1)]][hit.any(axis=1)])
        true.append(scenes.annotations.rows.label[truth][:_OBJECTS][hit.any(axis=1)])
    return np.concatenate(found), np.concatenate(true)
