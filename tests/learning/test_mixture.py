import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn.mixture import GaussianMixture

from ctxdask.learning.mixture import VARIANCE_FLOOR, fit_components, fit_mixture
from ctxdask.maps.frame import cell_centres, probit
from ctxdask.maps.probability import STRAY_MASS, BoxGaussian, ProbabilityMap, draw_mixture
from ctxdask.maps.windowed import WindowedMaps


def clusters(count, each=120):
    rng = np.random.default_rng(count)
    centres = np.array([[0.2, 0.3], [0.7, 0.25], [0.5, 0.8]])[:count]
    return np.vstack(
        [rng.multivariate_normal(one, [[0.004, 0.002], [0.002, 0.003]], each) for one in centres]
    )


def density(components, points):
    return sum(
        weight * multivariate_normal([x, y], [[xx, xy], [xy, yy]]).pdf(points)
        for weight, x, y, xx, xy, yy in components
    )


@pytest.mark.parametrize("size", range(1, 6))
def test_the_likelihood_is_true_and_as_good_as_scikit_learns(size):
    points = clusters(3)
    fitted = fit_components(points, size)
    peer = GaussianMixture(size, n_init=5, reg_covar=VARIANCE_FLOOR, random_state=0).fit(points)
    assert fitted.log_likelihood == pytest.approx(np.log(density(fitted.components, points)).sum(), abs=0.02)
    assert fitted.log_likelihood >= peer.score(points) * len(points) - 0.02


@pytest.mark.parametrize(("count", "each"), [(1, 120), (2, 120), (3, 120), (3, 1000)])
def test_bic_finds_the_number_of_clusters(count, each):
    assert len(fit_mixture(clusters(count, each), restarts=100).components) == count


def test_order_does_not_matter_and_counts_stand_for_repeats():
    points = clusters(2, 30)
    np.testing.assert_array_equal(fit_mixture(points).components, fit_mixture(points[::-1]).components)
    counts = np.arange(len(points)) % 3 + 1
    weighted, repeated = fit_components(points, 2, counts * 1.0), fit_components(points.repeat(counts, 0), 2)
    assert weighted.log_likelihood == pytest.approx(repeated.log_likelihood, abs=0.01)


@pytest.mark.parametrize("count", [1, 2, 100])
def test_identical_points_give_a_sharp_finite_map(count):
    found = ProbabilityMap(draw_mixture(fit_mixture(np.tile([0.305, 0.995], (count, 1))).components))
    assert np.unravel_index(found.probability.argmax(), (100, 100)) == (99, 30)
    assert found.probability.sum() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("stretched", [False, True])
def test_a_drawn_map_is_its_density_on_the_grid(stretched):
    components, cells = np.array([[1, 0.3, 0.6, 0.04, 0.01, 0.02]]), cell_centres()
    expected = density(components, probit(cells) if stretched else cells)
    if stretched:
        expected *= (probit(cells + 1e-6) - probit(cells - 1e-6)).prod(axis=1)
    expected = (1 - STRAY_MASS) * expected / expected.sum() + STRAY_MASS / 1e4
    box = BoxGaussian(np.array([0.3, 0.6]), np.array([[0.04, 0.01], [0.01, 0.02]]))
    drawn = box.draw() if stretched else draw_mixture(components)
    np.testing.assert_allclose(drawn.ravel(), expected, rtol=1e-3)


def test_regions_and_effort_match_a_plain_sort():
    grid = np.random.default_rng(0).random((100, 100)) ** 4
    found = ProbabilityMap(grid / grid.sum())
    order = np.argsort(-grid, axis=None)
    needed = np.searchsorted(np.cumsum(found.probability.ravel()[order]), 0.9) + 1
    assert (found.probability >= found.level(0.9)).sum() == needed
    np.testing.assert_allclose(found.effort(cell_centres()[order]), np.arange(1, 10_001) / 1e4)
    assert ProbabilityMap(np.full((100, 100), 1e-4)).effort(np.zeros((1, 2))) == pytest.approx(0.5, abs=1e-3)


def test_the_published_window_uses_near_sources_of_like_area_or_falls_back():
    sources = np.repeat([[0.5, 0.5], [0.54, 0.46], [0.56, 0.5]], 6, axis=0)
    targets = np.repeat([[0.2, 0.2], [0.6, 0.2], [0.9, 0.9]], 6, axis=0)
    fallback = ProbabilityMap(np.full((100, 100), 1e-4))
    maps = WindowedMaps(sources, np.repeat([0.149, 0.151, 0.1], 6), targets, fallback)
    np.testing.assert_allclose(maps.given(np.array([0.5, 0.5])).centre, [0.4, 0.2], atol=0.02)
    np.testing.assert_allclose(maps.given(np.array([0.5, 0.5]), 0.1).centre, [0.2, 0.2], atol=0.01)
    assert maps.given(np.array([0.1, 0.1])) is fallback
