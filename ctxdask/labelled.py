"""A labelling put together with its scenes: with the classes that it proposes, and its boxes."""

from dataclasses import replace

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints
from ctxdask.named_columns import Data, gather, take
from ctxdask.scenes import MOVED, Detections, Labelling, Scenes
from ctxdask.tables import Ragged


def add_proposed(scenes: Scenes, source: Ints, label: Ints) -> tuple[Scenes, Ints]:
    """The scenes with further candidates, each after its `source` and on the same detection.

    Also returns each candidate's place in the list of the old candidates followed by the new ones.
    """
    candidates = scenes.detections.rows.candidates
    count = len(candidates.rows)
    if not len(source):
        return scenes, np.arange(count)
    sources = np.concatenate([np.arange(count), source])
    order = np.argsort(sources, kind="stable")
    rows, proposed = candidates.rows[sources[order]], order >= count
    rows = replace(
        rows,
        label=np.concatenate([candidates.rows.label, label]).astype(np.int32)[order],
        score=np.where(proposed, 0.0, rows.score),
        proposed=proposed,
    )
    extended = Ragged(rows, np.searchsorted(sources[order], candidates.offsets))
    return replace(scenes, detections=scenes.detections.with_columns(candidates=extended)), order


def flatten(scenes: Scenes, labelling: Labelling) -> tuple[Scenes, Labelling, Ints]:
    """`add_proposed` for a labelling's proposals, with a labelling of all the candidates that result."""
    count, added = len(labelling.score), labelling.proposals
    scenes, order = add_proposed(scenes, added.source, added.label)
    score, kept = np.concatenate([labelling.score, added.score]), np.concatenate([labelling.kept, added.kept])
    data = gather([(slice(count), labelling.data), (slice(count, None), added.data)], len(order))
    return (
        scenes,
        Labelling(score[order], kept[order], labelling.optimal, labelling.gap, take(data, order)),
        order,
    )


def boxes_of(scenes: Scenes, labelling: Labelling) -> Floats:
    """Each candidate's box: where the labelling moved it, or else the detector's."""
    detections = scenes.detections.rows
    return moved_or(detections.xyxy[detections.candidates.owner], labelling.data)


def moved_or(boxes: Floats, results: Data) -> Floats:
    """The boxes, but for those that a labelling's columns move."""
    return np.where(np.isnan(results[MOVED]), boxes, results[MOVED]) if MOVED in results else boxes


def with_boxes(scenes: Scenes, results: Data) -> Scenes:
    """The scenes with the boxes that a labelling's columns move. Each candidate becomes a detection."""
    if MOVED not in results:
        return scenes
    detections, candidates = scenes.detections.rows, scenes.candidates
    owner = detections.candidates.owner
    boxes = moved_or(detections.xyxy[owner], results)
    moved = Detections.of(boxes, candidates.rows, masks=detections.masks[owner])
    return replace(scenes, detections=Ragged(moved, candidates.offsets))


def as_labelled(scenes: Scenes, labelling: Labelling) -> tuple[Scenes, Floats, Bools]:
    """What is to be measured: the candidates that have a score, in their final boxes, and which are kept."""
    scenes, labelling, _ = flatten(scenes, labelling)
    scenes = with_boxes(scenes, labelling.data)
    scored = ~np.isnan(labelling.score)
    return scenes.keep_candidates(scored), labelling.score[scored], labelling.kept[scored]
