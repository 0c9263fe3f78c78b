"""How the tables change scores when there were no detections to learn their weights from."""

import numpy as np

from ctxdask.arrays import Floats


def cautious_shift(features: Floats, score: Floats) -> Floats:
    return np.zeros(len(score))
