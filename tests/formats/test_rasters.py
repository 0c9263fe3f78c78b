import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from matplotlib.path import Path
from pycocotools import mask as reference

from ctxdask import masks
from ctxdask.formats import polygons, rle

bitmaps = arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=40))


@given(st.integers(0, 10**6))
def test_filling_matches_a_test_of_every_pixel_centre(seed):
    rng = np.random.default_rng(seed)
    objects = [
        [rng.uniform(-5, 25, 2 * rng.integers(1, 8)) for _ in range(rng.integers(0, 4))] for _ in range(5)
    ]
    width, height = rng.integers(1, 22, (2, 5))
    filled = polygons.fill(polygons.outlines_of(objects), np.arange(5), width, height)
    for index, rings in enumerate(objects):
        expected = np.zeros((height[index], width[index]), bool)
        centres = np.argwhere(~expected)[:, ::-1] + 0.5
        for ring in rings:
            expected |= Path(ring.reshape(-1, 2)).contains_points(centres).reshape(expected.shape)
        np.testing.assert_array_equal(filled.at(index), masks.encode(expected))


def test_filling_does_not_depend_on_the_batch():
    rng = np.random.default_rng(0)
    objects = [[rng.uniform(0, 500, 12)] for _ in range(300)]
    size = np.full(300, 500)
    together = polygons.fill(polygons.outlines_of(objects), np.arange(300), size, size)
    for index in range(0, 300, 23):
        alone = polygons.fill(polygons.outlines_of([objects[index]]), np.arange(1), size[:1], size[:1])
        np.testing.assert_array_equal(together.at(index), alone.rows)


@given(bitmaps, st.sampled_from([1, 30]))
def test_run_lengths_match_pycocotools_both_ways(bitmap, scale):
    bitmap = np.kron(bitmap, np.ones((scale, scale), bool))
    packed = reference.encode(np.asfortranarray(bitmap, np.uint8))["counts"].decode()
    runs = masks.encode(bitmap)
    np.testing.assert_array_equal(rle.runs_of(packed, *bitmap.shape), runs)
    assert rle.pack(rle.lengths_of(runs, *bitmap.shape)) == packed
