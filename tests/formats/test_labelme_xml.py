import numpy as np
import pytest
from PIL import Image

from ctxdask.formats.datasets import open_dataset, read_dataset

from support.datasets import (
    SIZE,
    SQUARE,
    annotation,
    boxes,
    labelme_object,
    names,
    photograph,
    pixels,
    polygon,
    write,
)

BOX = "<box><xmin>5</xmin><ymin>6.5</ymin><xmax>9</xmax><ymax>12</ymax></box>"
SEGMENT = f"<segm>{BOX}<mask>a_mask_0.png</mask></segm>"


@pytest.fixture
def read(tmp_path):
    def written(*parts, classes=None):
        write(tmp_path / "a.xml", annotation(*parts))
        return read_dataset(tmp_path, classes)

    return written


def test_a_polygon_gives_a_mask_its_box_and_its_outline(read):
    scenes = read(SIZE, labelme_object())
    expected = np.zeros((30, 40), bool)
    expected[3:9, 2:12] = True
    assert (pixels(scenes) == expected).all()
    assert boxes(scenes) == [[2, 3, 12, 9]]
    assert scenes.annotations.rows.outlines.rows[:, :2].tolist() == [[2, 3], [12, 3], [12, 9], [2, 9]]


def test_deleted_objects_are_dropped(read):
    gone, here = (
        labelme_object(name, more=f"<deleted>\n{flag}\n</deleted>") for name, flag in (("a", 1), ("b", 0))
    )
    assert names(read(SIZE, gone, here)) == ["b"]


@pytest.mark.parametrize("classes", [None, "thesis"])
def test_wrapped_cased_and_modified_names_are_one_class(read, classes):
    typed = [
        "\ncar\n",
        "CAR",
        "car occluded",
        "carSide",
        "personStanding",
        "person walking",
        "Person sitting",
    ]
    assert names(read(SIZE, *map(labelme_object, typed), classes=classes)) == ["car"] * 4 + ["person"] * 3


@pytest.mark.parametrize(
    "size", ["", "<imagesize/>", "<imagesize><nrows>\n</nrows><ncols></ncols></imagesize>"]
)
def test_a_missing_size_comes_from_the_photograph_or_else_the_objects(read, tmp_path, size):
    images = read(size, labelme_object()).images
    assert (images.width[0], images.height[0], images.sized[0]) == (12, 9, False)
    photograph(tmp_path / "a.jpg", 50, 20)
    images = read(size, labelme_object()).images
    assert (images.width[0], images.height[0], images.sized[0]) == (50, 20, True)


def test_the_size_may_stand_between_objects(read):
    scenes = read(labelme_object(), SIZE, labelme_object())
    assert (scenes.images.width[0], len(names(scenes))) == (40, 2)


def test_points_outside_the_picture_are_cut_off(read):
    partly = labelme_object(shape=polygon((-5, -5), (50, -5), (50, 10), (-5, 10)))
    wholly = labelme_object(shape=polygon((50, 1), (60, 1), (60, 5)))
    scenes = read(SIZE, partly, wholly)
    assert boxes(scenes) == [[0, 0, 40, 10], [40, 1, 40, 5]]
    assert pixels(scenes).sum() == 400


def test_a_segment_without_its_mask_file_is_its_box(read):
    assert boxes(read(SIZE, labelme_object(shape=SEGMENT))) == [[5, 6.5, 9, 12]]


@pytest.mark.parametrize("folder", ["Masks/street", "Annotations/street", "Annotations/street/Masks"])
def test_a_segment_reads_its_mask(tmp_path, folder):
    painted = np.zeros((30, 40, 4), np.uint8)
    painted[7:12, 5:9] = (255, 0, 0, 120)
    write(tmp_path / "Annotations/street/a.xml", annotation(SIZE, labelme_object(shape=SEGMENT)))
    (tmp_path / folder).mkdir(parents=True, exist_ok=True)
    Image.fromarray(painted).save(tmp_path / folder / "a_mask_0.png")
    scenes = read_dataset(tmp_path)
    assert len(scenes) == 1
    assert (pixels(scenes) == painted.any(axis=2)).all()


