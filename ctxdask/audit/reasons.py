"""Why a label or a box is suspect, in words. A neighbour's effect is measured by hiding its class."""

import numpy as np

from ctxdask.arrays import Floats, Ints
from ctxdask.audit.auditor import AuditBatch
from ctxdask.audit.evidence import SAME_OBJECT
from ctxdask.audit.misplace import offsets
from ctxdask.audit.neighbourhoods import EVERYTHING, NOTHING, TRAITS, traits
from ctxdask.correction.explain_class import BETWEEN
from ctxdask.correction.wording import relation
from ctxdask.tables import Ragged

LEAST_EFFECT = 0.7
"""A cue is named if it moves the log odds of the suggestion against the label by this much."""
UNUSUAL = 1.5
"""In standard deviations."""
LEAST_SCORE = 0.3
_BOX_FAULTS = (("narrow", "wide"), ("short", "tall"), ("far left", "far right"), ("high", "low"))


def reasons(batch: AuditBatch, boxes: Ints, suggested: Ints) -> list[str]:
    told = []
    for piece in batch.in_pieces(len(boxes)):
        cues = [
            cue(batch, boxes[piece], suggested[piece]) for cue in (_of_detector, _of_neighbours, _of_shape)
        ]
        for box, other, *parts in zip(boxes[piece], suggested[piece], *cues, strict=True):
            if batch.layout is not None and (place := batch.layout.reasons.get((box, other))):
                parts[1] = place if place.startswith(BETWEEN) or not parts[1] else parts[1]
            told.append(
                "; ".join(filter(None, parts)) or f"shape and place suit {batch.scenes.classes[other]}"
            )
    return told


def _of_detector(batch: AuditBatch, boxes: Ints, suggested: Ints) -> list[str]:
    if batch.detections is None or batch.auditor.detector is None:
        return [""] * len(boxes)
    names, unpredicted = batch.scenes.classes, batch.auditor.detector.unpredicted
    best = batch.detections.best_scores(boxes, len(names))[:, :, SAME_OBJECT]

    def words(score: Floats, label: int, other: int) -> str:
        if score[other] >= max(LEAST_SCORE, score[label]):
            return f"the detector sees {names[other]} here ({score[other]:.2f})"
        if score[label] >= LEAST_SCORE:
            return f"the detector agrees with the label ({score[label]:.2f})"
        return "" if unpredicted[label] else f"the detector sees no {names[label]} here"

    return list(map(words, best, batch.around.label[boxes], suggested))


def _of_neighbours(batch: AuditBatch, boxes: Ints, suggested: Ints) -> list[str]:
    around, names = batch.around, batch.scenes.classes
    label = around.label[boxes]

    def log_odds(rows: Ints, hidden: Ints) -> Floats:
        odds = np.empty(len(rows))
        for piece in batch.in_pieces(len(rows)):
            own = rows[piece]
            predicted, place = batch.predict(boxes[own], hidden[piece]), np.arange(len(own))
            odds[piece] = np.log(predicted[place, suggested[own]] / predicted[place, label[own]])
        return odds

    every = np.arange(len(boxes))
    whole = log_odds(every, np.full(len(boxes), NOTHING))
    together = whole - log_odds(every, np.full(len(boxes), EVERYTHING))
    present = [
        np.unique(around.label[slice(*around.offsets[image : image + 2])]) for image in around.image[boxes]
    ]
    others = Ragged.from_counts(np.concatenate(present), list(map(len, present)))
    effects = Ragged(whole[others.owner] - log_odds(others.owner, others.rows), others.offsets)

    def words(row: int) -> str:
        cause, other = others.at(row)[effects.at(row).argmax()], suggested[row]
        if effects.at(row).max() < LEAST_EFFECT:
            return f"the scene suits {names[other]} better" if together[row] >= LEAST_EFFECT else ""
        near = [one for one in around.nearest[boxes[row]] if one >= 0 and around.label[one] == cause]
        placing = relation(around.shape, boxes[row], near[0]) if near else "in a scene with"
        if cause == other:
            return f"{placing} another {names[cause]}"
        return f"{placing} {names[cause]}, which suits {names[other]} better"

    return list(map(words, range(len(boxes))))


def _of_shape(batch: AuditBatch, boxes: Ints, suggested: Ints) -> list[str]:
    classifiers, label = batch.auditor.classifiers, batch.around.label[boxes]
    seen = np.sum([one.seen for one in classifiers], axis=0).clip(1)[:, None]
    mean, square = np.sum([one.traits for one in classifiers], axis=0).swapaxes(0, 1) / seen
    spread = np.sqrt(square - mean**2 + 0.01 + 10 / seen)
    own = traits(batch.around.shape[boxes])
    away, other = ((own - mean[one]) / spread[one] for one in (label, suggested))
    oddity = np.where(np.abs(away) >= UNUSUAL, np.abs(away) - np.abs(other), 0)
    return [
        f"{TRAITS[trait][int(away[row, trait] > 0)]} for {batch.scenes.classes[label[row]]}"
        if oddity[row, trait] > 0
        else ""
        for row, trait in enumerate(oddity.argmax(axis=1))
    ]


def box_reasons(xyxy: Floats, suggested: Floats, score: Floats) -> list[str]:
    """The box's greatest difference from the suggested one, and whose view that is."""
    offset = offsets(xyxy, suggested)
    faults = np.hstack([offset[:, 2:] - offset[:, :2], offset[:, 2:] + offset[:, :2]])
    return [
        f"too {_BOX_FAULTS[worst][int(faults[row, worst] > 0)]} for "
        + (
            f"what the detector sees ({score[row]:.2f})"
            if score[row] >= LEAST_SCORE
            else "its class and surroundings"
        )
        for row, worst in enumerate(np.abs(faults).argmax(axis=1).tolist())
    ]
