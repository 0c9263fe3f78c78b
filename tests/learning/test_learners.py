import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from ctxdask.learning.calibration import fit_lines, logit, sigmoid
from ctxdask.learning.network import train
from ctxdask.learning.trees import DEPTH, Binned, boost
from ctxdask.tables import concat


@pytest.fixture(scope="module")
def problem():
    """Features, their true probabilities (which no linear model can reach), and outcomes."""
    rng = np.random.default_rng(0)
    features = rng.normal(size=(12_000, 11)).astype(np.float32)
    truth = sigmoid(2 * np.abs(features[:, 0]) - 1.5 + features[:, 9] * (features[:, 2] > 0))
    return features, truth, (rng.random(len(truth)) < truth).astype(np.float32)


def test_networks_learn_and_their_kernel_equals_numpy(problem):
    features, truth, target = problem
    label, zeros = np.arange(len(target), dtype=np.int32) % 3, np.zeros((len(target), 1), np.float32)
    networks = concat([train(features, label, 3, zeros, target[:, None], zeros + 1, seed) for seed in (0, 1)])
    assert np.abs(sigmoid(networks.apply(features, label)[:, 0]) - truth).mean() < 0.07

    def ramp(values):
        return values * (1 + values / np.sqrt(values**2 + 3)) / 2

    wild = features[:300] * 3
    hidden = ramp(wild.clip(*networks.limits[0]) @ networks.first + networks.by_class[:, label[:300]])
    inner = ramp(hidden @ networks.second[:, :-1] + networks.second[:, -1:])
    expected = (inner @ networks.third[:, :-1] + networks.third[:, -1:]).mean(axis=0)
    np.testing.assert_allclose(networks.apply(wild, label[:300]), expected, atol=1e-3)


def test_trees_learn_and_their_kernel_equals_numpy(problem):
    features, truth, target = problem
    trees = boost(Binned.of(features), np.arange(9000), np.zeros_like(target), target, 80, 0)
    found = trees.apply(np.ascontiguousarray(features[9000:].T))
    assert np.abs(sigmoid(found) - truth[9000:]).mean() < 0.05
    leaf = (features[9000:, trees.feature] > trees.threshold) @ 2 ** np.arange(DEPTH)[::-1]
    np.testing.assert_allclose(found, trees.leaves[np.arange(80), leaf].sum(axis=1), atol=1e-4)


def test_a_class_gets_its_own_line_only_where_it_differs_and_never_a_falling_one():
    rng = np.random.default_rng(0)
    evidence, group = rng.normal(size=20_000), np.repeat([0, 1, 2, 3], [15_000, 3000, 10, 1990])
    correct = rng.random(20_000) < sigmoid(evidence * np.array([2, 1, 2, -1])[group] - (group == 1))
    line = fit_lines(evidence, group, correct, 5)
    for one in 0, 1:
        peer = LogisticRegression(C=1e6).fit(evidence[group == one, None], correct[group == one])
        assert line[one] == pytest.approx([peer.coef_.item(), peer.intercept_.item()], abs=0.05)
    assert line[2].tolist() == line[4].tolist()
    assert (line[:, 0] > 0).all()


def test_any_scores_keep_their_order():
    scores = np.array([-1e6, -3, -0.1, 0, 1e-12, 0.5, 1 - 1e-12, 1, 1.5, 100])
    assert (np.diff(sigmoid(logit(scores))) > 0).all()
