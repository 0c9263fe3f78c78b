"""Single labelling problems for the solver's benchmark, and toulbar2 on them."""

import time
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pytoulbar2

from ctxdask.arrays import Bools, Floats, Ints
from ctxdask.scenes import Images, Scenes
from ctxdask.solver.exact import Links, Problems
from ctxdask.tables import Ragged


class Problem(NamedTuple):
    unary: Floats
    pairwise: Floats
    owner: Ints

    def value(self, chosen: Bools) -> float:
        return float(self.unary[chosen].sum() + np.triu(self.pairwise[np.ix_(chosen, chosen)], 1).sum())


def each(problems: Problems) -> Iterator[Problem]:
    links = problems.pairwise
    for index, size in enumerate(problems.unary.counts):
        start = problems.unary.offsets[index]
        if isinstance(links, Links):
            own = links[(links.first >= start) & (links.first < start + size)]
            half = np.zeros((size, size))
            np.add.at(half, (own.first - start, own.second - start), own.term)
            pairwise = half + half.T
        else:
            pairwise = links[slice(*problems.matrix_offsets[index : index + 2])].reshape(size, size).copy()
        yield Problem(problems.unary.at(index), pairwise, problems.owner[start : start + size])


def made_up(kind: str, objects: int, classes: int, seed: int) -> Problem:
    """Normal terms. In `frustrated` and `grid`, no candidate is favoured until others are chosen."""
    rng = np.random.default_rng(seed)
    owner = np.repeat(np.arange(objects), classes)
    unary, terms = rng.normal(size=len(owner)), rng.normal(size=(len(owner), len(owner)))
    terms *= owner[:, None] < owner
    if kind == "grid":
        row, column = np.divmod(owner, round(objects**0.5))
        terms *= np.abs(row[:, None] - row) + np.abs(column[:, None] - column) == 1
    if kind == "repulsive":
        unary, terms = 2 + np.abs(unary) * 2, -np.abs(terms) * (rng.random(terms.shape) < 0.5)
    pairwise = terms + terms.T
    if kind in ("frustrated", "grid"):
        unary = -pairwise.sum(axis=1) / (classes + 1)
    return Problem(unary, pairwise, owner)


def toulbar2(problem: Problem, seconds: int = 10) -> tuple[Bools | None, float]:
    """Its labelling, or None if it ran out of time, and the CPU seconds of its search alone."""
    costs = -np.pad(problem.pairwise, (0, 1)).clip(-1e6)
    network = pytoulbar2.CFN(resolution=6)
    objects = [np.append(np.flatnonzero(problem.owner == name), -1) for name in np.unique(problem.owner)]
    for index, labels in enumerate(objects):
        network.AddVariable(f"object{index}", range(len(labels)))
        network.AddFunction([index], (-np.append(problem.unary.clip(-1e6), 0)[labels]).tolist())
    for (one, ours), (other, theirs) in combinations(enumerate(objects), 2):
        block = costs[ours[:, None], theirs]
        if block.any():
            network.AddFunction([one, other], block.ravel().tolist())
    start = time.thread_time()
    try:
        found = network.Solve(timeLimit=seconds)
    except network.SolverOut:
        found = None
    spent = time.thread_time() - start
    network.CFN.timerStop()
    if found is None or spent > 0.9 * seconds:
        return None, spent
    picked = [labels[place] for labels, place in zip(objects, found[0], strict=True)]
    return np.isin(np.arange(len(problem.unary)), picked), spent


def tiled(scenes: Scenes, candidates: int) -> Scenes:
    """One image with so many candidates: the first images' detections, laid side by side in a square."""
    scenes = scenes.keep_candidates(np.arange(len(scenes.candidates.rows)) < candidates)
    scenes = scenes[scenes.detections.counts > 0]
    side, tile = (
        int(np.ceil(len(scenes) ** 0.5)),
        int(max(scenes.images.width.max(), scenes.images.height.max())),
    )
    row, column = np.divmod(scenes.detections.owner, side)
    xyxy = scenes.detections.rows.xyxy + tile * np.stack([column, row, column, row], axis=1)
    detections = Ragged.from_counts(scenes.detections.with_columns(xyxy=xyxy).rows, [len(xyxy)])
    return Scenes.of(scenes.classes, Images.of(["tiled"], side * tile, side * tile), detections=detections)
