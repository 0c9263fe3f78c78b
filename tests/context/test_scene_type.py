import numpy as np

from ctxdask.classes import ClassSpec
from ctxdask.context.scene_type import allowed, restrict
from ctxdask.scenes import Annotations, Candidates, Detections, Images, Scenes
from ctxdask.tables import Ragged

from support.scenes import assert_same

TYPES = {
    "desk": "indoor",
    "floor": "indoor",
    "road": "outdoor",
    "wall": "indoor",
    "car": "outdoor",
    "dog": None,
}
SPECS = [ClassSpec(name, scene_type=scene_type) for name, scene_type in TYPES.items()]


def scene(scene_type):
    """A surface that may be a desk, floor, road or wall; a car; and a dog."""
    candidates = Candidates.of(range(6), [0.1, 0.2, 0.3, 0.25, 0.9, 0.8], [0, 0, 0, 1, -1, -1])
    detections = Detections.of(np.tile([0, 0, 1, 1], (3, 1)), Ragged.from_counts(candidates, [4, 1, 1]))
    return Scenes.of(
        TYPES,
        Images.of([scene_type], scene_type=scene_type),
        Ragged.from_counts(Annotations.of([4], [0, 0, 1, 1]), [1]),
        Ragged.from_counts(detections, [3]),
    )


def test_a_family_keeps_its_probability_among_the_classes_that_remain():
    scenes = Scenes.join([scene("indoor"), scene("outdoor")])
    restricted = restrict(scenes, SPECS)
    indoor, outdoor = restricted.candidates.at(0), restricted.candidates.at(1)
    assert (indoor.label.tolist(), outdoor.label.tolist()) == ([0, 1, 3, 5], [2, 4, 5])
    np.testing.assert_allclose(indoor.score, [0.2, 0.4, 0.25, 0.8])
    np.testing.assert_allclose(outdoor.score, [0.6, 0.9, 0.8])
    assert restricted.detections.counts.tolist() == [2, 3]
    assert_same(restricted.annotations, scenes.annotations)
    assert np.flatnonzero(~allowed(scenes, SPECS)).tolist() == [2, 4, 6, 7, 9]


def test_images_of_unknown_type_are_left_alone():
    scenes = Scenes.join([scene(""), scene("kitchen")])
    assert_same(restrict(scenes, SPECS), scenes)
    assert_same(restrict(scenes[:0], SPECS), scenes[:0])
