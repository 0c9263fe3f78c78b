"""The surface layout: a network that gives each cell its support, vertical and sky confidences.

The same network also maps the classes that regions are proposed for, and where their objects end.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import get_args

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints
from ctxdask.classes import Geometry
from ctxdask.detectors.grid import GRID
from ctxdask.detectors.network import BATCH, Network
from ctxdask.detectors.view import CELLS, CellChannels, enlarged, with_surroundings
from ctxdask.learning.calibration import sigmoid

GEOMETRIES: tuple[Geometry, ...] = get_args(Geometry)
SPREAD_TOKENS = 12
"""This many of the leading token channels are also given for each cell's surroundings."""
MOST_CELLS = 320_000
MOST_STEPS = 10_000
HIDDEN = (128, 64)
DECAY, DECAY_WITH_TOKENS = 0.4, 1.5
"""With less, the network learns each training image by heart, from the surroundings that its cells share."""
CROPS = 2
NARROWEST_CROP = 22
OUTLINE_WEIGHT = 4
"""Of the sides and extents in the loss. They part one object from the next, which is the harder task."""

SIDES = len(GEOMETRIES)
EXTENTS = SIDES + 1
CLASSES = EXTENTS + 4
"""The maps, in order: the geometries; objects' left and right sides; the root of the distance from a cell to
its object's left, top, right and bottom; the classes."""


@dataclass(frozen=True, eq=False)
class GridAnnotations:
    """An image's annotations on the grid."""

    packed: Ints
    """Each object's cells, eight to a byte."""
    geometry: Ints
    mapped: Ints
    """Each object's place among the geometries and among the mapped classes; -1 for none."""
    trusted: Bools
    """False for a crowd, and for a box where other objects of the class have masks."""
    exhaustive: Bools
    """For each mapped class, whether all its objects are annotated, so that other cells are negatives."""

    @property
    def cells(self) -> Bools:
        return np.unpackbits(self.packed.astype(np.uint8), axis=2).view(np.bool_)

    def mirrored(self) -> GridAnnotations:
        return replace(self, packed=np.packbits(self.cells[:, :, ::-1], axis=2))

    def resampled(self, rows: Ints, columns: Ints) -> GridAnnotations:
        """At these rows and columns of the network's cells, each of which is two of the grid's."""
        down, across = (np.ravel([2 * places, 2 * places + 1], "F") for places in (rows, columns))
        return replace(self, packed=np.packbits(self.cells[:, down].take(across, axis=2), axis=2))

    def visible_geometry(self) -> Ints:
        """-1 where unknown. Outlines run on behind what hides them, so smaller objects are put in front."""
        cells = self.cells
        geometry = np.full((GRID, GRID), -1)
        for place in np.argsort(-cells.sum(axis=(1, 2)), kind="stable"):
            geometry[cells[place]] = self.geometry[place] if self.trusted[place] else -1
        return geometry

    def targets(self) -> Floats:
        """What the network should give, by (map, cell); NaN where unknown."""
        cells, geometry = self.cells, self.visible_geometry()
        maps = np.full((CLASSES + len(self.exhaustive), GRID, GRID), np.nan, np.float32)
        maps[:SIDES] = np.where(geometry >= 0, geometry == np.arange(SIDES)[:, None, None], np.nan)
        maps[CLASSES:][self.exhaustive] = 0
        for place in np.flatnonzero((self.mapped >= 0) & ~self.trusted):
            maps[CLASSES + self.mapped[place], cells[place]] = np.nan
        objects = np.flatnonzero((self.mapped >= 0) & self.trusted & cells.any(axis=(1, 2)))
        for place in objects[np.argsort(-cells[objects].sum(axis=(1, 2)), kind="stable")]:
            y, x = np.nonzero(cells[place])
            maps[CLASSES + self.mapped[place], y, x] = 1
            maps[EXTENTS:CLASSES, y, x] = np.sqrt(
                np.stack([x - x.min(), y - y.min(), x.max() - x, y.max() - y]) / GRID
            )
        if len(objects):
            step = (cells[objects, :, 1:] != cells[objects, :, :-1]).any(axis=0)
            maps[SIDES] = np.pad(step, ((0, 0), (1, 0))) | np.pad(step, ((0, 0), (0, 1)))
        quarters = maps[:, ::2, ::2] + maps[:, ::2, 1::2] + maps[:, 1::2, ::2] + maps[:, 1::2, 1::2]
        return quarters.reshape(len(maps), -1) / np.float32(4)


