"""The steps group, propose and infer."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_t

from ctxdask.context.counts import Counts
from ctxdask.correction import fit_learned
from ctxdask.correction.explain import explain
from ctxdask.correction.group import find_leaders
from ctxdask.correction.infer import infer
from ctxdask.correction.joint_fitting import hidden_problem
from ctxdask.correction.layout.counts import OWN, count_layout, unpack
from ctxdask.correction.layout.measures import measure_layout
from ctxdask.correction.layout.terms import DEGREES_OF_FREEDOM, LayoutTerms, log_density
from ctxdask.correction.shapes import Objects
from ctxdask.evaluation.matching import match, match_labelling
from ctxdask.evaluation.measures import measure
from ctxdask.formats.datasets import read_dataset
from ctxdask.formats.detections import read_scenes
from ctxdask.geometry import pairwise_iou
from ctxdask.labelled import flatten
from ctxdask.scenes import Annotations, Candidates, Detections, Images, Scenes
from ctxdask.tables import Ragged

from support.lockers import locker_scenes
from support.scenes import assert_same, random_scenes

NOTHING = Counts(())
TEST = locker_scenes(1, 60)


@pytest.fixture(scope="module")
def model():
    return fit_learned(locker_scenes(0, 120, detected=False), NOTHING)


def counted(scenes):
    return count_layout(Objects.of_annotations(scenes), scenes.classes)


def gain(model, scenes):
    return (
        measure(match_labelling(scenes, model.label(scenes))).overall.ap - measure(match(scenes)).overall.ap
    )


def wall(label, columns=range(8), score=0.8):
    """Three rows of doors, with the detector's `label` for each."""
    corners = np.array([(10 + 21 * column, 15 + 36 * row) for row in range(3) for column in columns], float)
    found = Detections.of(
        np.hstack([corners, corners + np.array([19, 34])]), Candidates.of(label, np.full(len(corners), score))
    )
    return Scenes.of(TEST.classes, TEST.images[:1], None, Ragged.from_counts(found, [len(found)]))


def best_classes(model, image):
    scenes, labelling, _ = flatten(image, model.label(image))
    return scenes.candidates.rows.label[labelling.kept].tolist()


@given(st.integers(0, 10_000))
def test_groups_are_those_of_a_plain_greedy_pass(seed):
    rng = np.random.default_rng(seed)
    corner, label, score = rng.uniform(0, 4, (12, 2)), rng.integers(3, size=12), rng.random(12)
    boxes, joinable = np.hstack([corner, corner + 10]), np.array([[1, 1, 0], [1, 1, 1], [0, 1, 1]], bool)
    close, expected = (pairwise_iou(boxes, boxes) > 0.6) & joinable[label][:, label], np.full(12, -1)
    for one in np.argsort(-score):
        if expected[one] < 0:
            expected[(expected < 0) & close[one]] = one
    assert find_leaders(np.array([0, 12]), boxes, label, score, joinable, 0.6).tolist() == expected.tolist()


@given(st.integers(0, 10_000), st.integers(0, 8))
def test_counts_merge_exactly_and_hold_the_moments(seed, cut):
    scenes = random_scenes(seed, images=8, classes=3)
    whole, objects = counted(scenes), Objects.of_annotations(scenes)
    assert_same(counted(scenes[:cut]) + counted(scenes[cut:]), whole)
    own = measure_layout(objects.offsets, objects.shape, np.ones(len(objects.label), bool)).own[
        objects.label == 1
    ]
    count, total, products = (one[1] for one in unpack(whole.by_class[OWN], 8))
    assert count == len(own)
    np.testing.assert_allclose(total, own.sum(axis=0), atol=0.01)
    np.testing.assert_allclose(products, own.T @ own, atol=0.1)


def test_a_density_is_students(model):
    densities = model.reclassifier.joint.terms.pairs
    whiten, mean = densities[3, :-1, :-1], densities[3, -1, :-1]
    reference = multivariate_t(mean, np.linalg.inv(whiten.T @ whiten), DEGREES_OF_FREEDOM)
    points = np.random.default_rng(0).normal(mean, 0.3, (5, 4))
    ours = np.array([log_density(densities, 3, point) for point in points])
    np.testing.assert_allclose(
        ours - ours[0], reference.logpdf(points) - reference.logpdf(points[0]), atol=1e-6
    )


