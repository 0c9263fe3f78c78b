"""Trying every labelling of the small parts of a sparse problem that has only penalties.

Nearly all parts of the learned model's problems are small. This compiles in a fraction of the search's time,
so the first call of a service seldom has to wait for that.
"""

from collections.abc import Callable

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints, kernel
from ctxdask.solver.compiled import inner
from ctxdask.solver.problems import Links, Problems, Solutions
from ctxdask.tables import Ragged

MOST_CANDIDATES = 12


def solve_small_first(problems: Problems, links: Links, rest: Callable[[Problems], Solutions]) -> Solutions:
    """`links` may join only candidates whose unary terms are positive. `rest` gets any larger parts."""
    unary = problems.unary
    chosen, left = np.zeros((2, len(unary.rows)), np.bool_)
    score, lists = (
        np.zeros(len(unary)),
        np.full((6, max(len(unary.rows), len(links.term), MOST_CANDIDATES)), -1),
    )
    scratch = np.empty((MOST_CANDIDATES, MOST_CANDIDATES)), np.empty(1 << MOST_CANDIDATES)
    _enumerate(
        unary.rows,
        unary.offsets,
        problems.owner,
        links.first,
        links.second,
        links.term,
        lists,
        *scratch,
        chosen,
        left,
        score,
    )
    if not left.any():
        return Solutions(chosen, score, score, np.ones(len(score), np.bool_))
    among = links[left[links.first]]
    found = rest(Problems(Ragged(np.where(left, unary.rows, -np.inf), unary.offsets), among, problems.owner))
    return Solutions(chosen | found.chosen, score + found.score, score + found.bound, found.optimal)


@inner
def _root(parent: Ints, one: int) -> int:
    while parent[one] >= 0:
        if parent[parent[one]] >= 0:
            parent[one] = parent[parent[one]]
        one = parent[one]
    return one


@inner
def _join(parent: Ints, one: int, other: int) -> None:
    one, other = _root(parent, one), _root(parent, other)
    if one != other:
        parent[max(one, other)] = min(one, other)


@kernel(_nrt=False)
def _enumerate(
    unary: Floats,
    offsets: Ints,
    owner: Ints,
    first: Ints,
    second: Ints,
    term: Floats,
    lists: Ints,
    terms: Floats,
    value: Floats,
    chosen: Bools,
    left: Bools,
    score: Floats,
) -> None:
    """A part is known by its first candidate, from which its candidates and its links are chained."""
    parent, next_member, first_link, next_link, place, members = (
        lists[0],
        lists[1],
        lists[2],
        lists[3],
        lists[4],
        lists[5],
    )
    for link in range(len(term)):
        _join(parent, first[link], second[link])
    for problem in range(len(score)):
        last = offsets[problem]
        for one in range(offsets[problem], offsets[problem + 1]):
            if unary[one] > 0:
                if unary[last] > 0 and owner[last] == owner[one]:
                    _join(parent, last, one)
                last = one
    for one in range(len(unary) - 1, -1, -1):
        root = _root(parent, one)
        if root != one:
            next_member[one], next_member[root] = next_member[root], one
    for link in range(len(term)):
        root = _root(parent, first[link])
        next_link[link], first_link[root] = first_link[root], link
    for problem in range(len(score)):
        for root in range(offsets[problem], offsets[problem + 1]):
            if unary[root] <= 0 or parent[root] >= 0:
                continue
            size, one = 0, root
            while one >= 0:
                members[size], place[one], left[one] = one, size, True
                size, one = size + 1, next_member[one]
            if size > MOST_CANDIDATES:
                continue
            for a in range(size):
                for b in range(a):
                    terms[a, b] = -np.inf if owner[members[a]] == owner[members[b]] else 0.0
            link = first_link[root]
            while link >= 0:
                a, b = place[first[link]], place[second[link]]
                terms[max(a, b), min(a, b)] += term[link]
                link = next_link[link]
            # A set of candidates is a number's bits. It earns its last one's share more than the rest.
            best, value[0] = 0, 0.0
            for a in range(size):
                for others in range(1 << a):
                    earned = value[others] + unary[members[a]]
                    for b in range(a):
                        earned += terms[a, b] if others >> b & 1 else 0.0
                    value[others | 1 << a] = earned
                    best = others | 1 << a if earned > value[best] else best
            for a in range(size):
                chosen[members[a]], left[members[a]] = best >> a & 1, False
            score[problem] += value[best]
