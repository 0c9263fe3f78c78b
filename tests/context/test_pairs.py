import itertools
from dataclasses import replace

import numpy as np
import pytest

from ctxdask import masks
from ctxdask.context.pairs import MOST_OBJECTS, pair_cells, pair_features, pair_row, runs_of_images
from ctxdask.errors import InputError
from ctxdask.scenes import Annotations
from ctxdask.tables import Ragged

from support import thesis
from support.scenes import random_scenes


def one_image(xyxy, **columns):
    table = Annotations.of(0, xyxy, **columns)
    return Ragged.from_counts(table, [len(table)])


@pytest.mark.parametrize("share_masked", [0, 0.5, 1])
@pytest.mark.parametrize("seed", range(3))
def test_features_and_cells_follow_the_equations(seed, share_masked):
    objects = random_scenes(seed, with_masks=True).annotations
    blobs = objects.rows.masks
    masked = np.random.default_rng(seed).random(len(blobs)) < share_masked
    objects = objects.with_columns(masks=blobs.where(masked[blobs.owner]))
    pairs, cells = pair_features(objects), pair_cells(objects)

    row = 0
    for image in range(len(objects)):
        assert pairs.offsets[image] == row
        things = thesis.things(objects.at(image))
        for one, other in itertools.permutations(range(len(things)), 2):
            found = thesis.features(things[one], things[other])
            expected = [one, other, *found["O"], *found["E0"], *found["E90"], *found["H"]]
            stored = [column[row] for column in pairs.rows.columns().values()]
            np.testing.assert_allclose(stored, np.array(expected, float), atol=1e-6, rtol=1e-6)
            for name, got in zip(thesis.RANGES, cells[:, row], strict=True):
                bins = thesis.cell(name, found[name])
                assert got == np.ravel_multi_index(bins, (20,) * len(bins))
            rows = objects.offsets[image] + np.array([[one], [other]])
            assert pair_row(objects, *rows) == row
            row += 1
    assert row == len(pairs.rows)


def test_a_box_may_cut_through_a_masks_pixels():
    wedge = masks.encode(np.tril(np.ones((3, 3), bool)), 10, 20)
    objects = one_image([[10, 20, 13, 23], [10.5, 21.25, 12.5, 40]], masks=masks.stack([wedge, wedge[:0]]))
    pairs = pair_features(objects).rows
    assert pairs.overlap_0[0] == pytest.approx((1.5 + 2 + 0.5) / 6)
    assert pairs.overlap_90[0] == pytest.approx((1.5 + 3) / 6)


def test_a_value_on_an_edge_lands_in_the_bin_above():
    objects = one_image([[0, 0, 20, 1], *([0, 0, width, 1] for width in range(1, 20))])
    np.testing.assert_array_equal(pair_cells(objects)[0, :19] // 20, np.arange(1, 20))


def test_boxes_without_size_give_finite_features():
    pairs = pair_features(one_image([[5, 5, 5, 5], [0, 0, 10, 10], [20, 5, 20, 9]], horizontality=0)).rows
    assert all(np.isfinite(column).all() for column in pairs.columns().values())
    np.testing.assert_array_equal(pairs.overlap_0[:2], [1, 0])


def test_the_unit_of_length_does_not_matter():
    objects = random_scenes(0).annotations
    fractions = replace(objects, rows=replace(objects.rows, xyxy=objects.rows.xyxy / [640, 480, 640, 480]))
    np.testing.assert_array_equal(pair_cells(objects), pair_cells(fractions))


def test_no_horizontality_has_no_cell():
    assert (pair_cells(one_image([[0, 0, 1, 1], [2, 2, 3, 3]]))[3] == -1).all()


def test_runs_cover_the_images_within_the_limit():
    runs = list(runs_of_images(np.array([3, 3, 9, 0, 2, 4, 1]), 20))
    assert runs == [slice(0, 2), slice(2, 3), slice(3, 6), slice(6, 7)]


def test_an_overcrowded_image_is_refused():
    with pytest.raises(InputError, match="10,001 objects"):
        pair_features(one_image(np.ones((MOST_OBJECTS + 1, 4))))
