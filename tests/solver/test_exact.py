import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import block_diag

from ctxdask.errors import InputError
from ctxdask.solver.exact import DEFAULT_BUDGET, Links, Problems, solve, solve_batch
from ctxdask.solver.limits import MOST_CANDIDATES
from ctxdask.solver.lp import solve_relaxed
from ctxdask.tables import Ragged

KINDS = ["mixed", "frustrated", "ties", "sparse", "repulsive", "attractive", "never", "huge", "twins"]


def random_problem(rng, kind, objects, most_classes):
    owner = np.repeat(np.arange(objects), rng.integers(1, most_classes + 1, objects))
    size = len(owner)
    unary, terms = rng.normal(size=size), rng.normal(size=(size, size))
    if kind == "ties":
        unary, terms = unary.round(), terms.round()
    elif kind == "sparse":
        terms *= 2 * (rng.random(terms.shape) < 2 / max(size, 1))
    elif kind == "repulsive":
        unary, terms = np.abs(unary) * 3, -np.abs(terms)
    elif kind == "attractive":
        unary, terms = unary - 0.4 * objects, np.abs(terms)
    elif kind in ("never", "huge"):
        for values in unary, terms:
            values[rng.random(values.shape) < 0.15] = -np.inf if kind == "never" else -1e30
    elif kind == "twins":
        label = rng.integers(0, 3, size)
        by_class = rng.normal(-0.6, 0.7, (3, 3))
        unary, terms = (
            (unary * 2 + 2).round(rng.integers(2)),
            (by_class + by_class.T)[np.ix_(label, label)] / 2,
        )
    pairwise = np.triu(terms, 1) + np.triu(terms, 1).T
    if kind == "frustrated":
        unary = -pairwise.sum(axis=1) / (most_classes + 1)
    return unary, pairwise, owner


def value(unary, pairwise, chosen):
    return unary[chosen].sum() + np.triu(pairwise[np.ix_(chosen, chosen)], 1).sum()


def brute_force(unary, pairwise, owner):
    """The best of all labellings, listed with one axis an object."""
    options = [np.append(np.flatnonzero(owner == name), -1) for name in np.unique(owner)]
    axes, unary, pairwise = np.ix_(*options), np.append(unary, 0), np.pad(pairwise, (0, 1))
    total = np.zeros(())
    for index, axis in enumerate(axes):
        total = total + sum((pairwise[earlier, axis] for earlier in axes[:index]), unary[axis])
    return total.max()


def check(problem, solution, optimum):
    unary, pairwise, owner = problem
    assert len(set(owner[solution.chosen])) == solution.chosen.sum()
    assert solution.score == pytest.approx(value(unary, pairwise, solution.chosen), abs=1e-9)
    assert solution.score + 1e-9 >= 0
    assert solution.score - 1e-9 <= optimum <= solution.bound + 1e-9 < np.inf
    assert solution.optimal == (solution.bound == solution.score)


def batch(problems):
    unary, pairwise, owner = zip(*problems, strict=True)
    return Problems(
        Ragged.from_counts(np.concatenate(unary), [len(terms) for terms in unary]),
        np.concatenate([terms.ravel() for terms in pairwise]),
        np.concatenate(owner),
    )


