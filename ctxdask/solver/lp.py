"""The thesis's own method: relax (4.8) to a linear program, and threshold its answer."""

from itertools import combinations, product

import numpy as np
import pulp

from ctxdask.arrays import Bools, Floats, Ints
from ctxdask.errors import CtxdaskError, InputError
from ctxdask.solver.problems import Links, Problems, Solutions

MOST_CANDIDATES = 1_000
"""The program then has two million variables."""

_TOLERANCE = 1e-6


def solve_relaxed(problems: Problems) -> Solutions:
    """Solve dense problems with finite terms. The bound is the relaxation's value."""
    pairwise, offsets = problems.pairwise, problems.unary.offsets
    if isinstance(pairwise, Links) or not np.isfinite(pairwise).all():
        raise InputError("the linear program takes dense, finite pair terms")
    if (most := problems.unary.counts.max(initial=0)) > MOST_CANDIDATES:
        raise InputError(
            f"a scene has {most:,} candidates and the linear program takes {MOST_CANDIDATES:,}; "
            "use the exact solver"
        )
    chosen = np.zeros(offsets[-1], np.bool_)
    score, bound = np.zeros((2, len(problems.unary)))
    for index in np.flatnonzero(problems.unary.counts).tolist():
        rows, unary = slice(*offsets[index : index + 2]), problems.unary.at(index)
        terms = pairwise[slice(*problems.matrix_offsets[index : index + 2])].reshape(len(unary), -1)
        chosen[rows], bound[index] = _relax(unary, terms, problems.owner[rows])
        score[index] = unary[chosen[rows]].sum() + np.triu(terms[np.ix_(chosen[rows], chosen[rows])], 1).sum()
    optimal = bound - score <= _TOLERANCE * (1 + np.abs(score))
    return Solutions(chosen, score, np.where(optimal, score, bound), optimal)


def _relax(unary: Floats, pairwise: Floats, owner: Ints) -> tuple[Bools, float]:
    size = len(unary)
    # Label `size + k` is object k's `unknown`, whose terms are zero.
    objects = [[*np.flatnonzero(owner == name).tolist(), size + k] for k, name in enumerate(np.unique(owner))]
    gains, terms = np.pad(unary, (0, len(objects))).tolist(), np.pad(pairwise, (0, len(objects))).tolist()
    program = pulp.LpProblem("labelling", pulp.LpMaximize)
    alpha = [program.add_variable(f"a{label}", 0, 1) for label in range(len(gains))]
    objective = list(zip(alpha, gains, strict=True))
    for labels in objects:
        program += pulp.lpSum(alpha[label] for label in labels) == 1
    for ours, theirs in combinations(objects, 2):
        betas = []
        for one, other in product(ours, theirs):
            beta = program.add_variable(f"b{one}_{other}", 0, 1)
            program += beta <= alpha[one]
            program += beta <= alpha[other]
            objective.append((beta, terms[one][other]))
            betas.append(beta)
        program += pulp.lpSum(betas) == 1
    program += pulp.LpAffineExpression(objective)
    program.solve(pulp.HiGHS(msg=False))
    if program.sol_status != pulp.LpSolutionOptimal:
        raise CtxdaskError(f"HiGHS did not solve the linear program: {pulp.LpSolution[program.sol_status]}")
    chosen = np.array([variable.value() for variable in alpha[:size]]) > 0.5 + _TOLERANCE
    return chosen, program.objective.value()
