"""Tabu search, which finds the labellings that the bounds then prove."""

import numpy as np

from ctxdask.arrays import Floats, Ints
from ctxdask.solver.compiled import inner


@inner
def improve(
    best_score: float,
    patience: int,
    terms: Floats,
    unary: Floats,
    first: Ints,
    trial: Ints,
    tolerance: float,
    best: Ints,
    field: Floats,
    rests_until: Ints,
) -> tuple[float, int]:
    """Relabel one object of `trial` at a time, until `patience` moves in a row have found nothing better.

    Object i's candidates are `first[i]` to `first[i + 1]`; the last row of `terms` stands for `unknown`.
    A labelling above `best_score` is copied to `best`. Returns the best score, and the work done.
    """
    objects, unknown = len(first) - 1, len(terms) - 1
    for label in range(len(terms)):
        field[label] = unary[label]
    score = 0.0
    for own in range(objects):
        rests_until[own] = 0
        if trial[own] != unknown:
            score += field[trial[own]]
            row = terms[trial[own]]
            for label in range(unknown):
                field[label] += row[label]
    peak, moves, peak_move = -np.inf, 0, 0
    while True:
        if score > peak + tolerance:
            peak, peak_move = score, moves
        change, mover, target = -np.inf, -1, -1
        for own in range(objects):
            held = field[trial[own]]
            for place in range(first[own], first[own + 1]):
                label = unknown if place == trial[own] else place
                step = field[label] - held
                if step > change and (rests_until[own] <= moves or score + step > peak + tolerance):
                    change, mover, target = step, own, label
        if change <= tolerance:
            if score > best_score + tolerance:
                best_score = score
                for own in range(objects):
                    best[own] = trial[own]
            if mover < 0 or moves - peak_move >= patience:
                return best_score, (moves + objects // 4) * unknown
        taken, left = terms[target], terms[trial[mover]]
        for label in range(unknown):
            field[label] += taken[label] - left[label]
        trial[mover] = target
        score += change
        moves += 1
        # An uneven rest breaks cycles; hashing the move keeps it repeatable.
        rests_until[mover] = moves + 1 + (moves * 2654435761 >> 12) % (3 + min(objects // 3, 20))
