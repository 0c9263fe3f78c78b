"""Why the model decided as it did, measured by taking each neighbour away from its input."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ctxdask.arrays import Floats, Ints
from ctxdask.context.learned.calibration import logit
from ctxdask.context.learned.features import Batch
from ctxdask.context.learned.geometry import Objects, box_shares, iou_of
from ctxdask.context.learned.model import LearnedModel
from ctxdask.context.learned.wording import relation, with_article
from ctxdask.scenes import Labelling, Scenes
from ctxdask.tables import Ragged

MOST_REMOVED = 48
"""In a crowded image, only this many of the best-scored detections are tried as neighbours."""
LEAST_EFFECT = 0.05


@dataclass(frozen=True)
class Influence:
    detection: int
    """The neighbour's place among its image's detections."""
    name: str
    relation: str
    effect: float
    """The candidate's log-odds with this neighbour, less its log-odds without."""


@dataclass(frozen=True)
class Explanation:
    candidate: int
    kept: bool
    score: float
    detector_score: float
    detector_log_odds: float
    """The detector's share: its score, calibrated. The rest of `log_odds` is shape and context."""
    log_odds: float
    neighbours: tuple[Influence, ...]
    """The strongest first."""
    text: str


def explain(
    model: LearnedModel, image: Scenes, candidates: Ints | None = None, most: int = 3
) -> list[Explanation]:
    """Explain some candidates of one image, by default all, naming up to `most` neighbours for each."""
    if len(image) != 1:
        raise ValueError(f"explanations are for one image at a time, not {len(image)}")
    rows, objects = image.candidates.rows, Objects.of_candidates(image)
    labelling = model.label(image)
    log_odds = logit(labelling.score)
    shares = model.calibration.log_odds(rows.score, rows.label, rows.family)
    # A detection goes by the name of its best reading.
    best_first = np.argsort(-labelling.score, kind="stable")
    readings = best_first[np.sort(np.unique(objects.owner[best_first], return_index=True)[1])][:MOST_REMOVED]
    effects = log_odds - _without_each(model, image, objects.owner[readings])

    def explained(one: int) -> Explanation:
        influences, phrases = [], []
        for place in np.argsort(-np.abs(effects[:, one]), kind="stable")[:most]:
            other, effect = readings[place], float(effects[place, one])
            if abs(effect) >= LEAST_EFFECT:
                name, where = model.classes[rows.label[other]], relation(objects.shape, one, other)
                influences.append(Influence(int(objects.owner[other]), name, where, effect))
                subject = f"another {name}" if rows.label[other] == rows.label[one] else with_article(name)
                phrases.append(f"{where} {subject}, {effect:+.1f}")
        verdict = _verdict(model, objects, labelling, one)
        reasons = "; ".join([*phrases, f"detector {shares[one]:+.1f} of {log_odds[one]:+.1f} in all"])
        return Explanation(
            one,
            bool(labelling.kept[one]),
            float(labelling.score[one]),
            float(rows.score[one]),
            float(shares[one]),
            float(log_odds[one]),
            tuple(influences),
            f"{model.classes[rows.label[one]]} {verdict}: {reasons}",
        )

    return [explained(int(one)) for one in (range(len(rows)) if candidates is None else candidates)]


def _without_each(model: LearnedModel, image: Scenes, removed: Ints) -> Floats:
    """For each removed detection, every candidate's log-odds without it; NaN for its own."""
    detections = image.detections.rows
    stays = removed[:, None] != np.arange(len(detections))
    copies = Ragged.from_counts(detections[np.nonzero(stays)[1]], stays.sum(axis=1))
    scenes = Scenes.of(image.classes, image.images[np.zeros(len(removed), np.int64)], None, copies)
    log_odds = np.full((len(removed), len(image.candidates.rows)), np.nan)
    log_odds[stays[:, detections.candidates.owner]] = logit(model.scores(Batch.of(scenes)))
    return log_odds


def _verdict(model: LearnedModel, objects: Objects, labelling: Labelling, one: int) -> str:
    if labelling.kept[one]:
        return "kept"
    if labelling.score[one] <= model.operating_point or not labelling.kept.any():
        return "dropped"
    winner = max(
        np.flatnonzero(labelling.kept).tolist(),
        key=lambda kept: iou_of(*box_shares(objects.shape, one, kept)),
    )
    return f"dropped for {with_article(model.classes[objects.label[winner]])}"
