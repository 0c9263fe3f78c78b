"""Katz and Aghajan's scene-based map: a mixture over the targets of the stored sources most like this one."""

from dataclasses import dataclass

import numpy as np

from ctxdask.arrays import Floats
from ctxdask.learning.mixture import fit_mixture
from ctxdask.maps.probability import ProbabilityMap, draw_mixture

WINDOW = 0.1
AREA_TOLERANCE = 0.5
FEWEST_NEIGHBOURS = 5
RESTARTS = 30
"""A window holds tens of points, and is fitted anew for every query."""


@dataclass(frozen=True, eq=False)
class WindowedMaps:
    """One row for each training pair, in fractions of the frame."""

    source_centre: Floats
    source_area: Floats
    target_centre: Floats
    object_map: ProbabilityMap

    def given(self, centre: Floats, area: float | None = None) -> ProbabilityMap:
        """The map for a source at `centre`; with too few neighbours, the object map."""
        alike = (np.abs(self.source_centre - centre) < WINDOW / 2).all(axis=1)
        if area is not None:
            alike &= np.abs(self.source_area - area) <= AREA_TOLERANCE * area
        if alike.sum() < FEWEST_NEIGHBOURS:
            return self.object_map
        mixture = fit_mixture(self.target_centre[alike], restarts=RESTARTS)
        return ProbabilityMap(draw_mixture(mixture.components))
