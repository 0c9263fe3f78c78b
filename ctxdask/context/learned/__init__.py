"""The learned context model: the default way to correct a detector."""

from ctxdask.context.learned.fitting import fit_learned
from ctxdask.context.learned.model import LearnedModel, SelfCheck
from ctxdask.context.learned.tables import count_context

__all__ = ["LearnedModel", "SelfCheck", "count_context", "fit_learned"]
