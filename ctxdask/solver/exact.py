"""The exact solver: one problem, or a shard's worth."""

from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from ctxdask.arrays import Bools, Floats, Ints
from ctxdask.errors import InputError
from ctxdask.solver.batch import ASYMMETRIC, BAD_TERM, UNGROUPED, solve_all
from ctxdask.solver.limits import DEFAULT_BUDGET, check_size, refuse_terms
from ctxdask.solver.problems import Links, Problems, Solution, Solutions

__all__ = ["DEFAULT_BUDGET", "Links", "Problems", "Solution", "Solutions", "solve", "solve_batch"]


def solve(unary: ArrayLike, pairwise: ArrayLike, owner: ArrayLike, budget: int = DEFAULT_BUDGET) -> Solution:
    """Choose at most one candidate an object, to maximise the chosen unary terms plus each chosen pair once.

    Args:
        unary: (m,) terms. Minus infinity means "never", here and in `pairwise`.
        pairwise: (m, m) and symmetric. Terms within one object, the diagonal among them, do not count.
        owner: (m,) integers, each candidate's object.
        budget: The pair terms that the search may visit (default: 340 million, a second or two).
            If it runs out, the best labelling found comes with a valid bound.
    """
    gains = _numbers(unary, "unary")
    size = gains.size
    check_size(size)
    terms, objects = _numbers(pairwise, "pairwise"), np.asarray(owner)
    if gains.ndim != 1 or objects.shape != (size,) or (terms.shape != (size, size) and size + terms.size):
        raise InputError(
            "unary, pairwise and owner must have shapes (m,), (m, m) and (m,), "
            f"not {gains.shape}, {terms.shape} and {objects.shape}"
        )
    if size and objects.dtype.kind not in "iu":
        raise InputError(f"owner must hold integers, not {objects.dtype}")
    offsets = np.array((0, size))
    fault, chosen, results = _run(gains, terms.ravel(), objects, offsets, budget)
    if fault == UNGROUPED:
        order = np.argsort(objects.astype(np.int64), kind="stable")
        grouped = solve(gains[order], terms[np.ix_(order, order)], objects[order].astype(np.int64), budget)
        return grouped._replace(chosen=grouped.chosen[np.argsort(order)])
    score, bound = results.tolist()
    return Solution(chosen, score, bound, bound == score)


def solve_batch(problems: Problems, budget: int = DEFAULT_BUDGET) -> Solutions:
    """`solve` for many `problems` at once. `budget` is for each problem, or each part of a sparse one."""
    unary = problems.unary
    if not len(problems.owner) == len(unary.rows) == unary.offsets[-1] or (unary.counts < 0).any():
        raise InputError("a batch needs one unary term and one owner for each candidate")
    if isinstance(problems.pairwise, Links):
        from ctxdask.solver.sparse import solve_linked

        return solve_linked(problems, problems.pairwise, partial(solve_batch, budget=budget))
    check_size(int(unary.counts.max(initial=0)))
    if problems.pairwise.shape != (problems.matrix_offsets[-1],):
        raise InputError("a batch needs each problem's (m, m) matrix, flattened, end to end")
    fault, chosen, results = _run(
        _numbers(unary.rows, "unary"),
        _numbers(problems.pairwise, "pairwise"),
        problems.owner,
        unary.offsets.astype(np.int64),
        budget,
    )
    if fault == UNGROUPED:
        raise InputError("in a batch, `owner` must not decrease within a problem")
    score, bound = results.reshape(2, -1)
    return Solutions(chosen, score, bound, bound == score)


def _numbers(values: ArrayLike, name: str) -> Floats:
    try:
        array = np.asarray(values, np.float64, "C")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from error
    # Numba would compile the whole solver again for a read-only array.
    return array if array.flags.writeable else array.copy()


def _run(
    unary: Floats, pairwise: Floats, owner: Ints, offsets: Ints, budget: int
) -> tuple[int, Bools, Floats]:
    if not budget >= 0:
        raise InputError(f"the budget must be zero or more, not {budget}")
    chosen, results = np.zeros(len(unary), np.bool_), np.empty(2 * len(offsets) - 2)
    work = int(budget) if budget < 2**62 else 2**62
    fault = solve_all(unary, pairwise, owner.astype(np.int64), offsets, work, chosen, results)
    if fault == BAD_TERM:
        refuse_terms()
    if fault == ASYMMETRIC:
        raise InputError("pairwise must be symmetric; if it holds each pair once, add its transpose")
    return fault, chosen, results
