"""How scores change with no detections to learn from: a little, and in ways that suit any detector."""

from collections.abc import Mapping

import numpy as np

from ctxdask.arrays import Floats
from ctxdask.correction.features.priors import PRIORS

_SIDES = ("log_width", "log_height")
TYPICAL_SHAPE = np.where(np.isin(PRIORS.columns, _SIDES), np.log(0.25), 0).astype(np.float32)
"""The prior features of a box a quarter of the frame each way, whose score the rule leaves as it is."""
_LAYOUT = [
    f"spatial/{whose}_class_{grid}_fit"
    for whose in ("other", "same")
    for grid in ("offset", "perspective", "size", "overlap")
]


def cautious_shift(features: Floats, columns: Mapping[str, int]) -> Floats:
    """What to add to each candidate's log-odds. The weights are smaller than fitted ones would be."""

    def column(*names: str) -> Floats:
        total: Floats = features[:, [columns[name] for name in names]].sum(axis=1, dtype=np.float64)
        return total

    shift: Floats = (
        -1.5 * column("duplicates/higher_same_class_iou") ** 4  # The feature is a square root.
        - 0.4 * column("duplicates/higher_same_class_inside")
        + 0.1 * (column("priors/log_width", "priors/log_height") - float(TYPICAL_SHAPE.sum()))
        + 0.4 * column("co-occurrence/class_share")
        + 0.1 * column("co-occurrence/mean_lift").clip(-2, 2)
        + 0.05 * column(*_LAYOUT).clip(-4, 4)
    )
    return shift
