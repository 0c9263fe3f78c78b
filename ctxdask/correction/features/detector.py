"""The detector's own score for each candidate."""

from ctxdask.arrays import Floats
from ctxdask.correction.features.evidence import Evidence, Inputs


def _compute(inputs: Inputs) -> list[Floats]:
    raw = inputs.calibration.evidence(inputs.found.score)
    return [inputs.log_odds, inputs.confidence, raw, 1.0 * (inputs.found.family >= 0)]


DETECTOR = Evidence("detector", ("log_odds", "confidence", "raw_log_odds", "in_family"), _compute)
