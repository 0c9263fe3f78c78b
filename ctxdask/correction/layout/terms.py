"""The layout's terms: Student-t densities for place and for neighbours, and a law for each class's count."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln, logsumexp

from ctxdask.arrays import Floats, Ints, kernel
from ctxdask.context.counts import Counts
from ctxdask.correction.layout.counts import IMAGES, OWN, PAIRS, REPEATS, unpack
from ctxdask.correction.layout.measures import OWN_MEASURES, PAIR_MEASURES

DEGREES_OF_FREEDOM = 5.0
PAIR_FLOOR, OWN_FLOOR = 0.02, 0.01
"""The shares of pairs and of objects that are taken to lie anywhere. They bound what one odd box costs."""
_LOG_PAIR_FLOOR = float(np.log(PAIR_FLOOR))
MOST_PAIRS = 20_000
_POOLED_OBSERVATIONS = 4
"""For each measure, how many observations' worth a class takes from the pooled covariance."""
_LEAST_VARIANCE = 1e-5
_MOST_COUNTED = 24
_CHANCE_LOG_LIKELIHOOD = 3.0


@dataclass(frozen=True, eq=False)
class LayoutTerms:
    """A density is a matrix: a row for each whitened measure, then the mean and a constant."""

    own: Floats
    """By class."""
    pairs: Floats
    """The first is the background, of all pairs pooled."""
    pair_row: Ints
    """By class and neighbour's class, the row of `pairs`; 0 where the two were never neighbours."""
    presence: Floats
    """By class, what one object of it adds to the log-probability, beyond a Poisson count."""
    repeat: Floats
    """By class, what each pair of its objects adds: 0 for a Poisson count, and very low for one at most."""

    @staticmethod
    def fit(counts: Counts) -> LayoutTerms:
        """`counts` must hold the tables of `count_layout`."""
        size, table = len(counts.classes), counts.by_pair[PAIRS]
        objects, total, products = unpack(counts.by_class[OWN], OWN_MEASURES)
        support = table[:, [0]].toarray().ravel()
        met = np.flatnonzero(support)
        met = met[np.argsort(-support[met], kind="stable")[:MOST_PAIRS]]
        pair_row = np.zeros(size * size, np.int32)
        pair_row[met] = np.arange(1, len(met) + 1)
        share = (objects + 1) / (objects + 1).sum()
        lift = support[met] / support.sum() / (share[met // size] * share[met % size])
        repeats = counts.by_class[REPEATS].toarray().ravel()
        return LayoutTerms(
            _densities(objects, total, products, np.log(share))[1:],
            _densities(*unpack(table[met], PAIR_MEASURES), np.log(lift)),
            pair_row.reshape(size, size),
            *_count_laws(objects, repeats, int(counts.overall[IMAGES].sum())),
        )


def _densities(count: Floats, total: Floats, products: Floats, log_weight: Floats) -> Floats:
    """The pooled density, then each row's. Covariances are shrunk toward the pooled one within rows."""
    measures, observed = total.shape[1], np.maximum(count, 1)[:, None]
    floor = _LEAST_VARIANCE * np.eye(measures)
    centre = total.sum(axis=0) / max(count.sum(), 1)
    overall = products.sum(axis=0) / max(count.sum(), 1) - np.outer(centre, centre)
    scatter = products - total[:, :, None] * (total / observed)[:, None, :]
    within = (scatter.sum(axis=0) + overall) / (count.sum() - np.count_nonzero(count) + 1)
    pooled = _POOLED_OBSERVATIONS * measures
    covariance = (scatter + pooled * within) / (count + pooled)[:, None, None] * (1 + 1 / observed[:, None])
    covariance = np.where(count[:, None, None] > 0, covariance * (1 - 2 / DEGREES_OF_FREEDOM), overall)
    whiten = np.linalg.inv(np.linalg.cholesky(np.concatenate([overall[None], covariance]) + floor))
    densities = np.zeros((len(whiten), measures + 1, measures + 1))
    densities[:, :-1, :-1] = whiten
    densities[:, -1, :-1] = np.concatenate(
        [centre[None], np.where(count[:, None] > 0, total / observed, centre)]
    )
    densities[:, -1, -1] = np.log(whiten.diagonal(0, 1, 2)).sum(axis=1) + np.concatenate([[0], log_weight])
    return densities


def _count_laws(objects: Floats, repeats: Ints, images: int) -> tuple[Floats, Floats]:
    """The likeliest P(n) ~ exp(a n + b n (n - 1) / 2) / n! with b <= 0, unless Poisson's is as good."""
    rate, repeat = (grid.ravel() for grid in np.meshgrid(np.arange(-10, 16, 0.25), -np.arange(0, 8, 0.25)))
    n = np.arange(_MOST_COUNTED + 1)
    log_total = logsumexp(np.outer(rate, n) + np.outer(repeat, n * (n - 1) / 2) - gammaln(n + 1), axis=1)
    # Half a repeat that was never seen, and a weak prior, keep the law of a few images mild.
    fits = np.outer(objects, rate) + np.outer(repeats + 0.5, repeat) - images * log_total - 0.01 * rate**2
    best, log_mean = fits.argmax(axis=1), np.log((objects + 1e-9) / max(images, 1))
    gain = fits.max(axis=1) - (objects * log_mean - objects)
    earned = (gain > _CHANCE_LOG_LIKELIHOOD) & (objects < images * _MOST_COUNTED / 2)
    return np.where(earned, rate[best] - log_mean, 0.0), np.where(earned, repeat[best], 0.0)


@kernel(forceinline=True, fastmath=True)
def log_density(densities: Floats, row: int, values: Floats) -> float:
    measures, distance = len(values), 0.0
    for first in range(measures):
        whitened = 0.0
        for second in range(first + 1):
            whitened += densities[row, first, second] * (values[second] - densities[row, measures, second])
        distance += whitened * whitened
    falloff: float = (DEGREES_OF_FREEDOM + measures) / 2 * np.log1p(distance / DEGREES_OF_FREEDOM)
    return float(densities[row, measures, measures] - falloff)


@kernel()
def own_terms(densities: Floats, own: Floats) -> Floats:
    """By object and class, the log of how much likelier than a class at random its size and place make it."""
    classes = len(densities)
    terms = np.empty((len(own), classes))
    for one in range(len(own)):
        for label in range(classes):
            terms[one, label] = log_density(densities, label, own[one])
        chance = np.exp(terms[one] - terms[one].max())
        terms[one] = np.log((1 - OWN_FLOOR) * classes * chance / chance.sum() + OWN_FLOOR)
    return terms


@kernel(forceinline=True)
def pair_term(pairs: Floats, row: int, values: Floats, background: float) -> float:
    """The log of how much likelier two classes are to lie so. `background` is the `log_density` of row 0."""
    if not row:
        return _LOG_PAIR_FLOOR
    return float(np.log(PAIR_FLOOR + np.exp(min(log_density(pairs, row, values) - background, 30.0))))
