import itertools
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from ctxdask import masks
from ctxdask.context.counts import Counts
from ctxdask.correction import count_context, fit_learned
from ctxdask.correction.explain import explain
from ctxdask.correction.threshold import ThresholdModel
from ctxdask.evaluation.matching import has_bit, match
from ctxdask.evaluation.measures import measure
from ctxdask.formats.datasets import read_dataset
from ctxdask.formats.detections import read_scenes
from ctxdask.learning.calibration import logit
from ctxdask.scenes import Annotations, Candidates, Detections, Images, Scenes
from ctxdask.tables import Ragged

from support.contextual import SIZE, contextual_scenes
from support.scenes import assert_same, random_scenes

NOTHING, SCORING = Counts(()), ("rule", "score")
TRAINING, TEST = contextual_scenes(0, 200), contextual_scenes(1, 200)


@pytest.fixture(scope="module")
def model():
    return fit_learned(TRAINING, NOTHING, steps=SCORING)


def scored(model, scenes):
    labelling = model.label(scenes)
    return measure(match(scenes, labelling.score, labelling.kept, rank_all=True)).overall


def with_scores(scenes, score):
    candidates = scenes.detections.rows.candidates.with_columns(score=score)
    return replace(scenes, detections=scenes.detections.with_columns(candidates=candidates))


def without_detections(scenes):
    return Scenes.of(scenes.classes, scenes.images, scenes.annotations)


