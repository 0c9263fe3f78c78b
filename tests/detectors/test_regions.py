"""The pixel and surface detectors against the thesis's equations, and the proposals against dense masks."""

from itertools import combinations

import numpy as np
import pytest
from scipy import ndimage, stats

from ctxdask import masks
from ctxdask.classes import ClassSpec
from ctxdask.detectors import bit_masks, layout, segments
from ctxdask.detectors.pixel import Colours, PixelDetector
from ctxdask.detectors.proposals import propose
from ctxdask.detectors.region_fitting import ClassRoles
from ctxdask.detectors.surface import SurfaceDetector
from ctxdask.detectors.training import ObjectIndex, TrainingImage
from ctxdask.detectors.view import CellChannels
from ctxdask.scenes import Annotations, Images, Scenes
from ctxdask.tables import Ragged

GREEN, GREY = (40, 140, 50), (150, 150, 150)


def test_pixel_detector_follows_the_thesis():
    rng = np.random.default_rng(0)
    is_target = np.arange(2000) < 1000
    rgb = (np.where(is_target[:, None], GREEN, GREY) + rng.normal(0, 10, (2000, 3))).clip(0, 255)
    detector = PixelDetector.fit(
        ["grass", "tree"], np.array([10, 30]), Colours(rgb.astype(np.uint8), is_target)
    )
    picture = np.full((60, 80, 3), GREY, np.uint8)
    picture[10:40, 20:60] = GREEN + rng.normal(0, 5, (30, 40, 3))
    picture[20:25, 30:35] = GREY
    picture[50:53, 5:8] = GREEN

    found = detector(picture)

    assert found.xyxy.tolist() == [[20, 10, 60, 40]]
    assert masks.areas(found.masks).tolist() == [30 * 40]
    gaussians = zip(detector.weights, detector.means, detector.covariances, strict=True)
    density = sum(
        weight * stats.multivariate_normal(*rest).pdf(picture[10:40, 20:60]) for weight, *rest in gaussians
    )
    confidence = np.mean(density / (density + 256.0**-3))
    np.testing.assert_allclose(found.candidates.rows.score, [confidence / 4, confidence * 3 / 4], atol=1e-3)
    assert found.candidates.rows.family.tolist() == [0, 0]


def test_surface_detector_follows_the_thesis():
    detector = SurfaceDetector.fit(["road", "wall", "floor"], np.array([0, 1, 0]), np.array([30, 7, 10]))
    confidence = np.empty((3, 64, 64), np.float32)
    confidence[:, :48], confidence[:, 48:] = [[[0.2]], [[0.7]], [[0.1]]], [[[0.8]], [[0.15]], [[0.05]]]
    confidence[:, 5:7, 5:7] = confidence[:, -2:, -2:]

    found = detector.detect(confidence, (128, 256))

    assert found.xyxy.tolist() == [[0, 96, 256, 128], [0, 0, 256, 96]]
    expected = [0.8 * 0.75, 0.15, 0.8 * 0.25, 0.2 * 0.75, 0.7, 0.2 * 0.25]
    np.testing.assert_allclose(found.candidates.rows.score, expected, atol=1e-6)
    assert found.candidates.rows.family.tolist() == [0, 1, 0] * 2


def test_proposals_split_a_blob_at_its_seam():
    maps = np.zeros((layout.CLASSES + 1, 64, 64), np.float32)
    maps[layout.CLASSES, 10:50, 4:60] = maps[layout.SIDES, :, 23:25] = 0.9
    proposals, _ = propose(maps, CellChannels.of(np.zeros((64, 64, 3), np.uint8)), segmented=False)
    boxes = {tuple(box) for box in (proposals.box * 64).astype(int).tolist()}
    assert boxes == {(4, 10, 60, 50), (4, 10, 24, 50), (24, 10, 60, 50)}


@pytest.mark.parametrize("seed", range(3))
def test_proposals_measure_what_their_masks_cover(seed):
    rng = np.random.default_rng(seed)
    maps = (ndimage.gaussian_filter(rng.normal(0, 4, (layout.CLASSES + 2, 64, 64)), (0, 4, 4)) + 0.3).clip(
        0, 1
    )
    objects, labels = maps[-4:] > 0.4, np.array([1, 0, 0, 1])
    proposals, features = propose(
        maps.astype(np.float32), CellChannels.of(rng.integers(0, 256, (64, 64, 3), np.uint8))
    )
    cells = proposals.cells(np.arange(len(features)))
    overlap = (cells[:, None] & objects).sum(axis=(2, 3)) / (cells[:, None] | objects).sum(axis=(2, 3))
    expected = (overlap * (proposals.label[:, None] == labels)).max(axis=1)
    np.testing.assert_allclose(proposals.best_overlaps(objects, labels), expected, atol=1e-6)
    np.testing.assert_allclose(
        proposals.means(maps[:1])[:, 0], [maps[0][one].mean() for one in cells], atol=1e-4
    )
    assert expected.max() > 0.5
    assert np.isfinite(features).all()


