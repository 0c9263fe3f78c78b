import base64
import io

import numpy as np
import pytest
from PIL import Image

from ctxdask.formats.datasets import open_dataset, read_dataset
from ctxdask.formats.photographs import load_photograph

from support.datasets import boxes, names, photograph, pixels, write


def shape(points, kind="polygon", label="car", **more):
    return {"label": label, "points": points, "group_id": None, "shape_type": kind, "flags": {}} | more


@pytest.fixture
def read(tmp_path):
    def written(*shapes, **more):
        about = {"imagePath": "a.jpg", "imageData": None, "imageHeight": 30, "imageWidth": 40}
        write(tmp_path / "notes/a.json", {"version": "5.4.1", "shapes": shapes} | about | more)
        assert open_dataset(tmp_path).format.name == "labelme-json"
        return read_dataset(tmp_path)

    return written


@pytest.mark.parametrize(
    "points",
    [[[2, 3], [12.5, 9]], [[12.5, 9], [2, 3]], [[2, 9], [12.5, 3]], [[2, 3], [12.5, 3], [12.5, 9], [2, 9]]],
)
def test_rectangles_from_any_corner_or_with_four_points(read, points):
    assert boxes(read(shape(points, "rectangle"))) == [[2, 3, 12.5, 9]]


def test_a_circle_is_its_centre_and_a_rim_point(read):
    y, x = np.mgrid[:30, :40] + 0.5
    assert (pixels(read(shape([[20, 15], [23, 19]], "circle"))) == (np.hypot(x - 20, y - 15) < 5)).all()


def test_a_mask_shape_lies_at_its_box(read):
    patch = np.array([[1, 0, 1], [0, 1, 1]], np.uint8)
    Image.fromarray(patch).save(encoded := io.BytesIO(), "PNG")
    scenes = read(shape([[5, 7], [7, 8]], "mask", mask=base64.b64encode(encoded.getvalue()).decode()))
    assert (pixels(scenes)[7:9, 5:8] == patch).all()
    assert boxes(scenes) == [[5, 7, 8, 9]]


def test_shapes_sharing_label_and_group_are_one_object(read):
    left, right = [[0, 0], [4, 4]], [[10, 0], [14, 0], [14, 4], [10, 4]]
    scenes = read(
        shape(left, "rectangle", group_id=0),
        shape(left, "rectangle", "person", group_id=0),
        shape(right, group_id=0),
        shape(right),
        shape(right),
    )
    assert names(scenes) == ["car", "person", "car", "car"]
    assert (boxes(scenes)[0], pixels(scenes).sum()) == ([0, 0, 14, 4], 32)


def test_points_and_lines_are_not_objects(read):
    assert names(read(shape([[1, 1]], "point"), shape([[1, 1], [5, 5]], "line"))) == []


def test_backslashes_in_the_image_path(read, tmp_path):
    found = photograph(tmp_path / "my pictures/b.jpg")
    assert read(imagePath="..\\my pictures\\b.jpg").images.photograph[0] == str(found)


def test_image_data_as_the_only_copy(read, tmp_path_factory):
    original = photograph(tmp_path_factory.mktemp("elsewhere") / "a.png", 24, 16)
    images = read(
        imageData=base64.b64encode(original.read_bytes()).decode(), imageWidth=None, imageHeight=None
    ).images
    assert (images.width[0], images.height[0]) == (24, 16)
    assert (load_photograph(images.photograph[0]) == load_photograph(original)).all()


@pytest.mark.parametrize("written", [(30, 40), (40, 30), (None, None)])
def test_points_refer_to_the_upright_picture(read, tmp_path, written):
    photograph(tmp_path / "notes/a.jpg", 40, 30, orientation=6)
    scenes = read(shape([[0, 32], [9, 32], [9, 38], [0, 38]]), imageWidth=written[0], imageHeight=written[1])
    assert (scenes.images.width[0], scenes.images.height[0]) == (30, 40)
    assert boxes(scenes) == [[0, 32, 9, 38]]
