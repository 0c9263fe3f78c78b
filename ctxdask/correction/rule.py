"""How scores change with no detections to learn from: a little, and in ways that suit any detector."""

import numpy as np

from ctxdask.arrays import Floats
from ctxdask.correction.features import duplicates, neighbours, priors
from ctxdask.correction.features.registry import EVIDENCE

TYPICAL_SHAPE = np.zeros(priors.PRIOR_WIDTH, np.float32)
"""A box a quarter of the frame each way, whose score the rule leaves as it is."""
TYPICAL_SHAPE[priors.LOG_SIDES] = np.log(0.25)


def cautious_shift(features: Floats) -> Floats:
    """What to add to each candidate's log-odds. The weights are smaller than fitted ones would be."""
    own, overlap, company, spatial = (
        features[:, columns].astype(np.float64) for columns in EVIDENCE.values()
    )
    layout = spatial[:, neighbours.PAIR_FITS].sum(axis=1)
    shift: Floats = (
        # The overlap features are square roots. The first group holds the better-scored boxes of the class.
        -1.5 * overlap[:, duplicates.CLOSEST] ** 4
        - 0.4 * overlap[:, duplicates.HOLDING]
        + 0.1 * (own - TYPICAL_SHAPE)[:, priors.LOG_SIDES].sum(axis=1)
        + 0.4 * company[:, neighbours.CLASS_SHARE]
        + 0.1 * company[:, neighbours.MEAN_LIFT].clip(-2, 2)
        + 0.05 * layout.clip(-4, 4)
    )
    return shift