def test_segments_part_what_one_blob_holds():
    """Two buildings of different colours, one above the other, which no vertical seam could part."""
    picture, maps = np.full((64, 64, 3), 255, np.uint8), np.zeros((layout.CLASSES + 1, 64, 64), np.float32)
    picture[8:24, 16:48], picture[24:56, 16:48], maps[-1, 8:56, 16:48] = GREEN, GREY, 0.9
    objects = np.stack([(picture == colour).all(axis=2) for colour in (GREEN, GREY)])
    for segmented, least, most in (True, 0.8, 1), (False, 0, 0.7):
        proposals, features = propose(maps, CellChannels.of(picture), segmented)
        assert np.isfinite(features).all()
        for one in objects:
            assert least < proposals.best_overlaps(one[None], np.zeros(1)).max() <= most


@pytest.mark.parametrize("confidence", [0, 0.9])
def test_a_flat_picture_has_at_most_one_region(confidence):
    maps = np.full((layout.CLASSES + 1, 64, 64), confidence, np.float32)
    proposals, features = propose(maps, CellChannels.of(np.zeros((64, 64, 3), np.uint8)))
    assert set(proposals.area) == ({64 * 64} if confidence else set())
    assert np.isfinite(features).all()


@pytest.mark.parametrize("seed", range(3))
def test_each_merge_is_the_cheapest_of_those_that_touch(seed):
    maps, basin = np.random.default_rng(seed).random((3, 4, 5), np.float32), np.arange(20).reshape(4, 5)
    members = segments._merged(basin, maps, segments._neighbours(basin))[0]

    def cost(pair):
        one, other = (members[node][basin] for node in pair)
        distance = np.sum((maps[:, one].mean(axis=1) - maps[:, other].mean(axis=1)) ** 2)
        size = one.sum() * other.sum() / (one | other).sum()
        return (
            distance * size**segments.SIZE_POWER if (ndimage.binary_dilation(one) & other).any() else np.inf
        )

    left = set(range(20))
    for node in range(20, 39):
        pair = min(combinations(left, 2), key=cost)
        np.testing.assert_array_equal(members[node], members[list(pair)].any(axis=0))
        left = left - set(pair) | {node}


def test_bit_masks_equal_dense_ones():
    rng = np.random.default_rng(0)
    cells, maps = rng.random((5, 64, 64)) < [[[0]], [[0.1]], [[0.5]], [[0.9]], [[1]]], rng.random((2, 64, 64))
    bits = bit_masks.packed(cells)
    moved = [ndimage.shift(cells, (0, *step), order=0) for step in ((0, 3), (0, -3), (3, 0), (-3, 0))]
    steps = [np.diff(cells, axis=axis, prepend=cells.take([0], axis)) for axis in (2, 1)]
    pairs = (bits, cells), (bit_masks.margins(bits, 3), moved & ~cells), (bit_masks.outlines(bits), steps)
    for ours, dense in pairs:
        np.testing.assert_array_equal(bit_masks.areas(ours), np.sum(dense, axis=(-2, -1)))
        np.testing.assert_allclose(bit_masks.sums(ours, maps), np.einsum("...yx,myx", dense, maps), rtol=1e-3)


def test_what_is_unmarked_teaches_nothing():
    specs = [ClassSpec("sky", geometry="sky", detector="pixel"), ClassSpec("car", geometry="vertical")]
    sky, car = masks.encode(np.ones((32, 64), bool)), masks.encode(np.ones((8, 8), bool), 0, 28)
    outlined = masks.stack([sky, car, car[:0]])
    objects = Annotations.of([0, 1, 1], [[0, 0, 64, 32], [0, 28, 8, 36], [0, 0, 16, 16]], masks=outlined)
    scenes = Scenes.of(
        ["sky", "car"], Images.of(["masks", "boxes"], 64, 64), Ragged.from_counts(objects, [2, 1])
    )
    roles = ClassRoles.of(specs, ObjectIndex.of(scenes), ["sky", "car"])
    with_masks, with_boxes = (
        roles.truth(TrainingImage(0, np.zeros((64, 64, 3)), scenes.annotations.at(place)))
        .targets()
        .reshape(-1, 32, 32)
        for place in (0, 1)
    )
    # The car stands in front of the sky, whose outline runs on behind it.
    assert with_masks[[0, 1, 2, -2, -1], 15, 0].tolist() == [0, 1, 0, 1, 1]
    np.testing.assert_array_equal(with_masks[[0, 1, 2, -2, -1], 30, 30], [np.nan] * 3 + [0, 0])
    assert np.isnan(with_boxes[:-1]).all()
    assert np.isnan(with_boxes[-1, :8, :8]).all()
    assert not with_boxes[-1, 8:].any()
