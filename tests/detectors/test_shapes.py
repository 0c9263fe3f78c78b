from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from ctxdask.detectors.protocol import WindowDetector
from ctxdask.detectors.pyramid import Pyramid
from ctxdask.detectors.sliding import suppress
from ctxdask.errors import InputError
from ctxdask.learning.calibration import platt_scaling, sigmoid

from support.scenes import assert_same

both_kinds = pytest.mark.parametrize("name", ["screen", "car"])


@both_kinds
def test_a_window_scores_the_same_in_any_list(suite, drawn, name):
    detector, picture = suite.window_detectors[name], drawn.pictures[41]
    windows = detector.windows(192, 144)
    full = detector.score(picture, windows)
    assert isinstance(detector, WindowDetector)
    assert_same(detector.detections(windows, full), detector(picture))
    shared = Pyramid(picture)
    for count in (0, 1, 7, 8, 200, 20_000):
        chosen = np.random.default_rng(count).integers(len(windows), size=count)
        for source in (picture, shared):
            np.testing.assert_allclose(detector.score(source, windows[chosen]), full[chosen], rtol=1e-4)


@both_kinds
def test_margins_are_the_classifier_on_each_window_alone(suite, drawn, name):
    detector, pyramid = suite.window_detectors[name], Pyramid(drawn.pictures[41])
    # Training sees whole grey levels.
    for level in reversed(range(len(pyramid.sizes))):
        pyramid.level(level).round(out=pyramid.level(level))
    windows = detector.windows(192, 144)[::97]
    expected = []
    for crop in detector.crops(pyramid, windows).astype(np.float32):
        features = detector.features(crop, 0, crop.shape[1])
        if name == "car":
            expected.append(np.sum(features * detector.weights))
        else:
            expected.append(detector.votes[features[tuple(detector.voters.T)] >= detector.thresholds].sum())
    np.testing.assert_allclose(detector.margins(pyramid, windows) - detector.bias, expected, atol=1e-4)


@both_kinds
def test_windows_of_a_larger_picture_are_refused(suite, drawn, name):
    detector = suite.window_detectors[name]
    with pytest.raises(InputError, match="another size"):
        detector.score(drawn.pictures[0], detector.windows(640, 480))


def test_classes_share_their_features(suite, drawn, monkeypatch):
    kind, calls = type(suite.boosting[0]), []
    features = kind.features
    monkeypatch.setattr(kind, "features", lambda *arguments: calls.append(1) or features(*arguments))
    replace(suite, hog=())(drawn.pictures[0])
    assert len(suite.boosting) > 1
    assert 0 < len(calls) <= len(Pyramid(drawn.pictures[0]).sizes)


def test_suppression_drops_what_lies_mostly_inside_a_better_box():
    xyxy = np.array([[0, 0, 10, 10], [2, 2, 6, 6], [8, 0, 18, 10], [1, 0, 11, 10], [30, 30, 31, 31.0]])
    score = np.array([0.9, 0.5, 0.6, 0.8, 0.1])
    assert suppress(xyxy, score, 8).tolist() == [0, 2, 4]
    assert suppress(xyxy, score, 2).tolist() == [0, 2]


def test_platt_scaling_agrees_with_logistic_regression():
    rng = np.random.default_rng(0)
    margin = rng.normal(-5, 3, 20_000)
    correct = rng.random(len(margin)) < sigmoid(0.7 * margin + 2)
    peer = LogisticRegression(C=1e6).fit(margin[:, None], correct)
    np.testing.assert_allclose(
        platt_scaling(margin, correct), [peer.coef_[0, 0], peer.intercept_[0]], rtol=0.01
    )


def test_a_detector_that_was_never_right_keeps_its_order_and_claims_little():
    slope, intercept = platt_scaling(np.linspace(-1, 1, 200), np.zeros(200, bool))
    assert slope > 0
    assert sigmoid(np.array(slope + intercept)) < 0.02
