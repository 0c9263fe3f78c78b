"""The step `fuse`, against plain Python and on detectors whose faults are known."""

from dataclasses import replace
from functools import partial
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctxdask.context.counts import Counts
from ctxdask.correction import fit_learned
from ctxdask.correction.fusion import fitting
from ctxdask.correction.fusion.model import Fusion
from ctxdask.correction.fusion.objects import SAME_OBJECT, Pool
from ctxdask.correction.fusion.order import Outputs, check_mirrors, short_names
from ctxdask.correction.fusion.vote import Vote
from ctxdask.errors import InputError
from ctxdask.evaluation.matching import match, match_labelling
from ctxdask.evaluation.measures import measure
from ctxdask.geometry import pairwise_iou
from ctxdask.scenes import Scenes

from support.several import CLASSES, NAMES, annotated, detected, outputs

correct = partial(fit_learned, context=Counts(CLASSES))


def coco_ap(scenes):
    return measure(match(scenes)).overall.coco_ap


def by_rule(scenes, names=NAMES):
    return Fusion.rule(Pool.of(scenes), names, len(CLASSES)).fuse(scenes)


@pytest.fixture(scope="module")
def fitted():
    return fitting.fit_fusion(Scenes.pool(outputs(0, 200)), NAMES, correct)


@pytest.fixture(scope="module")
def unseen():
    return outputs(1, 400)


@given(st.integers(0, 10**6), st.integers(0, 18))
def test_the_rule_is_its_formula(seed, count):
    rng = np.random.default_rng(seed)
    corner = rng.uniform(0, 12, (count, 2))
    xyxy, score = np.hstack([corner, corner + rng.uniform(20, 30, (count, 2))]), rng.uniform(0.01, 1, count)
    label, detector = rng.integers(2, size=count, dtype=np.int32), rng.integers(3, size=count, dtype=np.int16)
    pool = Pool(np.array([0, count]), xyxy, label, score, detector, np.array([[50.0, 50]]), np.array([True]))
    fused, iou = Fusion.rule(pool, NAMES, 2).apply(pool), pairwise_iou(xyxy, xyxy)

    left, expected = sorted(range(count), key=lambda row: -score[row]), {}
    while left:
        near = [row for row in left if label[row] == label[left[0]] and iou[left[0], row] > SAME_OBJECT]
        expected[left[0]] = [next((row for row in near if detector[row] == own), -1) for own in range(3)]
        left = [row for row in left if row not in expected[left[0]]]
    assert dict(zip(fused.leader.tolist(), fused.members.tolist(), strict=True)) == expected
    for members, box, own in zip(fused.members, fused.xyxy, fused.score, strict=True):
        rows = members[members >= 0]
        assert box == pytest.approx(np.average(xyxy[rows], axis=0, weights=score[rows] ** 1.5))
        assert own == pytest.approx(score[rows].sum() / 3)


def test_the_rule_beats_each_detector_whatever_the_scale_of_its_margins(unseen):
    fused = by_rule(Scenes.pool(unseen))
    assert coco_ap(fused) > max(map(coco_ap, unseen)) + 0.02
    scaled = unseen[1].with_scores(np.sinh(3 * np.arcsinh(unseen[1].candidates.rows.score) + 1))
    again = by_rule(Scenes.pool([unseen[0], scaled, unseen[2]]))
    assert again.candidates.rows.score == pytest.approx(fused.candidates.rows.score, abs=1e-3)


def test_a_detector_does_not_vote_against_a_class_that_it_does_not_know(unseen):
    three, two = by_rule(Scenes.pool(unseen)), by_rule(Scenes.pool(unseen[::2]), NAMES[::2])
    scores = [one.candidates.rows.score[one.candidates.rows.label > 0] for one in (three, two)]
    assert np.array_equal(*scores)


def test_learning_beats_the_rule_and_removes_a_bias(fitted, unseen):
    fusion, model = fitted
    fused = fusion.fuse(Scenes.pool(unseen))
    assert coco_ap(fused) > coco_ap(by_rule(Scenes.pool(unseen))) + 0.08
    assert fusion.check.fused == pytest.approx(
        measure(match_labelling(fused, model.label(fused))).overall.coco_ap, abs=0.04
    )
    assert (fusion.best, fusion.alone, fusion.margins.tolist()) == (0, False, [False, True, False])
    # The others may have nothing for an image.
    pooled = Scenes.pool(unseen)
    last = pooled.keep_candidates(pooled.detections.rows.detector == 2)
    assert coco_ap(fusion.fuse(last)) > coco_ap(last) + 0.1


@pytest.mark.parametrize("images", [1, 3, 10, 30])
def test_a_few_images_do_no_worse_than_none(images, unseen):
    pooled, gains = Scenes.pool(unseen), []
    for seed in range(2, 6):
        few = Scenes.pool(outputs(seed, images))
        fusion, _ = fitting.fit_fusion(few, NAMES, correct)
        gains.append(coco_ap(fusion.fuse(pooled)) - coco_ap(by_rule(pooled)))
    assert np.mean(gains) > 0
    assert min(gains) > -0.02


