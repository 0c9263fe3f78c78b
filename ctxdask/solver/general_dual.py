"""The bound for any number of classes an object: the dual of the pairwise linear relaxation.

`message[j, a]` is what the edge to object j has moved into label a, and `belief[a]` is a's gain plus its
messages. Any messages give a bound once each edge is swept, so backtracking never restores them. Object i's
remaining labels are `labels[start[i] : start[i] + size[i]]`; those past the candidates mean `unknown`.
"""

import numpy as np

from ctxdask.arrays import Floats, Ints
from ctxdask.solver.compiled import fast


@fast
def gather(
    ends: Ints, edges: int, message: Floats, labels: Ints, start: Ints, size: Ints, belief: Floats
) -> None:
    for edge in range(edges):
        for side in range(2):
            own, other = ends[edge, side], ends[edge, 1 - side]
            for place in range(start[own], start[own] + size[own]):
                belief[labels[place]] += message[other, labels[place]]


@fast
def sweep(
    terms: Floats,
    ends: Ints,
    edges: int,
    message: Floats,
    labels: Ints,
    start: Ints,
    size: Ints,
    belief: Floats,
) -> None:
    """Pool each edge with its two ends, and hand all of the pool back to them (the MPLP++ update)."""
    unknown = np.uint32(len(terms) - 1)
    for edge in range(edges):
        one, other = ends[edge, 0], ends[edge, 1]
        ours, theirs = (
            labels[start[one] : start[one] + size[one]],
            labels[start[other] : start[other] + size[other]],
        )
        to_ours, to_theirs = message[other], message[one]
        for b in theirs:
            belief[b] -= to_theirs[b]
            to_theirs[b] = -np.inf
        for a in ours:
            belief[a] -= to_ours[a]
            row, top = terms[min(a, unknown)], -np.inf
            for b in theirs:
                top = max(top, row[min(b, unknown)] + belief[b])
            half = (top - belief[a]) / 2
            for b in theirs:
                to_theirs[b] = max(to_theirs[b], row[min(b, unknown)] - half)
        for a in ours:
            row, top = terms[min(a, unknown)], -np.inf
            for b in theirs:
                top = max(top, row[min(b, unknown)] - to_theirs[b])
            to_ours[a] = top
            belief[a] += top
        for b in theirs:
            belief[b] += to_theirs[b]


@fast
def look_ahead(
    terms: Floats,
    ends: Ints,
    edges: int,
    message: Floats,
    labels: Ints,
    start: Ints,
    size: Ints,
    shortfall: Floats,
    loss: Floats,
    most: Floats,
    least: Floats,
) -> None:
    """Add to each label's `loss` what its neighbours must give up, and to its range what they can add."""
    unknown = np.uint32(len(terms) - 1)
    for edge in range(edges):
        for side in range(2):
            own, other = ends[edge, side], ends[edge, 1 - side]
            theirs, to_theirs = labels[start[other] : start[other] + size[other]], message[own]
            for place in range(start[own], start[own] + size[own]):
                a = labels[place]
                row, kept, top, bottom = terms[min(a, unknown)], -np.inf, -np.inf, np.inf
                for b in theirs:
                    term = row[min(b, unknown)]
                    kept = max(kept, term - to_theirs[b] - shortfall[b])
                    top, bottom = max(top, term), min(bottom, term)
                loss[a] += message[other, a] - kept
                most[a] += top
                least[a] += bottom
