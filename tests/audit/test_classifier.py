import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctxdask.audit import classifier as network
from ctxdask.audit.classifier import ERROR_RATE, Classifier
from ctxdask.audit.evidence import MatchedDetections, table_evidence
from ctxdask.audit.neighbourhoods import NEIGHBOURS, NOTHING, ImageBoxes, Neighbourhoods, gather
from ctxdask.correction.tables import ContextTables, count_context

from support.desks import desks, relabelled
from support.scenes import random_scenes


def surroundings(scenes):
    return Neighbourhoods.of(ImageBoxes.of(scenes, ()))


def shaken(classes):
    classifier = Classifier.untrained(classes, 0)
    classifier.values[:] += np.random.default_rng(0).normal(0, 0.05, len(classifier.values))
    return classifier


def test_the_gradient_matches_finite_differences():
    around, classifier = surroundings(random_scenes(0, images=8, most=6)), shaken(3)
    frequency, label = np.array([0.5, 0.3, 0.2]), around.label
    weights, gradients = classifier.weights, Classifier.untrained(3, 0).weights
    batch = gather(around, around.own, np.full(len(label), NOTHING), 3, len(weights.hidden) - 1)
    network._backward(weights, batch, label, frequency, gradients)

    def loss():
        right = classifier.predict(around, around.own)[around.own, label].astype(float)
        return -np.log((1 - ERROR_RATE) * right + ERROR_RATE * frequency[label]).mean()

    for part, gradient in zip(weights, gradients, strict=True):
        step = 2e-3 * gradient / np.linalg.norm(gradient)
        part += step
        ahead = loss()
        part -= 2 * step
        behind = loss()
        part += step
        assert (ahead - behind) / 4e-3 == pytest.approx(np.linalg.norm(gradient), rel=0.02)


@given(st.integers(0, 1000))
def test_a_prediction_sees_neither_the_label_in_question_nor_a_hidden_class(seed):
    scenes, classifier = random_scenes(seed, images=3, most=NEIGHBOURS), shaken(3)
    label = scenes.annotations.rows.label
    for row in np.flatnonzero(label != 2)[:3]:
        asked, changed = np.array([row]), relabelled(scenes, row, 1 - label[row])
        np.testing.assert_array_equal(
            *(classifier.predict(surroundings(one), asked) for one in (scenes, changed))
        )
        without = surroundings(scenes.keep_annotations(label != 2))
        np.testing.assert_allclose(
            classifier.predict(surroundings(scenes), asked, np.array([2])),
            classifier.predict(without, np.array([(label[:row] != 2).sum()])),
            rtol=1e-4,
        )


@given(st.integers(0, 1000))
def test_neighbours_are_the_nearest_others_of_the_same_image(seed):
    around = surroundings(random_scenes(seed, images=2, most=25))
    low, high, log_height = around.shape[:, :2], around.shape[:, 2:4], around.shape[:, 5]
    for box, listed in enumerate(around.nearest):
        gap = np.maximum(low - high[box], low[box] - high).clip(0)
        distance = np.hypot(*gap.T) + 0.15 * np.hypot(*(low + high - low[box] - high[box]).T)
        distance += 0.02 * np.abs(log_height - log_height[box])
        others = (around.image == around.image[box]) & (around.own != box)
        np.testing.assert_allclose(
            distance[listed[listed >= 0]], np.sort(distance[others])[:NEIGHBOURS], atol=1e-6
        )


@given(st.integers(0, 1000))
def test_a_detection_speaks_only_for_the_annotation_that_it_overlaps_most(seed):
    scenes = random_scenes(seed, images=3, most=12)
    around, truth = surroundings(scenes), scenes.annotations
    expected = np.zeros((len(truth.rows), 3))
    boxes = scenes.detections.rows.xyxy[scenes.detections.rows.candidates.owner]
    candidates = scenes.candidates
    for xyxy, image, label, score in zip(
        boxes, candidates.owner, candidates.rows.label, candidates.rows.score, strict=True
    ):
        own = truth.at(image).xyxy
        shared = (np.minimum(own[:, 2:], xyxy[2:]) - np.maximum(own[:, :2], xyxy[:2])).clip(0).prod(axis=1)
        iou = shared / ((own[:, 2:] - own[:, :2]).prod(axis=1) + (xyxy[2:] - xyxy[:2]).prod() - shared)
        if iou.max(initial=0) >= 0.3:
            row = truth.offsets[image] + iou.argmax()
            expected[row, label] = max(expected[row, label], score)
    best = MatchedDetections.of(scenes, around, margins=False).best_scores(around.own, 3)
    np.testing.assert_allclose(best[:, :, 0], expected, atol=1e-6)


def test_a_models_tables_point_to_the_true_class():
    around = surroundings(desks(20, seed=1))
    evidence = table_evidence(ContextTables.fit(count_context(desks(200))), around, around.own)
    np.testing.assert_array_equal(evidence.sum(axis=2).argmax(axis=1), around.label)
