"""Why the model decided as it did, as causes that add up to the whole change in a score."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ctxdask.arrays import Floats, Ints
from ctxdask.correction.explain_class import LayoutReason, layout_reasons
from ctxdask.correction.explain_removal import Removals
from ctxdask.correction.features.evidence import DetectorOutput
from ctxdask.correction.model import LearnedModel
from ctxdask.correction.wording import relation
from ctxdask.geometry import box_shares, iou_of
from ctxdask.labelled import flatten
from ctxdask.learning.calibration import logit, sigmoid
from ctxdask.scenes import Scenes

LEAST_EFFECT = 0.1
SURE = 7.0
"""Log-odds beyond this say no more to a reader, and calibration may give 20."""


@dataclass(frozen=True)
class Influence:
    detection: int
    """The neighbour's place among its image's detections."""
    name: str
    relation: str
    effect: float
    """The candidate's log-odds with this neighbour, less those without it and its duplicates."""


@dataclass(frozen=True)
class Cause:
    words: str
    effect: float
    """In log-odds."""
    boxes: tuple[tuple[float, ...], ...] = ()
    """The detector's `xyxy` for each box that the words name."""
    names: tuple[str, ...] = ()
    """The class of each."""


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
    """The rest of the change, which `causes` divides."""
    layout_effect: float
    """The change that joint labelling made to the detector's score."""
    instead_of: str | None
    """The detector's class, if joint labelling gave the object this one in its place."""
    text: str
    verdict: str
    """The start of `text`, such as "mouse kept"."""
    causes: tuple[Cause, ...]
    """Those that speak for the decision first. They sum to `log_odds` less `detector_log_odds`."""


def explain(
    model: LearnedModel, image: Scenes, candidates: Ints | None = None, most: int = 3
) -> list[Explanation]:
    """Explain some candidates of one image, by default all, naming up to `most` neighbours for each.

    Candidates are numbered as in `labelled.flatten`, with the proposed ones among the detector's.
    """
    if len(image) != 1:
        raise ValueError(f"explanations are for one image at a time, not {len(image)}")
    if not len(image.candidates.rows) or (candidates is not None and not len(candidates)):
        return []
    return _Explainer(model, image, candidates, most).explanations()


