import base64
import io
from itertools import combinations

import numpy as np
import pytest
from PIL import Image

from ctxdask.report.close_up import WIDTH, Box, Frame


@pytest.mark.parametrize("seed", range(20))
def test_a_crop_holds_its_object_and_no_tags_overlap(seed):
    random = np.random.default_rng(seed)
    size = random.choice([1.0, 700.0]) * random.uniform(0.2, 1, 2)
    corners = np.sort(random.uniform(0, 1, (12, 2, 2)), axis=1) * size
    boxes = [Box(one.ravel(), "w" * random.integers(1, 60)) for one in corners]
    frame = Frame(size, None)
    crop = frame.crop(frame.window(boxes[0].xyxy), boxes)
    focus = crop.boxes[0].xyxy
    assert (focus >= -1e-6).all()
    assert (focus[2:] <= np.add([crop.width, crop.height], 1e-6)).all()
    assert any(tag.box is crop.boxes[0] for tag in crop.tags)
    assert all(
        abs(tag.left + tag.width / 2 - crop.width / 2) <= (WIDTH - tag.width) / 2 + 1e-6 for tag in crop.tags
    )
    for one, other in combinations(crop.tags, 2):
        assert one.above != other.above or one.left + one.width < other.left


def test_a_box_lies_on_its_object_in_a_scaled_copy_of_the_photograph():
    pixels = np.zeros((300, 400, 3), np.uint8)
    pixels[200:230, 310:350] = 255
    box = Box(np.array([620.0, 400, 700, 460]))
    frame = Frame(np.array([800.0, 600]), Image.fromarray(pixels))
    crop = frame.crop(frame.window(box.xyxy), [box])
    shown = Image.open(io.BytesIO(base64.b64decode(crop.photograph.partition(",")[2])))
    white = np.array(shown.convert("L").point(lambda grey: grey > 128).getbbox()) * crop.width / shown.width
    assert white == pytest.approx(crop.boxes[0].xyxy, abs=2)
    assert white[2] - white[0] > WIDTH / 3
