"""The compiled solver."""

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints, kernel

SOUND, BAD_TERM, ASYMMETRIC, UNGROUPED = range(4)


@kernel()
def solve_all(
    unary: Floats, pairwise: Floats, owner: Ints, offsets: Ints, budget: int, chosen: Bools, results: Floats
) -> int:
    corner = 0
    for problem in range(len(offsets) - 1):
        start, size = offsets[problem], offsets[problem + 1] - offsets[problem]
        terms = pairwise[corner : corner + size * size].reshape(size, size)
        corner += size * size
        on = chosen[start : start + size]
        score = bound = 0.0
        for one in np.argsort(-unary[start : start + size]):
            gain = hope = unary[start + one]
            for other in range(size):
                if owner[start + other] != owner[start + one]:
                    hope += max(terms[one, other], 0.0) / 2
                if on[other]:
                    gain += -np.inf if owner[start + other] == owner[start + one] else terms[one, other]
            bound += max(hope, 0.0)
            if gain > 0:
                on[one] = True
                score += gain
        results[problem, 0], results[problem, 1] = score, max(score, bound)
    return SOUND
