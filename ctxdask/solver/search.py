"""Branch and bound on one connected part of a problem.

With k candidates, labels 0 to k - 1 are the candidates and label k + i is object i's `unknown`. Object i's
remaining labels are `labels[start[i] : start[i] + size[i]]`. A removed label is swapped past that range, so
restoring `size` restores the labels; edges leave and return in the same way. Size 0 marks a settled object.
"""

import numpy as np

from ctxdask.arrays import Floats, Ints, kernel
from ctxdask.solver import binary_dual, general_dual
from ctxdask.solver.compiled import inner
from ctxdask.solver.local import improve
from ctxdask.solver.semidefinite import RANK, tighten

_ROOT_PROGRESS, _NODE_PROGRESS = 0.02, 0.4
"""Sweeps go on while each closes this share of the gap."""

_HARD = 30
"""A part is hard once the search has done this much work for each of its terms."""

_FEWEST_SPINS, _MOST_SPINS = 18, 400
"""The numbers of free objects for which the semidefinite bound repays its cost."""

_LEAST_EDGES = 4
"""For each free object; the roof dual is the better bound on sparser parts."""

_CACHED_EDGES = 500_000
"""More edges than this wait for memory, and count for more work."""

# Each depth's gains and sizes are followed by these.
_SETTLED, _CEILING = -1, -2
_EDGES, _BRANCH, _SPINS_HELP = -1, -2, -3


@kernel(no_cpython_wrapper=True, no_cfunc_wrapper=True)
def search(
    terms: Floats, unary: Floats, first: Ints, may_abstain: Ints, tolerance: float, budget: int, best: Ints
) -> tuple[float, int]:
    """Give each object a row of `terms` in `best`, the last being `unknown`. Returns the gap and the work."""
    objects, candidates = len(first) - 1, len(terms) - 1
    binary, slots = objects == candidates, objects + candidates
    numbers, whole = np.empty((6, slots)), np.empty((4, slots), np.int32)
    belief, shortfall, loss, most, least = numbers[0], numbers[1], numbers[2], numbers[3], numbers[4]
    failures, start, trial, spare = whole[0], whole[1], whole[2], whole[3]
    # One row a depth. Pages that the search never reaches cost no memory.
    gains, sizes = np.empty((objects + 1, candidates + 3)), np.empty((objects + 1, objects + 3), np.int32)
    pairs, spins = objects * (objects - 1) // 2, min(objects, _MOST_SPINS) + 1
    # Numba checks each signed index for wrapping around, which costs the inner loops a third.
    labels, ends = np.empty((1, slots), np.uint32)[0], np.empty((pairs, 2), np.uint32)
    values = np.empty((pairs * binary, 2))
    message = np.empty((objects * (not binary), slots))
    vectors, scratch = np.empty((objects + 1, RANK)), np.empty((2 * spins + RANK + 2, max(spins, RANK)))

    for own in range(objects):
        start[own], best[own], failures[own] = first[own] + own, candidates, 0
        sizes[0, own] = first[own + 1] - first[own] + may_abstain[own]
        for label in range(first[own], first[own + 1]):
            labels[label + own] = label
        labels[first[own + 1] + own] = candidates + own
    for label in range(candidates + 1):
        gains[0, label] = unary[label]
    gains[0, _SETTLED], gains[0, _CEILING] = 0.0, np.inf
    sizes[0, _EDGES], sizes[0, _SPINS_HELP] = _list_edges(terms, first, ends, values, message), False

    best_score, depth, work, hard, descending = (
        0.0,
        0,
        12 * pairs if pairs > _CACHED_EDGES else pairs,
        False,
        False,
    )
    next_descent, next_tabu = 0, _HARD * candidates**2
    while True:
        gain, size = gains[depth], sizes[depth]
        free, live = _settle(terms, labels, start, size, objects, gain, spare)
        work += size[_EDGES] + 6 * slots
        edges = size[_EDGES] = _drop_edges(ends, values, size[_EDGES], size)
        for label in range(slots):
            belief[label] = most[label] = least[label] = gain[min(label, candidates)]
        if binary:
            cost = edges
            binary_dual.gather(ends, values, edges, belief)
        else:
            cost = edges * live * (live + 4 * free) // max(free * free, 1)
            general_dual.gather(ends, edges, message, labels, start, size, belief)
        if edges > _CACHED_EDGES:
            cost *= 2

        bound, wanted = np.inf, _NODE_PROGRESS if depth else _ROOT_PROGRESS
        while True:
            previous, bound = bound, gain[_SETTLED]
            if binary:
                bound += binary_dual.sweep(ends, values, edges, belief)
            else:
                general_dual.sweep(terms, ends, edges, message, labels, start, size, belief)
            bound += _round(belief, labels, start, size, objects, candidates, shortfall, trial)
            work += cost + slots
            if bound > best_score + tolerance and (edges == 0 or work > next_descent):
                patience = max(min(work, budget - work), 0) // (20 * slots) if work > next_tabu else 0
                best_score, spent = improve(
                    terms, unary, first, trial, patience, tolerance, best, best_score, numbers[5], spare
                )
                work += spent
                next_descent, next_tabu = work + work // 2, 4 * work if patience else next_tabu
            gap = bound - best_score
            if gap <= tolerance or previous - bound <= wanted * gap or work > budget:
                break
        gain[_CEILING] = min(gain[_CEILING], bound)

        removed = -1
        if edges and gain[_CEILING] > best_score + tolerance:
            if work > budget:
                for level in range(depth):
                    gain[_CEILING] = max(gain[_CEILING], gains[level, _CEILING])
                # Single moves seldom carry a large part from one crowd of candidates to another.
                for everything in range(2):
                    for own in range(objects):
                        trial[own] = first[own] if everything else candidates
                    best_score, spent = improve(
                        terms,
                        unary,
                        first,
                        trial,
                        objects // 4,
                        tolerance,
                        best,
                        best_score,
                        numbers[5],
                        spare,
                    )
                return max(gain[_CEILING] - best_score, 0.0), work
            if binary and not hard and edges > _LEAST_EDGES * free and work > _HARD * candidates**2:
                # Start again from the root, where the stronger bound does the most good.
                hard, depth, sizes[0, _SPINS_HELP] = True, 0, True
                _scatter(vectors)
                continue
            for label in range(slots):
                loss[label] = shortfall[label]
            if binary:
                binary_dual.look_ahead(ends, values, edges, belief, objects, loss, most, least)
            else:
                general_dual.look_ahead(
                    terms, ends, edges, message, labels, start, size, shortfall, loss, most, least
                )
            work += 2 * cost
            removed = _prune(labels, start, size, objects, loss, most, least, gap - tolerance)

        if removed == 0 and size[_SPINS_HELP] and _FEWEST_SPINS <= free <= _MOST_SPINS:
            free, live = _settle(terms, labels, start, size, objects, gain, spare)
            target = best_score + tolerance / 2 - gain[_SETTLED]
            estimate, added, spent = tighten(
                terms, gain, spare[:free], target, vectors, scratch, belief, shortfall
            )
            gain[_CEILING] = min(gain[_CEILING], gain[_SETTLED] + added)
            size[_SPINS_HELP] = estimate - target < gap / 3
            if size[_SPINS_HELP]:
                for own in spare[:free]:
                    trial[own] = own if belief[own] > 0 else candidates
                    loss[own], loss[objects + own] = -belief[own], 0.0
                    most[own], least[own] = shortfall[own], 0.0
            work += spent
            if added > target:
                best_score, spent = improve(
                    terms, unary, first, trial, np.intp(0), tolerance, best, best_score, numbers[5], spare
                )
                work += spent
            if gain[_CEILING] <= best_score + tolerance:
                removed = -1

        if removed == 0:
            own, place = _branch(labels, start, size, objects, loss, most, least, failures)
            size[_BRANCH] = own
            depth, descending = depth + 1, True
            for label in range(len(gain)):
                gains[depth, label] = gain[label]
            for label in range(len(size)):
                sizes[depth, label] = size[label]
            labels[place], labels[start[own]] = labels[start[own]], labels[place]
            sizes[depth, own] = 1
        elif removed < 0:
            if depth == 0:
                return 0.0, work
            # The other branch, without the label just tried, takes its parent's place.
            depth -= 1
            own = sizes[depth, _BRANCH]
            failures[own] += descending
            descending = False
            sizes[depth, own] -= 1
            last = start[own] + sizes[depth, own]
            labels[start[own]], labels[last] = labels[last], labels[start[own]]


