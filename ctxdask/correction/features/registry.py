"""All that the model knows about each candidate, as one row of numbers.

Saved models depend on these columns: a change to them needs a new version of the model format.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ctxdask.arrays import Floats, Ints
from ctxdask.correction.features.duplicates import DUPLICATE_WIDTH, duplicate_features
from ctxdask.correction.features.neighbours import COMPANY_WIDTH, SPATIAL_WIDTH, neighbour_features
from ctxdask.correction.features.priors import PRIOR_WIDTH, Habits, prior_features
from ctxdask.correction.shapes import Objects
from ctxdask.correction.tables import ContextTables
from ctxdask.learning.calibration import Calibration, sigmoid
from ctxdask.scenes import Scenes
from ctxdask.tables import offsets_of

_STARTS = offsets_of([4, PRIOR_WIDTH, DUPLICATE_WIDTH, COMPANY_WIDTH, SPATIAL_WIDTH]).tolist()
WIDTH: int = _STARTS[-1]
EVIDENCE = {
    name: slice(_STARTS[place], _STARTS[place + 1])
    for place, name in enumerate(("priors", "duplicates", "co-occurrence", "spatial"), 1)
}
"""The columns of each kind of evidence. Those before them are the detector's own word."""


class Batch(NamedTuple):
    """The model's input: candidates by image."""

    objects: Objects
    score: Floats
    family: Ints
    scene_types: list[str]
    """For each image; empty where unknown."""

    @staticmethod
    def of(scenes: Scenes) -> Batch:
        rows = scenes.candidates.rows
        return Batch(
            Objects.of_candidates(scenes), rows.score, rows.family, scenes.images.scene_type.tolist()
        )


def describe(
    batch: Batch, calibration: Calibration, habits: Habits, tables: ContextTables
) -> tuple[Floats, Floats]:
    """The candidates' calibrated log-odds, and their features."""
    objects = batch.objects
    log_odds = calibration.log_odds(batch.score, objects.label, batch.family)
    confidence = sigmoid(log_odds)
    features = np.empty((len(log_odds), WIDTH), np.float32)
    features[:, 0], features[:, 1] = log_odds, confidence
    features[:, 2], features[:, 3] = calibration.evidence(batch.score), batch.family >= 0
    features[:, EVIDENCE["priors"]] = prior_features(
        objects, tables.priors, tables.background, tables.frequency, habits.place, habits.size
    )
    features[:, EVIDENCE["duplicates"]] = duplicate_features(objects, confidence)
    known = tables.scene_types
    features[:, EVIDENCE["co-occurrence"]], features[:, EVIDENCE["spatial"]] = neighbour_features(
        objects,
        confidence,
        log_odds,
        np.array([known.index(kind) if kind in known else -1 for kind in batch.scene_types], np.int64),
        tables.scene_ratio,
        tables.frequency,
        tables.together,
        tables.pair_row,
        tables.pairs,
    )
    return log_odds, features
