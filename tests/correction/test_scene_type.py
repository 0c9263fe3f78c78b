"""What the model makes of an image as a whole: its scene type, and its resolution."""

from dataclasses import replace

import numpy as np
import pytest

from ctxdask.context.counts import Counts
from ctxdask.correction import fit_learned
from ctxdask.correction.features.evidence import DetectorOutput
from ctxdask.learning.calibration import logit
from ctxdask.scenes import Annotations, Candidates, Detections, Images, Scenes
from ctxdask.tables import Ragged

CLASSES = DESK, CAR, PERSON = range(3)
BOXES = np.array([[0.0, 0, 40, 40], [50, 0, 58, 8], [50, 50, 90, 90]])


def rooms_and_streets(seed, hint=0.0, photograph=True, images=300):
    """Rooms have a desk, streets a car, and a person is likelier outside. Scores say little but by `hint`."""
    rng = np.random.default_rng(seed)
    indoor = rng.random(images) < 0.5
    present = np.column_stack([indoor, ~indoor, rng.random(images) < np.where(indoor, 0.3, 0.7)])
    score = (rng.random((images, 3)) + present * [hint, hint, 0.8]) / 2
    seen = np.repeat(0.1 + 0.8 * indoor, 3)
    data = {"scene_indoor": seen, "scene_outdoor": 1 - seen} if photograph else {}
    label = np.tile(CLASSES, images)
    found = Detections.of(BOXES[label], Candidates.of(label, score.ravel(), data=data))
    there = label[present.ravel()]
    return Scenes.of(
        ("desk", "car", "person"),
        Images.of(np.arange(images), 100, 100, scene_type=np.where(indoor, "indoor", "outdoor")),
        Ragged.from_counts(Annotations.of(there, BOXES[there]), present.sum(axis=1)),
        Ragged.from_counts(found, [3] * images),
    )


@pytest.fixture(scope="module")
def model():
    return fit_learned(rooms_and_streets(0), Counts(()), use_scene_type=True, steps=("rule", "score"))


def test_the_photograph_stands_in_for_a_type_that_is_not_given(model):
    test = rooms_and_streets(1)
    kept = model.label(test.without_scene_types()).kept.reshape(-1, 3)
    assert np.mean(kept[:, DESK] == (test.images.scene_type == "indoor")) > 0.95
    assert np.mean(kept[:, CAR] == (test.images.scene_type == "outdoor")) > 0.95


def test_detections_alone_tell_the_type():
    training, test = (rooms_and_streets(seed, hint=0.9, photograph=False) for seed in (0, 1))
    model = fit_learned(training, Counts(()), use_scene_type=True, steps=())
    inputs = model.inputs(found := DetectorOutput.of(test))
    indoor = model.scene.chances(found.images, found.objects, inputs.confidence, model.tables)[:, 0]
    assert np.mean((indoor > 0.5) == (test.images.scene_type == "indoor")) > 0.95


def test_no_type_right_or_wrong_costs_a_person(model):
    test = rooms_and_streets(1)
    scores = [
        model.label(replace(test, images=Images.of(test.images.name, 100, 100, scene_type=kind))).score
        for kind in ("", "indoor", "outdoor")
    ]
    assert np.ptp(scores, axis=0)[PERSON::3].max() == 0
    assert np.ptp(scores, axis=0)[CAR::3].mean() > 0.5


@pytest.mark.parametrize(
    ("hint", "side", "odds"), [(-0.5, 50, 1), (-0.5, 300, 3), (-0.5, 5000, 4), (0.5, 300, 1)]
)
def test_a_class_that_was_too_small_to_find_gains_in_sharper_pictures(hint, side, odds):
    model = fit_learned(rooms_and_streets(0, hint), Counts(()), steps=())

    def log_odds(side):
        found = model.label_image(BOXES * side / 100, np.arange(3), np.full(3, 0.3), (side, side), "indoor")
        return logit(found.score)

    np.testing.assert_allclose(np.exp(log_odds(side) - log_odds(100)), [1, odds, 1], rtol=0.05)
