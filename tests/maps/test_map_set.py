from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctxdask.errors import InputError
from ctxdask.maps import statistics
from ctxdask.maps.frame import annotated_boxes, source_terms, target_terms
from ctxdask.maps.map_set import MapSet
from ctxdask.maps.statistics import count_maps
from ctxdask.scenes import Annotations, Images, Scenes
from ctxdask.store import bundles
from ctxdask.tables import Ragged

from support.desks import CLASSES, FRAME, box, desks
from support.scenes import assert_same, random_scenes

KEYBOARD = ("keyboard", box(0.3, 0.8, 0.2, 0.06))
MOUSE = ("mouse", box(0.5, 0.8, 0.04, 0.04))


@pytest.fixture(scope="module")
def maps():
    return MapSet.fit(count_maps(desks(800)))


@given(st.integers(0, 1000))
def test_pair_moments_match_a_loop_over_pairs(seed):
    scenes = random_scenes(seed, most=7)
    boxes, label = annotated_boxes(scenes), scenes.annotations.rows.label
    expected = np.zeros((3, 3, 2, statistics.TERMS, statistics.TERMS))
    for image in range(len(scenes)):
        pairs = list(permutations(range(*scenes.annotations.offsets[image : image + 2]), 2))
        for target, source in pairs:
            alike = sum((label[one], label[other]) == (label[target], label[source]) for one, other in pairs)
            terms = np.concatenate([[1], target_terms(boxes)[target], source_terms(boxes)[source]])
            far = int(np.hypot(*(boxes[target] - boxes[source])[:2]) > statistics.NEAR)
            expected[label[target], label[source], far] += np.outer(terms, terms) / alike
    sums = count_maps(scenes).by_pair[statistics.PAIRS].toarray()[:, 1:].reshape(3, 3, 2, -1)
    np.testing.assert_allclose(statistics.unpack_moments(sums), expected, rtol=0.02, atol=0.03)


def test_shards_in_any_order_give_the_same_maps(maps):
    scenes = desks(800)
    first, second, third = (count_maps(scenes[part]) for part in np.split(np.arange(800)[::-1], [1, 300]))
    assert_same(MapSet.fit(third + first + count_maps(scenes[:0]) + second), maps)


def test_saved_maps_answer_the_same(maps):
    loaded = bundles.loads(bundles.dumps(maps), MapSet)
    assert_same(*(one.where("screen", [KEYBOARD, MOUSE], frame=FRAME) for one in (maps, loaded)))


@pytest.mark.parametrize("width", [0.12, 0.28])
def test_a_source_gives_the_targets_place_and_size(maps, width):
    found = maps.where("screen", [("keyboard", box(0.3, 0.8, width, 0.06))], frame=FRAME)
    np.testing.assert_allclose(found.centre / FRAME, [0.3, 0.5], atol=0.02)
    np.testing.assert_allclose(found.size / FRAME, [width, 0.25], rtol=0.1)
    assert found.probability.sum() == pytest.approx(1, abs=1e-5)


def test_the_region_holds_about_the_share_of_targets_that_it_claims(maps):
    fresh = desks(400, seed=1)[::2]
    found = [
        maps.where("screen", [("keyboard", xyxy)], frame=FRAME) for xyxy in fresh.annotations.rows.xyxy[::3]
    ]
    covered = [
        one.at(screen[None]) >= one.level(0.9)
        for one, screen in zip(found, annotated_boxes(fresh)[1::3], strict=True)
    ]
    assert 0.85 < np.mean(covered) < 0.99
    assert found[0].probability.max() > 5 * maps.where("screen").probability.max()


def test_classes_of_source_meet_in_the_middle_and_sources_of_a_class_each_get_a_peak(maps):
    shifted = ("mouse", box(0.58, 0.8, 0.04, 0.04))
    assert 0.32 < maps.where("screen", [KEYBOARD, shifted], frame=FRAME).centre[0] / FRAME[0] < 0.36
    two = maps.where("screen", [KEYBOARD, ("keyboard", box(0.66, 0.8, 0.2, 0.06))], frame=FRAME)
    left, between, right = two.at(np.array([[0.3, 0.5], [0.48, 0.5], [0.66, 0.5]]))
    assert min(left, right) > 20 * between


