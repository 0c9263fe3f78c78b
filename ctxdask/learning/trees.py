"""Boosted oblivious trees: all nodes of a level share one split, so a tree is a table lookup."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ctxdask.arrays import Floats, Ints, kernel
from ctxdask.learning.losses import LOGISTIC, Loss
from ctxdask.tables import Table

DEPTH = 5
_BINS = 32
_BLOCK = 256
_AT_ONCE = 4
_RATE, _L2_PENALTY = 0.12, 20.0


@dataclass(frozen=True, eq=False)
class Trees(Table):
    feature: Ints
    """By tree and level."""
    threshold: Floats
    leaves: Floats

    def apply(self, columns: Floats) -> Floats:
        """The sum over trees, for features laid out with one row a feature."""
        return _apply(columns, self.feature, self.threshold, self.leaves)


@dataclass(frozen=True, eq=False)
class Binned:
    """Features cut at their quantiles, with one row a feature."""

    bins: Ints
    edges: Floats

    @staticmethod
    def of(features: Floats) -> Binned:
        sample = np.sort(features[:: max(len(features) // 4000, 1)], axis=0)
        edges = np.ascontiguousarray(sample[np.arange(1, _BINS) * len(sample) // _BINS].T)
        bins = np.zeros(features.shape[::-1], np.uint8)
        for row, column, cuts in zip(bins, features.T, edges, strict=True):
            row[:] = (np.ascontiguousarray(column) > cuts[:, None]).sum(axis=0, dtype=np.uint8)
        return Binned(bins, edges)


def boost(
    binned: Binned,
    rows: Ints,
    start: Floats,
    target: Floats,
    count: int,
    seed: int,
    loss: Loss = LOGISTIC,
    weight: Floats | None = None,
    subsample: float = 1.0,
) -> Trees:
    """Fit `count` trees, on some `rows`, whose sum corrects the predictions `start` toward `target`.

    `start`, `target` and `weight` have a value for every row of `binned`. Weights should average about 1.
    Splits are chosen on at most the share `subsample` of the rows.
    """
    rng = np.random.default_rng(seed)
    bins, prediction, target = binned.bins.take(rows, axis=1), start[rows], target[rows]
    varying = np.flatnonzero(bins.max(axis=1) > bins.min(axis=1))
    feature, cut = np.zeros((2, count, DEPTH), np.int64)
    leaves = np.zeros((count, 2**DEPTH), np.float32)
    weight = None if weight is None else weight[rows]
    for tree in range(count if len(varying) else 0):
        gradient, hessian = loss.derivatives(prediction, target)
        # Splits are chosen on a sample that favours large gradients, reweighted to stay unbiased.
        chance = subsample * np.minimum(2 / loss.largest_gradient * np.abs(gradient) + 0.04, 1)
        if weight is not None:
            gradient, hessian = gradient * weight, hessian * weight
        sample = np.flatnonzero(rng.random(len(rows), np.float32) < chance)
        derivatives = np.stack([gradient[sample], hessian[sample]], axis=1) / chance[sample, None]
        offered = varying[rng.integers(len(varying), size=(DEPTH, len(varying) // 4 + 1))]
        leaf = _grow(bins, sample, derivatives, offered, feature[tree], cut[tree]).astype(np.intp)
        total, mass = (np.bincount(leaf, values, 2**DEPTH) for values in (gradient, hessian))
        leaves[tree] = _RATE * total / (mass + _L2_PENALTY)
        prediction += leaves[tree][leaf]
    return Trees(feature, binned.edges[feature, cut], leaves)


@kernel(fastmath=True)
def _grow(bins: Ints, sample: Ints, derivatives: Floats, offered: Ints, feature: Ints, cut: Ints) -> Ints:
    """Choose each level's split among its `offered` features. Returns every row's leaf."""
    leaf = np.zeros(bins.shape[1], np.uint8)
    first_cell = np.zeros(len(sample), np.uint32)
    histograms = np.empty((_AT_ONCE, 2**DEPTH * _BINS // 2 + 8, 2), np.float32)
    gains = np.empty(_BINS - 1, np.float32)
    for level in range(DEPTH):
        best, choices = -1.0, _distinct(offered[level], len(bins))
        for row in range(len(sample)):
            first_cell[row] = leaf[np.uint64(sample[row])] * _BINS
        for first in range(0, len(choices), _AT_ONCE):
            histograms[:, : _BINS << level] = 0
            _tally(bins, choices[first:], sample, first_cell, derivatives, histograms)
            for own in range(_AT_ONCE):
                _gains(histograms[own], level, gains)
                for edge in range(_BINS - 1):
                    if gains[edge] > best:
                        best, feature[level], cut[level] = gains[edge], choices[first + own], edge
        column, edge = bins[feature[level]], cut[level]
        for row in range(len(leaf)):
            leaf[row] = 2 * leaf[row] + (column[row] > edge)
    return leaf


@kernel()
def _distinct(offered: Ints, features: int) -> Ints:
    """In order, with the first repeated to fill the last batch."""
    met, choices, count = np.zeros(features, np.bool_), np.full(len(offered) + _AT_ONCE, offered[0]), 0
    for choice in offered:
        if not met[choice]:
            met[choice], choices[count] = True, choice
            count += 1
    return choices[: count + -count % _AT_ONCE]


@kernel(_nrt=False)
def _tally(
    bins: Ints, choices: Ints, sample: Ints, first_cell: Ints, derivatives: Floats, sums: Floats
) -> None:
    """Several features share the loading of a row, and their additions do not wait for one another."""
    columns = bins[choices[0]], bins[choices[1]], bins[choices[2]], bins[choices[3]]
    for row in range(len(sample)):
        at, cell, gradient, hessian = (
            np.uint64(sample[row]),
            first_cell[row],
            derivatives[row, 0],
            derivatives[row, 1],
        )
        places = cell + columns[0][at], cell + columns[1][at], cell + columns[2][at], cell + columns[3][at]
        for own in range(_AT_ONCE):
            sums[own, places[own], 0] += gradient
            sums[own, places[own], 1] += hessian


@kernel(fastmath=True, _nrt=False)
def _gains(histogram: Floats, level: int, gains: Floats) -> None:
    """Of each cut. `histogram` is cumulated in place."""
    gains[:] = 0
    for start in range(0, _BINS << level, _BINS):
        node = histogram[start : start + _BINS]
        gradient, hessian = node[0, 0], node[0, 1]
        for cell in range(1, _BINS):
            node[cell, 0] = gradient = gradient + node[cell, 0]
            node[cell, 1] = hessian = hessian + node[cell, 1]
        for edge in range(_BINS - 1):
            low, low_hessian = node[edge, 0], node[edge, 1]
            gains[edge] += low * low / (low_hessian + _L2_PENALTY)
            gains[edge] += (gradient - low) ** 2 / (hessian - low_hessian + _L2_PENALTY)


@kernel()
def _apply(columns: Floats, feature: Ints, threshold: Floats, leaves: Floats) -> Floats:
    total = np.zeros(columns.shape[1], np.float32)
    leaf = np.empty(_BLOCK, np.uint32)
    for start in range(0, len(total), _BLOCK):
        part = total[start : start + _BLOCK]
        for tree in range(len(feature)):
            leaf.fill(0)
            for level in range(DEPTH):
                column, edge = columns[feature[tree, level], start : start + _BLOCK], threshold[tree, level]
                for row in range(len(part)):
                    leaf[row] = 2 * leaf[row] + (column[row] > edge)
            for row in range(len(part)):
                part[row] += leaves[tree, leaf[row]]
    return total
