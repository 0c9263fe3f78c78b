"""Faults planted in a dataset's annotations. Each function returns the scenes, and marks the faults."""

import re
from dataclasses import replace

import numpy as np

from ctxdask.arrays import Bools, Floats
from ctxdask.geometry import paired_iou, pairwise_iou
from ctxdask.scenes import Scenes
from ctxdask.tables import Ragged, concat

SHARE = 0.03
CONFUSABLE = (
    "car,truck,bus; bicycle,motorcycle; cat,dog; horse,cow,sheep; backpack,handbag,suitcase; skis,snowboard; "
    "bottle,wine glass,cup; fork,knife,spoon; apple,orange; sandwich,hot dog; cake,donut; chair,couch,bench; "
    "tv,laptop; remote,cell phone; microwave,oven"
)
Random = np.random.Generator


def _changed(scenes: Scenes, **columns: object) -> Scenes:
    return replace(scenes, annotations=scenes.annotations.with_columns(**columns))


def _choose(random: Random, weight: Floats, share: float = SHARE) -> Bools:
    rows = random.choice(len(weight), int(share * len(weight)), False, weight / weight.sum())
    return np.isin(np.arange(len(weight)), rows)


def _swap_odds(scenes: Scenes, way: str) -> Floats:
    """From the row's class to the column's."""
    odds = np.zeros((len(scenes.classes),) * 2)
    if way == "by frequency":
        odds += np.bincount(scenes.annotations.rows.label, minlength=len(odds))
    elif way == "confusable":
        for group in CONFUSABLE.split("; "):
            labels = [scenes.classes.index(name) for name in group.split(",")]
            odds[np.ix_(labels, labels)] = 1
    else:
        quadrant, tooth = np.divmod([int(re.findall(r"\d+", name)[0]) for name in scenes.classes], 10)
        place = 100 * (quadrant > 2) + np.where(quadrant % 2, 1 - tooth, tooth)
        odds += np.abs(place - place[:, None]) == 1
    return odds * (1 - np.eye(len(odds)))


def swap(scenes: Scenes, way: str, random: Random) -> tuple[Scenes, Bools]:
    """`by frequency`, `confusable`, and for teeth `a neighbour's number` or `neighbours exchanged`."""
    objects, odds = scenes.annotations, _swap_odds(scenes, way)
    true, label, both = objects.rows.label, objects.rows.label.copy(), way == "neighbours exchanged"
    for row in np.flatnonzero(_choose(random, 1.0 * odds[true].any(axis=1), SHARE / (1 + both))):
        other = random.choice(len(odds), p=odds[true[row]] / odds[true[row]].sum())
        partners = (objects.owner == objects.owner[row]) & (label == other) & (true == other)
        if not both:
            label[row] = other
        elif partners.any() and label[row] == true[row]:
            label[row], label[partners.argmax()] = other, true[row]
    return _changed(scenes, label=label), label != true


def move(scenes: Scenes, way: str, random: Random) -> tuple[Scenes, Bools]:
    """To an IoU of 0.4 to 0.65: `shifted`, `shifted and scaled`, `edges astray` or `loose`."""
    true, images = scenes.annotations.rows.xyxy, scenes.images
    frame = np.tile(np.stack([images.width, images.height], axis=1), 2)[scenes.annotations.owner]
    xyxy, left = true.copy(), _choose(random, np.ones(len(true)))
    outward, sides = np.array([-1, -1, 1, 1]), np.tile(true[:, 2:] - true[:, :2], 2)
    for _ in range(100):
        shift, scale = np.tile(random.uniform(-1, 1, (2, len(true), 2)), 2)
        step = {
            "shifted": 0.45 * shift,
            "shifted and scaled": 0.3 * shift + 0.2 * scale * outward,
            "edges astray": random.normal(0, 0.2, true.shape),
            "loose": random.uniform(0, 0.4, true.shape) * outward,
        }[way]
        tried = (true + step * sides).clip(0, frame)
        fits = left & (np.abs(paired_iou(true, tried) - 0.525) <= 0.125)
        xyxy[fits], left = tried[fits], left & ~fits
    return _changed(scenes, xyxy=xyxy), np.asarray((xyxy != true).any(axis=1))


def duplicate(scenes: Scenes, jitter: float, random: Random) -> tuple[Scenes, Bools]:
    """Each edge of a copy moves by a normal `jitter`, as a share of the box's size."""
    objects = scenes.annotations
    chosen = _choose(random, np.ones(len(objects.rows)))
    copies = objects.rows[chosen]
    sides = np.tile(copies.xyxy[:, 2:] - copies.xyxy[:, :2], 2)
    rows = concat(
        [objects.rows, replace(copies, xyxy=copies.xyxy + random.normal(0, jitter, sides.shape) * sides)]
    )
    owner = np.r_[objects.owner, objects.owner[chosen]]
    added = np.argsort(owner, kind="stable") >= len(objects.rows)
    return replace(scenes, annotations=Ragged.from_owners(rows, owner, len(scenes))), added


def remove(scenes: Scenes, way: str, random: Random) -> tuple[Scenes, Bools]:
    """`at random`, `small and crowded` or `whole groups`. It marks the annotations removed."""
    objects = scenes.annotations
    height = objects.rows.xyxy[:, 3] - objects.rows.xyxy[:, 1]
    height, crowded = height / np.median(height), []
    for own in map(objects.at, range(len(scenes))):
        reach = own.xyxy + np.diff(own.xyxy[:, 1::2]) / 2 * [-1, -1, 1, 1]
        crowded.append(
            ((pairwise_iou(reach, own.xyxy) > 0) & (own.label[:, None] == own.label)).sum(axis=1) > 1
        )
    hidden = np.concatenate(crowded) & (height < 0.6)
    if way == "whole groups":
        order = random.permutation(len(scenes))
        total = np.bincount(objects.owner, hidden, len(scenes))[order].cumsum()
        gone = hidden & np.isin(objects.owner, order[total <= SHARE * len(height)])
    else:
        gone = _choose(random, {"at random": np.ones(len(height)), "small and crowded": hidden + 1e-9}[way])
    return scenes.keep_annotations(~gone), gone
