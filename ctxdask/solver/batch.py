"""The solver's compiled entry: check each problem, shrink it, and search the connected parts that remain."""

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints, kernel
from ctxdask.solver.compiled import fast, inner
from ctxdask.solver.limits import LARGEST_TERM
from ctxdask.solver.persistency import eliminate
from ctxdask.solver.search import search

SOUND, BAD_TERM, ASYMMETRIC, UNGROUPED = range(4)

_ASYMMETRY = 1e-9
"""The relative difference between a term and its mirror that rounding can explain."""

_TOLERANCE = 1e-13
"""Scores count as equal within this share of the sum of a part's rewards."""

_STRIP = 128


@kernel()
def solve_all(
    unary: Floats, pairwise: Floats, owner: Ints, offsets: Ints, budget: int, chosen: Bools, results: Floats
) -> int:
    """Fill `chosen`, and `results` with every score and then every bound; or return the first fault."""
    corner = 0
    for problem in range(len(offsets) - 1):
        begin, end = offsets[problem], offsets[problem + 1]
        size = end - begin
        terms = pairwise[corner : corner + size * size].reshape(size, size)
        corner += size * size
        own_unary, own_owner, own_chosen = unary[begin:end], owner[begin:end], chosen[begin:end]
        numbers, whole = np.empty((3, size + 1)), np.empty((10, size + 1), np.int32)
        gain, zeros, part_unary = numbers[0], numbers[1], numbers[2]
        labels, start, count, may_abstain, free = whole[0], whole[1], whole[2], whole[3], whole[4]
        members, part_may_abstain, best, linked = whole[5], whole[6], whole[7], whole[9]
        fault = _check(own_unary, terms, own_owner, linked)
        if fault != SOUND:
            return fault

        left = 0 * size  # Numba would type a plain 0 as a literal, and compile `eliminate` twice.
        for label in range(size):
            if label == 0 or own_owner[label] != own_owner[label - 1]:
                start[left], count[left], may_abstain[left], free[left] = label, 0, 1, left
                left += 1
            gain[label], zeros[label] = own_unary[label], 0.0
            if gain[label] > -np.inf:
                labels[start[left - 1] + count[left - 1]] = label
                count[left - 1] += 1
        left = eliminate(
            terms, zeros, linked, gain, labels, start, count, may_abstain, free, left, own_chosen
        )

        gap, remaining = 0.0, budget
        while left:
            objects = _take_part(terms, labels, start, count, free, left)
            left -= objects
            first, candidates = whole[8][: objects + 1], 0
            for place in range(objects):
                own = free[left + place]
                first[place], part_may_abstain[place] = candidates, may_abstain[own]
                for at in range(start[own], start[own] + count[own]):
                    members[candidates], part_unary[candidates] = labels[at], gain[labels[at]]
                    candidates += 1
            first[objects] = candidates
            part_terms = np.empty((candidates + 1, candidates + 1))
            rewards = _copy_part(terms, members, first, part_terms, part_unary)
            if rewards > 0:
                # One hard part must not starve those after it.
                allowance = remaining // 2 if left else remaining
                part_gap, work = search(
                    part_terms, part_unary, first, part_may_abstain, _TOLERANCE * rewards, allowance, best
                )
                gap, remaining = gap + part_gap, remaining - work
                for place in range(objects):
                    if best[place] < candidates:
                        own_chosen[members[best[place]]] = True

        score = _score(own_unary, terms, own_chosen, members)
        results[problem], results[len(offsets) - 1 + problem] = score, score + gap
    return SOUND


@inner
def _check(unary: Floats, terms: Floats, owner: Ints, linked: Ints) -> int:
    """Also marks the candidates that have any pair term as `linked`. The others cost almost nothing."""
    size, fault, idle = len(unary), SOUND, False
    for row in range(size):
        if not unary[row] <= LARGEST_TERM:
            return BAD_TERM
        if row and owner[row] < owner[row - 1]:
            return UNGROUPED
        found = terms[row, row - 1] != 0
        if not found:
            for column in range(size):
                found |= terms[row, column] != 0
        linked[row], idle = found, idle or not found
    # Strips keep the mirrored column in the cache. With every row linked, one triangle covers all pairs.
    for strip in range(0, size, _STRIP):
        for row in range(0 if idle else strip, size):
            stop = (size if idle else row + 1) * linked[row]
            for column in range(np.uintp(strip), np.uintp(min(strip + _STRIP, stop))):
                term, mirror = terms[row, column], terms[column, row]
                if term != mirror or term > LARGEST_TERM:
                    if not (term <= LARGEST_TERM and mirror <= LARGEST_TERM):
                        return BAD_TERM
                    if abs(term - mirror) > _ASYMMETRY * min(abs(term), abs(mirror)):
                        fault = ASYMMETRIC
    return fault


@inner
def _take_part(terms: Floats, labels: Ints, start: Ints, count: Ints, free: Ints, left: int) -> int:
    """Move one connected part to the end of `free[:left]`, and return its number of objects."""
    outside, turn = left - 1, left - 1
    while turn >= outside > 0:
        own = free[turn]
        for place in range(outside - 1, -1, -1):
            other, linked = free[place], False
            for a in range(start[own], start[own] + count[own]):
                for b in range(start[other], start[other] + count[other]):
                    linked |= terms[labels[a], labels[b]] != 0
            if linked:
                outside -= 1
                free[place], free[outside] = free[outside], other
        turn -= 1
    return left - outside


@fast
def _copy_part(terms: Floats, members: Ints, first: Ints, part_terms: Floats, part_unary: Floats) -> float:
    """Copy the members' terms, with a last row and column of zeros for `unknown`, and return their rewards.

    A penalty that no candidate could repay is cut to twice the most that one could. That changes no local
    optimum, and keeps "never" from swamping the arithmetic.
    """
    candidates = len(part_terms) - 1
    rewards = richest = lowest = 0.0
    for own in range(len(first) - 1):
        for a in range(first[own], first[own + 1]):
            row, copy, reward = terms[members[a]], part_terms[a], max(part_unary[a], 0.0)
            for b in range(candidates):
                copy[b] = row[np.uint32(members[b])]
            for b in range(first[own], first[own + 1]):
                copy[b] = 0.0
            for b in range(candidates):
                reward += copy[b] if copy[b] > 0 else 0.0
                lowest = copy[b] if copy[b] < lowest else lowest
            rewards, richest = rewards + reward, max(richest, reward)
    part_unary[candidates] = 0.0
    for a in range(candidates + 1):
        part_terms[a, candidates] = part_terms[candidates, a] = 0.0
        part_unary[a] = max(part_unary[a], -2 * richest)
        for b in range(candidates if lowest < -2 * richest else 0):
            part_terms[a, b] = max(part_terms[a, b], -2 * richest)
    return rewards


@inner
def _score(unary: Floats, terms: Floats, chosen: Bools, scratch: Ints) -> float:
    score, taken = 0.0, 0
    for label in range(len(unary)):
        if chosen[label]:
            row = terms[label]
            earned = unary[label]
            for earlier in range(taken):
                earned += row[scratch[earlier]]
            scratch[taken] = label
            score, taken = score + earned, taken + 1
    return score
