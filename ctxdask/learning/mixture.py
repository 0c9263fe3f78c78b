"""Gaussian mixtures over points of the unit square, fitted by many restarts of EM in one kernel."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ctxdask.arrays import Floats, kernel

MOST_COMPONENTS = 5
RESTARTS = 1000
VARIANCE_FLOOR = 1e-4
"""One cell squared. Without it a component could collapse on a single point."""
POINTS_A_COMPONENT = 8
SCREENED_POINTS = 1024
FINALISTS_IN = 50
"""One restart in this many runs on to convergence, over every point."""
_SINGLE = np.float32


@dataclass(frozen=True, eq=False)
class Mixture:
    components: Floats
    """Rows (weight, mean x, mean y, variance x, covariance, variance y)."""
    log_likelihood: float
    """Of the fitted points, in total."""


def fit_mixture(
    points: Floats,
    counts: Floats | None = None,
    *,
    restarts: int = RESTARTS,
    variance_floor: float = VARIANCE_FLOOR,
) -> Mixture:
    """The mixture with the best BIC. The training likelihood alone would always take the most components."""
    total = len(points) if counts is None else float(counts.sum())
    most = int(np.clip(min(total // POINTS_A_COMPONENT, len(points)), 1, MOST_COMPONENTS))
    fitted = [
        fit_components(points, size, counts, restarts=restarts, variance_floor=variance_floor)
        for size in range(1, most + 1)
    ]
    return max(fitted, key=lambda one: 2 * one.log_likelihood - (one.components.size - 1) * np.log(total))


def fit_components(
    points: Floats,
    size: int,
    counts: Floats | None = None,
    *,
    restarts: int = RESTARTS,
    variance_floor: float = VARIANCE_FLOOR,
) -> Mixture:
    """The likeliest mixture of `size` components. Point `i` stands for `counts[i]` observations."""
    order = np.lexsort(points.T)
    counts = np.ones(len(points)) if counts is None else counts[order]
    share = counts / counts.sum()
    centre = share @ points[order]
    # Centred, so that single precision keeps the digits of a narrow component's variance.
    centred = points[order] - centre
    columns = np.ascontiguousarray(np.vstack([centred.T, share]), _SINGLE)
    spread = (centred.T * share) @ centred + variance_floor * np.eye(2)

    random = np.random.default_rng(size)
    # A single Gaussian has one optimum, so its restarts would all be the same.
    starts = np.empty((restarts if size > 1 else 1, size, 6))
    starts[..., 0] = 1 / size
    starts[..., 1:3] = centred[np.searchsorted(np.cumsum(share)[:-1], random.random(starts.shape[:2]))]
    starts[..., 3:] = spread[np.triu_indices(2)] * random.uniform(0.05, 0.5, (*starts.shape[:2], 1))

    screened = np.ascontiguousarray(columns[:, :: -(-len(points) // SCREENED_POINTS)])
    screened[2] /= screened[2].sum()
    ranking = np.argsort(-_run_em(screened, starts, variance_floor, 1e-3, 100), kind="stable")
    finalists = starts[ranking[: -(-restarts // FINALISTS_IN)]]
    likelihood = _run_em(columns, finalists, variance_floor, 1e-5, 300)
    best = finalists[np.argmax(likelihood)]
    best[:, 1:3] += centre
    return Mixture(best, float(likelihood.max() * counts.sum()))


@kernel(fastmath=True, inline="always")
def _exp(value: np.float32) -> np.float32:
    """For values up to 0. Plain arithmetic compiles to vector instructions; a call to `exp` does not."""
    small = max(value, _SINGLE(-40)) * _SINGLE(1 / 32)
    tail = _SINGLE(1 / 6) + small * _SINGLE(1 / 24)
    power = _SINGLE(1) + small * (_SINGLE(1) + small * (_SINGLE(0.5) + small * tail))
    for _ in range(5):
        power *= power
    return power


@kernel(fastmath=True, inline="always")
def _log(value: np.float32) -> np.float32:
    """For values from 1 to the number of components, by the series of atanh."""
    root = np.sqrt(value)
    ratio: np.float32 = (root - _SINGLE(1)) / (root + _SINGLE(1))
    square = ratio * ratio
    tail = _SINGLE(4 / 5) + square * (_SINGLE(4 / 7) + square * _SINGLE(4 / 9))
    return ratio * (_SINGLE(4) + square * (_SINGLE(4 / 3) + square * tail))


@kernel(fastmath=True)
def _expect(columns: Floats, components: Floats, terms: Floats, peak: Floats, scale: Floats) -> float:
    """The mean log likelihood. Leaves `terms[k, i] * scale[i]` as component k's share of point i's weight."""
    for point in range(len(peak)):
        peak[point] = _SINGLE(-1e30)
        scale[point] = 0
    for one in range(len(components)):
        xx, xy, yy = components[one, 3], components[one, 4], components[one, 5]
        determinant = xx * yy - xy * xy
        height = _SINGLE(np.log(components[one, 0] / (2 * np.pi * np.sqrt(determinant))))
        across, down = _SINGLE(-0.5 * yy / determinant), _SINGLE(-0.5 * xx / determinant)
        skew = _SINGLE(xy / determinant)
        x, y = _SINGLE(components[one, 1]), _SINGLE(components[one, 2])
        for point in range(len(peak)):
            dx, dy = columns[0, point] - x, columns[1, point] - y
            term = height + dx * (across * dx + skew * dy) + down * dy * dy
            terms[one, point] = term
            peak[point] = max(peak[point], term)
    for one in range(len(components)):
        for point in range(len(peak)):
            term = _exp(terms[one, point] - peak[point])
            terms[one, point] = term
            scale[point] += term
    likelihood = _SINGLE(0)
    for point in range(len(peak)):
        likelihood += columns[2, point] * (peak[point] + _log(scale[point]))
        scale[point] = columns[2, point] / scale[point]
    return float(likelihood)


@kernel(fastmath=True)
def _maximise(columns: Floats, components: Floats, terms: Floats, scale: Floats, floor: float) -> None:
    for one in range(len(components)):
        x, y = _SINGLE(components[one, 1]), _SINGLE(components[one, 2])
        mass = sum_x = sum_y = sum_xx = sum_xy = sum_yy = _SINGLE(0)
        for point in range(len(scale)):
            share = terms[one, point] * scale[point]
            dx, dy = columns[0, point] - x, columns[1, point] - y
            mass += share
            sum_x += share * dx
            sum_y += share * dy
            sum_xx += share * dx * dx
            sum_xy += share * dx * dy
            sum_yy += share * dy * dy
        shift_x, shift_y = sum_x / mass, sum_y / mass
        components[one, 0] = mass
        components[one, 1] = x + shift_x
        components[one, 2] = y + shift_y
        components[one, 3] = sum_xx / mass - shift_x * shift_x + floor
        components[one, 4] = sum_xy / mass - shift_x * shift_y
        components[one, 5] = sum_yy / mass - shift_y * shift_y + floor


@kernel()
def _run_em(columns: Floats, mixtures: Floats, floor: float, tolerance: float, steps: int) -> Floats:
    """Improve each mixture in place, over rows x, y and share. Returns their mean log likelihoods."""
    terms = np.empty((mixtures.shape[1], columns.shape[1]), _SINGLE)
    peak, scale = np.empty(columns.shape[1], _SINGLE), np.empty(columns.shape[1], _SINGLE)
    likelihood = np.empty(len(mixtures))
    for restart in range(len(mixtures)):
        before = -np.inf
        for step in range(steps + 1):
            likelihood[restart] = _expect(columns, mixtures[restart], terms, peak, scale)
            if step == steps or abs(likelihood[restart] - before) < tolerance:
                break
            before = likelihood[restart]
            _maximise(columns, mixtures[restart], terms, scale, floor)
    return likelihood
