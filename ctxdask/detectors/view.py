"""What the layout network sees of a picture: colour and texture by cell, and the same around each cell."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np

from ctxdask.arrays import Floats, Pixels
from ctxdask.detectors import grid
from ctxdask.detectors.gradients import BINS, orientation_histograms

CELLS = 32
CELL = 4
SIDE = CELLS * CELL
COLOUR_AXES = np.array([[2, 2, 2], [12, -12, 0], [6, 6, -12]], np.float32).T / 255 / 3
COLOUR_CHANNELS = 5


@dataclass(frozen=True, eq=False)
class CellChannels:
    channels: Floats
    """By (channel, row, column): brightness, two colour differences, saturation, texture, orientations."""
    edges: Floats
    """On the region grid: the change of colour across each cell's left side, and across its top."""
    colours: Floats
    """On the region grid: brightness and the two colour differences."""
    tokens: Floats | None = None
    """A pretrained network's features, by (channel, row, column)."""

    @staticmethod
    def of(picture: Pixels, tokens: Floats | None = None) -> CellChannels:
        small = grid.resized(picture, SIDE, SIDE).astype(np.float32)
        colours = np.ascontiguousarray(np.moveaxis(small @ COLOUR_AXES, 2, 0))
        grey = np.pad(colours[0], CELL // 2 + 1, "edge")
        votes = orientation_histograms(grey, 0, len(grey), CELL).transpose(2, 0, 1)
        texture = votes.sum(axis=0, keepdims=True) + 0.1
        cells = apply_both_ways(_averaging(SIDE, CELLS), colours)
        saturation = np.hypot(cells[1], cells[2])[None] / (cells[:1] + 0.2)
        channels = np.concatenate([cells, saturation, np.log(texture) / 2, 2 * votes / texture])
        coarse = apply_both_ways(_averaging(SIDE, grid.GRID), colours)
        steps = (
            np.diff(coarse, axis=2, prepend=coarse[:, :, :1]),
            np.diff(coarse, axis=1, prepend=coarse[:, :1]),
        )
        edges = np.log1p(20 * np.abs(steps).sum(axis=1))
        return CellChannels(
            channels.astype(np.float16), edges.astype(np.float16), coarse.astype(np.float16), tokens
        )

    def mirrored(self) -> CellChannels:
        order = [*range(COLOUR_CHANNELS + 1), *range(COLOUR_CHANNELS + BINS - 1, COLOUR_CHANNELS, -1)]
        edges = np.stack([np.roll(self.edges[0, :, ::-1], 1, axis=1), self.edges[1, :, ::-1]])
        tokens = None if self.tokens is None else self.tokens[:, :, ::-1]
        return CellChannels(self.channels[order, :, ::-1], edges, self.colours[:, :, ::-1], tokens)


def apply_both_ways(operator: Floats, maps: Floats) -> Floats:
    return operator @ maps @ operator.T


def enlarged(maps: Floats, side: int) -> Floats:
    """Bilinear interpolation of square maps."""
    return apply_both_ways(_interpolation(maps.shape[-1], side), maps)


@cache
def _averaging(length: int, new_length: int) -> Floats:
    return np.repeat(np.eye(new_length, dtype=np.float32), length // new_length, axis=1) * new_length / length


@cache
def _interpolation(length: int, new_length: int) -> Floats:
    centre = np.clip((np.arange(new_length) + 0.5) * length / new_length - 0.5, 0, length - 1)
    weights: Floats = np.maximum(1 - np.abs(centre[:, None] - np.arange(length)), 0).astype(np.float32)
    return weights


def _gaussian(sigma: float, shift: float = 0) -> Floats:
    centre = np.clip(np.arange(CELLS) + shift, 0, CELLS - 1)
    weights = np.exp(-0.5 * np.minimum(((centre[:, None] - np.arange(CELLS)) / sigma) ** 2, 30))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)


@cache
def _neighbourhoods() -> tuple[Floats, Floats]:
    """Operators down and across: the cell, its surroundings, four sides, row and column, and the picture."""
    cell, near, wide, whole = _gaussian(0.3), _gaussian(1.2), _gaussian(3.5), _gaussian(100)
    before, after, side = _gaussian(2, -5), _gaussian(2, 5), _gaussian(2)
    pairs = [
        (cell, cell),
        (near, near),
        (wide, wide),
        (before, side),
        (after, side),
        (side, before),
        (side, after),
    ]
    pairs += [(near, whole), (whole, near), (whole, whole)]
    return np.stack([down for down, _ in pairs]), np.stack([across.T for _, across in pairs])


def with_surroundings(channels: Floats) -> Floats:
    """Each channel over each neighbourhood, and the cell's position, by (feature, cell)."""
    down, across = _neighbourhoods()
    spread = (channels.reshape(-1, CELLS) @ across).reshape(len(down), -1, CELLS, CELLS)
    y, x = np.indices((CELLS, CELLS), np.float32).reshape(2, -1) * 4 / (CELLS - 1) - 2
    return np.vstack([(down[:, None] @ spread).reshape(-1, CELLS**2), y, x, np.abs(x), np.abs(y)])