def test_how_many_of_a_class_an_image_holds_is_learned():
    rng = np.random.default_rng(0)
    held = np.column_stack([rng.random(300) < 0.7, np.full(300, 2), np.full(300, 4), rng.poisson(2, 300)])
    label = np.concatenate([np.repeat(np.arange(4), row) for row in held])
    corner = rng.uniform(0, 90, (len(label), 2))
    objects = Ragged.from_counts(Annotations.of(label, np.hstack([corner, corner + 10])), held.sum(axis=1))
    terms = LayoutTerms.fit(counted(Scenes.of("abcd", Images.of(np.arange(300), 100, 100), objects)))
    n = np.arange(9)[:, None]
    poisson = n * np.log(held.mean(axis=0)) - np.cumsum(np.log(np.maximum(n, 1)), axis=0)
    law = np.exp(poisson + n * terms.presence + n * (n - 1) / 2 * terms.repeat)
    law /= law.sum(axis=0)
    assert law[:2, 0] == pytest.approx(np.bincount(held[:, 0]) / 300, abs=0.04)
    assert min(law[2, 1], law[4, 2]) > 0.75
    assert (terms.presence[3], terms.repeat[3]) == (0, 0)


@pytest.mark.parametrize("image", range(4))
def test_the_labelling_and_the_marginals_are_those_of_brute_force(model, image):
    joint, objects = model.reclassifier.joint, Objects.of_annotations(TEST[image : image + 1])
    for count in (2, 4):
        problem = hidden_problem(joint.terms, joint.weights, objects.shape[:count])
        options = [[None, *range(*span)] for span in itertools.pairwise(problem.offsets)]
        every = np.array(
            [np.isin(range(len(problem.unary)), one) for one in itertools.product(*options)], float
        )
        score = every @ problem.unary + ((every @ problem.pairwise) * every).sum(axis=1) / 2
        inference = infer(problem, 2.0)
        assert inference.solution.score == pytest.approx(score.max())
        if count == 2:  # Belief propagation is exact without loops.
            weight = np.exp(score / 2)
            np.testing.assert_allclose(inference.marginal, weight @ every / weight.sum(), atol=1e-6)


def test_annotations_alone_correct_misread_numbers(model):
    assert model.check is None
    assert gain(model, TEST) > 0.2
    assert model.label(TEST).optimal.all()


def test_detections_to_learn_from_do_no_worse(model):
    assert gain(fit_learned(locker_scenes(0, 120), NOTHING), TEST) > gain(model, TEST) - 0.01


def test_the_layout_decides_nothing_from_a_familys_scores():
    scenes = locker_scenes(0, 120)
    found = scenes.detections.rows
    found = found.candidates.with_columns(family=np.zeros_like(found.candidates.rows.family))
    shared = replace(scenes, detections=scenes.detections.with_columns(candidates=found))
    reclassifiers = (fit_learned(one, NOTHING, steps=["reclassify"]).reclassifier for one in (scenes, shared))
    assert [bool(one and one.joint) for one in reclassifiers] == [True, False]


@pytest.mark.parametrize("shift", [-1, 1])
def test_a_row_numbered_one_off_is_corrected(model, shift):
    label = np.arange(24)
    label[8:16] += shift
    assert best_classes(model, wall(label)) == list(range(24))


def test_a_gap_in_a_row_is_not_closed(model):
    columns = [0, 1, 2, 4, 5, 6, 7]
    true = [8 * row + column for row in range(3) for column in columns]
    assert best_classes(model, wall(true, columns)) == true
    assert best_classes(model, wall([*range(7), *true[7:]], columns)) == true


@pytest.mark.parametrize("first", [0, 1, 2, 3])
def test_the_detector_decides_what_the_layout_leaves_open(model, first):
    true = [8 * row + first + column for row in range(3) for column in range(5)]
    assert best_classes(model, wall(true, range(1, 6))) == true


def test_an_explanation_names_the_neighbours(model):
    label = np.arange(24)
    label[3] = 4
    found = explain(model, wall(label))
    [changed] = [one for one in found if one.instead_of]
    assert changed.text.startswith("4, not 5: it lies between 3 and 5")
    assert sorted(changed.causes[0].names) == ["3", "5"]
    assert sorted(changed.causes[0].boxes) == sorted(map(tuple, wall(label).detections.rows.xyxy[[2, 4]]))
    assert found[changed.candidate - 1].text.startswith("5 dropped for 4")
    for one in found:
        parts = one.detector_log_odds + one.shape_effect + one.other_effects
        assert parts + sum(other.effect for other in one.neighbours) == pytest.approx(one.log_odds)


