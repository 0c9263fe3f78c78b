import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctxdask import geometry, masks
from ctxdask.scenes import Annotations, Images, Scenes
from ctxdask.tables import Ragged

from support.scenes import assert_same, random_scenes

seeds = st.integers(0, 10_000)


@given(seeds, st.integers(0, 6))
def test_slices_join_back(seed, cut):
    scenes = random_scenes(seed, with_masks=True)
    assert_same(Scenes.join([scenes[:cut], scenes[cut:]]), scenes)


@given(seeds)
def test_picking_images_equals_joining_single_ones(seed):
    scenes = random_scenes(seed, with_masks=True)
    order = np.random.default_rng(seed).permutation(6)[:4]
    assert_same(scenes[order], Scenes.join([scenes[index : index + 1] for index in order]))


def test_dropping_a_class_renumbers_labels_and_parents():
    rows = Annotations.of([0, 1, 2, 2], np.ones((4, 4)), parent=[-1, -1, 1, 0])
    scenes = Scenes.of(["wall", "car", "tyre"], Images.of(["a"]), Ragged.from_counts(rows, [4]))
    kept = scenes.with_classes(["wheel", "car"], {"tyre": "wheel"}).annotations.rows
    assert kept.label.tolist() == [1, 0, 0]
    assert kept.parent.tolist() == [-1, 0, -1]


def test_columns_must_agree_in_length():
    with pytest.raises(ValueError, match="differ in length"):
        Annotations.of([0], np.ones((2, 4)))


@given(seeds)
def test_runs_agree_with_pixels(seed):
    first, second = np.random.default_rng(seed).random((2, 7, 9)) < 0.4
    stacked = masks.stack([masks.encode(first), masks.encode(second)])
    assert (masks.decode(stacked.at(0), 7, 9) == first).all()
    assert masks.areas(stacked).tolist() == [first.sum(), second.sum()]
    assert geometry.mask_intersection(stacked.at(0), stacked.at(1)) == (first & second).sum()
    y, x = np.nonzero(second)
    assert masks.bounding_boxes(stacked)[1].tolist() == [x.min(), y.min(), x.max() + 1, y.max() + 1]
