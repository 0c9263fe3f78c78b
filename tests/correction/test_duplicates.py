import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ctxdask import masks
from ctxdask.correction.features.evidence import DetectorOutput, Inputs
from ctxdask.correction.features.registry import columns, describe
from ctxdask.learning.calibration import Calibration

from support.scenes import random_scenes


@given(st.integers(0, 10_000))
def test_overlaps_with_better_scored_duplicates_equal_those_of_the_pixels(seed):
    scenes = random_scenes(seed, images=2, classes=2, most=12, size=20, with_masks=True)
    inputs = Inputs(DetectorOutput.of(scenes), Calibration.identity(2), None, None)
    objects, score, image = inputs.objects, inputs.confidence, scenes.candidates.owner
    pixels = [masks.decode(scenes.detections.rows.masks.at(owner), 20, 20) for owner in objects.owner]
    pixels = np.array(pixels, float).reshape(-1, 400)
    shared, area = pixels @ pixels.T, pixels.sum(axis=1)
    shared *= (image[:, None] == image) & (objects.label[:, None] == objects.label) & (score[:, None] < score)
    closest = (shared / (area[:, None] + area - shared)).max(axis=1, initial=0)
    holding = (score * (shared / area[:, None]) ** 2).max(axis=1, initial=0)
    features, place = describe(inputs, ["duplicates"]), columns(("duplicates",))
    wanted = [place[f"duplicates/higher_same_class_{name}"] for name in ("iou", "inside")]
    np.testing.assert_allclose(features[:, wanted].T ** 2, [closest, holding], atol=1e-5)
