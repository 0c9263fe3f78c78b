import numpy as np
import pytest
from pycocotools import mask as reference

from ctxdask.errors import InputError
from ctxdask.formats.datasets import open_dataset, read_dataset

from support.datasets import boxes, coco, names, photograph, pixels, write


@pytest.fixture
def read(tmp_path):
    return lambda document: read_dataset(write(tmp_path / "instances.json", document))


@pytest.mark.parametrize("ids", [(0, 1), (90, 7), (2**63 + 5, 10**30), ("b", "007")])
def test_ids_are_keys(tmp_path, ids):
    rows = ({"id": id, "image_id": id, "category_id": id} for id in reversed(ids))
    document = coco(*rows, images=ids, categories=list(zip(ids, ["car", "bus"], strict=True)))
    reading = open_dataset(write(tmp_path / "a.json", document)).read()
    assert names(reading.scenes) == ["car", "bus"]
    assert (
        reading.scenes.images.id.tolist()
        == reading.scenes.annotations.rows.id.tolist()
        == list(map(str, ids))
    )
    assert reading.vocabulary.declared == {"car": ids[0], "bus": ids[1]}


def test_both_kinds_of_rle(read):
    mask = np.zeros((30, 40), np.uint8, order="F")
    mask[4:9, 2] = mask[:, 3] = 1
    packed = {"size": [30, 40], "counts": reference.encode(mask)["counts"].decode()}
    scenes = read(
        coco({"segmentation": packed}, {"segmentation": {"size": [30, 40], "counts": [64, 5, 21, 30, 1080]}})
    )
    assert (pixels(scenes, 0) == mask).all()
    assert (pixels(scenes, 1) == mask).all()


def test_fractional_polygons_agree_with_pycocotools_and_keep_the_given_box(read):
    rings = [[2.3, 3.1, 30.7, 5.9, 21.2, 27.4], [33.2, 20.1, 38.9, 20.4, 36.3, 28.8]]
    scenes = read(coco({"segmentation": rings}))
    expected = reference.decode(reference.merge(reference.frPyObjects(rings, 30, 40)))
    assert (pixels(scenes) != expected).sum() <= 0.03 * expected.sum()
    assert boxes(scenes) == [[2, 3, 12, 9]]


def test_rings_of_two_points_hold_nothing(read):
    scenes = read(
        coco({"segmentation": [[1, 1, 9, 9]]}, {"segmentation": [[1, 1, 9, 9], [0, 0, 4, 0, 4, 2, 0, 2]]})
    )
    assert [pixels(scenes, row).sum() for row in (0, 1)] == [0, 8]
    assert boxes(scenes)[0] == [2, 3, 12, 9]


@pytest.mark.parametrize("nothing", [None, [], [[]], {}])
def test_empty_segmentations(read, nothing):
    assert boxes(read(coco({"segmentation": nothing}))) == [[2, 3, 12, 9]]


def test_a_missing_box_comes_from_the_segmentation(read):
    assert boxes(read(coco({"bbox": [], "segmentation": [1, 2, 5, 2, 5, 6, 1, 6]}))) == [[1, 2, 5, 6]]


def test_iscrowd_and_area_may_be_missing_and_a_crowd_is_not_difficult(read):
    objects = read(
        coco({}, {"iscrowd": 1.0, "area": np.nan}, {"iscrowd": False}, {"iscrowd": "0"})
    ).annotations.rows
    assert objects.crowd.tolist() == [False, True, False, False]
    assert not objects.difficult.any()


def test_a_stated_area_is_kept(read):
    objects = read(coco({"area": 12.5}, {"area": "7"}, {"area": None}, {"area": "n/a"}, {})).annotations.rows
    np.testing.assert_array_equal(objects.area, [12.5, 7, np.nan, np.nan, np.nan])


def test_one_file_name_in_two_folders(read, tmp_path):
    document = coco({"image_id": 2}, images=(1, 2, 3, 4))
    for image, name in zip(document["images"], ["day/1.jpg", "night\\1.jpg", "x.jpg", "x.jpg"], strict=True):
        image["file_name"] = name
    found = [str(photograph(tmp_path / "images" / name)) for name in ("day/1.jpg", "night/1.jpg")]
    scenes = read(document)
    assert scenes.images.name.tolist() == ["day/1", "night/1", "x#3", "x#4"]
    assert scenes.images.photograph.tolist() == [*found, "", ""]
    assert scenes.annotations.counts.tolist() == [0, 1, 0, 0]


def test_photographs_in_cocos_own_layout(tmp_path):
    found = photograph(tmp_path / "val2017/p1.jpg")
    write(tmp_path / "annotations/instances_val2017.json", coco({}))
    assert read_dataset(tmp_path).images.photograph.tolist() == [str(found)]


def test_two_categories_of_one_name_stay_apart_unless_one_is_unused(read):
    categories = [(0, "crane"), (1, "crane"), (2, "crane")]
    assert read(coco({"category_id": 1}, categories=categories)).classes == ("crane",)
    assert names(read(coco({"category_id": 1}, {"category_id": 2}, categories=categories))) == [
        "crane",
        "crane#2",
    ]


def test_names_are_taken_as_they_look(read):
    assert read(coco(categories=[(1, " cafe\u0301\xa0table\n")])).classes == ("caf\xe9 table",)


def test_declared_classes_keep_their_order_and_case(read):
    assert read(coco(categories=[(5, "b"), (2, "a"), (3, "A")])).classes == ("b", "a", "A")


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (coco({"image_id": 9}), "image 9"),
        (coco({"category_id": 9}), "category 9"),
        (coco({"bbox": [1, 2, 3]}), "3 numbers"),
        (coco({"bbox": None}), "no `bbox`"),
        (coco({"bbox": [1, 2, "wide", 4]}), r"annotations\[0\].bbox\[2\]"),
        (coco(images=(1, 1)), "have the id 1"),
        (coco({"segmentation": [[1, 2, 3]]}), "odd number"),
        (coco({"segmentation": {"size": [3, 4], "counts": [1, 2, 9]}}), "masks is 4 x 3"),
        (coco({"segmentation": {"size": [30, 40], "counts": [1000, 1000]}}), "runs past"),
        (coco({"segmentation": {"size": [30, 40], "counts": "~~"}}), "damaged"),
        ('{"images": [', "line 1 column 13"),
        ([{"image_id": 1}], "--detections"),
    ],
)
def test_faults_are_named(read, document, cause):
    with pytest.raises(InputError, match=f"instances.json.*{cause}"):
        read(document)
