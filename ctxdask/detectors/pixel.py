"""Pixel classification (thesis 2.2): a one-class Gaussian mixture over colours, grouped into regions."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ctxdask import masks
from ctxdask.arrays import Bools, Floats, Ints, Pixels
from ctxdask.detectors import grid
from ctxdask.scenes import Annotations, Candidates, Detections
from ctxdask.tables import Ragged, Table

GAUSSIANS = 5
LEVELS = 64
"""The posterior is tabulated at this many values a channel."""
LEAST_SHARE = 0.01
MOST_REGIONS = 4
COLOURS_AN_IMAGE = 500
MOST_COLOURS = 10_000


@dataclass(frozen=True, eq=False)
class Colours(Table):
    rgb: Pixels
    is_target: Bools


@dataclass(frozen=True, eq=False)
class PixelDetector:
    classes: tuple[str, ...]
    frequency: Floats
    """Each class's share of the training objects, as in (2.9)."""
    weights: Floats
    means: Floats
    covariances: Floats
    threshold: float

    @staticmethod
    def fit(classes: Sequence[str], counts: Ints, samples: Colours) -> PixelDetector:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.mixture import GaussianMixture

        targets = samples.rgb[samples.is_target].astype(np.float64)
        # No Gaussian is narrower than a step of the table.
        mixture = GaussianMixture(GAUSSIANS, reg_covar=(256 / LEVELS) ** 2, tol=0.003, random_state=0)
        with warnings.catch_warnings():
            # Drawn or clipped pictures can have fewer colours than Gaussians.
            warnings.simplefilter("ignore", ConvergenceWarning)
            mixture.fit(targets[:: len(targets) // MOST_COLOURS + 1])
        # The thesis leaves the threshold open. Ours gives the best IoU over the training pixels.
        posterior = _against_uniform(np.exp(mixture.score_samples(samples.rgb.astype(np.float64))))
        order = np.argsort(-posterior, kind="stable")
        right, wrong = samples.is_target[order].cumsum(), (~samples.is_target[order]).cumsum()
        threshold = np.clip(posterior[order[np.argmax(right / (len(targets) + wrong))]], 0.5, 0.99)
        parameters = mixture.weights_, mixture.means_, mixture.covariances_
        return PixelDetector(tuple(classes), counts / counts.sum(), *parameters, float(threshold))

    @cached_property
    def table(self) -> Floats:
        """The posterior (2.4) of each colour, indexed by `colour_codes`."""
        step = 256 // LEVELS
        colours = np.indices((LEVELS,) * 3, np.float32).reshape(3, -1) * step + (step - 1) / 2
        density = np.zeros(LEVELS**3, np.float32)
        for weight, mean, covariance in zip(self.weights, self.means, self.covariances, strict=True):
            whiten = np.linalg.inv(np.linalg.cholesky(covariance)).astype(np.float32)
            white = whiten @ (colours - mean[:, None].astype(np.float32))
            peak = float(weight * np.prod(np.diag(whiten)) / (2 * np.pi) ** 1.5)
            density += peak * np.exp(-0.5 * np.minimum(np.square(white).sum(axis=0), 100))
        return _against_uniform(density)

    def __call__(self, picture: Pixels) -> Detections:
        return self.detect(colour_codes(picture), picture.shape)

    def detect(self, codes: Ints, frame: grid.Shape) -> Detections:
        posterior = self.table.take(codes)
        regions, confidence = [], []
        foreground = posterior >= self.threshold
        for region, (rows, columns) in grid.components(foreground, LEAST_SHARE * codes.size, MOST_REGIONS):
            filled = grid.without_holes(region)
            regions.append(masks.encode(filled, columns.start, rows.start))
            confidence.append(posterior[rows, columns][filled].mean(dtype=np.float64))
        candidates = shared_by_frequency(
            np.outer(confidence, self.frequency), np.zeros(len(self.classes), np.int16)
        )
        return grid.region_detections(regions, codes.shape, frame, candidates)


def shared_by_frequency(probability: Floats, family: Ints) -> Ragged[Candidates]:
    """Every class as a candidate of every region, from a (region, class) matrix."""
    regions, classes = probability.shape
    rows = Candidates.of(np.tile(np.arange(classes), regions), probability.ravel(), np.tile(family, regions))
    return Ragged.from_counts(rows, np.full(regions, classes))


def _against_uniform(density: Floats) -> Floats:
    return density / (density + 256.0**-3)


def colour_codes(picture: Pixels) -> Ints:
    red, green, blue = np.moveaxis(grid.reduced(picture) // (256 // LEVELS), 2, 0)
    codes: Ints = (red.astype(np.int32) * LEVELS + green) * LEVELS + blue
    return codes


def sample_colours(picture: Pixels, objects: Annotations, rng: np.random.Generator) -> Colours:
    """Pixels from all over a picture that has such objects."""
    cells = rng.permutation(grid.GRID**2)[: COLOURS_AN_IMAGE if len(objects) else 0]
    rows, columns = np.divmod(cells, grid.GRID)
    y, x = (
        (2 * cell + 1) * side // (2 * grid.GRID)
        for cell, side in zip((rows, columns), picture.shape[:2], strict=True)
    )
    return Colours(
        picture[y, x], np.asarray(grid.rasterise(objects, picture.shape)[:, rows, columns].any(axis=0))
    )
