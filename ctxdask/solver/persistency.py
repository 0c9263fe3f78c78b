"""Dead-end elimination: drop each label that another beats whatever the rest of the scene is.

Object i's remaining candidates are `labels[start[i] : start[i] + count[i]]`, and `may_abstain[i]` says
whether `unknown` remains too.
"""

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints
from ctxdask.solver.compiled import inner

UNKNOWN = -1


@inner
def eliminate(
    terms: Floats,
    zeros: Floats,
    linked: Ints,
    gain: Floats,
    labels: Ints,
    start: Ints,
    count: Ints,
    may_abstain: Ints,
    free: Ints,
    left: int,
    chosen: Bools,
) -> int:
    """Settle what can be of the objects `free[:left]`, and return how many are still free.

    A settled object's candidate is marked `chosen`, and its pair terms are added to `gain`. Candidates that
    are not `linked` have no pair terms.
    """
    all_may_abstain = True
    while left:
        before, dropped, turn = left, 0, left - 1
        while turn >= 0:
            own = free[turn]
            first = start[own]
            # Each label meets the champion so far; the survivors are written back from `first` on.
            champion = UNKNOWN if may_abstain[own] else labels[first]
            kept = 0 if may_abstain[own] else 1
            for place in range(first + kept, first + count[own]):
                label = labels[place]
                ours = terms[label]
                theirs = zeros if champion == UNKNOWN else terms[champion]
                least = most = gain[label] - (0.0 if champion == UNKNOWN else gain[champion])
                swayed = linked[label] or (champion != UNKNOWN and linked[champion])
                for neighbour in range(left if swayed else 0):
                    other = np.uint32(free[neighbour])
                    if other != own:
                        top = 0.0 if may_abstain[other] else -np.inf
                        bottom = -top
                        for at in range(np.uintp(start[other]), np.uintp(start[other] + count[other])):
                            # Two "never"s give NaN, which the comparisons rightly pass over.
                            third = np.uint32(labels[at])
                            lead = ours[third] - theirs[third]
                            top = lead if lead > top else top
                            bottom = lead if lead < bottom else bottom
                        most += top
                        least += bottom
                        # The range then only widens, so with many classes an object it pays to stop here.
                        if all_may_abstain and most > 0 > least and count[own] > 2:
                            break
                if most <= 0:
                    dropped += 1
                    continue
                if least >= 0 and champion != UNKNOWN:
                    labels[first] = champion = label
                    dropped += 1
                    continue
                labels[first + kept] = label
                if least + most > 0:
                    labels[first + kept] = labels[first]
                    labels[first] = champion = label
                kept += 1
                if least >= 0:
                    may_abstain[own] = all_may_abstain = False
                    dropped += 1
            count[own] = kept
            if kept + may_abstain[own] == 1:
                left -= 1
                free[turn] = free[left]
                if kept:
                    chosen[labels[first]] = True
                    row = terms[labels[first]]
                    for label in range(len(row) * linked[labels[first]]):
                        gain[label] += row[label]
            turn -= 1
        # The search finishes a slow cascade more cheaply.
        if 16 * dropped < before:
            break
    return left
