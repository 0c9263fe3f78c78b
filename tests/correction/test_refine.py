"""The step `refine`, and what a fit does with few images."""

from dataclasses import replace

import numpy as np
import pytest

from ctxdask import masks
from ctxdask.context.counts import Counts
from ctxdask.correction import count_context, fit_learned
from ctxdask.evaluation.matching import match, match_labelling
from ctxdask.evaluation.measures import measure
from ctxdask.labelled import boxes_of
from ctxdask.learning.losses import LOGISTIC, huber
from ctxdask.learning.stacking import significance, stack
from ctxdask.scenes import MOVED, Annotations, Candidates, Detections, Images, Scenes
from ctxdask.tables import Ragged

from support.contextual import SIZE, contextual_scenes, shifted_scenes

NOTHING, STEPS = Counts(()), ("refine", "rule", "score")
TRAINING, TEST = shifted_scenes(0, 150), shifted_scenes(1, 100)


@pytest.fixture(scope="module")
def model():
    return fit_learned(TRAINING, NOTHING, steps=STEPS)


def coco_ap(model, scenes):
    return measure(match_labelling(scenes, model.label(scenes))).overall.coco_ap


def step_of(model, name):
    return next(one for one in model.check.steps if one.step == name)


def test_a_detectors_bias_is_undone_and_the_check_foresees_the_gain(model):
    error = model.refine(TEST)[::4] - TEST.annotations.rows.xyxy[::2]
    assert np.abs(error.mean(axis=0)).max() < 0.5  # It was 6 pixels.
    gain = coco_ap(model, TEST) - measure(match(TEST)).overall.coco_ap
    assert gain > 0.3
    assert model.check.coco_gain.value == pytest.approx(gain, abs=0.08)
    assert sum(one.coco_gain.value for one in model.check.steps) == pytest.approx(
        model.check.coco_gain.value, abs=0.01
    )
    assert f"Moving boxes: on, AP50 {100 * step_of(model, 'refine').gain.value:+.1f}" in model.summary()


def test_each_step_can_be_left_out(model):
    scores, boxes = (fit_learned(TRAINING, NOTHING, steps=steps) for steps in (STEPS[1:], STEPS[:1]))
    assert MOVED not in scores.label(TEST).data
    assert (scores.mode, boxes.mode) == ("scorer", "calibration")
    assert max(coco_ap(scores, TEST), coco_ap(boxes, TEST)) < coco_ap(model, TEST)


def test_one_image_moves_as_it_does_in_a_batch(model):
    whole = boxes_of(TEST, model.label(TEST))
    assert whole.tolist() == model.refine(TEST).tolist()
    rows = TEST.candidates.at(7)
    alone = model.label_image(TEST.detections.at(7).xyxy, rows.label, rows.score, (SIZE, SIZE))
    np.testing.assert_array_equal(alone.data[MOVED], model.label(TEST).data[MOVED][28:32])


def test_boxes_stay_boxes_and_go_no_further_out_of_the_frame(model):
    rng = np.random.default_rng(0)
    corners = np.sort(rng.choice([-30, 0, 1, 50, 120, SIZE - 1, SIZE, SIZE + 30], (300, 2, 2)), axis=1)
    old = corners.reshape(-1, 4).astype(float)
    eager = replace(model, refiner=replace(model.refiner, shares=50 * model.refiner.shares))
    new = eager.label_image(old, rng.integers(4, size=300), np.full(300, 0.9), (SIZE, SIZE)).data[MOVED]
    assert (new != old).any()
    assert (new[:, 2:] >= new[:, :2]).all()
    assert ((new >= np.minimum(old, 0)) & (new <= np.maximum(old, SIZE))).all()


def test_a_mask_and_its_box_stay(model):
    image = TEST[:1]
    shapes = masks.stack([masks.encode(np.tri(SIZE, dtype=bool) & (row == 0)) for row in range(4)])
    moved = model.label(replace(image, detections=image.detections.with_columns(masks=shapes))).data[MOVED]
    assert np.isnan(moved[:2, 0]).tolist() == [True, False]


def noisy_boxes(images, copies=1):
    """Boxes that are off by pure chance, in images that each come `copies` times."""
    rng = np.random.default_rng(0)
    truth = np.tile(rng.uniform(0, 50, (images, 2)), 2) + np.array([0, 0, 40, 40])
    # The boxes are drawn first, so that their size and place say nothing of the error.
    found, score = truth.repeat(copies, axis=0), rng.uniform(0.5, 1, images).repeat(copies)
    truth = (truth + rng.normal(0, 2, truth.shape)).repeat(copies, axis=0)
    count, group = images * copies, np.arange(images).repeat(copies).astype(str)
    return Scenes.of(
        ("cat",),
        Images.of(np.arange(count), 100, 100, group=group),
        Ragged.from_counts(Annotations.of(0, truth), [1] * count),
        Ragged.from_counts(Detections.of(found, Candidates.of(0, score)), [1] * count),
    )


@pytest.mark.parametrize(("images", "copies"), [(300, 1), (60, 15)])
def test_noise_is_not_learned_even_from_copies(images, copies):
    model = fit_learned(noisy_boxes(images, copies), NOTHING)
    assert model.refiner is model.scorer is None
    assert "Moving boxes: off" in model.summary()


def test_copies_do_not_make_enough_images():
    assert fit_learned(noisy_boxes(10, 15), NOTHING).check.gain is None


@pytest.mark.parametrize("images", [3, 12])
def test_with_too_few_images_the_rule_stands(images):
    context, test = count_context(contextual_scenes(2, 200)), contextual_scenes(1, 200)
    model = fit_learned(contextual_scenes(0, images), context, steps=STEPS)
    alone = fit_learned(test[:0], context)
    assert (model.mode, model.check.fell_back) == ("rule", True)
    assert coco_ap(model, test) > coco_ap(alone, test) - 0.005 > measure(match(test)).overall.coco_ap
    assert "apply the rule" in model.summary()
    assert "layout decides no class" in alone.summary()


def test_stacking_finds_each_learners_share():
    rng = np.random.default_rng(0)
    signal, noise, ones = *rng.normal(size=(2, 20_000)), np.ones(20_000)
    tried = np.stack([2 * signal, noise, -signal + noise], axis=1)
    assert stack(tried, 0 * ones, signal, ones, huber(10)) == pytest.approx([0.5, 0, 0], abs=0.01)
    chance = 1 / (1 + np.exp(-signal))
    assert stack(tried[:, :2], 0 * ones, chance, ones, LOGISTIC) == pytest.approx([0.5, 0], abs=0.01)


def test_copies_add_no_significance():
    correction, target = np.random.default_rng(0).normal(size=(2, 50))
    rows = np.arange(50)
    once, often = (
        significance(correction[at], 0 * at, target[at], at >= 0, huber(10), at)
        for at in (rows, rows.repeat(9))
    )
    slopes = correction * target
    assert once == pytest.approx(often) == pytest.approx(slopes.sum() / np.linalg.norm(slopes))