class _Explainer:
    def __init__(self, model: LearnedModel, image: Scenes, candidates: Ints | None, most: int) -> None:
        given, reclassifier = DetectorOutput.of(image), model.reclassifier
        self.model, self.reclassified = model, model.reclassify(given)
        self.layout = layout_reasons(reclassifier, given, model.classes) if reclassifier else {}
        image, self.labelling, _ = flatten(image, model.label(image))
        found, self.rows, log_odds = (
            self.reclassified.found,
            image.candidates.rows,
            logit(self.labelling.score),
        )
        self.objects, self.xyxy, self.log_odds = found.objects, image.detections.rows.xyxy, log_odds
        plain = reclassifier.group(given)[0][self.reclassified.source] if reclassifier else found.score
        bounds = np.minimum(log_odds, -SURE), np.maximum(log_odds, SURE)
        self.calibrated, self.joint = (
            model.calibration.log_odds(score, self.rows.label, self.rows.family).clip(*bounds)
            for score in (np.where(found.proposed, found.score, plain), found.score)
        )
        self.shape_effect = log_odds - logit(model.scores(found, typical_shapes=True))
        wanted = np.arange(len(log_odds)) if candidates is None else candidates
        self.removals = Removals(model, found, log_odds, wanted)
        self.strongest = {one: _strongest(self.removals, log_odds, one, most) for one in wanted.tolist()}
        self.together = log_odds - self.removals.alone
        self.together[list(self.strongest)] -= [sum(own.values()) for own in self.strongest.values()]
        self.alone = self.removals.alone - self.joint
        # Calibration has counted the usual company of such a box, so where these two cancel, neither is news.
        net, opposed = self.alone + self.together, self.alone * self.together < 0
        self.together[opposed] = np.where(net * self.together > 0, net, 0)[opposed]
        self.alone = net - self.together

    def explanations(self) -> list[Explanation]:
        shared = [one for one in self.strongest if abs(self.together[one]) >= LEAST_EFFECT]
        supporters = self.removals.supporters(shared, np.sign(self.together), LEAST_EFFECT)
        return [self._explained(one, supporters.get(one, [])) for one in self.strongest]

    def _explained(self, one: int, supporters: Sequence[int]) -> Explanation:
        kept, strongest = bool(self.labelling.kept[one]), self.strongest[one]
        # No one of these matters alone, since each covers for the others.
        named = [other for other in supporters if other not in strongest][:2]
        layout, by_shape = (
            self._layout(one),
            self.shape_effect[one] * np.sign(self.alone[one]) > abs(self.alone[one]) / 2,
        )
        causes = [
            *(self._cause(self._where(one, other), effect, [other]) for other, effect in strongest.items()),
            self._cause(
                f"{self._where(one, *named)}, among others" if named else "the other boxes",
                self.together[one],
                named,
            ),
            Cause("its size and place" if by_shape else "the box on its own", float(self.alone[one])),
            layout,
        ]
        causes.sort(key=lambda cause: ((cause.effect > 0) != kept, -abs(cause.effect)))
        told = (
            f"{cause.words}, {cause.effect:+.1f}" for cause in causes if abs(cause.effect) >= LEAST_EFFECT
        )
        why, instead_of = "; ".join(told) or "by its score alone", None
        label, change = self.rows.label[one], self.layout.get(self.reclassified.leader[one])
        verdict = f"{self._name(one)} {self._verdict(one)}"
        if change and change.changed and (label == change.old or (label == change.new and kept)):
            old, new = self.model.classes[change.old], self.model.classes[change.new]
            instead_of, why = old if kept and label == change.new else None, change.words
            verdict = f"{new}, not {old}" if instead_of else f"{old} dropped for {new}"
            causes.remove(layout)
            causes.insert(0, self._of_layout(why, layout.effect, change))
        score, detector_score = float(self.labelling.score[one]), float(self.rows.score[one])
        scores = f"detector {detector_score:.2f}, calibrated {sigmoid(self.calibrated[[one]])[0]:.2f}"
        return Explanation(
            one,
            kept,
            score,
            detector_score,
            float(self.log_odds[one]),
            float(self.calibrated[one]),
            float(self.shape_effect[one]),
            tuple(self._influence(one, other, effect) for other, effect in strongest.items()),
            float(self.together[one] + self.alone[one] + layout.effect - self.shape_effect[one]),
            layout.effect,
            instead_of,
            f"{verdict}: {why} ({'proposed' if self.rows.proposed[one] else scores}, final {score:.2f})",
            verdict,
            tuple(cause for cause in causes if cause.effect or cause.boxes),
        )

    def _layout(self, one: int) -> Cause:
        effect, rows = self.joint[one] - self.calibrated[one], self.reclassified
        chosen = np.flatnonzero(rows.allowed & (rows.leader == rows.leader[one])).tolist()
        if effect >= 0:
            return self._cause("the layout confirms its class", effect, [])
        if chosen and one not in chosen:
            return self._cause(
                f"the layout takes it for {self._as_seen_from(one, chosen[0])}", effect, chosen[:1]
            )
        words = "the layout doubts its class" if chosen else "the layout has no place for it"
        reason = self.layout.get(rows.leader[one])
        if reason is None or reason.old != self.rows.label[one]:
            return self._cause(words, effect, [])
        return self._of_layout(f"{words}, as {reason.words}", effect, reason)

    def _of_layout(self, words: str, effect: float, reason: LayoutReason) -> Cause:
        rows = self.reclassified.source.searchsorted(list(reason.neighbours)).tolist()
        names = tuple(self.model.classes[label] for label in reason.neighbours.values())
        return replace(self._cause(words, effect, rows), names=names)

    def _cause(self, words: str, effect: float, others: Sequence[int]) -> Cause:
        boxes = self.xyxy[self.objects.owner[list(others)]].tolist()
        return Cause(words, float(effect), tuple(map(tuple, boxes)), tuple(map(self._name, others)))

    def _influence(self, one: int, other: int, effect: float) -> Influence:
        where = relation(self.objects.shape, one, other)
        return Influence(int(self.objects.owner[other]), self._name(other), where, effect)

    def _verdict(self, one: int) -> str:
        labelling = self.labelling
        if labelling.kept[one]:
            return "kept"
        if labelling.score[one] <= self.model.operating_point or not labelling.kept.any():
            return "dropped"
        kept = np.flatnonzero(labelling.kept).tolist()
        winner = max(kept, key=lambda other: iou_of(*box_shares(self.objects.shape, one, other)))
        return f"dropped for {self._as_seen_from(one, winner)}"

    def _name(self, one: int) -> str:
        return str(self.model.classes[self.rows.label[one]])

    def _as_seen_from(self, one: int, other: int) -> str:
        alike = self.rows.label[other] == self.rows.label[one]
        article = "a dropped" if not self.labelling.kept[other] else "another" if alike else "the"
        return f"{article} {self._name(other)}"

    def _where(self, one: int, *others: int) -> str:
        places: dict[str, dict[str, None]] = {}
        for other in others:
            places.setdefault(relation(self.objects.shape, one, other), {})[
                self._as_seen_from(one, other)
            ] = None
        return " and ".join(f"{where} {' and '.join(names)}" for where, names in places.items())


def _strongest(removals: Removals, log_odds: Floats, one: int, most: int) -> dict[int, float]:
    """The objects whose removal changes the candidate most, each by its best-scored box."""
    effects = dict(zip(removals.named.tolist(), removals.effects[:, one].tolist(), strict=True))
    if len(repeats := removals.duplicates(one)):
        effects[int(repeats[log_odds[repeats].argmax()])] = float(removals.own_effect[one])
    ranked = sorted(effects.items(), key=lambda pair: -abs(pair[1]))[:most]
    return {other: effect for other, effect in ranked if abs(effect) >= LEAST_EFFECT}
