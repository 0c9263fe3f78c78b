"""Branch and bound on one connected part of a problem. `tree` describes the state."""

import numpy as np

from ctxdask.arrays import Floats, Ints, kernel
from ctxdask.solver import binary_dual, general_dual, tree
from ctxdask.solver.local import improve
from ctxdask.solver.semidefinite import RANK, scatter, tighten
from ctxdask.solver.tree import BRANCH, CEILING, EDGES, SETTLED, SPINS_HELP

_ROOT_PROGRESS, _NODE_PROGRESS = 0.02, 0.4
"""Sweeps go on while each closes this share of the gap. With several classes an object, the root stops as
early as a node does, since removing labels then makes the next sweeps far cheaper."""

_HARD = 30
"""A part is hard once the search has done this much work for each of its terms."""

_FEWEST_SPINS, _MOST_SPINS = 18, 400
"""The numbers of free objects for which the semidefinite bound repays its cost."""

_LEAST_EDGES = 4
"""For each free object; the roof dual is the better bound on sparser parts."""

_CACHED_EDGES = 500_000
"""More edges than this wait for memory, and count for more work."""


@kernel(no_cpython_wrapper=True)
def search(
    terms: Floats, unary: Floats, first: Ints, may_abstain: Ints, tolerance: float, budget: int, best: Ints
) -> tuple[float, int]:
    """Give each object a row of `terms` in `best`, the last being `unknown`. Returns the gap and the work.

    The loop is one function because Numba compiles a callee again at each level that calls it.
    """
    objects, candidates = len(first) - 1, len(terms) - 1
    binary, slots = objects == candidates, objects + candidates
    pairs, spins = objects * (objects - 1) // 2, min(objects, _MOST_SPINS) + 1
    numbers, whole = np.empty((6, slots)), np.empty((4, slots), np.int32)
    belief, shortfall, loss, most, least = numbers[0], numbers[1], numbers[2], numbers[3], numbers[4]
    failures, start, trial, spare = whole[0], whole[1], whole[2], whole[3]
    # Pages that the search never reaches cost no memory.
    gains, sizes = np.empty((objects + 1, candidates + 3)), np.empty((objects + 1, objects + 3), np.int32)
    # Numba checks each signed index for wrapping around, which costs the inner loops a third.
    labels, ends = np.empty((1, slots), np.uint32)[0], np.empty((pairs, 2), np.uint32)
    values, message = np.empty((pairs * binary, 2)), np.empty((objects * (not binary), slots))
    vectors, scratch = np.empty((objects + 1, RANK)), np.empty((2 * spins + RANK + 2, max(spins, RANK)))
    local = terms, unary, first, trial, tolerance, best, numbers[5], spare

    tree.plant(unary, first, may_abstain, labels, start, gains[0], sizes[0])
    sizes[0, EDGES] = tree.list_edges(terms, first, ends, values, message)
    for own in range(objects):
        best[own], failures[own] = candidates, 0
    best_score, depth, hard, descending = 0.0, 0, False, False
    work = 2 * pairs
    next_descent, next_tabu = 0, _HARD * candidates**2

    while True:
        # Bring the node up to date.
        gain, size = gains[depth], sizes[depth]
        free, live = tree.settle(terms, labels, start, size, objects, gain, spare)
        work += size[EDGES] + 6 * slots
        edges = size[EDGES] = tree.drop_edges(ends, values, size[EDGES], size)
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

        # Lower its bound, and now and then look for a better labelling near the beliefs.
        bound, wanted = np.inf, _NODE_PROGRESS if depth or not binary else _ROOT_PROGRESS
        while True:
            previous, bound = bound, gain[SETTLED]
            if binary:
                bound += binary_dual.sweep(ends, values, edges, belief)
            else:
                general_dual.sweep(terms, ends, edges, message, labels, start, size, belief)
            bound += tree.round_beliefs(belief, labels, start, size, objects, candidates, shortfall, trial)
            work += cost + slots
            if bound > best_score + tolerance and (edges == 0 or work > next_descent):
                patience = max(min(work, budget - work), 0) // (20 * slots) if work > next_tabu else 0
                best_score, spent = improve(best_score, patience, *local)
                work += spent
                next_descent, next_tabu = work + work // 2, 4 * work if patience else next_tabu
            gap = bound - best_score
            if gap <= tolerance or previous - bound <= wanted * gap or work > budget:
                break
        gain[CEILING] = min(gain[CEILING], bound)

        removed = -1
        if edges and gain[CEILING] > best_score + tolerance:
            if work > budget:
                break
            if binary and not hard and edges > _LEAST_EDGES * free and work > _HARD * candidates**2:
                # Start again from the root, where the stronger bound does the most good.
                hard, depth, sizes[0, SPINS_HELP] = True, 0, True
                scatter(vectors)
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
            removed = tree.prune(labels, start, size, objects, loss, most, least, gap - tolerance)

        if removed == 0 and size[SPINS_HELP] and _FEWEST_SPINS <= free <= _MOST_SPINS:
            tree.settle(terms, labels, start, size, objects, gain, spare)
            target, leaning, weight = best_score + tolerance / 2 - gain[SETTLED], belief, shortfall
            estimate, added, spent = tighten(
                terms, gain, spare[:free], target, vectors, scratch, leaning, weight
            )
            work += spent
            gain[CEILING] = min(gain[CEILING], gain[SETTLED] + added)
            size[SPINS_HELP] = estimate - target < gap / 3
            if size[SPINS_HELP]:
                # The vectors then choose the labelling to try, and the branch.
                for own in spare[:free]:
                    trial[own] = own if leaning[own] > 0 else candidates
                    loss[own], loss[objects + own] = -leaning[own], 0.0
                    most[own], least[own] = weight[own], 0.0
            if added > target:
                best_score, spent = improve(best_score, free // 32, *local)
                work += spent
            if gain[CEILING] <= best_score + tolerance:
                removed = -1

        if removed == 0:
            own, place = tree.choose_branch(labels, start, size, objects, loss, most, least, failures)
            tree.descend(labels, start, gains, sizes, depth, own, place)
            depth, descending = depth + 1, True
        elif removed < 0:
            if depth == 0:
                return 0.0, work
            failures[sizes[depth - 1, BRANCH]] += descending
            depth, descending = depth - 1, False
            tree.refute(labels, start, sizes[depth])

    # The budget is spent. Single moves seldom carry a large part far, so try its two extremes as well.
    for everything in range(2):
        for own in range(objects):
            trial[own] = first[own] if everything else candidates
        best_score, spent = improve(best_score, objects // 4, *local)
    # A node's bound is never above its parent's, so the root's covers all that is open.
    return max(gains[0, CEILING] - best_score, 0.0), work
