"""Several detectors' boxes side by side, and the objects that they make."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints, kernel
from ctxdask.correction.group import find_leaders
from ctxdask.labelled import boxes_of, moved_or
from ctxdask.named_columns import gather
from ctxdask.scenes import MOVED, SOURCE_ROWS, Candidates, Detections, Labelling, Scenes
from ctxdask.tables import Ragged

SAME_OBJECT = 0.55
"""The IoU above which two detectors' boxes of one class are taken for one object."""


class Pool(NamedTuple):
    """Every detector's candidates, listed by image."""

    offsets: Ints
    xyxy: Floats
    label: Ints
    score: Floats
    detector: Ints
    frame: Floats
    """Each image's width and height."""
    sized: Bools
    """For each image, whether its frame is known to be the photograph's."""

    @staticmethod
    def of(scenes: Scenes) -> Pool:
        candidates, rows, images = scenes.candidates, scenes.detections.rows, scenes.images
        owner = rows.candidates.owner
        return Pool(
            candidates.offsets,
            rows.xyxy[owner],
            candidates.rows.label,
            candidates.rows.score,
            rows.detector[owner],
            np.column_stack([images.width, images.height]).astype(np.float64),
            images.sized,
        )

    def where(self, keep: Bools) -> Pool:
        if keep.all():
            return self
        rows = np.flatnonzero(keep)
        columns = self.xyxy[rows], self.label[rows], self.score[rows], self.detector[rows]
        return Pool(rows.searchsorted(self.offsets), *columns, self.frame, self.sized)


class Fused(NamedTuple):
    """Objects, listed by image in the order of their leaders."""

    offsets: Ints
    leader: Ints
    """The member that stands for the object, and whose mask it has: the surest, until `led_by`."""
    members: Ints
    """By object and detector, a candidate of the pool; -1 for none."""
    xyxy: Floats
    score: Floats

    @staticmethod
    def singly(pool: Pool, rows: Ints, detectors: int) -> Fused:
        """Some candidates as they are, each an object."""
        members = np.where(pool.detector[rows, None] == np.arange(detectors), rows[:, None], -1)
        return Fused(rows.searchsorted(pool.offsets), rows, members, pool.xyxy[rows], pool.score[rows])

    def led_by(self, detector: int) -> Fused:
        """With that detector's members as leaders, so that its rows can be compared with their objects."""
        own = self.members[:, detector]
        leader = np.where(own < 0, self.leader, own)
        order = leader.argsort(kind="stable")
        members, xyxy = self.members.take(order, axis=0), self.xyxy.take(order, axis=0)
        return Fused(self.offsets, leader[order], members, xyxy, self.score[order])

    def among(self, pool: Pool, known: Bools) -> Fused:
        """From the objects of `pool.where(known)` to those of `pool`, whose other rows stay as they are."""
        if known.all():
            return self
        place = np.append(np.flatnonzero(known), -1)
        ours = self._replace(leader=place[self.leader], members=place[self.members])
        others = Fused.singly(pool, np.flatnonzero(~known), self.members.shape[1])
        order = np.argsort(np.concatenate([ours.leader, others.leader]))
        columns = (np.concatenate(pair)[order] for pair in zip(ours[1:], others[1:], strict=True))
        return Fused._make([ours.offsets + others.offsets, *columns])

    def as_scenes(self, pooled: Scenes) -> Scenes:
        """The same images with these objects as their detections. One with a mask keeps that mask's box."""
        given, candidates = pooled.detections.rows, pooled.candidates.rows[self.leader]
        owner = given.candidates.owner
        leader, source_row = owner[self.leader], np.append(given.source_row[owner], -1)
        masks = given.masks[leader]
        fused = Detections.of(
            np.where(masks.counts[:, None] > 0, given.xyxy[leader], self.xyxy),
            Candidates.of(candidates.label, self.score, data={SOURCE_ROWS: source_row[self.members]}),
            horizontality=given.horizontality[leader],
            masks=masks,
        )
        return replace(pooled, detections=Ragged(fused, self.offsets))

    def spread(self, labelling: Labelling, fused: Scenes, pool: Pool) -> Labelling:
        """From a labelling of `as_scenes` to one of the pool, in which each leader stands for its object."""
        count, added, data = len(pool.score), labelling.proposals, labelling.data
        score, kept = np.full(count, np.nan), np.zeros(count, np.bool_)
        score[self.leader], kept[self.leader] = labelling.score, labelling.kept
        if not np.array_equal(boxes := boxes_of(fused, labelling), pool.xyxy[self.leader]):
            data = data | {MOVED: boxes}
            own = moved_or(fused.detections.rows.xyxy[added.source], added.data)
            added = replace(added, data=added.data | {MOVED: own})
        data = gather([(self.leader, data | fused.candidates.rows.data)], count)
        added = replace(added, source=self.leader[added.source])
        return replace(labelling, score=score, kept=kept, data=data, proposals=added)


def find_objects(
    pool: Pool, confidence: Floats, same_class: Bools, detectors: int
) -> tuple[Ints, Ints, Ints]:
    """The `offsets`, `leader` and `members` of `Fused`.

    An object takes one box from each detector at most, so what one detector tells apart stays apart.
    """
    leader = find_leaders(
        pool.offsets, pool.xyxy, pool.label, confidence, same_class, SAME_OBJECT, pool.detector
    )
    return _list_members(pool.offsets, leader, pool.detector, detectors)


@kernel()
def _list_members(offsets: Ints, leader: Ints, detector: Ints, detectors: int) -> tuple[Ints, Ints, Ints]:
    before = np.zeros(len(leader) + 1, np.int64)
    for row in range(len(leader)):
        before[row + 1] = before[row] + (leader[row] == row)
    leaders, members = np.empty(before[-1], np.int64), np.full((before[-1], detectors), -1)
    for row in range(len(leader)):
        leaders[before[leader[row]]], members[before[leader[row]], detector[row]] = leader[row], row
    return before[offsets], leaders, members


@kernel()
def clipped(offsets: Ints, xyxy: Floats, frame: Floats, sized: Bools) -> Floats:
    """The boxes, cut to their frames."""
    boxes = xyxy.copy()
    for image in range(len(frame)):
        for row in range(offsets[image], offsets[image + 1] if sized[image] else 0):
            for edge in range(4):
                boxes[row, edge] = min(max(boxes[row, edge], 0.0), frame[image, edge % 2])
    return boxes
