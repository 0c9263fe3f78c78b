"""The state of a branch and bound, and the steps that change it.

With k candidates, labels 0 to k - 1 are the candidates and label k + i is object i's `unknown`. Object i's
remaining labels are `labels[start[i] : start[i] + size[i]]`. A removed label is swapped past that range, so
restoring `size` restores the labels; edges leave and return in the same way. Size 0 marks a settled object.
Each depth has a row of `gains`, one a candidate, and a row of `sizes`, one an object.
"""

import numpy as np

from ctxdask.arrays import Floats, Ints
from ctxdask.solver.compiled import inner

SETTLED, CEILING = -1, -2
"""A row of gains ends with what the settled objects earn, and with the node's bound."""

EDGES, BRANCH, SPINS_HELP = -1, -2, -3
"""A row of sizes ends with the edges left, the object branched on, and whether the spins' bound helps."""

_MOST_IN_ONE_BAND, _BAND = 256, 8


@inner
def plant(
    unary: Floats, first: Ints, may_abstain: Ints, labels: Ints, start: Ints, gain: Floats, size: Ints
) -> None:
    """Fill the root's rows."""
    objects = len(first) - 1
    for own in range(objects):
        start[own], size[own] = first[own] + own, first[own + 1] - first[own] + may_abstain[own]
        for label in range(first[own], first[own + 1]):
            labels[label + own] = label
        labels[first[own + 1] + own] = first[objects] + own
    for label in range(first[objects] + 1):
        gain[label] = unary[label]
    gain[SETTLED], gain[CEILING], size[SPINS_HELP] = 0.0, np.inf, False


@inner
def descend(labels: Ints, start: Ints, gains: Floats, sizes: Ints, depth: int, own: int, place: int) -> None:
    """Make the child in which an object has the label at `place`."""
    sizes[depth, BRANCH] = own
    for column in range(gains.shape[1]):
        gains[depth + 1, column] = gains[depth, column]
    for column in range(sizes.shape[1]):
        sizes[depth + 1, column] = sizes[depth, column]
    labels[place], labels[start[own]] = labels[start[own]], labels[place]
    sizes[depth + 1, own] = 1


@inner
def refute(labels: Ints, start: Ints, size: Ints) -> None:
    """Remove the label that a node's finished child had, so that the node becomes its other child."""
    own = size[BRANCH]
    size[own] -= 1
    labels[start[own]], labels[start[own] + size[own]] = labels[start[own] + size[own]], labels[start[own]]


@inner
def list_edges(terms: Floats, first: Ints, ends: Ints, values: Floats, message: Floats) -> int:
    """List the pairs of objects that have a term.

    They go by diagonals, so that neighbouring edges share no end, within bands of rows that fit the cache.
    """
    objects, edges = len(first) - 1, 0
    rows = objects if objects <= _MOST_IN_ONE_BAND else _BAND
    for band in range(0, objects, rows):
        for apart in range(1, objects - band):
            for one in range(band, min(band + rows, objects - apart)):
                other, linked = one + apart, False
                for a in range(first[one], first[one + 1]):
                    for b in range(np.uintp(first[other]), np.uintp(first[other + 1])):
                        linked |= terms[np.uintp(a), b] != 0
                    if linked:
                        break
                if linked:
                    ends[edges, 0], ends[edges, 1] = one, other
                    if len(values):
                        values[edges, 0], values[edges, 1] = (
                            terms[one, other],
                            max(terms[one, other], 0.0) / 2,
                        )
                    edges += 1
    for own in range(len(message)):
        for label in range(message.shape[1]):
            message[own, label] = 0.0
    return edges


@inner
def settle(
    terms: Floats, labels: Ints, start: Ints, size: Ints, objects: int, gain: Floats, unsettled: Ints
) -> tuple[int, int]:
    """Fold each object with one label left into the gains. List the others; count them and their labels."""
    free, live, candidates = 0, 0, len(terms) - 1
    for own in range(objects):
        if size[own] == 1:
            size[own] = 0
            if labels[start[own]] < candidates:
                gain[SETTLED] += gain[labels[start[own]]]
                row = terms[labels[start[own]]]
                for label in range(candidates):
                    gain[label] += row[label]
        unsettled[free] = own
        free, live = free + (size[own] > 0), live + size[own]
    return free, live


@inner
def drop_edges(ends: Ints, values: Floats, edges: int, size: Ints) -> int:
    """Move the edges between free objects to the front, and count them."""
    kept = 0
    for edge in range(edges):
        one, other = ends[edge, 0], ends[edge, 1]
        ends[edge, 0], ends[edge, 1] = ends[kept, 0], ends[kept, 1]
        ends[kept, 0], ends[kept, 1] = one, other
        if len(values):
            values[edge, 0], values[kept, 0] = values[kept, 0], values[edge, 0]
            values[edge, 1], values[kept, 1] = values[kept, 1], values[edge, 1]
        kept += size[one] * size[other] > 0
    return kept


@inner
def round_beliefs(
    belief: Floats,
    labels: Ints,
    start: Ints,
    size: Ints,
    objects: int,
    unknown: int,
    shortfall: Floats,
    trial: Ints,
) -> float:
    """Give each object its label of highest belief in `trial`, and return the sum of those beliefs."""
    total = 0.0
    for own in range(objects):
        top = labels[start[own]]
        if size[own]:
            for place in range(start[own] + 1, start[own] + size[own]):
                top = labels[place] if belief[labels[place]] > belief[top] else top
            for place in range(start[own], start[own] + size[own]):
                shortfall[labels[place]] = belief[top] - belief[labels[place]]
            total += belief[top]
        trial[own] = min(top, unknown)
    return total


@inner
def prune(
    labels: Ints, start: Ints, size: Ints, objects: int, loss: Floats, most: Floats, least: Floats, gap: float
) -> int:
    """Remove the labels that lose the whole gap, or that another always beats. Returns how many, or -1 when
    an object has none left."""
    removed = 0
    for own in range(objects):
        if size[own]:
            safest = labels[start[own]]
            for place in range(start[own] + 1, start[own] + size[own]):
                safest = labels[place] if least[labels[place]] > least[safest] else safest
            for place in range(start[own] + size[own] - 1, start[own] - 1, -1):
                label = labels[place]
                if loss[label] >= gap or (label != safest and most[label] <= least[safest]):
                    size[own] -= 1
                    labels[place], labels[start[own] + size[own]] = labels[start[own] + size[own]], label
                    removed += 1
            if size[own] == 0:
                return -1
    return removed


@inner
def choose_branch(
    labels: Ints,
    start: Ints,
    size: Ints,
    objects: int,
    loss: Floats,
    most: Floats,
    least: Floats,
    failures: Ints,
) -> tuple[int, int]:
    """The object that weighs most on the others and has ended most branches, and its likeliest place."""
    heaviest, picked, picked_place = -np.inf, 0, 0
    for own in range(objects):
        if size[own]:
            weight, likeliest = 0.0, start[own]
            for place in range(start[own], start[own] + size[own]):
                label = labels[place]
                weight += most[label] - least[label]
                likeliest = place if loss[label] < loss[labels[likeliest]] else likeliest
            weight *= (5 + failures[own]) / size[own] ** 2
            if weight > heaviest:
                heaviest, picked, picked_place = weight, own, likeliest
    return picked, picked_place
