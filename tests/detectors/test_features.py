"""The kernels and grid arithmetic, against slow and literal answers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.feature import match_template

from ctxdask import masks
from ctxdask.detectors import boosting, gradients, grid, pyramid
from ctxdask.detectors.network import Network
from ctxdask.detectors.view import CellChannels
from ctxdask.learning.calibration import sigmoid
from ctxdask.scenes import Annotations, Candidates
from ctxdask.tables import Ragged

from support.scenes import random_shapes

seeds = st.integers(0, 10_000)


def noise(seed, *shape):
    return np.random.default_rng(seed).uniform(0, 255, shape).astype(np.float32)


@pytest.mark.parametrize("cell", [4, 8])
def test_histograms_match_voting_pixel_by_pixel(cell):
    wide = noise(cell, 3 * cell + 2, 4 * cell + 12)
    grey = wide[:, 3:-7].astype(float)
    expected = np.zeros((2, 3, 9))
    for y, x in np.ndindex(3 * cell, 4 * cell):
        dx, dy = grey[y + 1, x + 2] - grey[y + 1, x], grey[y + 2, x + 1] - grey[y, x + 1]
        whole, part = divmod(np.degrees(np.arctan2(dy, dx)) % 180 / 20, 1)
        for row, column in np.ndindex(2, 3):
            near = np.maximum(1 - np.abs((np.array([y, x]) + 0.5) / cell - [row + 1, column + 1]), 0).prod()
            expected[row, column, int(whole)] += near * np.hypot(dx, dy) * (1 - part)
            expected[row, column, int(whole + 1) % 9] += near * np.hypot(dx, dy) * part
    found = gradients.orientation_histograms(wide, 3, wide.shape[1] - 7, cell)
    np.testing.assert_allclose(found, expected, rtol=2e-3, atol=0.2)


def test_blocks_are_l2_hys():
    cells = noise(0, 3, 4, 9) ** 2 / 100
    blocks = np.concatenate([cells[:-1, :-1], cells[:-1, 1:], cells[1:, :-1], cells[1:, 1:]], axis=2)
    clipped = np.minimum(
        blocks / np.hypot(np.linalg.norm(blocks, axis=2, keepdims=True), gradients.FLAT), 0.2
    )
    expected = clipped / np.sqrt(np.square(clipped).sum(axis=2, keepdims=True) + 0.1)
    np.testing.assert_allclose(gradients.normalised_blocks(cells), expected, rtol=1e-4)


def test_correlations_match_scikit_image():
    grey = noise(1, 32, 40)
    patches = boosting.choose_patches([noise(2, 3, 44, 44).astype(np.uint8)])
    detector = boosting.BoostingDetector("x", 3, 5, 1, 0, patches, None, None, None, 0)
    found = detector.features(grey, 4, 40)
    for patch in (0, 17, 63):
        strength = np.abs(match_template(grey[:, 4:], patches[:, patch].reshape(8, 8)))[::2, ::2]
        np.testing.assert_allclose(
            found[..., patch], ndimage.maximum_filter(strength, 3)[1::2, 1::2], atol=3e-3
        )


def test_pyramid_levels_stay_aligned_with_the_picture():
    ramp = np.add.outer(np.arange(330) * 0.25, np.arange(400) * 0.4)
    levels = pyramid.Pyramid(np.dstack([ramp.round().astype(np.uint8)] * 3))
    for number in (0, 1, 5):
        width, height = levels.sizes[number]
        y, x = (np.arange(height) + 0.5) * 330 / height - 0.5, (np.arange(width) + 0.5) * 400 / width - 0.5
        inner = levels.level(number)[pyramid.BORDER : -pyramid.BORDER, pyramid.BORDER : -pyramid.BORDER]
        np.testing.assert_allclose(inner, np.add.outer(y * 0.25, x * 0.4), atol=0.6)


def test_a_mirrored_view_is_the_view_of_the_mirrored_picture():
    picture = ndimage.gaussian_filter(noise(3, 128, 128, 3), (1, 2, 0)).astype(np.uint8)
    mirrored, expected = CellChannels.of(picture).mirrored(), CellChannels.of(picture[:, ::-1].copy())
    np.testing.assert_allclose(mirrored.channels, expected.channels, atol=0.01)
    np.testing.assert_allclose(mirrored.edges, expected.edges, atol=0.01)


def centres(cells, length):
    return (2 * np.arange(cells) + 1) * length // (2 * cells)


@given(seeds, st.sampled_from([21, 65, 151]))
def test_rasterise_samples_cell_centres(seed, size):
    xyxy, blobs = random_shapes(np.random.default_rng(seed), 3, size, True)
    cells = grid.rasterise(Annotations.of(0, xyxy, masks=blobs), (size, size))
    for place in range(3):
        dense = masks.decode(blobs.at(place), size, size)
        np.testing.assert_array_equal(cells[place], dense[np.ix_(centres(64, size), centres(64, size))])


@given(seeds, st.sampled_from([(7, 9), (31, 101)]))
def test_regions_are_stretched_over_the_picture(seed, frame):
    coarse = np.random.default_rng(seed).random((2, 13, 13)) < 0.5
    candidates = Ragged(Candidates.of(0, [0.5, 0.5]), np.arange(3))
    found = grid.region_detections([masks.encode(one) for one in coarse], (13, 13), frame, candidates)
    for place in range(2):
        expected = coarse[place][np.ix_(centres(frame[0], 13), centres(frame[1], 13))]
        runs = found.masks.at(place)
        np.testing.assert_array_equal(masks.decode(runs, *frame), expected)
        assert runs.tolist() == sorted(runs.tolist())


@given(seeds, st.booleans())
def test_mean_over_objects(seed, with_masks):
    rng = np.random.default_rng(seed)
    values = rng.random((8, 10))
    fine = np.kron(values, np.ones((5, 4)))
    xyxy, blobs = random_shapes(rng, 4, 40, with_masks)
    expected = [
        fine[masks.decode(blobs.at(place), 40, 40)].mean() if with_masks else fine[y0:y1, x0:x1].mean()
        for place, (x0, y0, x1, y1) in enumerate(xyxy.astype(int))
    ]
    found = grid.mean_over(values, Annotations.of(0, xyxy.astype(int), masks=blobs), (40, 40))
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_empty_and_outlying_boxes_take_the_nearest_cell():
    boxes = Annotations.of(0, [[2, 2, 2, 2], [30, 30, 40, 40], [-9, 12, -1, 18]])
    found = grid.mean_over(np.array([[0.1, 0.2], [0.3, 0.4]]), boxes, (20, 20))
    np.testing.assert_allclose(found, [0.1, 0.4, 0.3], atol=1e-5)


@given(seeds)
def test_holes_are_filled_as_scipy_fills_them(seed):
    region = np.random.default_rng(seed).random((12, 15)) < 0.65
    np.testing.assert_array_equal(grid.without_holes(region), ndimage.binary_fill_holes(region))


def test_the_network_learns_probabilities_and_ignores_unknown_targets():
    rng = np.random.default_rng(0)
    features = rng.normal(50, 10, (20_000, 2)).astype(np.float32)
    truth = np.column_stack([np.where((features > 50).sum(axis=1) == 1, 0.9, 0.1), np.full(20_000, 0.7)])
    targets = (rng.random(truth.shape) < truth).astype(np.float32)
    targets[::2, 1] = np.nan
    error = np.abs(sigmoid(Network.fit(features, targets, (32, 16), 1500)(features)) - truth).mean(axis=0)
    assert (error < [0.07, 0.02]).all()
