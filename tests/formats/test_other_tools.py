"""CVAT, KITTI, the mAP tool, tables, and the dialects of COCO and YOLO."""

import numpy as np
import pandas as pd
import pytest

import ctxdask
from ctxdask.errors import InputError
from ctxdask.formats.datasets import read_dataset
from ctxdask.formats.detections import read_scenes

from support.datasets import boxes, coco, names, photograph, pixels, write

BOX = [[2, 3, 12, 9]]
ROW = "0 0.175 0.2 0.25 0.2"


def detected(dataset, detections):
    scenes = read_scenes(dataset, detections)
    found = scenes.candidates.rows
    xyxy = np.round(scenes.detections.rows.xyxy, 5).tolist()
    return [scenes.classes[label] for label in found.label], xyxy, found.score.tolist()


@pytest.fixture
def truth(tmp_path):
    return write(tmp_path / "truth.json", coco({}, categories=[(1, "red car"), (2, "bus")]))


def test_cvat(tmp_path):
    shapes = """<box label="b" xtl="2" ytl="3" xbr="12" ybr="9"><attribute name="x">1</attribute></box>
    <box label="a" xtl="10" ytl="12" xbr="30" ybr="18" rotation="90"/>
    <polygon label="a" points="0,0;8,0;8,4;0,4"/>
    <ellipse label="a" cx="20" cy="15" rx="10" ry="5"/><points label="a" points="1,1"/><tag label="a"/>
    <mask label="a" rle="1, 2, 1, 2" left="5" top="6" width="3" height="2"/>"""
    labels = "".join(f"<label><name>{name}</name></label>" for name in "bac")
    images = f"""<image name="x/p.jpg" subset="Train" width="40" height="30">{shapes}</image>
    <image name="x/p.jpg" subset="Validation" width="40" height="30"/>"""
    write(
        tmp_path / "annotations.xml",
        f"<annotations><meta><project><labels>{labels}</labels></project></meta>{images}</annotations>",
    )
    photograph(tmp_path / "images/Train/x/p.jpg")
    scenes = read_dataset(tmp_path)
    assert (scenes.classes, scenes.images.split.tolist()) == (("b", "a", "c"), ["train", "val"])
    assert boxes(scenes) == [*BOX, [17, 5, 23, 25], [0, 0, 8, 4], [10, 10, 30, 20], [6, 6, 8, 8]]
    assert pixels(scenes, 4)[6:8, 5:8].tolist() == [[0, 1, 1], [0, 1, 1]]
    assert scenes.images.photograph.astype(bool).tolist() == [True, False]
    with pytest.raises(InputError, match="CVAT for images"):
        read_dataset(write(tmp_path / "video.xml", "<annotations><meta/><track/></annotations>"))


@pytest.mark.parametrize("stored", [False, True])
def test_what_lies_in_kittis_dontcare_counts_neither_way(tmp_path, stored):
    row = "{} 0.00 0 -1.57 {} 1.5 1.6 3.9 1.8 1.5 8.4 0.01 {}\n".format
    write(
        tmp_path / "set/training/label_2/000001.txt",
        row("Car", "2 3 12 9", "") + row("DontCare", "20 0 60 40", ""),
    )
    write(tmp_path / "set/training/label_2/000002.txt", row("Cyclist", "2 3 12 9", ""))
    write(tmp_path / "set/training/calib/000001.txt", "P0: " + "7.07e+02 " * 12)
    wrong = row("Car", "25 5 35 15", 0.9) + row("Cyclist", "25 5 35 15", 0.9)
    write(tmp_path / "found/000001.txt", wrong + row("Car", "2 3 12 9", 0.5))
    write(tmp_path / "found/000002.txt", row("Cyclist", "2 3 12 9", 0.5))
    dataset = tmp_path / "set"
    assert read_dataset(dataset).classes == ("Car", "Cyclist")
    if stored:
        ctxdask.ingest(dataset, dataset := tmp_path / "store.zarr")
    scores = ctxdask.evaluate(dataset, tmp_path / "found")
    assert (scores["truths"], scores["precision"], scores["coco_ap"]) == pytest.approx((2, 1, 1))


