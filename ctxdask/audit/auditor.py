"""The audit's model: guessers that never saw the image in question, and the weight of other evidence."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ctxdask.arrays import Floats, Ints
from ctxdask.audit import missed
from ctxdask.audit.classifier import ERROR_RATE, Guesser
from ctxdask.audit.evidence import DETECTOR_WEIGHTS, L2_PENALTY, TABLE_WEIGHTS, Sightings, table_evidence
from ctxdask.audit.surroundings import Sketches, Surroundings
from ctxdask.correction.tables import ContextTables
from ctxdask.learning.logistic import fit_logistic, softmax
from ctxdask.scenes import Scenes

FOLDS = 4
CONTEXT_EXAMPLES, FOLD_EXAMPLES = 2_000_000, 800_000
CELLS_AT_ONCE = 1 << 19
"""Of annotations times classes: the most that are weighed at once, and that the weights are fitted on."""
CONFUSED = 0.3
"""The share of wrong labels assumed to name a similar class. The rest name any, by its frequency."""
RARE = 10
"""A class with about this many examples, or fewer, is too little known for its guesses to be trusted."""


def learn_context(sketches: Sketches, start: Guesser) -> Guesser:
    around = Surroundings.of(sketches[np.argsort(sketches.key)])
    return start.trained(around, around.own, CONTEXT_EXAMPLES)


def learn_fold(fold: int, sketches: Sketches, start: Guesser) -> Guesser:
    """The guesser for the images of one fold: it learns from all the others."""
    others = sketches[sketches.key % FOLDS != fold]
    around = Surroundings.of(others[np.argsort(others.key)])
    return start.trained(around, around.own, FOLD_EXAMPLES)


@dataclass(frozen=True, eq=False)
class Sight:
    """What is known of a detector from all its output."""

    blind: Floats
    """By class, 1 where it never reports that class."""
    margins: bool

    @staticmethod
    def of(candidates: Ints, margins: bool) -> Sight | None:
        """From the number of candidates of each class."""
        return Sight((candidates == 0).astype(np.float32), margins) if candidates.any() else None


@dataclass(frozen=True, eq=False)
class Auditor:
    scene_types: tuple[str, ...]
    guessers: tuple[Guesser, ...]
    frequency: Floats
    """Of each class among the audited labels."""
    tables: ContextTables | None
    sight: Sight | None
    weights: Floats
    """By fold and kind of evidence."""
    missed_weights: Floats
    swaps: Floats
    """The chance that a wrong label on an object of the row's class names the column's."""

    @staticmethod
    def fit(
        sample: Scenes,
        scene_types: Sequence[str],
        guessers: Sequence[Guesser],
        labels: Ints,
        tables: ContextTables | None = None,
        sight: Sight | None = None,
    ) -> Auditor:
        """`labels` counts the audited annotations by class. A few weights are fitted on `sample`."""
        prior = [1.0, 0.0, *(TABLE_WEIGHTS if tables else ()), *(DETECTOR_WEIGHTS if sight else ())]
        frequency = (labels + 1) / (labels + 1).sum()
        careless = _off_diagonal(np.tile(frequency, (len(labels), 1)))
        auditor = Auditor(
            tuple(scene_types),
            tuple(guessers),
            frequency,
            tables,
            sight,
            np.tile(prior, (FOLDS, 1)),
            missed.WEIGHTS,
            careless,
        )
        case = Case(auditor, sample[np.argsort(sample.images.name)])
        label = case.around.label
        if len(label):
            every = np.arange(len(label))
            evidence, fold, noise = case.evidence(every), case.fold(every), ERROR_RATE * frequency[label]
            weights = np.vstack(
                [
                    fit_logistic(evidence[seen], label[seen], [prior], L2_PENALTY, label_noise=noise[seen])[0]
                    for seen in fold != np.arange(FOLDS)[:, None]
                ]
            )
            # Classes are similar if the evidence is often split between them.
            probability = softmax(evidence, weights[fold])
            confused = _off_diagonal(probability.T @ probability + careless)
            auditor = replace(auditor, weights=weights, swaps=CONFUSED * confused + (1 - CONFUSED) * careless)
        if case.sightings is not None:
            fitted = missed.fit(case.scenes, case.sightings, case.guess)
            auditor = replace(auditor, missed_weights=fitted)
        return auditor


def _off_diagonal(odds: Floats) -> Floats:
    """Each row as probabilities of the other classes."""
    others = odds * (1 - np.eye(len(odds)))
    shares: Floats = others / others.sum(axis=1, keepdims=True)
    return shares


@dataclass(frozen=True, eq=False)
class Case:
    """An auditor at work on some images. Annotations are numbered with the crowds left out."""

    auditor: Auditor
    scenes: Scenes

    @cached_property
    def sketches(self) -> Sketches:
        return Sketches.of(self.scenes, self.auditor.scene_types)

    @cached_property
    def sightings(self) -> Sightings | None:
        sight = self.auditor.sight
        return Sightings.of(self.scenes, Surroundings.of(self.sketches), sight.margins) if sight else None

    @cached_property
    def around(self) -> Surroundings:
        return Surroundings.of(self.sketches) if self.sightings is None else self.sightings.around

    def in_pieces(self, count: int) -> Iterator[slice]:
        step = max(CELLS_AT_ONCE // len(self.auditor.frequency), 1)
        return (slice(start, start + step) for start in range(0, count, step))

    def fold(self, boxes: Ints) -> Ints:
        return self.sketches.key[self.around.image[boxes]] % FOLDS

    def guess(self, boxes: Ints, hidden: Ints | None = None) -> Floats:
        """By box and class, the probability from its surroundings alone."""
        frequency = self.auditor.frequency
        fold = self.fold(boxes)
        probability = np.empty((len(boxes), len(frequency)), np.float32)
        for own, guesser in enumerate(self.auditor.guessers):
            rows = fold == own
            guessed = guesser.guess(self.around, boxes[rows], None if hidden is None else hidden[rows])
            doubt = (RARE / (RARE + guesser.seen)) ** 2
            probability[rows] = (1 - doubt) * guessed + doubt * frequency
        return probability

    def evidence(self, boxes: Ints) -> Floats:
        """By annotation, class and kind. The second kind lets a weaker guesser lean on plain frequency."""
        guessed = np.log(self.guess(boxes))
        usual = np.broadcast_to(np.log(self.auditor.frequency), guessed.shape)
        kinds = [guessed[..., None], usual[..., None]]
        if self.auditor.tables is not None:
            kinds.append(table_evidence(self.auditor.tables, self.around, boxes))
        if self.sightings is not None and self.auditor.sight is not None:
            kinds.append(self.sightings.evidence(boxes, self.auditor.sight.blind))
        return np.concatenate(kinds, axis=-1, dtype=np.float32)

    def doubts(self) -> tuple[Floats, Ints]:
        """For each annotation, the log odds that its label is wrong, and the likeliest other class."""
        label = self.around.label
        log_odds, suggested = np.empty(len(label)), np.empty(len(label), np.int32)
        for piece in self.in_pieces(len(label)):
            boxes = np.arange(len(label))[piece]
            probability = softmax(self.evidence(boxes), self.auditor.weights[self.fold(boxes)])
            right = (1 - ERROR_RATE) * probability[np.arange(len(probability)), label[piece]]
            wrong = ERROR_RATE * probability * self.auditor.swaps.T[label[piece]]
            log_odds[piece], suggested[piece] = np.log(wrong.sum(axis=1) / right), wrong.argmax(axis=1)
        return log_odds, suggested