def test_parts_are_objects_of_their_own(read):
    whole = labelme_object("car", more="<id>7</id><parts><hasparts>9</hasparts><ispartof/></parts>")
    part = labelme_object("wheel", more="<id>9</id><parts><hasparts/><ispartof>7</ispartof></parts>")
    nesting = labelme_object("house", more=f"<parts>{labelme_object('door')}</parts>")
    scenes = read(SIZE, part, whole, nesting)
    assert names(scenes) == ["wheel", "car", "house", "door"]
    assert scenes.annotations.rows.parent.tolist() == [1, -1, -1, 2]
    assert scenes.annotations.rows.id.tolist()[:2] == ["9", "7"]


def test_cvat_export(tmp_path):
    corners = polygon((2.25, 3.5), (12.75, 3.5), (12.75, 9.0), (2.25, 9.0))
    about = "<deleted>0</deleted><verified>0</verified><occluded>no</occluded><date/><id>0</id>"
    box = labelme_object(
        "car", corners, f"{about}<type>bounding_box</type><attributes>model=a b</attributes>"
    )
    source = "<filename>frame_0.PNG</filename><folder/><source><sourceImage/></source>"
    write(tmp_path / "default/frame_0.xml", annotation(source, SIZE, box, labelme_object("road")))
    found = photograph(tmp_path / "default/frame_0.PNG")
    scenes = read_dataset(tmp_path)
    assert boxes(scenes)[0] == [2.25, 3.5, 12.75, 9]
    assert scenes.annotations.rows.masks.counts.tolist() == [0, 6]
    assert scenes.images.photograph.tolist() == [str(found)]


@pytest.mark.parametrize(
    ("xml", "picture", "opened"),
    [
        ("s/a.xml", "s/a.jpg", "."),
        ("Annotations/s/a.xml", "Images/s/a.JPG", "."),
        ("Annotations/s/a.xml", "Images/s/a.jpg", "Annotations"),
        ("Annotations/s/a.xml", "Images/s/written.jpg", "."),
    ],
)
def test_photographs_lie_beside_or_in_a_parallel_tree(tmp_path, xml, picture, opened):
    write(tmp_path / xml, annotation("<filename>\nwritten.jpg\n</filename>", SIZE, labelme_object()))
    found = photograph(tmp_path / picture)
    images = read_dataset(tmp_path / opened).images
    assert (images.name.tolist(), images.photograph.tolist()) == (["s/a"], [str(found)])


@pytest.mark.parametrize(
    ("text", "scene_type"),
    [("street urban city outdoor\n", "outdoor"), ("Indoors, office", "indoor"), ("street", "")],
)
def test_scene_type(read, text, scene_type):
    assert read(f"<scenedescription>{text}</scenedescription>", SIZE).images.scene_type[0] == scene_type


def test_objects_without_a_place_or_a_name_are_counted(tmp_path):
    write(
        tmp_path / "a.xml", annotation(SIZE, labelme_object(shape="<polygon/>"), labelme_object("", SQUARE))
    )
    reading = open_dataset(tmp_path).read()
    assert (names(reading.scenes), list(reading.notes.values())) == ([], [2])


def test_the_files_that_labelme_itself_wrote(real_data):
    folder = real_data("labelme-originals")
    scenes = read_dataset(folder)
    texts = [(folder / f"{name}.xml").read_text() for name in scenes.images.name]
    assert scenes.annotations.counts.tolist() == [
        "".join(text.split()).count("<deleted>0<") for text in texts
    ]
    assert scenes.images.sized.tolist() == [True, False, False, False, True]
    assert scenes.images.width[[0, 4]].tolist() == [2560, 854]
    assert scenes.images.scene_type[4] == "outdoor"
    assert boxes(scenes)[1] == [1457, 1671.75, 1559, 1706.75]
    assert not [name for name in scenes.classes if "occluded" in name or name != name.strip().lower()]
