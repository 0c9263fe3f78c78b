import numpy as np
import pytest

from ctxdask.solver.exact import Links, Problems, solve_batch
from ctxdask.solver.small import solve_small_first
from ctxdask.tables import Ragged


@pytest.mark.parametrize("seed", range(20))
def test_small_parts_and_large_ones_get_the_searchs_labelling(seed):
    rng = np.random.default_rng(seed)
    counts = rng.integers(0, 40, 6)
    unary = Ragged.from_counts(rng.normal(0.5, 1, counts.sum()), counts)
    owner = np.cumsum(rng.random(counts.sum()) < 0.8) + unary.owner
    hopeful = unary.rows > 0
    possible = np.triu(unary.owner[:, None] == unary.owner, 1) & hopeful[:, None] & hopeful
    first, second = np.nonzero(
        possible & (owner[:, None] != owner) & (rng.random(possible.shape) < seed / 150)
    )
    links = Links(first, second, np.where(rng.random(len(first)) < 0.3, -np.inf, -rng.random(len(first))))
    problems = Problems(unary, links, owner)
    found, expected = solve_small_first(problems, links, solve_batch), solve_batch(problems)
    assert found.chosen.tolist() == expected.chosen.tolist()
    np.testing.assert_allclose([found.score, found.bound], [expected.score, expected.bound])
    assert found.optimal.all()
