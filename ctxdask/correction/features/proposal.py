"""Whether a candidate's class is the detector's, or was proposed."""

from ctxdask.correction.features.evidence import Evidence

PROPOSAL = Evidence("proposal", ("proposed",), lambda inputs: [1.0 * inputs.found.proposed])