def test_a_useless_detector_does_no_harm():
    def pair(seed):
        scenes = annotated(seed, 150)
        return [
            detected(scenes, 7, noise=12, strays=8, scale=np.sqrt),
            detected(scenes, 8, noise=1, recall=1, strays=0),
        ]

    fusion, model = fitting.fit_fusion(Scenes.pool(pair(0)), NAMES[:2], correct)
    fused, good = fusion.fuse(Scenes.pool(pair(1))), pair(1)[1]
    alone = match_labelling(good, correct(pair(0)[1]).label(good))
    assert fusion.best == 1
    assert (
        measure(match_labelling(fused, model.label(fused))).overall.coco_ap
        > measure(alone).overall.coco_ap - 0.005
    )


def test_a_fusion_that_does_worse_is_not_used(monkeypatch, unseen):
    def harmful(scenes, rule):
        return replace(rule, vote=Vote(np.zeros((3, 6, 4)), np.ones((3, 6, 4)), np.zeros((3, 3))))

    monkeypatch.setattr(fitting, "_fit", harmful)
    fusion, _ = fitting.fit_fusion(Scenes.pool(outputs(0, 60)), NAMES, correct)
    assert "Only steady will be used" in fusion.summary()
    assert np.array_equal(
        fusion.fuse(Scenes.pool(unseen)).detections.rows.xyxy, unseen[0].detections.rows.xyxy
    )


def test_a_lead_that_chance_explains_does_not_switch_fusion_off(monkeypatch):
    scenes = Scenes.pool(outputs(0, 25))
    check = fitting.fit_fusion(scenes, NAMES, correct)[0].check
    plain, lift = fitting._gain, iter([check.fused - check.best_corrected + 0.005, 0])
    monkeypatch.setattr(fitting, "_gain", lambda model: plain(model) + next(lift))
    fusion, _ = fitting.fit_fusion(scenes, NAMES, correct)
    assert fusion.check.best_corrected > fusion.check.fused
    assert not fusion.alone


def test_a_flip_of_one_detector_is_fused():
    def pair(seed):
        return [detected(annotated(seed, 120), [seed, view]) for view in range(2)]

    fusion, _ = fitting.fit_fusion(Scenes.pool(pair(0)), ("plain", "flipped"), correct)
    assert coco_ap(fusion.fuse(Scenes.pool(pair(1)))) > coco_ap(pair(1)[0]) + 0.1
    swapped = Pool.of(Scenes.pool(pair(1)[::-1]))
    fusion.outputs.check(Outputs.of(swapped, ("a", "b"), len(CLASSES)))
    with pytest.raises(InputError, match="give them as plain, flipped"):
        fusion.outputs.check(Outputs.of(swapped, ("flipped", "plain"), len(CLASSES)))


def test_boxes_that_were_not_flipped_back_are_refused(unseen):
    pool = Pool.of(Scenes.pool([unseen[0], detected(unseen[0], 9)]))
    check_mirrors(pool, ("plain", "flipped"), len(CLASSES))
    mirrored = np.where(
        pool.detector[:, None], [400, 0, 400, 0] + pool.xyxy[:, [2, 1, 0, 3]] * [-1, 1, -1, 1], pool.xyxy
    )
    with pytest.raises(InputError, match="the boxes of flipped agree"):
        check_mirrors(pool._replace(xyxy=mirrored), ("plain", "flipped"), len(CLASSES))


def test_an_image_gives_the_same_objects_in_any_batch(fitted, unseen):
    pooled = Scenes.pool(unseen)[:12]
    whole, parts = (
        fitted[0].fuse(pooled),
        Scenes.join([fitted[0].fuse(pooled[at : at + 1]) for at in range(12)]),
    )
    assert np.array_equal(whole.detections.rows.xyxy, parts.detections.rows.xyxy)
    assert np.array_equal(whole.candidates.rows.score, parts.candidates.rows.score)


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_another_order_is_found_from_the_scores_and_classes(fitted, unseen, order):
    given = Outputs.of(Pool.of(Scenes.pool([unseen[at][:30] for at in order])), [f"x{at}" for at in order], 3)
    if order == (0, 1, 2):
        fitted[0].outputs.check(given)
    else:
        with pytest.raises(InputError, match="give them as x0, x1, x2"):
            fitted[0].outputs.check(given)


def test_names_are_what_tells_paths_apart():
    assert short_names(["/d/val-yolo_v8.json", "/d/val-detr.json"]) == ("yolo-v8", "detr")
    assert short_names(["/runs/a/predictions.json", "/runs/a/flip/predictions.json"]) == (
        "detector 1",
        "flip",
    )
