"""Why the model decided as it did, measured by taking each neighbour away from its input."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ctxdask.arrays import Floats, Ints
from ctxdask.correction.explain_class import class_changes
from ctxdask.correction.features.evidence import DetectorOutput
from ctxdask.correction.model import LearnedModel
from ctxdask.correction.shapes import Objects
from ctxdask.correction.wording import relation
from ctxdask.geometry import box_shares, iou_of
from ctxdask.labelled import flatten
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
    """The weaker neighbours, what several do only together, and `layout_effect`."""
    layout_effect: float
    """The change that joint labelling made to the detector's score."""
    instead_of: str | None
    """The detector's class, if joint labelling gave the object this one in its place."""
    text: str


def explain(
    model: LearnedModel, image: Scenes, candidates: Ints | None = None, most: int = 3
) -> list[Explanation]:
    """Explain some candidates of one image, by default all, naming up to `most` neighbours for each.

    Candidates are numbered as in `labelled.flatten`, with the proposed ones among the detector's.
    """
    if len(image) != 1:
        raise ValueError(f"explanations are for one image at a time, not {len(image)}")
    given = DetectorOutput.of(image)
    reclassified, (image, labelling, _) = model.reclassify(given), flatten(image, model.label(image))
    changes = class_changes(model.reclassifier, given, model.classes) if model.reclassifier else {}
    rows, found, objects = image.candidates.rows, reclassified.found, reclassified.found.objects
    log_odds = logit(labelling.score)
    joint = model.calibration.log_odds(found.score, rows.label, rows.family)
    plain = model.reclassifier.group(given)[0][reclassified.source] if model.reclassifier else rows.score
    calibrated = sigmoid(model.calibration.log_odds(plain, rows.label, rows.family))
    calibrated = np.where(rows.proposed, sigmoid(joint), calibrated)
    shares, shape_effects = logit(calibrated), log_odds - logit(model.scores(found, typical_shapes=True))
    # A detection goes by the name of its best reading.
    best_first = np.argsort(-labelling.score, kind="stable")
    readings = best_first[np.sort(np.unique(objects.owner[best_first], return_index=True)[1])][:MOST_REMOVED]
    effects = log_odds - _without_each(model, image.with_scores(found.score), objects.owner[readings])

    def explained(one: int) -> Explanation:
        influences, reasons = [], [(shape_effects[one], "its size and place")]
        for place in np.argsort(-np.abs(effects[:, one]), kind="stable")[:most]:
            other, effect = readings[place], float(effects[place, one])
            if abs(effect) >= LEAST_EFFECT:
                name, where = model.classes[rows.label[other]], relation(objects.shape, one, other)
                influences.append(Influence(int(objects.owner[other]), name, where, effect))
                reasons.append((effect, f"{where} {_named(model, objects, labelling, one, other)}"))
        rest = float(log_odds[one] - shares[one] - sum(effect for effect, _ in reasons))
        layout = float(logit(sigmoid(joint[one])) - shares[one])
        reasons.append((layout, "the layout"))
        told = [*sorted(reasons, key=lambda reason: -abs(reason[0])), (rest - layout, "all else")]
        why = "; ".join(f"{words}, {effect:+.1f}" for effect, words in told if abs(effect) >= LEAST_EFFECT)
        scores = f"detector {rows.score[one]:.2f}, calibrated {calibrated[one]:.2f}"
        scores = "proposed" if rows.proposed[one] else scores
        name, instead_of = model.classes[rows.label[one]], None
        verdict, change = (
            f"{name} {_verdict(model, objects, labelling, one)}",
            changes.get(reclassified.leader[one]),
        )
        if change and rows.label[one] == change.new and labelling.kept[one]:
            instead_of = model.classes[change.old]
            verdict, why = f"{name}, not {instead_of}", change.reason
        elif change and rows.label[one] == change.old:
            verdict, why = f"{name} dropped for {model.classes[change.new]}", change.reason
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
            layout,
            instead_of,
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
