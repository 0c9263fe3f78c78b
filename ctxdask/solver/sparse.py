"""Sparse problems, as the small dense problems that their connected parts are."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ctxdask.errors import InputError
from ctxdask.solver.limits import LARGEST_TERM, check_size, refuse_terms
from ctxdask.solver.problems import Links, Problems, Solutions
from ctxdask.tables import Ragged


def solve_linked(problems: Problems, links: Links, solve_dense: Callable[[Problems], Solutions]) -> Solutions:
    unary, problem = problems.unary.rows, problems.unary.owner
    size = len(unary)
    ends = np.stack([links.first, links.second]).astype(np.int64)
    if ((ends < 0) | (ends >= size)).any() or (problem[ends[0]] != problem[ends[1]]).any():
        raise InputError("each link must join two candidates of one problem")
    if not ((unary <= LARGEST_TERM).all() and (links.term <= LARGEST_TERM).all()):
        refuse_terms()
    same_problem = np.diff(problem) == 0
    step = np.diff(problems.owner)
    if (step[same_problem] < 0).any():
        raise InputError("in a batch, `owner` must not decrease within a problem")

    # A candidate that loses even with all its positive links chosen is left out, so that it joins no parts.
    hopeful = unary + np.bincount(ends.ravel(), np.tile(np.maximum(links.term, 0), 2), size) > 0
    kept = np.flatnonzero(hopeful)
    used = hopeful[ends].all(axis=0) & (links.term != 0)
    first, second = (np.cumsum(hopeful) - 1)[np.sort(ends[:, used], axis=0)]
    owner = problems.owner[kept]
    siblings = np.flatnonzero((np.diff(owner) == 0) & (np.diff(problem[kept]) == 0))
    joins = np.concatenate([first, siblings]), np.concatenate([second, siblings + 1])
    graph = coo_array((np.ones(len(joins[0])), joins), shape=(len(kept), len(kept)))
    count, part = connected_components(graph, directed=False)

    members = Ragged.from_owners(np.arange(len(kept)), part, count)
    check_size(int(members.counts.max(initial=0)))
    place = np.empty(len(kept), np.int64)
    place[members.rows] = np.arange(len(kept)) - members.offsets[members.owner]
    cells = members.counts**2
    corner, width = (np.cumsum(cells) - cells)[part[first]], members.counts[part[first]]
    pairwise = np.zeros(cells.sum())
    for row, column in (first, second), (second, first):
        np.add.at(pairwise, corner + place[row] * width + place[column], links.term[used])
    rows = kept[members.rows]
    parts = solve_dense(Problems(Ragged(unary[rows], members.offsets), pairwise, problems.owner[rows]))

    chosen = np.zeros(size, np.bool_)
    chosen[rows] = parts.chosen
    whole, total = problem[rows[members.offsets[:-1]]], len(problems.unary)
    score, bound, unproved = (
        np.bincount(whole, values, total).astype(np.float64)
        for values in (parts.score, parts.bound, ~parts.optimal)
    )
    return Solutions(chosen, score, bound, unproved == 0)