def test_an_explanation_says_what_the_layout_has_against_a_stray_box(model):
    image = wall(np.arange(24))
    found = image.detections.rows[np.append(np.arange(24), 0)]
    found.xyxy[24] = 0, 0, 3, 3
    image = replace(image, detections=Ragged.from_counts(found, [25]))
    explained = explain(model, image.with_scores(np.append(np.full(24, 0.9), 0.5)))
    [stray] = [one for one in explained if one.detector_score == 0.5]
    assert stray.text.startswith("1 dropped: the layout has no place for it, as another box is 1, -")
    assert stray.causes[0].boxes == (tuple(found.xyxy[0]),)
    without = explain(
        model, image.with_scores(np.append(np.full(24, 0.9), 0.5)).keep_candidates(np.arange(25) > 0)
    )
    assert next(one.score for one in without if one.detector_score == 0.5) > stray.score


def test_an_image_gets_the_same_alone_as_in_a_batch(model):
    scenes, whole, _ = flatten(TEST, model.label(TEST))
    for image in (0, 17):
        _, alone, _ = flatten(TEST[image : image + 1], model.label(TEST[image : image + 1]))
        assert alone.score.tolist() == whole.score[scenes.candidates.owner == image].tolist()


def test_classes_that_do_not_follow_from_the_layout_are_left_alone():
    scenes = random_scenes(0, images=200, classes=5)
    assert (
        fit_learned(Scenes.of(scenes.classes, scenes.images, scenes.annotations), NOTHING).reclassifier
        is None
    )
    assert fit_learned(locker_scenes(0, 3, detected=False), NOTHING).reclassifier is None


def test_a_class_that_the_detector_lacks_is_proposed_from_its_confusions():
    rng = np.random.default_rng(0)

    def streets(images):
        corner, van = rng.uniform(0, 80, (3 * images, 2)), rng.random(3 * images) < 0.25
        boxes = np.hstack([corner, corner + rng.uniform(10, 20, (3 * images, 2))])
        found = Detections.of(boxes, Candidates.of(0, rng.uniform(0.5, 1, len(boxes))))
        listed = (Ragged.from_counts(one, [3] * images) for one in (Annotations.of(van, boxes), found))
        return Scenes.of(("car", "van", "bus"), Images.of(np.arange(images), 100, 100), *listed)

    model, test = fit_learned(streets(150), NOTHING), streets(100)
    assert model.reclassifier.joint is None
    assert model.reclassifier.rates[0] == pytest.approx([0, 0.27, 0], abs=0.07)
    assert set(model.label(test).proposals.label) == {1}
    assert gain(model, test) > 0.08


def test_odd_and_crowded_images_get_finite_scores(model):
    rng = np.random.default_rng(0)
    corner = rng.uniform(0, 180, (1500, 2))
    crowded = np.hstack([corner, corner + 4])
    odd = np.array([[5, 5, 5, 5], [5, 5, 5, 5], [-1e30, -1e30, 1e30, 1e30], [0, 0, 1, 1]])
    for boxes, score in (
        (crowded, rng.random(1500) ** 40),
        (odd, [0, 1, 0, 1]),
        (odd[:1], [0]),
        (odd[:0], []),
    ):
        found = model.label_image(
            boxes, rng.integers(24, size=len(boxes)), np.array(score, float), (192, 144)
        )
        scores = np.concatenate([found.score, found.proposals.score])
        assert ((scores >= 0) & (scores <= 1)).all()


def test_real_teeth_are_numbered_from_annotations_alone(real_data):
    root = real_data("teeth")
    test = read_scenes(root / "test.json", root / "test-yolov8s.json")
    model = fit_learned(read_dataset(root / "train.json").with_classes(test.classes), NOTHING)
    cut = test.keep_candidates(test.candidates.rows.score >= 0.25)
    assert measure(match_labelling(cut, model.label(cut))).overall.ap >= 0.95
    rng, label = np.random.default_rng(0), cut.candidates.rows.label
    confused = np.where(rng.random(len(label)) < 0.1, rng.integers(32, size=len(label)), label).astype(
        np.int32
    )
    candidates = cut.detections.rows.candidates.with_columns(label=confused)
    assert gain(model, replace(cut, detections=cut.detections.with_columns(candidates=candidates))) > 0.1
