"""What the solvers accept, and how long they try."""

from typing import NoReturn

from ctxdask.errors import InputError

DEFAULT_BUDGET = 340_000_000
"""Pair terms that the search may visit for one problem: about a second."""

MOST_CANDIDATES = 20_000
"""In one dense problem, whose matrix then takes 3.2 GB."""

LARGEST_TERM = 1e100
"""Sums of larger terms could overflow."""


def check_size(candidates: int) -> None:
    if candidates > MOST_CANDIDATES:
        raise InputError(
            f"a scene has {candidates:,} candidates and the solver's limit is {MOST_CANDIDATES:,}; "
            "drop the lowest-scored detections first"
        )


def refuse_terms() -> NoReturn:
    raise InputError(
        f"a term is NaN, infinite or above {LARGEST_TERM:g}; only minus infinity is allowed, meaning never"
    )