def test_the_map_tools_text(tmp_path):
    write(tmp_path / "ground-truth/7.txt", "red car 2 3 12 9\r\n\r\nbus 1 1 5 5 difficult")
    write(tmp_path / "detection-results/7.txt", "red car 0.5 2 3 12 9")
    photograph(tmp_path / "images-optional/7.jpg")
    scenes = read_dataset(tmp_path)
    assert (names(scenes), scenes.annotations.rows.difficult.tolist()) == (["red car", "bus"], [False, True])
    assert (boxes(scenes)[:1], scenes.images.width.tolist()) == (BOX, [40])
    assert detected(tmp_path / "ground-truth", tmp_path / "detection-results") == (["red car"], BOX, [0.5])


@pytest.mark.parametrize(
    "text",
    [
        ",xmin,ymin,xmax,ymax,confidence,class,name,image\n0,2,3,12,9,0.5,0,red car,p1.jpg",
        "\ufeffsep=;\r\nMy results;;\r\nFile Name;Label;X1;Y1;X2;Y2;Score\r\n;;;\r\n"
        "p1.jpg;red car;2,0;3;12;9;0,5\r\n",
        'image_id,category_id,bbox,score\n1,1,"[2, 3, 10, 6]",50%',
        "path\tcls\tx_center\ty_center\twidth\theight\tconf\nC:\\set\\p1.jpg\t0\t0.175\t0.2\t0.25\t0.2\t.5",
        "image, class_name, x, y, w, h, score\np1, Red Car, 2, 3, 10, 6, 0.5\np1,,,,,,",
    ],
)
def test_tables_of_detections(tmp_path, truth, text):
    assert detected(truth, write(tmp_path / "found.csv", text)) == (["red car"], BOX, [0.5])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("image,name,score\np1,bus,1", "no columns for a box"),
        ("image,name,x1,y1,x2,y2\np1,bus,1,2,3,4", "no column of scores"),
        ("image,name,x1,y1,x2,y2,score\np1,bus,1,2,,4,1", "row 2 has only a part"),
        ("image,name,x1,y1,x2,y2,score\np1,bus,1,2,3,4,0,5", "row 2 has 8 cells"),
        ("image,name,x1,y1,x2,y2,score\np1,bus,1,2,three,4,1", "row 2 has `three` under `x2`"),
        ("image;name;x1;y1;x2;y2;score\np1;bus;1;2;1.234;4;1", "decimal mark or one of thousands"),
    ],
)
def test_a_tables_faults_are_named(tmp_path, truth, text, cause):
    with pytest.raises(InputError, match=f"found.csv: .*{cause}"):
        read_scenes(truth, write(tmp_path / "found.csv", text))


@pytest.mark.parametrize("row", ["1.002,5;3;1.012;9;0,5", "1,002.5;3;1,012;9;0.5", "1 002,5;3;1012;9;0,5"])
def test_the_rest_of_a_table_shows_what_a_mark_means(tmp_path, truth, row):
    found = write(tmp_path / "found.csv", f"image;name;x1;y1;x2;y2;score\np1;bus;{row}")
    assert detected(truth, found)[1] == [[1002.5, 3, 1012, 9]]


def test_a_table_of_annotations(tmp_path):
    text = "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,40,30,car,2,3,12,9\nb.jpg,20,10,,,,,"
    pd.read_csv(write(tmp_path / "set/_annotations.csv", text)).to_parquet(tmp_path / "set.parquet")
    for scenes in map(read_dataset, (tmp_path / "set", tmp_path / "set.parquet")):
        assert (names(scenes), boxes(scenes), scenes.images.width.tolist()) == (["car"], BOX, [40, 20])


def test_roboflows_parent_category_is_no_class(tmp_path):
    document = coco({"category_id": 1}, categories=[(0, "things"), (1, "car"), (2, "unused")])
    for category in document["categories"]:
        category["supercategory"] = "things" if category["id"] else "none"
    write(tmp_path / "found/p1.txt", f"{ROW} 0.5")
    assert detected(write(tmp_path / "a.json", document), tmp_path / "found") == (["car"], BOX, [0.5])
    assert read_dataset(tmp_path / "a.json").classes == ("car", "unused")


