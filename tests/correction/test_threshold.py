import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctxdask.correction.threshold import ThresholdModel, tuned
from ctxdask.evaluation.matching import match
from ctxdask.evaluation.measures import measure
from ctxdask.scenes import Annotations, Candidates, Detections, Images, Scenes
from ctxdask.tables import Ragged

from support.scenes import random_scenes


@given(st.integers(0, 10_000))
def test_thresholds_reach_the_best_pooled_f2(seed):
    rng = np.random.default_rng(seed)
    label, score, hit = rng.integers(0, 3, 30), rng.integers(-2, 3, 30), rng.random(30) < 0.3
    boxes, one_each = np.tile([0.0, 0, 5, 5], (30, 1)), np.ones(30, int)
    scenes = Scenes.of(
        "abc",
        Images.of(np.arange(30)),
        Ragged.from_counts(Annotations.of(label[hit], boxes[hit]), hit),
        Ragged.from_counts(Detections.of(boxes, Candidates.of(label, score)), one_each),
    )
    choices = (score >= np.array(cuts)[label] for cuts in itertools.product(range(-2, 4), repeat=3))
    best = max(5 * (kept & hit).sum() / max(4 * hit.sum() + kept.sum(), 1) for kept in choices)
    _, by_class = tuned(match(scenes).outcomes.rows, hit.sum(), 3, 2)
    labelling = ThresholdModel(scenes.classes, by_class).label(scenes)
    assert measure(match(scenes, keep=labelling.kept)).overall.f2 == pytest.approx(best)


def test_an_object_takes_its_best_passing_class_even_with_nothing_to_tune_on():
    scenes = random_scenes(0, images=20)
    kept = ThresholdModel.fit(scenes[:0]).label(scenes).kept
    assert kept.tolist() == (scenes.candidates.rows.score >= 0.5).tolist()
    kept = ThresholdModel(scenes.classes, np.zeros(3)).label(scenes).kept
    candidates = scenes.detections.rows.candidates
    best = np.maximum.reduceat(candidates.rows.score, candidates.offsets[:-1])
    assert candidates.rows.score[kept].tolist() == best.tolist()


@pytest.mark.parametrize("scales", [np.ones(40), np.geomspace(1, 0.01, 3)])
def test_classes_get_their_own_thresholds_only_where_that_helps_on_held_out_images(scales):
    rng = np.random.default_rng(0)
    label, chance = rng.integers(0, len(scales), 600), rng.random(600) ** 3
    hit, boxes = rng.random(600) < chance, np.tile([0.0, 0, 5, 5], (600, 1))
    scenes = Scenes.of(
        list(map(str, range(len(scales)))),
        Images.of(np.arange(600)),
        Ragged.from_counts(Annotations.of(label[hit], boxes[hit]), hit),
        Ragged.from_counts(Detections.of(boxes, Candidates.of(label, chance * scales[label])), [1] * 600),
    )
    assert len(set(ThresholdModel.fit(scenes).thresholds)) == len(set(scales))
