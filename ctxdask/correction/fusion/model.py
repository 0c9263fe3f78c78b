"""The fitted fusion. With nothing fitted, it is the fixed rule."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints
from ctxdask.correction.fusion.features import describe
from ctxdask.correction.fusion.objects import Fused, Pool, clipped, find_objects
from ctxdask.correction.fusion.order import Outputs, check_count
from ctxdask.correction.fusion.vote import Ballots, Vote, cast_ballots
from ctxdask.errors import InputError
from ctxdask.learning.calibration import logit, sigmoid
from ctxdask.learning.trees import Trees
from ctxdask.scenes import Scenes

_MANY = 20
"""A detector that never offers a class, where another does this often, is taken not to know it."""
_MARGIN_SPREAD, _MARGIN_CENTRE = 2.0, 1.0
"""The log-odds that the fixed rule gives a detector's raw margins have this deviation and this mean."""


@dataclass(frozen=True)
class FusionCheck:
    """COCO AP on training images that were held out in turn."""

    images: int
    detectors: tuple[float, ...]
    """Of each detector as it came."""
    best_corrected: float
    """Of the best of them, corrected alone."""
    fused: float
    """Fused, and then corrected."""


def starting_log_odds(score: Floats) -> Floats:
    """What the trees correct. A sure object is correct at about this share of COCO's overlaps."""
    return logit(0.7 * score)


class Voted(NamedTuple):
    """The objects as the vote leaves them, with what the trees need."""

    pool: Pool
    log_odds: Floats
    confidence: Floats
    ballots: Ballots
    objects: Fused

    def describe(self, rows: Ints) -> Floats:
        return describe(self.pool, self.log_odds, self.confidence, self.objects, rows)


@dataclass(frozen=True, eq=False)
class Fusion:
    outputs: Outputs
    """Of the detectors in training."""
    margins: Bools
    """For each detector, whether its scores are raw margins."""
    lines: Floats
    """By detector and class, the slope and intercept from `evidence` to log-odds."""
    clips: bool = False
    """Annotations end at the frame, so boxes are cut to it."""
    vote: Vote | None = None
    edge_trees: tuple[Trees, ...] = ()
    score_trees: Trees | None = None
    best: int = 0
    """The best single detector, which the other settings run on."""
    alone: bool = False
    """Fusing did worse on held-out images, so only the best detector is used."""
    check: FusionCheck | None = None

    def __post_init__(self) -> None:
        if len(self.edge_trees) != 4 * (self.score_trees is not None):
            raise ValueError("a fusion has trees for the score and for each of four edges, or none")

    @property
    def detectors(self) -> int:
        return len(self.margins)

    @staticmethod
    def rule(pool: Pool, names: Sequence[str], classes: int) -> Fusion:
        """With no annotations: probabilities stand, and raw margins are standardised over `pool`."""
        detectors = len(names)
        margins = np.bincount(pool.detector, (pool.score < 0) | (pool.score > 1), detectors) > 0
        lines = np.tile([1.0, 0.0], (detectors, classes, 1))
        for detector in np.flatnonzero(margins):
            evidence = np.arcsinh(np.sort(pool.score[pool.detector == detector]))
            slope = _MARGIN_SPREAD / np.sqrt(evidence.var() + 1 / len(evidence))
            lines[detector] = slope, _MARGIN_CENTRE - slope * evidence.mean()
        return Fusion(Outputs.of(pool, names, classes), margins, lines)

    @cached_property
    def knows(self) -> Bools:
        """By detector and class. Where it is False, a missing box is no evidence against an object."""
        offered = self.outputs.by_class
        knows: Bools = (offered > 0) | (offered.max(axis=0, initial=0) < _MANY)
        return knows

    def check_scales(self, pool: Pool, given: int) -> None:
        """What one image can show of a wrong order: raw margins in the place of probabilities."""
        check_count(self.detectors, given)
        if (wrong := (np.abs(pool.score - 0.5) > 0.501) & ~self.margins[pool.detector]).any():
            raise InputError(
                f"output {pool.detector[wrong][0] + 1} has scores outside [0, 1], and had none in training; "
                f"the order was {', '.join(self.outputs.names)}"
            )

    def evidence(self, pool: Pool) -> Floats:
        """The logit of probabilities, and the asinh of raw margins."""
        if not self.margins.any():
            return logit(pool.score)
        return np.where(self.margins[pool.detector], np.arcsinh(pool.score), logit(pool.score))

    def summary(self) -> str:
        """What training found, in words."""
        names, check = self.outputs.names, self.check
        if check is None:
            return f"{', '.join(names)} will be fused by the fixed rule."
        each = ", ".join(f"{name} {100 * ap:.1f}" for name, ap in zip(names, check.detectors, strict=True))
        verdict = (
            f"Only {names[self.best]} will be used."
            if self.alone
            else "The steps after fusion take its output as one detector's."
        )
        return (
            f"COCO AP on {check.images:,} held-out images: {each}; {names[self.best]} corrected alone "
            f"{100 * check.best_corrected:.1f}; all fused and corrected {100 * check.fused:.1f}. {verdict}"
        )

    def for_setting(self, setting: str) -> Fusion:
        """Every setting but `learned` runs on the best detector alone."""
        return self if setting == "learned" else replace(self, alone=True)

    def best_alone(self, pool: Pool) -> Fused:
        return Fused.singly(pool, np.flatnonzero(pool.detector == self.best), self.detectors)

    def fuse(self, scenes: Scenes) -> Scenes:
        """The same images, with the fused objects as their detections."""
        return self.apply(Pool.of(scenes)).as_scenes(scenes)

    def apply(self, pool: Pool) -> Fused:
        """The objects, each with its box and its score. Labels index the classes that this was fitted on."""
        if self.alone:
            return self.best_alone(pool)
        voted = self.by_vote(pool)
        objects = voted.objects
        xyxy, score = objects.xyxy, objects.score
        if self.score_trees is not None:
            columns = voted.describe(np.arange(len(score)))
            score = sigmoid(starting_log_odds(score) + self.score_trees.apply(columns))
            xyxy += voted.ballots.size * np.array([trees.apply(columns) for trees in self.edge_trees]).T
        np.maximum(xyxy[:, 2:], xyxy[:, :2], out=xyxy[:, 2:])
        xyxy = clipped(objects.offsets, xyxy, pool.frame, pool.sized) if self.clips else xyxy
        objects = Fused(objects.offsets, objects.leader, objects.members, xyxy, score)
        return objects if self.vote is None else objects.led_by(self.best)

    def by_vote(self, pool: Pool) -> Voted:
        if self.clips:
            pool = pool._replace(xyxy=clipped(pool.offsets, pool.xyxy, pool.frame, pool.sized))
        line = self.lines[pool.detector, pool.label]
        log_odds = self.evidence(pool) * line[:, 0] + line[:, 1]
        confidence = sigmoid(log_odds)
        listed = find_objects(pool, log_odds, self._same_class, self.detectors)
        ballots = cast_ballots(pool, log_odds, confidence, self.knows, *listed)
        xyxy = ballots.xyxy if self.vote is None else self.vote.boxes(ballots)
        return Voted(pool, log_odds, confidence, ballots, Fused(*listed, xyxy, ballots.score))

    @cached_property
    def _same_class(self) -> Bools:
        return np.eye(self.knows.shape[1], dtype=np.bool_)
