"""The semidefinite bound, for dense frustrated parts with one candidate an object.

Crowds of near-duplicates that repel each other leave the roof dual far too high, and this bound nearly exact.
With spins s of +1 (chosen) or -1, and a last spin held at +1, the score is a constant plus s'Cs. That is at
most sum(y) whenever diag(y) - C is positive definite. Relaxing the spins to unit vectors suggests y, and a
Cholesky factorisation certifies it.
"""

import math

import numpy as np

from ctxdask.arrays import Floats, Ints
from ctxdask.solver.compiled import fast, inner

RANK = 6
"""Dimensions of each vector. Too few can only loosen the bound."""

_MOMENTUM = 0.7
_MOST_SWEEPS = 40


@inner
def scatter(vectors: Floats) -> None:
    """Short vectors in all directions, the same each time."""
    for own in range(len(vectors)):
        for axis in range(RANK):
            vectors[own, axis] = ((own * RANK + axis + 1) ** 2 * 0.6180339887 % 1 - 0.5) / 2


@inner
def tighten(
    terms: Floats,
    gain: Floats,
    free: Ints,
    target: float,
    vectors: Floats,
    scratch: Floats,
    leaning: Floats,
    weight: Floats,
) -> tuple[float, float, int]:
    """Try to prove that the `free` objects add at most `target`.

    Returns the relaxation's rough value, a certified bound or infinity, and the work done.

    `vectors` carries each object's vector from call to call. For each free object, `leaning` gets its cosine
    with "chosen", and `weight` its worth as a branch.
    """
    count = len(free)
    size = count + 1
    matrix, factor, own = scratch[:size], scratch[size : 2 * size], scratch[2 * size : 2 * size + RANK]
    lengths, field = scratch[2 * size + RANK], scratch[2 * size + RANK + 1]
    constant = 0.0
    for one in range(count):
        total = 0.0
        for other in range(count):
            matrix[one, other] = terms[free[one], free[other]] / 8
            total += matrix[one, other]
        matrix[one, count] = matrix[count, one] = gain[free[one]] / 4 + total
        constant += gain[free[one]] / 2 + total
    matrix[count, count] = 0.0
    for one in range(size):
        for axis in range(RANK):
            own[axis, one] = vectors[free[one] if one < count else -1, axis]

    bound, value, work = np.inf, -np.inf, size * size
    for sweep in range(_MOST_SWEEPS):
        previous, value = value, constant + _mix(matrix, own, lengths, field)
        work += size * (size // 3 + 15)
        beyond = value > target
        if (
            abs(value - previous) < (0.05 if beyond else 0.02) * abs(value - target)
            or sweep == _MOST_SWEEPS - 1
        ):
            claim = value + (value - target) / 2 if beyond else target
            work += size * size * (size // 50 + 2)
            if _is_definite(matrix, lengths, (claim - value) / size, factor):
                bound = claim
            if beyond or bound < np.inf:
                break

    for one in range(size):
        cosine = 0.0
        for axis in range(RANK):
            vectors[free[one] if one < count else -1, axis] = own[axis, one]
            cosine += own[axis, one] * own[axis, count]
        if one < count:
            leaning[free[one]], weight[free[one]] = cosine, lengths[one] * (1.01 - abs(cosine))
    return value, bound, work


@fast
def _mix(matrix: Floats, vectors: Floats, lengths: Floats, field: Floats) -> float:
    """Turn each vector toward the field of the others, and return the sum of the pulls' `lengths`."""
    total = 0.0
    for one in range(len(matrix)):
        squares = 0.0
        for axis in range(RANK):
            along = 0.0
            for other in range(len(matrix)):
                along += matrix[one, other] * vectors[axis, other]
            field[axis] = along
            squares += along * along
        lengths[one] = math.sqrt(squares)
        total += lengths[one]
        if squares > 0:
            squares = 0.0
            for axis in range(RANK):
                field[axis] = (1 + _MOMENTUM) * field[axis] - _MOMENTUM * lengths[one] * vectors[axis, one]
                squares += field[axis] * field[axis]
            scale = 1 / math.sqrt(squares)
            for axis in range(RANK):
                vectors[axis, one] = field[axis] * scale
    return total


@fast
def _is_definite(matrix: Floats, diagonal: Floats, shift: float, factor: Floats) -> bool:
    """Whether diag(`diagonal` + `shift`) - `matrix` has a Cholesky factor."""
    for row in range(len(matrix)):
        for column in range(row + 1):
            rest = diagonal[row] + shift if column == row else -matrix[row, column]
            for earlier in range(column):
                rest -= factor[row, earlier] * factor[column, earlier]
            if column < row:
                factor[row, column] = rest * factor[column, column]
            elif rest > 0:
                factor[row, row] = 1 / math.sqrt(rest)
            else:
                return False
    return True