def test_the_later_steps_take_only_the_images_within_a_bound_on_rows(monkeypatch):
    monkeypatch.setattr("ctxdask.correction.fitting.MOST_ROWS", len(TRAINING.candidates.rows) // 2)
    fitted = fit_learned(TRAINING, NOTHING, steps=("reclassify", "rule"))
    assert 50 < fitted.check.images < 120
    assert fitted.tables.images == len(TRAINING)


def test_context_beats_the_tuned_threshold_and_the_check_foresees_it(model):
    ours, theirs = scored(model, TEST), scored(ThresholdModel.fit(TRAINING), TEST)
    assert ours.ap > 0.98 > 0.85 > theirs.ap
    assert ours.f2 > theirs.f2 + 0.03
    assert not model.check.fell_back
    assert model.check.gain.value == pytest.approx(ours.ap - theirs.ap, abs=0.06)
    assert f"{100 * model.check.gain.value:+.1f}" in str(model.check)


def test_rivals_for_one_box_never_both_stay(model):
    kept = replace(model, operating_point=1e-9).label(TEST).kept.reshape(-1, 4)
    assert (kept[:, 1] != kept[:, 2]).all()
    assert np.mean(kept[:, 1] == (np.arange(200) % 2 == 0)) > 0.95


def test_classes_that_share_boxes_in_the_annotations_are_no_rivals():
    boxes, label = np.tile([10.0, 10, 50, 50], (60, 1)), np.arange(60) % 2
    scenes = Scenes.of(
        ("bed", "cover"),
        Images.of(np.arange(30), 100, 100),
        Ragged.from_counts(Annotations.of(label, boxes), [2] * 30),
        Ragged.from_counts(Detections.of(boxes, Candidates.of(label, np.full(60, 0.9))), [2] * 30),
    )
    assert fit_learned(without_detections(scenes), NOTHING).label(scenes).kept.all()
    assert fit_learned(scenes[:0], NOTHING).label(scenes).kept.sum() == 30


def test_the_labelling_is_the_best_of_its_problem(model):
    scenes = random_scenes(0, images=40, classes=4, most=4)
    huddled = scenes.detections.rows.xyxy / 20 + [0, 0, 10, 10]
    scenes = replace(scenes, detections=scenes.detections.with_columns(xyxy=huddled))
    eager = replace(model, operating_point=1e-4)
    problems, kept = eager.problems(scenes), eager.label(scenes).kept
    links = problems.pairwise
    assert len(links)

    def objective(rows):
        linked = np.isin(links.first, rows) & np.isin(links.second, rows)
        return problems.unary.rows[rows].sum() + links.term[linked].sum()

    for first, last in itertools.pairwise(problems.unary.offsets):
        subsets = (
            list(rows) for size in range(5) for rows in itertools.combinations(range(first, last), size)
        )
        best = max(objective(rows) for rows in subsets if len(set(problems.owner[rows])) == len(rows))
        assert objective(first + np.flatnonzero(kept[first:last])) == pytest.approx(best)


def test_order_and_shards_change_nothing(model):
    assert_same(
        fit_learned(TRAINING[np.random.default_rng(0).permutation(200)], NOTHING, steps=SCORING), model
    )
    whole = model.label(TEST)
    for image in range(0, 200, 17):
        rows, span = TEST.candidates.at(image), slice(4 * image, 4 * image + 4)
        for alone in (
            model.label(TEST[image : image + 1]),
            model.label_image(TEST.detections.at(image).xyxy, rows.label, rows.score, (SIZE, SIZE)),
        ):
            assert alone.score.tolist() == whole.score[span].tolist()
            assert alone.kept.tolist() == whole.kept[span].tolist()


def test_labelling_never_looks_at_the_annotations(model):
    bare = Scenes.of(TEST.classes, TEST.images, None, TEST.detections)
    assert_same(model.label(bare), model.label(TEST))


def test_raw_margins_are_calibrated():
    training, test = (with_scores(one, 40 * one.candidates.rows.score - 25) for one in (TRAINING, TEST))
    model = fit_learned(training, NOTHING)
    assert scored(model, test).ap > 0.98
    assert model.label(test).score.mean() == pytest.approx(0.5, abs=0.03)


def lone_objects(seed, telling=None, images=400):
    """One box an image. Half are right, which the score hints at and only the `telling` measure settles."""
    rng = np.random.default_rng(seed)
    right, boxes = rng.random(images) < 0.5, np.tile([0.0, 0, 10, 10], (images, 1))
    triangles = [masks.encode(np.tri(10, k=9 if one else 1, dtype=bool)) for one in right]
    found = Detections.of(
        boxes,
        Candidates.of(0, (rng.random(images) + 0.3 * right) / 1.3),
        horizontality=0.1 + 0.8 * right if telling == "horizontality" else np.nan,
        masks=masks.stack(triangles) if telling == "mask" else None,
    )
    return Scenes.of(
        ("floor",),
        Images.of(
            np.arange(images), 20, 20, scene_type=np.where(right, "in", "out") if telling == "scene" else ""
        ),
        Ragged.from_counts(Annotations.of(0, boxes[right]), right),
        Ragged.from_counts(found, [1] * images),
    )


@pytest.mark.parametrize("telling", ["horizontality", "mask", "scene"])
def test_optional_measures_are_used_and_can_be_done_without(telling):
    model = fit_learned(lone_objects(0, telling), NOTHING, use_scene_type=True)
    assert scored(model, lone_objects(1, telling)).ap > 0.99
    assert scored(model, lone_objects(1)).ap > 0.65


def test_the_scene_type_is_not_used_unless_it_is_assumed_known():
    model = fit_learned(lone_objects(0, "scene"), NOTHING)
    assert_same(model.label(lone_objects(1, "scene")), model.label(lone_objects(1)))


@pytest.mark.parametrize(("seed", "images"), [(0, 1), (0, 15), (0, 400), (1, 400), (2, 100)])
def test_with_nothing_to_gain_the_detectors_ranking_stands(seed, images):
    model, test = fit_learned(lone_objects(seed, images=images), NOTHING), lone_objects(9)
    assert model.check.fell_back
    assert "only calibrate" in str(model.check)
    assert np.argsort(model.label(test).score).tolist() == np.argsort(test.candidates.rows.score).tolist()


def test_a_larger_beta_keeps_more():
    scenes = lone_objects(0)
    strict, eager = (fit_learned(scenes, NOTHING, beta=beta).label(scenes).kept.sum() for beta in (0.5, 2))
    assert strict < eager


def test_annotations_alone_help_a_little_and_are_joined_by_name():
    context = count_context(TRAINING.with_classes(("other", *TRAINING.classes[::-1])))
    model = fit_learned(TRAINING[:0], context)
    assert model.check is None
    assert_same(model, fit_learned(without_detections(TRAINING), NOTHING, steps=SCORING))
    assert scored(model, TEST).ap > measure(match(TEST)).overall.ap + 0.03


def test_odd_input_gets_finite_scores(model):
    boxes = np.array(
        [[5, 5, 5, 5], [9, 9, 2, 2], [-1e30, -1e30, 1e30, 1e30], [0, 0, 0.5, 0.5], [0, 0, 0.5, 0.5]]
    )
    for one, size in itertools.product((model, fit_learned(TRAINING[:0], NOTHING)), [(1, 1), (0, 0), (9, 9)]):
        score = one.label_image(boxes, np.array([0, 1, 2, 3, 3]), np.array([0, 1, -1e9, 1e9, 1]), size).score
        assert ((score >= 0) & (score <= 1)).all()
        assert one.label(without_detections(TEST[:2])).optimal.tolist() == [True, True]
        assert len(one.label(TEST[:0]).score) == len(one.label_image(boxes[:0], [], [], size).score) == 0


@pytest.mark.parametrize("with_masks", [False, True])
def test_many_classes_and_a_detector_that_is_never_right(with_masks):
    scenes = random_scenes(0, images=30, classes=60 if with_masks else 1200, with_masks=with_masks)
    labelling = fit_learned(scenes, NOTHING).label(scenes)
    assert labelling.score.max() < 0.1
    assert not labelling.kept.any()


def test_an_explanation_measures_each_neighbour_by_taking_it_away(model):
    image = TEST[:1]
    keyboard, mouse, car, stray = explain(model, image, most=5)
    assert mouse.text.startswith("mouse kept: ")
    assert "beside the keyboard, +" in mouse.text
    assert car.text.startswith("car dropped")
    assert keyboard.detector_score == image.candidates.rows.score[0]
    parts = [stray.detector_log_odds, stray.shape_effect, stray.other_effects]
    assert sum(parts) + sum(one.effect for one in stray.neighbours) == pytest.approx(stray.log_odds)
    for influence in mouse.neighbours:
        stays = np.arange(4) != influence.detection
        without = logit(model.label(image.keep_candidates(stays)).score)[stays[:1].sum()]
        assert influence.effect == pytest.approx(mouse.log_odds - without)
    assert explain(model, image, np.array([1]), most=5) == [mouse]
    assert explain(model, without_detections(image)) == []
    assert explain(model, image.keep_candidates(np.arange(4) == 0))[0].neighbours == ()
    assert explain(replace(model, operating_point=1e-9), image)[2].text.startswith(
        "car dropped for the mouse"
    )


def test_causes_add_up_and_the_boxes_that_they_name_move_the_score(model):
    named = 0
    for image in (TEST[row : row + 1] for row in range(6)):
        # A weaker copy of every box would cover for it, if boxes were taken away one at a time.
        found = image.detections.rows[np.repeat(np.arange(4), 2)]
        image = replace(image, detections=Ragged.from_counts(found, [8]))
        image = image.with_scores(image.candidates.rows.score * np.tile([1, 0.9], 4))

        def without(one, gone, image=image):
            stays = ~gone | (np.arange(8) == one.candidate)
            return logit(model.label(image.keep_candidates(stays)).score)[stays[: one.candidate].sum()]

        for one in explain(model, image):
            assert sum(cause.effect for cause in one.causes) == pytest.approx(
                one.log_odds - one.detector_log_odds
            )
            single = [cause for cause in one.causes if cause.boxes and "among others" not in cause.words]
            for cause in single:
                gone = (found.xyxy == cause.boxes[0]).all(axis=1)
                gone &= image.candidates.rows.label == image.classes.index(cause.names[0])
                assert cause.effect == pytest.approx(one.log_odds - without(one, gone), abs=1e-5)
            left = one.log_odds - without(one, np.ones(8, bool)) - sum(cause.effect for cause in single)
            for cause in one.causes:
                if "other boxes" in cause.words or "among others" in cause.words:
                    assert 0 < cause.effect / left < 1 + 1e-4
            named += len(single)
    assert named > 48


def test_the_model_needs_no_learning_library():
    code = "import sys, ctxdask.correction; print(*{'sklearn', 'torch', 'dask'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_a_real_detector_gains_and_its_scores_are_calibrated(real_data):
    root = real_data("voc2007")
    scenes = read_scenes(root / "ImageSets/Main/test.txt", root / "detections/mobilenet-yolov3")
    context = count_context(read_dataset(root / "ImageSets/Main/trainval.txt"))
    training, test = scenes[:3000], scenes[3000:]
    model, baseline = fit_learned(training, context), scored(ThresholdModel.fit(training), test)
    assert scored(model, test).ap > baseline.ap + 0.01
    assert scored(model, test).f2 > baseline.f2
    assert scored(fit_learned(scenes[:0], context), test).ap > baseline.ap

    outcomes = match(test, model.label(test).score).outcomes.rows
    outcomes = outcomes[~has_bit(outcomes.ignored, 0)]
    band = (outcomes.score * 5).astype(int)
    error = np.bincount(band, outcomes.score - has_bit(outcomes.correct, 0)) / np.bincount(band)
    assert np.abs(error).max() < 0.06


def test_the_fit_does_not_find_its_own_answers_in_the_tables():
    """Classes are random, so only tables that held an image's own pairs could tell true from false."""
    rng = np.random.default_rng(0)
    boxes = np.tile([[0.0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10]], (150, 1))
    true, false = rng.integers(0, 30, (2, 450))
    scenes = Scenes.of(
        [f"class{index}" for index in range(30)],
        Images.of(np.arange(150), 50, 10),
        Ragged.from_counts(Annotations.of(true, boxes), [3] * 150),
        Ragged.from_counts(
            Detections.of(
                boxes, Candidates.of(np.where(rng.random(450) < 0.5, true, false), rng.random(450))
            ),
            [3] * 150,
        ),
    )
    assert fit_learned(scenes, NOTHING).check.gain.value < 0.03


def test_masks_decide_whether_two_objects_in_one_box_are_rivals():
    lower, model = np.tri(20, dtype=bool), fit_learned(TRAINING[:0], NOTHING)
    for second, kept in (lower, [True, False]), (~lower, [True, True]):
        shapes = masks.stack([masks.encode(lower), masks.encode(second)])
        found = Detections.of([[0, 0, 20, 20]] * 2, Candidates.of([1, 3], [0.9, 0.8]), masks=shapes)
        image = Scenes.of(TEST.classes, TEST.images[:1], None, Ragged.from_counts(found, [2]))
        assert model.label(image).kept.tolist() == kept


@pytest.mark.parametrize("score", [0.0, 1.0, 1e300])
def test_a_detector_that_is_always_right_and_gives_one_score(score):
    truth = TRAINING.annotations
    found = Detections.of(truth.rows.xyxy, Candidates.of(truth.rows.label, np.full(len(truth.rows), score)))
    scenes = replace(TRAINING, detections=Ragged(found, truth.offsets))[:40]
    model = fit_learned(scenes, NOTHING)
    assert model.check.fell_back
    assert model.label(scenes).kept.all()
