"""A small network that predicts a box's class from its surroundings.

Each neighbour becomes a message, from its class and how the two boxes lie. The messages are summed, and a
hidden layer turns them, the box's shape and the image's classes into log odds. Each message also votes for
its own class. All classes share that vote, so even a rare one benefits from look-alike neighbours.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ctxdask.arrays import Floats, Ints, kernel
from ctxdask.audit.neighbourhoods import (
    NOTHING,
    PAIR_TERMS,
    SHAPE_TERMS,
    TRAITS,
    BoxColumn,
    ClassifierInput,
    Neighbourhoods,
    gather,
    traits,
)
from ctxdask.learning.network import AdamW, Product, Tape, backward, forward, unflatten

MESSAGE, HIDDEN = 64, 192
ERROR_RATE = 0.03
"""The share of labels assumed wrong before looking."""
BATCH, EPOCHS, FEWEST_STEPS, RATE = 256, 12, 200, 0.008
_ROWS_AT_ONCE = 2048
_POOLED = slice(-MESSAGE - 1, -1)
"""The hidden layer's rows for the summed messages."""


class Weights(NamedTuple):
    of_pair: Floats
    of_neighbour: Floats
    vote: Floats
    hidden: Floats
    output: Floats
    cooccurrence: Floats
    """For each class, the log odds added where the image holds another of it."""