@pytest.mark.parametrize(("objects", "most_classes"), [(16, 1), (11, 2), (8, 4), (4, 12)])
@pytest.mark.parametrize("kind", KINDS)
def test_optimum_and_bound_match_brute_force(kind, objects, most_classes):
    rng = np.random.default_rng(0)
    for _ in range(60):
        problem = random_problem(rng, kind, rng.integers(objects // 2, objects + 1), most_classes)
        optimum, solution = brute_force(*problem), solve(*problem)
        assert solution.optimal
        check(problem, solution, optimum)
        for budget in 0, 1_000, 4_000:
            check(problem, solve(*problem, budget), optimum)


@given(st.data())
def test_any_small_problem_with_owners_in_any_order(data):
    size = data.draw(st.integers(0, 8))
    term = st.sampled_from([0.0, 1.0, -1.0, 2.0, -0.5, -np.inf]) | st.floats(-9, 9)
    numbers = np.array(data.draw(st.lists(term, min_size=size * (size + 1), max_size=size * (size + 1))))
    upper = np.triu(numbers[size:].reshape(size, size))
    owner = np.array(
        data.draw(st.lists(st.sampled_from([-7, 0, 3, 4, 10**12]), min_size=size, max_size=size))
    )
    problem = numbers[:size], upper + upper.T, owner
    solution = solve(*problem)
    assert solution.optimal
    check(problem, solution, brute_force(*problem))


@pytest.mark.parametrize(("objects", "most_classes"), [(34, 1), (16, 4)])
def test_a_spent_budget_gives_a_repeatable_answer_and_an_honest_bound(objects, most_classes):
    problem = random_problem(np.random.default_rng(1), "frustrated", objects, most_classes)
    best = solve(*problem)
    assert best.optimal
    assert not solve(*problem, 10_000).optimal
    for budget in 10 ** np.arange(8):
        solution = solve(*problem, budget)
        check(problem, solution, best.score)
        assert solution[1:] == solve(*problem, budget)[1:]


def crowds(rng, size):
    """Two crowds of near-duplicates, each repelling its own and drawn to the other, as DETR gives."""
    side = rng.random(size) < 0.5
    terms = np.triu(np.where(side[:, None] == side, -3.0, 1.2) + rng.normal(0, 0.4, (size, size)), 1)
    return rng.normal(size / 4, 1, size), terms + terms.T, np.arange(size)


def brute_force_by_halves(unary, pairwise):
    half = len(unary) // 2
    bits = (np.arange(2**half)[:, None] >> np.arange(half) & 1).astype(float)
    low, high = (
        bits @ unary[own] + (bits @ pairwise[own, own] * bits).sum(axis=1) / 2
        for own in (slice(half), slice(half, None))
    )
    return (bits @ pairwise[:half, half:] @ bits.T + low[:, None] + high).max()


@pytest.mark.parametrize("seed", range(6))
def test_parts_that_need_the_semidefinite_bound_match_brute_force(seed):
    rng = np.random.default_rng(seed)
    problems = [crowds(rng, 22), random_problem(rng, "frustrated", 22, 1)]
    problems += [(unary.round(), pairwise.round(), owner) for unary, pairwise, owner in problems]
    for problem in problems:
        optimum = brute_force_by_halves(*problem[:2])
        assert solve(*problem).optimal
        for budget in 20_000, 40_000, 80_000, np.inf:
            check(problem, solve(*problem, budget), optimum)


def test_large_crowds_are_proved_on_a_tenth_of_the_budget():
    assert solve(*crowds(np.random.default_rng(0), 60), DEFAULT_BUDGET // 10).optimal


def test_a_large_scene_of_independent_parts_scores_their_sum():
    rng = np.random.default_rng(2)
    parts = [random_problem(rng, kind, 7, 2) for kind in KINDS * 10]
    unary = np.concatenate([part[0] for part in parts])
    owner = np.concatenate([part[2] + 7 * index for index, part in enumerate(parts)])
    order = rng.permutation(len(unary))
    problem = unary[order], block_diag(*(part[1] for part in parts))[np.ix_(order, order)], owner[order]
    solution = solve(*problem)
    assert solution.optimal
    check(problem, solution, sum(brute_force(*part) for part in parts))


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_the_scale_of_the_terms_does_not_matter(scale):
    unary, pairwise, owner = random_problem(np.random.default_rng(3), "frustrated", 14, 2)
    scaled = solve(unary * scale, pairwise * scale, owner)
    np.testing.assert_array_equal(scaled.chosen, solve(unary, pairwise, owner).chosen)


def test_dense_and_linked_batches_match_single_problems():
    rng = np.random.default_rng(4)
    problems = [random_problem(rng, kind, objects, 3) for kind in KINDS for objects in (0, 1, 6, 9)]
    dense = batch(problems)
    pieces = []
    for start, (_, pairwise, _) in zip(dense.unary.offsets, problems, strict=False):
        # Each pair comes twice, once in each order, with half its term.
        row, column = np.nonzero(pairwise)
        pieces.append((start + row, start + column, pairwise[row, column] / 2))
    linked = Problems(dense.unary, Links(*map(np.concatenate, zip(*pieces, strict=True))), dense.owner)
    for solutions in solve_batch(dense), solve_batch(linked):
        assert solutions.optimal.all()
        assert not solutions.gap.any()
        chosen = Ragged(solutions.chosen, dense.unary.offsets)
        for index, problem in enumerate(problems):
            assert solutions.score[index] == pytest.approx(solve(*problem).score)
            assert solutions.score[index] == pytest.approx(value(*problem[:2], chosen.at(index)))


def test_lists_and_other_arrays_are_accepted():
    assert solve([], [], []).chosen.shape == (0,)
    pairwise = np.asfortranarray([[0, -3], [-3, 0]], np.float32)
    solution = solve(np.broadcast_to(2.0, 2), pairwise, np.array([1, 0], np.uint8))
    assert (solution.chosen.sum(), *solution[1:]) == (1, 2.0, 2.0, True)
    assert solve([1, 1], [[0, 0.1 + 0.2], [0.3, 0]], [0, 1]).chosen.all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"unary": [np.nan, 0]}, "NaN"),
        ({"unary": [np.inf, 0]}, "infinite"),
        ({"unary": ["a", "b"]}, "unary must be an array of numbers"),
        ({"unary": [1]}, "shapes"),
        ({"unary": 1}, "shapes"),
        ({"unary": np.zeros(MOST_CANDIDATES + 1)}, "limit is 20,000"),
        ({"pairwise": [[0, np.nan], [0, 0]]}, "NaN"),
        ({"pairwise": [[0, np.inf], [np.inf, 0]]}, "infinite"),
        ({"pairwise": [[0, 1], [0, 0]]}, "symmetric"),
        ({"pairwise": [[0, -np.inf], [-1, 0]]}, "symmetric"),
        ({"owner": [0.5, 1]}, "integers"),
        ({"budget": -1}, "budget"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(InputError, match=message):
        solve(**{"unary": [1, 1], "pairwise": np.zeros((2, 2)), "owner": [0, 1]} | change)


@pytest.mark.parametrize(
    ("pairwise", "owner", "message"),
    [
        (np.zeros(4), [0, 1, 2], "flattened"),
        (np.zeros(5), [0, 1], "one owner"),
        (np.zeros(5), [1, 0, 2], "must not decrease"),
        (Links(np.array([0]), np.array([1]), np.ones(1)), [1, 0, 2], "must not decrease"),
        (Links(np.array([0]), np.array([2]), np.ones(1)), [0, 1, 2], "one problem"),
        (Links(np.array([0]), np.array([1]), np.array([np.nan])), [0, 1, 2], "NaN"),
    ],
)
def test_a_bad_batch_is_named(pairwise, owner, message):
    with pytest.raises(InputError, match=message):
        solve_batch(Problems(Ragged.from_counts(np.ones(3), [2, 1]), pairwise, np.array(owner)))


def test_the_linear_program_brackets_the_optimum():
    rng = np.random.default_rng(5)
    problems = [random_problem(rng, *shape) for shape in itertools.product(KINDS[:6], (0, 1, 5), (1, 3))]
    solutions = solve_relaxed(batch(problems))
    optimum = np.array([brute_force(*problem) for problem in problems])
    assert (solutions.score <= optimum + 1e-6).all()
    assert (optimum <= solutions.bound + 1e-6).all()
    assert solutions.optimal.sum() > len(problems) / 2


def test_thresholding_misses_the_optimum_of_three_rivals():
    problem = np.ones(3), np.full((3, 3), -2.0), np.arange(3)
    # At two thirds each, (4.8) can still put all of a pair's weight on the states that cost nothing.
    relaxed = solve_relaxed(batch([problem]))
    assert (relaxed.score[0], relaxed.bound[0], relaxed.optimal[0]) == (-3, pytest.approx(2), False)
    assert solve(*problem).score == 1
