"""How a proposed region differs from what lies around it."""

import numpy as np

from ctxdask.arrays import Floats, Ints
from ctxdask.detectors import bit_masks

MARGIN = 3
"""How many cells beyond a side count as its surroundings."""


def contrast(
    regions: Ints, label: Ints, class_maps: Floats, colours: Floats, reach: Floats, edges: Floats
) -> list[Floats]:
    """Features of each region's colours, of the margin at each of its sides, and of its outline.

    `regions` are bit masks, `reach` is the box that each cell expects of its object, and `edges` are maps
    of likely outlines.
    """
    maps = np.concatenate([colours, reach, class_maps])
    area, margins = bit_masks.areas(regions)[:, None], bit_masks.margins(regions, MARGIN)
    inside, margin_area = bit_masks.sums(regions, maps) / area, bit_masks.areas(margins)[..., None]
    # A side at the picture's edge has no margin, and so no contrast.
    around = (bit_masks.sums(margins, maps) + inside) / (margin_area + 1)
    colour_step, reach_step, _ = np.split(around - inside, [len(colours), len(colours) + len(reach)], axis=2)
    classes, colour = around[..., -len(class_maps) :], inside[:, : len(colours)]
    spread = np.sqrt(np.maximum(bit_masks.sums(regions, colours**2) / area - colour**2, 0))
    outlines = bit_masks.outlines(regions)
    length = bit_masks.areas(outlines)[..., None] + 1
    return [
        colour,
        spread,
        np.linalg.norm(spread, axis=1),
        *np.log1p(margin_area),
        *classes[:, np.arange(len(label)), label],
        *classes.sum(axis=2),
        *np.linalg.norm(colour_step, axis=2),
        *np.abs(reach_step).sum(axis=2),
        *bit_masks.sums(outlines, edges) / length,
        *np.log(length / np.sqrt(area)),
    ]