@dataclass(frozen=True, eq=False)
class Classifier:
    classes: int
    scene_types: int
    values: Floats
    """All the weights, end to end."""
    seen: Ints
    """The examples of each class that it has learned from."""
    traits: Floats
    """By class, the sums of those examples' `traits`, then of their squares."""

    @staticmethod
    def untrained(classes: int, scene_types: int) -> Classifier:
        size = sum(int(np.prod(shape)) for shape in _shapes(classes, scene_types))
        seen, sums = np.zeros(classes, np.int64), np.zeros((classes, 2, len(TRAITS)))
        classifier = Classifier(classes, scene_types, np.zeros(size, np.float32), seen, sums)
        weights, random = classifier.weights, np.random.default_rng(0)
        # Inputs that a dataset may never show (a class, a scene type, masks) start with no effect.
        for part in (weights.of_pair, weights.hidden[:SHAPE_TERMS], weights.hidden[_POOLED]):
            part[:] = random.normal(0, 0.6 / np.sqrt(len(part)), part.shape)
        weights.hidden[BoxColumn.fill] = 0
        weights.cooccurrence[:] = 0.5
        return classifier

    def predict(self, around: Neighbourhoods, boxes: Ints, hidden: Ints | None = None) -> Floats:
        """The probability of each class for each box, with the objects of its `hidden` class taken away."""
        weights = self.weights
        hidden = np.full(len(boxes), NOTHING) if hidden is None else hidden.astype(np.int64)
        probability = np.empty((len(boxes), self.classes), np.float32)
        for start in range(0, len(boxes), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            batch = gather(around, boxes[rows], hidden[rows], self.classes, len(weights.hidden) - 1)
            probability[rows] = _forward(weights, batch, _exact_product)[0]
        return probability

    def trained(self, around: Neighbourhoods, boxes: Ints, most_examples: int) -> Classifier:
        """A copy trained further on `boxes`. With over 80 classes, `most_examples` is scaled down."""
        if not len(boxes) or self.classes < 2:
            return self
        labels = around.label[boxes]
        counts = np.bincount(labels, minlength=self.classes)
        frequency = (counts + 0.5) / (counts + 0.5).sum()
        optimiser = AdamW(_shapes(self.classes, self.scene_types))
        weights, gradients, decays = map(
            Weights._make, (optimiser.weights, optimiser.gradients, optimiser.decays)
        )
        optimiser.flat_weights[:] = self.values
        optimiser.flat_decays[:] = min(1, 40 / np.sqrt(len(boxes) + self.seen.sum()))
        decays.output[-1] = decays.cooccurrence[:] = 0
        if not self.seen.any():
            weights.output[-1] = np.log(frequency)

        random = np.random.default_rng(len(boxes))
        size = int(np.clip(len(boxes) // 32, min(len(boxes), 16), BATCH))
        # Fine-tuning: the rate and the epochs grow with the new examples' share of all.
        novelty = float(np.sqrt(counts @ ((counts + 1) / (counts + 1 + self.seen)) / len(boxes)))
        rate = RATE * (size / BATCH) ** 0.25 * novelty * min(1, 4 * novelty)
        affordable = most_examples * min(1, (80 + 50) / (self.classes + 50))
        examples = min(len(boxes) * max(EPOCHS * novelty, 2), affordable)
        steps, epoch = max(int(examples / size), FEWEST_STEPS), len(boxes) // size
        nothing = np.full(size, NOTHING)
        for step in range(steps):
            if step % epoch == 0:
                order = random.permutation(boxes)
                # Label noise on the neighbours, so that one wrong label does not make the others suspect.
                swapped = random.random(len(around.label)) < ERROR_RATE
                noisy = around._replace(label=around.label.copy())
                noisy.label[swapped] = random.choice(labels, swapped.sum())
            rows = order[step % epoch * size :][:size]
            batch = gather(noisy, rows, nothing, self.classes, len(weights.hidden) - 1)
            _backward(weights, batch, around.label[rows], frequency, gradients)
            optimiser.step(rate * min((step + 1) / 30, 1 - step / steps))
        sums, own = self.traits.copy(), traits(around.shape[boxes])
        np.add.at(sums, labels, np.stack([own, own**2], axis=1))
        return Classifier(
            self.classes, self.scene_types, optimiser.flat_weights.copy(), self.seen + counts, sums
        )

    @property
    def weights(self) -> Weights:
        return Weights(*unflatten(self.values, _shapes(self.classes, self.scene_types)))


def _shapes(classes: int, scene_types: int) -> list[tuple[int, ...]]:
    inputs = SHAPE_TERMS + classes + scene_types + MESSAGE
    messages: list[tuple[int, ...]] = [(PAIR_TERMS, MESSAGE), (classes, MESSAGE), (MESSAGE,)]
    return [*messages, (inputs + 1, HIDDEN), (HIDDEN + 1, classes), (classes,)]


def _present(batch: ClassifierInput, classes: int) -> Floats:
    return np.minimum(batch.alone[:, SHAPE_TERMS : SHAPE_TERMS + classes], 1)


def _exact_product(first: Floats, second: Floats) -> Floats:
    """In single precision, a row's last digits would depend on its place in the batch, and so on sharding."""
    return (first.astype(np.float64) @ second).astype(np.float32)


def _forward(
    weights: Weights, batch: ClassifierInput, product: Product
) -> tuple[Floats, Floats, Floats, Tape]:
    """The probabilities, the messages, each neighbour's share of its class's votes, and the layers' tape."""
    messages = product(batch.pairs, weights.of_pair)
    odds = _present(batch, len(weights.cooccurrence)) * weights.cooccurrence
    shares = _pool(batch, messages, weights.of_neighbour, weights.vote, odds)
    outputs, tape = forward((weights.hidden, weights.output), batch.alone, product=product)
    odds += outputs
    odds -= odds.max(axis=1, keepdims=True)
    # The floor keeps clear of subnormal numbers, which are slow.
    probability = np.exp(np.maximum(odds, -30, out=odds), out=odds)
    probability /= probability.sum(axis=1, keepdims=True)
    return probability, messages, shares, tape


def _backward(
    weights: Weights, batch: ClassifierInput, label: Ints, frequency: Floats, gradients: Weights
) -> None:
    """Fill `gradients` with the gradient of the mean negative log likelihood, allowing for wrong labels."""
    error, messages, shares, tape = _forward(weights, batch, np.matmul)
    rows = np.arange(len(label))
    right = (1 - ERROR_RATE) * error[rows, label]
    error[rows, label] -= 1
    error *= (right / (right + ERROR_RATE * frequency[label]) / len(label)).astype(np.float32)[:, None]
    gradients.cooccurrence[:] = np.einsum("ij,ij->j", error, _present(batch, len(frequency)))
    inner = backward((weights.hidden, weights.output), tape, error, (gradients.hidden, gradients.output))
    gradients.of_neighbour[:] = gradients.vote[:] = 0
    pooled = inner @ weights.hidden[_POOLED].T
    _unpool(batch, messages, shares, error, pooled, weights.vote, gradients.of_neighbour, gradients.vote)
    np.matmul(batch.pairs.T, messages, out=gradients.of_pair)


@kernel(forceinline=True)
def _rank_weight(rank: int) -> np.float32:
    """Nearer neighbours count for more."""
    return np.float32(1 / (2 + rank))


@kernel(fastmath=True)
def _pool(
    batch: ClassifierInput, messages: Floats, of_neighbour: Floats, vote: Floats, odds: Floats
) -> Floats:
    """Finish the messages, sum them into the end of `batch.alone`, and add their votes to `odds`."""
    shares = np.empty(len(messages), np.float32)
    votes = np.zeros(len(of_neighbour))
    for row in range(len(odds)):
        first, last = batch.offsets[row], batch.offsets[row + 1]
        pooled = batch.alone[row, -MESSAGE:]
        for pair in range(first, last):
            label, weight, strength = batch.neighbour[pair], _rank_weight(pair - first), np.float32(0)
            for unit in range(MESSAGE):
                message = max(messages[pair, unit] + of_neighbour[label, unit], np.float32(0))
                messages[pair, unit] = message
                pooled[unit] += weight * message
                strength += vote[unit] * message
            shares[pair] = np.exp(min(max(float(strength), -20.0), 20.0))
            votes[label] += shares[pair]
        for pair in range(first, last):
            shares[pair] /= 1 + votes[batch.neighbour[pair]]
        for pair in range(first, last):
            if votes[batch.neighbour[pair]]:
                odds[row, batch.neighbour[pair]] += np.log(1 + votes[batch.neighbour[pair]])
                votes[batch.neighbour[pair]] = 0
    return shares


@kernel(fastmath=True)
def _unpool(
    batch: ClassifierInput,
    messages: Floats,
    shares: Floats,
    error: Floats,
    pooled: Floats,
    vote: Floats,
    neighbour_gradient: Floats,
    vote_gradient: Floats,
) -> None:
    """The reverse of `_pool`. Each message is replaced by its gradient."""
    for row in range(len(error)):
        for pair in range(batch.offsets[row], batch.offsets[row + 1]):
            label, weight = batch.neighbour[pair], _rank_weight(pair - batch.offsets[row])
            vote_error = error[row, label] * shares[pair]
            for unit in range(MESSAGE):
                message = messages[pair, unit]
                gradient = (weight * pooled[row, unit] + vote_error * vote[unit]) * np.float32(message > 0)
                vote_gradient[unit] += vote_error * message
                neighbour_gradient[label, unit] += gradient
                messages[pair, unit] = gradient
