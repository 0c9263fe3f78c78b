"""Why the model decided as it did, measured by taking each neighbour away from its input."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ctxdask.arrays import Floats, Ints
from ctxdask.correction.features.evidence import DetectorOutput
from ctxdask.correction.model import LearnedModel
from ctxdask.correction.shapes import Objects
from ctxdask.correction.wording import relation
from ctxdask.geometry import box_shares, iou_of
from ctxdask.learning.calibration import logit, sigmoid
from ctxdask.scenes import Labelling, Scenes
from ctxdask.tables import Ragged

MOST_REMOVED = 48
"""In a crowded image, only this many of the best-scored detections are tried as neighbours."""
LEAST_EFFECT = 0.1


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
    """`detector_log_odds`, `shape_effect`, the neighbours' effects and `other_effects` sum to `log_odds`."""

    candidate: int
    kept: bool
    score: float
    detector_score: float
    log_odds: float
    detector_log_odds: float
    """The detector's share: its score, calibrated."""
    shape_effect: float
    """The change when the box's size and place are swapped for those of a typical object."""
    neighbours: tuple[Influence, ...]
    """The strongest first."""
    other_effects: float
    """The weaker neighbours, and what several do only together."""
    text: str


def explain(
    model: LearnedModel, image: Scenes, candidates: Ints | None = None, most: int = 3
) -> list[Explanation]:
    """Explain some candidates of one image, by default all, naming up to `most` neighbours for each."""
    if len(image) != 1:
        raise ValueError(f"explanations are for one image at a time, not {len(image)}")
    rows, found = image.candidates.rows, DetectorOutput.of(image)
    objects, labelling = found.objects, model.label(image)
    log_odds = logit(labelling.score)
    calibrated = sigmoid(model.calibration.log_odds(rows.score, rows.label, rows.family))
    shares, shape_effects = logit(calibrated), log_odds - logit(model.scores(found, typical_shapes=True))
    # A detection goes by the name of its best reading.
    best_first = np.argsort(-labelling.score, kind="stable")
    readings = best_first[np.sort(np.unique(objects.owner[best_first], return_index=True)[1])][:MOST_REMOVED]
    effects = log_odds - _without_each(model, image, objects.owner[readings])

    def explained(one: int) -> Explanation:
        influences, reasons = [], [(shape_effects[one], "its size and place")]
        for place in np.argsort(-np.abs(effects[:, one]), kind="stable")[:most]:
            other, effect = readings[place], float(effects[place, one])
            if abs(effect) >= LEAST_EFFECT:
                name, where = model.classes[rows.label[other]], relation(objects.shape, one, other)
                influences.append(Influence(int(objects.owner[other]), name, where, effect))
                reasons.append((effect, f"{where} {_named(model, objects, labelling, one, other)}"))
        rest = float(log_odds[one] - shares[one] - sum(effect for effect, _ in reasons))
        told = [*sorted(reasons, key=lambda reason: -abs(reason[0])), (rest, "all else")]
        why = "; ".join(f"{words}, {effect:+.1f}" for effect, words in told if abs(effect) >= LEAST_EFFECT)
        scores = f"detector {rows.score[one]:.2f}, calibrated {calibrated[one]:.2f}"
        verdict = f"{model.classes[rows.label[one]]} {_verdict(model, objects, labelling, one)}"
        return Explanation(
            one,
            bool(labelling.kept[one]),
            float(labelling.score[one]),
            float(rows.score[one]),
            float(log_odds[one]),
            float(shares[one]),
            float(shape_effects[one]),
            tuple(influences),
            rest,
            f"{verdict}: {why or 'by its score alone'} ({scores}, final {labelling.score[one]:.2f})",
        )

    return [explained(int(one)) for one in (range(len(rows)) if candidates is None else candidates)]


def _without_each(model: LearnedModel, image: Scenes, removed: Ints) -> Floats:
    """For each removed detection, every candidate's log-odds without it; NaN for its own."""
    detections = image.detections.rows
    stays = removed[:, None] != np.arange(len(detections))
    copies = Ragged.from_counts(detections[np.nonzero(stays)[1]], stays.sum(axis=1))
    scenes = Scenes.of(image.classes, image.images[np.zeros(len(removed), np.int64)], None, copies)
    log_odds = np.full((len(removed), len(image.candidates.rows)), np.nan)
    log_odds[stays[:, detections.candidates.owner]] = logit(model.scores(DetectorOutput.of(scenes)))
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
    return f"dropped for {_named(model, objects, labelling, one, winner)}"


def _named(model: LearnedModel, objects: Objects, labelling: Labelling, one: int, other: int) -> str:
    alike = objects.label[other] == objects.label[one]
    article = "a dropped" if not labelling.kept[other] else "another" if alike else "the"
    return f"{article} {model.classes[objects.label[other]]}"
