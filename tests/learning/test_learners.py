import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from ctxdask.learning.calibration import fit_lines, logit, platt_scaling, sigmoid
from ctxdask.learning.logistic import fit_logistic, softmax
from ctxdask.learning.losses import huber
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


def test_huber_trees_ignore_outliers_and_rows_without_weight(problem):
    features, rng = problem[0], np.random.default_rng(1)
    truth = 0.1 * np.abs(features[:, 0]) - 0.05 * (features[:, 3] > 0)
    target = truth + rng.normal(0, 0.02, len(truth)) + 5 * (rng.random(len(truth)) < 0.1)
    weight = 2.0 * (np.arange(len(truth)) % 2)
    target[weight == 0] = -1
    trees = boost(Binned.of(features), np.arange(9000), 0 * target, target, 80, 0, huber(0.05), weight)
    assert np.abs(trees.apply(np.ascontiguousarray(features[9000:].T)) - truth[9000:]).mean() < 0.012


def test_fitting_recovers_the_weights_that_drew_the_labels():
    rng = np.random.default_rng(0)
    features, truth = rng.normal(size=(5000, 4, 3)).astype(np.float32), np.array([2, -1, 0.0])
    label = (softmax(features, truth).cumsum(axis=1) < rng.random((5000, 1))).sum(axis=1)
    np.testing.assert_allclose(fit_logistic(features, label, np.ones((1, 3)), 2)[0][0], truth, atol=0.12)
    label[::10] = rng.integers(4, size=500)
    noisy = fit_logistic(features, label, np.ones((1, 3)), 2, label_noise=0.1 / 4 / 0.9)[0][0]
    np.testing.assert_allclose(noisy, truth, atol=0.12)


def test_platt_scaling_equals_scikit_learns_regression():
    rng = np.random.default_rng(0)
    margin = rng.normal(3, 5, 200)
    correct = rng.random(200) < sigmoid(0.4 * margin - 2)
    standard = (margin[:, None] - margin.mean()) / margin.std()
    slope, intercept = platt_scaling(margin, correct, (0, 0), (1, 0), -np.inf)
    expected = LogisticRegression(tol=1e-8).fit(standard, correct).decision_function(standard)
    np.testing.assert_allclose(slope * margin + intercept, expected, atol=1e-3)