def test_boxes_that_only_an_outline_gives(tmp_path, truth):
    ring = [2, 3, 12, 3, 12, 9, 2, 9]
    assert (
        boxes(read_dataset(write(tmp_path / "a.json", coco({"bbox": [0] * 4, "segmentation": [ring]}))))
        == BOX
    )
    row = {"image_id": 1, "category_id": 1, "score": 0.5}
    for own in (
        {"bbox": [0] * 4, "segmentation": [ring]},
        {"rbox": [7, 6, 5, 5, 1], "poly": [2, 6, 7, 3, 12, 6, 7, 9]},
    ):
        assert detected(truth, write(tmp_path / "found.json", [row | own])) == (["red car"], BOX, [0.5])


@pytest.mark.parametrize(
    ("shape", "row"),
    [
        ("", f"{ROW} 0.5 1"),
        ("", "0 0.05 0.1 0.3 0.1 0.3 0.3 0.05 0.3 0.5 1"),
        ("kpt_shape: [2, 3]", f"{ROW} 0.1 0.1 0.9 0.2 0.2 0.8 0.5"),
        ("kpt_shape: [2, 2]", f"{ROW} 0.1 0.1 0.2 0.2 0.5 1"),
        ("kpt_shape: [2, 3]", f"{ROW} 0.5"),
    ],
)
def test_rows_of_trackers_and_pose_models(tmp_path, shape, row):
    write(tmp_path / "set/data.yaml", f"names: [car]\n{shape}")
    write(tmp_path / "set/labels/a.jpg.txt", ROW)
    photograph(tmp_path / "set/images/a.jpg")
    write(tmp_path / "found/a.txt", row)
    assert detected(tmp_path / "set", tmp_path / "found") == (["car"], BOX, [0.5])
    tracks = read_scenes(tmp_path / "set", tmp_path / "found").candidates.rows.data.get("track_id", [])
    assert list(tracks) == [1] * row.endswith(" 1")
    ctxdask.ingest(tmp_path / "set", tmp_path / "store.zarr")
    assert ctxdask.evaluate(tmp_path / "store.zarr", tmp_path / "found")["coco_ap"] == pytest.approx(1)


@pytest.mark.parametrize("row", [ROW, f"{ROW} 17"])
def test_rows_without_a_confidence_are_refused(tmp_path, truth, row):
    with pytest.raises(InputError, match="save_conf=True"):
        read_scenes(truth, write(tmp_path / "found/p1.txt", row).parent)


@pytest.mark.parametrize("text", ["names: [car]", "classes: [car]", "- car"])
def test_names_in_classes_yaml(tmp_path, text):
    write(tmp_path / "classes.YAML", text)
    assert names(read_dataset(write(tmp_path / "labels/a.txt", ROW).parent)) == ["car"]


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize(
    ("lists", "precision"),
    [
        ({"neg_category_ids": []}, 1),
        ({"neg_category_ids": [1]}, 2 / 3),
        ({"neg_category_ids": [], "not_exhaustive_category_ids": [2]}, 1),
        ({}, 2 / 3),
    ],
)
def test_a_class_that_lvis_did_not_check_counts_neither_way(tmp_path, lists, precision, stored):
    document = coco({}, {"image_id": 2, "category_id": 2}, images=(1, 2), categories=[(1, "Car"), (2, "bus")])
    document["images"][1] |= lists
    stray = 2 if "not_exhaustive_category_ids" in lists else 1
    rows = [*document["annotations"], {"image_id": 2, "category_id": stray, "bbox": [20, 20, 5, 5]}]
    found = write(tmp_path / "found.json", [row | {"score": 0.5} for row in rows])
    dataset = write(tmp_path / "truth.json", document)
    if stored:
        ctxdask.ingest(dataset, tmp_path / "store.zarr")
        ctxdask.export(tmp_path / "store.zarr", "coco", dataset := tmp_path / "again.json")
    classes = write(tmp_path / "classes.txt", "car\nbus")
    assert ctxdask.evaluate(dataset, found, classes=classes, min_score=0)["precision"] == pytest.approx(
        precision
    )