def test_a_doubtful_source_counts_for_as_much_as_it_is_believed(maps):
    alone, sure = maps.where("screen"), maps.where("screen", [KEYBOARD], frame=FRAME)
    for confidence in (0, 0.3):
        found = maps.where("screen", [(*KEYBOARD, confidence)], frame=FRAME)
        expected = confidence * sure.probability + (1 - confidence) * alone.probability
        np.testing.assert_allclose(found.probability, expected, rtol=1e-4)


def test_sources_and_scene_types_make_a_target_likely_or_unlikely(maps):
    assert maps.where("screen").presence == pytest.approx(0.5)
    assert maps.where("screen", [KEYBOARD], frame=FRAME).presence > 0.99
    assert maps.where("screen", [("car", KEYBOARD[1])], frame=FRAME).presence < 0.01
    assert maps.where("screen", scene_type="outdoor").presence < 0.01


def test_the_scene_type_moves_a_class_that_sits_differently_in_each():
    rng = np.random.default_rng(0)
    boxes = [box(*rng.normal([0.5, 0.25 + image % 2 / 2], 0.08), 0.1, 0.1) for image in range(600)]
    images = Images.of(np.arange(600), *FRAME, scene_type=["indoor", "outdoor"] * 300)
    lamps = Scenes.of(["lamp"], images, Ragged.from_counts(Annotations.of(0, boxes), [1] * 600))
    maps = MapSet.fit(count_maps(lamps))
    heights = [maps.where("lamp", scene_type=kind).centre[1] for kind in ("indoor", None, "outdoor")]
    np.testing.assert_allclose(heights, [0.25, 0.5, 0.75], atol=0.05)


def test_a_fixed_camera_is_not_mirrored_and_crowds_are_not_counted():
    still = desks(1)[np.zeros(50, int)]
    keyboard, _, mouse = still.annotations.at(0).xyxy
    found = MapSet.fit(count_maps(still)).where("mouse", [("keyboard", keyboard)], frame=FRAME)
    np.testing.assert_allclose(found.centre, (mouse[:2] + mouse[2:]) / 2, atol=1)
    crowds = replace(still, annotations=still.annotations.with_columns(crowd=np.ones(150, bool)))
    with pytest.raises(InputError, match="no object of class 'mouse'"):
        MapSet.fit(count_maps(crowds)).where("mouse")


@given(st.integers(0, 1000), st.lists(st.floats(-1e6, 1e6), min_size=4, max_size=4))
def test_any_source_and_any_small_dataset_give_a_proper_map(seed, xyxy):
    maps = MapSet.fit(count_maps(random_scenes(seed, images=25, most=6)))
    found = maps.where("class0", [("class1", xyxy), ("class0", (1, 1, 1, 1), 0.5)], frame=(40, 40))
    assert found.probability.sum() == pytest.approx(1, abs=1e-4)
    assert found.probability.min() > 0
    assert 0 < found.presence < 1
    assert np.isfinite(found.size).all()


@pytest.mark.parametrize("classes", [(), CLASSES])
def test_nothing_to_fit_on_is_no_failure(classes):
    assert MapSet.fit(count_maps(Scenes.of(classes, Images.of(["bare"])))).classes == classes


@pytest.mark.parametrize(
    ("target", "sources", "options", "message"),
    [
        ("sceen", [], {}, "nearest are.*screen"),
        ("screen", [("piano", (0, 0, 1, 1))], {}, "no class 'piano'"),
        ("screen", [KEYBOARD], {}, "frame="),
        ("screen", [("mouse", (0, 0, 1))], {}, "four numbers"),
        ("screen", [("mouse", (0, 0, 1, np.nan))], {}, "finite"),
        ("screen", [("mouse", (0, 0, 1, 1), 7)], {}, "probability"),
        ("screen", [], {"frame": (0, 5)}, "positive"),
        ("screen", [], {"scene_type": "kitchen"}, "indoor"),
    ],
)
def test_bad_questions_name_their_cause(maps, target, sources, options, message):
    with pytest.raises(InputError, match=message):
        maps.where(target, sources, **options)
