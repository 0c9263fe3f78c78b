"""A probability map: where one class's centre is likely to be, how large it is there, and whether it is."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np

from ctxdask.arrays import Floats
from ctxdask.maps.frame import CELLS, cell_centres, cell_of, probit

STRAY_MASS = 1e-3
"""Spread evenly over a map, so that no place is ruled out."""

_CENTRES = cell_centres()


def _monomials(points: Floats) -> Floats:
    x, y = points.T
    return np.stack([x * x, x * y, y * y, x, y]).astype(np.float32)


_PLAIN = _monomials(_CENTRES - 0.5)
_STRETCHED = _monomials(probit(_CENTRES))


def draw_mixture(components: Floats) -> Floats:
    """Each cell's mass under `Mixture.components`."""
    return _draw(components[:, 0], *components[:, 1:].T, stretched=False)


def draw_boxes(weight: Floats, means: Floats, covariances: Floats) -> Floats:
    """Each cell's mass under a mixture of Gaussians over `target_terms`; or a map for each row of weights."""
    return _draw(weight, *means.T[:2], *covariances[:, [0, 0, 1], [0, 1, 1]].T, stretched=True)


def _draw(weight: Floats, *shapes: Floats, stretched: bool) -> Floats:
    x, y, xx, xy, yy = shapes
    if not stretched:
        x, y = x - 0.5, y - 0.5
    terms = np.stack([-yy / 2, xy, -xx / 2, yy * x - xy * y, xx * y - xy * x]) / (xx * yy - xy * xy)
    if stretched:
        # The stretching's Jacobian is exp((x^2 + y^2) / 2).
        terms[[0, 2]] += 0.5
    exponent = terms.T.astype(np.float32) @ (_STRETCHED if stretched else _PLAIN)
    exponent -= exponent.max(axis=1, keepdims=True)
    # Subnormal numbers would slow everything that follows.
    cells = np.exp(np.maximum(exponent, -50, out=exponent), out=exponent)
    share = (1 - STRAY_MASS) * weight / weight.sum(axis=-1, keepdims=True) / cells.sum(axis=1)
    mass = share.astype(np.float32) @ cells + STRAY_MASS / CELLS**2
    return cast(Floats, mass.reshape(*weight.shape[:-1], CELLS, CELLS))


@dataclass(frozen=True, eq=False)
class BoxGaussian:
    """One Gaussian over a box's `target_terms`."""

    mean: Floats
    covariance: Floats

    def draw(self) -> Floats:
        return draw_boxes(np.ones(1), self.mean[None], self.covariance[None])

    def scale_density(self, terms: Floats) -> Floats:
        """For boxes as columns of `target_terms`, the relative density of the log area, given the centre."""
        slope = np.linalg.solve(self.covariance[:2, :2], self.covariance[:2, 2:].sum(axis=1))
        residual = np.array([*-slope, 1, 1])
        residual /= np.sqrt(residual @ self.covariance @ residual)
        away = residual.astype(np.float32) @ terms - float(residual @ self.mean)
        # Student's t with 7 degrees of freedom: a window of an odd size comes late, but it comes.
        return cast(Floats, np.square(np.square(7 / (7 + away * away))))


@dataclass(frozen=True, eq=False)
class ProbabilityMap:
    probability: Floats
    """100 x 100 cells, rows from the top: the chance that the target's centre is there, if it is present."""
    box: BoxGaussian | None = None
    """Predicts the size. The published maps have none."""
    presence: float = 1.0
    """The chance that the picture holds the target at all."""
    frame: tuple[float, float] = (1.0, 1.0)
    """The picture's (width, height): the units of `centre` and `size`."""

    @cached_property
    def centre(self) -> Floats:
        """The expected (x, y)."""
        return cast(Floats, self.probability.ravel() @ _CENTRES * self.frame)

    @property
    def size(self) -> Floats | None:
        """The median (width, height)."""
        return None if self.box is None else np.exp(np.minimum(self.box.mean[2:], 0)) * self.frame

    @cached_property
    def _ascending(self) -> Floats:
        return np.sort(self.probability.ravel())

    def level(self, mass: float) -> float:
        """The least probability among the likeliest cells that together hold `mass`, from 0 to 1."""
        below = np.cumsum(self._ascending, dtype=np.float64)
        return float(self._ascending[np.searchsorted(below[:-1], (1 - mass) * below[-1], side="right")])

    def at(self, points: Floats) -> Floats:
        """The probability of the cell that holds each point of the unit square."""
        return self.probability.ravel()[cell_of(points)]

    def effort(self, points: Floats) -> Floats:
        """The share of the frame visited, likeliest cell first, on reaching each point. Ties go halves."""
        found = self.at(points)
        after = np.searchsorted(self._ascending, found) + np.searchsorted(self._ascending, found, "right")
        return 1 - (after - 1) / 2 / CELLS**2