@inner
def _scatter(vectors: Floats) -> None:
    """Short vectors in all directions, the same each time."""
    for own in range(len(vectors)):
        for axis in range(RANK):
            vectors[own, axis] = ((own * RANK + axis + 1) ** 2 * 0.6180339887 % 1 - 0.5) / 2


@inner
def _list_edges(terms: Floats, first: Ints, ends: Ints, values: Floats, message: Floats) -> int:
    """List the pairs of objects that have a term, by diagonals: neighbouring edges then share no end."""
    objects, edges = len(first) - 1, 0
    for apart in range(1, objects):
        for one in range(objects - apart):
            other, linked = one + apart, False
            for a in range(first[one], first[one + 1]):
                for b in range(first[other], first[other + 1]):
                    linked |= terms[a, b] != 0
            if linked:
                ends[edges, 0], ends[edges, 1] = one, other
                if len(values):
                    values[edges, 0], values[edges, 1] = terms[one, other], max(terms[one, other], 0.0) / 2
                edges += 1
    for own in range(len(message)):
        for label in range(message.shape[1]):
            message[own, label] = 0.0
    return edges


@inner
def _settle(
    terms: Floats, labels: Ints, start: Ints, size: Ints, objects: int, gain: Floats, unsettled: Ints
) -> tuple[int, int]:
    """Fold each object with one label left into the gains. List the others; count them and their labels."""
    free, live, candidates = 0, 0, len(terms) - 1
    for own in range(objects):
        if size[own] == 1:
            size[own] = 0
            if labels[start[own]] < candidates:
                gain[_SETTLED] += gain[labels[start[own]]]
                row = terms[labels[start[own]]]
                for label in range(candidates):
                    gain[label] += row[label]
        unsettled[free] = own
        free, live = free + (size[own] > 0), live + size[own]
    return free, live


@inner
def _drop_edges(ends: Ints, values: Floats, edges: int, size: Ints) -> int:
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
def _round(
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
def _prune(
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
def _branch(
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