_Example = tuple[CellChannels, GridAnnotations]


@dataclass(frozen=True, eq=False)
class SurfaceLayout:
    networks: tuple[Network, ...]
    """Their log-odds are averaged."""

    @staticmethod
    def fit(views: Sequence[CellChannels], truths: Sequence[GridAnnotations]) -> SurfaceLayout:
        rng, examples = np.random.default_rng(0), zip(views, truths, strict=True)
        # Tokens say where things are and which way they face, so only their network could vary them.
        varied = views[0].tokens is None
        copies = len(views) * (2 * (1 + CROPS) if varied else 1)
        features, targets = [], []
        for view, truth in _variants(examples, rng) if varied else examples:
            wanted = truth.targets()
            known = np.flatnonzero(np.isfinite(wanted).any(axis=0))
            cells = rng.permutation(known if len(known) else 1)[: MOST_CELLS // copies]
            features.append(cell_features(view).T[cells].astype(np.float16))
            targets.append(wanted.T[cells].astype(np.float16))
        steps = int(np.clip(8 * sum(map(len, targets)) // BATCH, 300, min(MOST_STEPS, 300 + 12 * len(views))))
        weight = np.ones(len(wanted), np.float32)
        weight[SIDES:CLASSES] = OUTLINE_WEIGHT
        decay = DECAY if varied else DECAY_WITH_TOKENS
        network = Network.fit(np.concatenate(features), np.concatenate(targets), HIDDEN, steps, decay, weight)
        return SurfaceLayout((network,))

    def maps(self, view: CellChannels) -> Floats:
        """Confidences by (map, row, column) on the region grid. The three geometries add up to one."""
        features = cell_features(view).T
        log_odds = np.mean([network(features) for network in self.networks], axis=0)
        maps = sigmoid(enlarged(log_odds.T.reshape(-1, CELLS, CELLS), GRID))
        maps[:SIDES] += 1e-6
        maps[:SIDES] /= maps[:SIDES].sum(axis=0)
        return maps


def _variants(examples: Iterable[_Example], rng: np.random.Generator) -> Iterator[_Example]:
    """Each example, its mirror image, and crops of both in other light."""
    for original in examples:
        for view, truth in original, (original[0].mirrored(), original[1].mirrored()):
            yield view, truth
            for sides in rng.integers(NARROWEST_CROP, CELLS + 1, (CROPS, 2)):
                rows, columns = (
                    rng.integers(CELLS + 1 - side) + (2 * np.arange(CELLS) + 1) * side // (2 * CELLS)
                    for side in sides
                )
                channels = view.channels.astype(np.float32)[:, rows].take(columns, axis=2)
                channels[:3] *= np.exp(rng.normal(0, 0.15, (3, 1, 1)))
                channels[1:3] += rng.normal(0, 0.075, (2, 1, 1))
                yield replace(view, channels=channels), truth.resampled(rows, columns)


def cell_features(view: CellChannels) -> Floats:
    channels = view.channels.astype(np.float32)
    if view.tokens is None:
        return with_surroundings(channels)
    tokens = enlarged(view.tokens.astype(np.float32), CELLS)
    down, across = (np.linalg.norm(change, axis=0) for change in np.gradient(tokens, axis=(1, 2)))
    spread = with_surroundings(np.concatenate([channels, tokens[:SPREAD_TOKENS], [down, across]]))
    return np.vstack([spread, tokens[SPREAD_TOKENS:].reshape(-1, CELLS**2)])
