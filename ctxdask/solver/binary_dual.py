"""The bound where each object has one candidate: the roof dual, with one number an edge.

A reward w for a pair is split between its ends, as `share` and `w - share`. A penalty is charged to both ends
as `share`, between w and 0, and refunded once. Any shares give a bound, so backtracking never restores them.
Label i is object i's candidate, and `belief[i]` is its gain plus its shares.
"""

import math

from ctxdask.arrays import Floats, Ints
from ctxdask.solver.compiled import fast

_STEP = 0.7
"""One half would level an edge's two ends; overshooting converges sooner."""


@fast
def gather(ends: Ints, values: Floats, edges: int, belief: Floats) -> None:
    for edge in range(edges):
        term, share = values[edge, 0], values[edge, 1]
        belief[ends[edge, 0]] += share
        belief[ends[edge, 1]] += term - share if term > 0 else share


@fast
def sweep(ends: Ints, values: Floats, edges: int, belief: Floats) -> float:
    """Descend on the beliefs' sum of squares, whose minimum is the best bound too. Returns the refunds."""
    refunds = 0.0
    for edge in range(edges):
        one, other, term, share = ends[edge, 0], ends[edge, 1], values[edge, 0], values[edge, 1]
        sign = math.copysign(1.0, term)
        wanted = share + _STEP * (sign * belief[other] - belief[one])
        moved = min(max(wanted, min(term, 0.0)), max(term, 0.0))
        values[edge, 1] = moved
        belief[one] += moved - share
        belief[other] -= sign * (moved - share)
        refunds -= min(moved, 0.0)
    return refunds


@fast
def look_ahead(
    ends: Ints,
    values: Floats,
    edges: int,
    belief: Floats,
    objects: int,
    loss: Floats,
    most: Floats,
    least: Floats,
) -> None:
    """Add to each label's `loss` what its neighbours must give up, and to its range what they can add."""
    for edge in range(edges):
        one, other, term, share = ends[edge, 0], ends[edge, 1], values[edge, 0], values[edge, 1]
        # The edge's slack in the two joint states that have any.
        near, far = abs(share), abs(term - share)
        one_on, one_off = max(-belief[one], 0.0), max(belief[one], 0.0)
        other_on, other_off = max(-belief[other], 0.0), max(belief[other], 0.0)
        if term > 0:
            loss[one] += min(other_on, near + other_off)
            loss[objects + one] += min(other_off, far + other_on)
            loss[other] += min(one_on, far + one_off)
            loss[objects + other] += min(one_off, near + one_on)
            most[one] += term
            most[other] += term
        else:
            loss[one] += min(other_off, far + other_on)
            loss[objects + one] += min(other_on, near + other_off)
            loss[other] += min(one_off, far + one_on)
            loss[objects + other] += min(one_on, near + one_off)
            least[one] += term
            least[other] += term
