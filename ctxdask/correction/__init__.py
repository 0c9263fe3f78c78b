"""The learned context model: the default way to correct a detector."""

from ctxdask.correction.check import SelfCheck
from ctxdask.correction.fitting import fit_learned
from ctxdask.correction.model import LearnedModel
from ctxdask.correction.tables import count_context

__all__ = ["LearnedModel", "SelfCheck", "count_context", "fit_learned"]
