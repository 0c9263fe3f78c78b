"""One error as a report shows it."""

from collections.abc import Sequence
from typing import NamedTuple

from ctxdask.evaluation.tally import Case
from ctxdask.report.close_up import View


class ErrorCard(NamedTuple):
    kind: str
    case: Case
    crop: View
    scene: View


class Reason(NamedTuple):
    words: str
    effect: float
    """In log-odds; 0 for one that is not about the score."""
    letters: Sequence[str]
    """The tags of the boxes that it points at."""


class ChangeCard(NamedTuple):
    """An error that one setting makes and the other does not."""

    kind: str
    case: Case
    before: View
    after: View
    scene: View
    verdict: str
    """What `learned` did."""
    reasons: Sequence[Reason]
