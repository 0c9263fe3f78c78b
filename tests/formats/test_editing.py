"""`apply`, format by format: the copy is compared byte for byte with the text that an editor would leave."""

import base64
import csv
import io
import json
import os

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as coco_mask

import ctxdask
from ctxdask.formats.datasets import read_dataset
from ctxdask.formats.editing.json_text import Json
from ctxdask.formats.editing.patches import Patch

from support.datasets import SIZE, annotation, boxes, coco, labelme_object, names, photograph, pixels, write
from support.decisions import BOX, contents, rows_for, saved, yolo_project


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def differences(dataset, *decisions, root=None, **options):
    """The files of the copy that are new, changed or (as None) gone. The original must not change."""
    root = root or (dataset if dataset.is_dir() else dataset.parent)
    before, out = contents(root), root.parent / "fixed"
    ctxdask.apply(dataset, saved(rows_for(dataset, *decisions)), out, **options)
    after = contents(out)
    assert contents(root) == before
    assert after.pop("changes.csv")
    return {name: after.get(name) for name in before | after if after.get(name) != before.get(name)}


@pytest.mark.parametrize("style", [{}, {"indent": 2}, {"separators": (",", ":")}, {"indent": "\t"}], ids=str)
def test_coco_keeps_its_ids_fields_and_spacing(tmp_path, style):
    def text(document):
        return (
            json.dumps(document, **style).replace("\n", "\r\n").replace("0.5", "5.0e-1").encode("utf-8-sig")
        )

    document = coco(
        {"note": "é", "area": 60},
        {"id": 2**60, "weight": 0.5, "area": 60, "keypoints": [3, 4, 2]},
        {},
        {"image_id": "b"},
        images=(7, "b"),
        categories=((1, "car"), (9, "bus")),
    )
    source = write(tmp_path / "set/a.json", text(document))
    decided = [("relabel", "p7", 0, "tram"), ("move", "p7", 1, "bus", BOX), ("delete", "p7", 2)]
    found = differences(source, *decided, ("add", "p7", None, "car", (1.5, 2, 3, 4)), ("drop_image", "pb"))
    document["images"].pop()
    document["categories"].append({"id": 10, "name": "tram"})
    document["annotations"][0]["category_id"] = 10
    document["annotations"][1] |= {"category_id": 9, "bbox": [4, 6, 20, 12], "area": 240}
    new = {
        "id": 2**60 + 1,
        "image_id": 7,
        "category_id": 1,
        "bbox": [1.5, 2, 1.5, 2],
        "area": 3,
        "iscrowd": 0,
    }
    document["annotations"][2:] = [new]
    assert found == {"a.json": text(document)}
    listed = list(csv.reader(io.StringIO((tmp_path / "fixed/changes.csv").read_text())))
    assert [row[:5] for row in listed[1:]] == [
        ["relabel", "p7", "1", "car", "tram"],
        ["relabel", "p7", str(2**60), "car", "bus"],
        ["move", "p7", str(2**60), "[2 3 12 9]", "[4 6 24 18]"],
        ["delete", "p7", "3", "car [2 3 12 9]", ""],
        ["add", "p7", str(2**60 + 1), "", "car [1.5 2 3 4]"],
        ["drop_image", "pb", "", "1 annotations", ""],
    ]


@given(st.lists(st.booleans(), max_size=4), st.integers(0, 2), st.sampled_from([None, 0, 2]))
def test_any_items_of_a_json_list_can_go_or_come(gone, added, indent):
    items = [{"a": [place, "],"]} for place in range(len(gone))]
    listed = Json.of(patch := Patch(json.dumps({"rows": items, "z": 1}, indent=indent).encode()))["rows"]
    listed.splice(
        [item for item, goes in zip(listed.items(), gone, strict=True) if goes], [{"b": []}] * added
    )
    kept = [item for item, goes in zip(items, gone, strict=True) if not goes]
    assert json.loads(patch.content()) == {"rows": kept + [{"b": []}] * added, "z": 1}


@given(st.lists(st.booleans(), max_size=4), st.sampled_from(["", "\r\n", " \r\n\r\n"]))
def test_any_lines_can_go_as_another_comes(gone, end):
    patch = Patch(("\r\n".join(map(str, range(len(gone)))) + end).encode())
    for line, goes in zip(patch.lines(), gone, strict=True):
        patch.put(*line.span(), "" if goes else line[0])
    patch.add_lines(["new"])
    lines = [line.strip() for line in patch.content().decode().splitlines() if line.strip()]
    assert lines == [*(str(place) for place, goes in enumerate(gone) if not goes), "new"]


def test_a_moved_coco_box_takes_along_an_outline_that_shared_its_fault(tmp_path):
    corner = np.zeros((30, 40), np.uint8, order="F")
    corner[3:9, 2:7] = corner[6:9, 2:12] = 1
    mask = coco_mask.encode(corner)
    shapes = [[[2, 3, 12, 3, 2, 9]], mask | {"counts": mask["counts"].decode()}, [[4, 6, 24, 6, 4, 18]]]
    source = write(tmp_path / "set/a.json", coco(*({"segmentation": one, "area": 30} for one in shapes)))
    decided = [*(("move", "p1", place, None, BOX) for place in range(3)), ("add", "p1", None, "car", BOX)]
    polygon, painted, right, new = json.loads(differences(source, *decided)["a.json"])["annotations"]
    assert (polygon["segmentation"], polygon["area"]) == (shapes[2], 120)
    assert (right["segmentation"], right["area"], right["bbox"]) == (shapes[2], 30, [4, 6, 20, 12])
    assert (coco_mask.decode(painted["segmentation"]) == corner.repeat(2, 0).repeat(2, 1)[:30, :40]).all()
    assert painted["area"] == 4 * corner.sum()
    assert new["segmentation"] == [[4, 6, 24, 6, 24, 18, 4, 18]]


def test_coco_splits_gain_a_class_together_and_lvis_stops_denying_one(tmp_path):
    for split in ("train", "valid"):
        document = coco({}, images=(1, 2), categories=((1, "car"), (2, "bus")))
        document["images"][0]["neg_category_ids"] = [2]
        write(tmp_path / f"set/{split}/_annotations.coco.json", document)
        photograph(tmp_path / f"set/{split}/p2.jpg")
    decided = [("relabel", "val/p1", 0, "bus"), ("add", "val/p1", None, "tram", BOX)]
    found = differences(tmp_path / "set", *decided, ("drop_image", "val/p2"))
    assert found.pop("valid/p2.jpg") is None
    train, valid = (json.loads(found.pop(f"{split}/_annotations.coco.json")) for split in ("train", "valid"))
    assert train == document | {"categories": valid["categories"]}
    assert (valid["categories"][-1], found) == ({"id": 3, "name": "tram"}, {})
    assert [image["neg_category_ids"] for image in valid["images"]] == [[]]


@pytest.mark.parametrize(
    ("legend", "grown"),
    [
        ("nc: 2 # two\nnames: ['car', 'bus']\n", "nc: 3 # two\nnames: ['car', 'bus', \"no\"]\n"),
        ("names:\n- car\n- bus # red\nnc: 2\n", 'names:\n- car\n- bus # red\n- "no"\nnc: 3\n'),
        ("names:\n  0: car\n  1: bus", 'names:\n  0: car\n  1: bus\n  2: "no"'),
    ],
)
def test_yolo_changes_only_the_rows_and_the_legend(tmp_path, legend, grown):
    source = yolo_project(tmp_path / "set", legend)
    write(tmp_path / "set/labels/classes.txt", "car\nbus\n")
    write(tmp_path / "set/labels/train.cache", "old labels")
    decided = [("relabel", "train/a", 0, "no"), ("move", "train/a", 1, None, BOX), ("delete", "train/a", 2)]
    added = [("add", image, None, "bus", BOX) for image in ("train/b", "val/bare")]
    assert differences(source, *decided, *added, ("drop_image", "val/a")) == {
        "labels/train/a.txt": b"2 0.50 0.50 0.2 0.2\r\n\r\n1  0.35 0.4 0.5 0.4\r\n",
        "labels/train/b.txt": (tmp_path / "set/labels/train/b.txt").read_bytes() + b"\r\n1 0.35 0.4 0.5 0.4",
        "labels/val/bare.txt": b"1 0.35 0.4 0.5 0.4\n",
        "labels/val/a.txt": None,
        "images/val/a.jpg": None,
        "labels/train.cache": None,
        "labels/classes.txt": b"car\nbus\nno\n",
        "data.yaml": source.read_bytes().replace(legend.encode(), grown.encode()),
    }
    assert os.stat(tmp_path / "fixed/images/train/a.jpg").st_nlink == 1


@pytest.mark.parametrize(
    ("legend", "row", "moved", "added"),
    [
        ("", "0 0,5 0,5 0,2 0,2", "0 0,35 0,4 0,5 0,4", "0 0.35 0.4 0.5 0.4"),
        ("", "0 .5 .5 .2 .2 0.9", "0 0.35 0.4 0.5 0.4 0.9", "0 0.35 0.4 0.5 0.4 1"),
        ("", "0 0 0 .5 0 0 .5", "0 0.1 0.2 0.6 0.2 0.1 0.6", "0 0.1 0.2 0.6 0.2 0.6 0.6 0.1 0.6"),
        (
            "kpt_shape: [1, 3]",
            "0 .5 .5 .2 .2 .5 .5 2",
            "0 0.35 0.4 0.5 0.4 .5 .5 2",
            "0 0.35 0.4 0.5 0.4 0 0 0",
        ),
    ],
)
def test_yolo_rows_of_every_kind(tmp_path, legend, row, moved, added):
    source = yolo_project(tmp_path / "set", f"names: [car, bus]\n{legend}")
    write(tmp_path / "set/labels/val/a.txt", f"{row}\n")
    found = differences(source, ("move", "val/a", 0, None, BOX), ("add", "val/a", None, "car", BOX))
    assert found == {"labels/val/a.txt": f"{moved}\n{added}\n".encode()}


@pytest.mark.parametrize(
    "splits",
    [
        "path: {root}\ntrain: images/train\nval: images/val\n",
        "path: set\ntrain: images/train\nval: [images/val]\n",
        "train: {root}/images/train\nval: ../set/images/val\n",
        "train: images/train\nval: {root}/val.txt\n",
    ],
)
@pytest.mark.parametrize("beside", [True, False])
def test_a_yolo_copy_never_leads_back_to_the_original(tmp_path, splits, beside):
    source = yolo_project(root := tmp_path / "set", splits=splits.format(root=root))
    write(root / "val.txt", f"{root}/images/val/a.jpg\n./images/val/bare.jpg\n")
    if not beside:
        text = source.read_text() if "path" in splits else f"path: {root}\n{source.read_text()}"
        source.unlink()
        source = write(tmp_path / "data.yaml", text)
    differences(source, ("relabel", "val/a", 0, "bus"), ("drop_image", "val/bare"), root=root)
    copied = read_dataset(tmp_path / "fixed/data.yaml")
    assert copied.images.name.tolist() == ["train/a", "train/b", "val/a"]
    assert names(copied)[-3:] == ["bus", "bus", "car"]
    document = yaml.safe_load((tmp_path / "fixed/data.yaml").read_text())
    assert ("path" not in document, document["train"]) == (True, "images/train")
    assert (tmp_path / "fixed/val.txt").read_text() == "./images/val/a.jpg\n"


def test_roboflows_paths_change_only_where_they_would_reach_the_original(tmp_path):
    source = yolo_project(tmp_path / "set", splits="train: ../images/train\nval: ../images/val\n")
    assert differences(source) == {}
    for _ in range(2):
        ctxdask.apply(source, saved([]), "set/fixed")
    assert (tmp_path / "set/fixed/data.yaml").read_text() == source.read_text().replace("../", "")
    assert not (tmp_path / "set/fixed/fixed").exists()


def test_a_folder_of_yolo_labels_alone_takes_its_names_along_but_cannot_lose_an_image(tmp_path):
    yolo_project(tmp_path / "set")
    ctxdask.apply("set/labels", saved(rows_for("set/labels", ("relabel", "val/a", 0, "tram"))), "labels")
    assert names(read_dataset("labels"))[-3:] == ["tram", "bus", "car"]
    with pytest.raises(ctxdask.InputError, match="as DATASET, give a folder"):
        ctxdask.apply("set/labels", saved(rows_for("set/labels", ("drop_image", "val/a"))), "fixed")
    # The same decisions serve for the wider folder.
    ctxdask.apply("set", saved(rows_for("set/labels/val", ("drop_image", "bare"))), "fixed")
    assert os.listdir("fixed/images/val") == ["a.jpg"]


VOC = """<?xml version='1.0' encoding='GBK'?>\r
<annotation verified='yes'>\r
\t<!-- <object> 车 -->\r
\t<size><width>40</width><height>30</height></size>{}\r
\t<extra a=">"/>\r
</annotation>"""
VOC_OBJECT = """
\t<object>
\t\t<name>{}</name>
\t\t<pose>Unspecified</pose>
\t\t<truncated>0</truncated>
\t\t<difficult>0</difficult>
\t\t<bndbox>
\t\t\t<xmin>{}</xmin>
\t\t\t<ymin>{}</ymin>
\t\t\t<xmax>{}</xmax>
\t\t\t<ymax>{}</ymax>
\t\t</bndbox>
\t</object>""".replace("\n", "\r\n")


def test_voc_keeps_its_encoding_comments_and_whole_pixels(tmp_path):
    def text(*objects):
        return VOC.format("".join(VOC_OBJECT.format(*one) for one in objects)).encode("gbk")

    for name in ("001", "002"):
        write(tmp_path / f"set/Annotations/{name}.xml", text(*[("车", 3, 4, 12, 9)] * 3))
        photograph(tmp_path / f"set/JPEGImages/{name}.jpg")
    write(tmp_path / "set/ImageSets/Main/car_val.txt", "001 -1\n002  1\n")
    source = write(tmp_path / "set/ImageSets/Main/val.txt", "001\n002\n")
    decided = [("relabel", "001", 0, "a&b"), ("move", "001", 1, None, (4.2, 6, 24, 18)), ("delete", "001", 2)]
    decided += [("add", "001", None, "车", BOX), ("drop_image", "002")]
    assert differences(source, *decided, root=tmp_path / "set") == {
        "Annotations/001.xml": text(("a&amp;b", 3, 4, 12, 9), *[("车", 5, 7, 24, 18)] * 2),
        "Annotations/002.xml": None,
        "JPEGImages/002.jpg": None,
        "ImageSets/Main/val.txt": b"001\n",
        "ImageSets/Main/car_val.txt": b"001 -1\n",
    }


def test_labelme_marks_deleted_objects_and_stretches_polygons(tmp_path):
    objects = [
        labelme_object("gone", more="<deleted>1</deleted><id>7</id>"),
        labelme_object("\nCar occluded\n", more="<id>0</id>"),
        labelme_object("Bus", more="<deleted/>"),
        labelme_object("wheel", more="<id>2</id>"),
        labelme_object("Bus", shape="<polygon><pt><x>0</x><y>0</y></pt><pt><x>8</x><y>8</y></pt></polygon>"),
    ]
    text = write(tmp_path / "set/a.xml", annotation(SIZE, *objects)).read_text()
    decided = [
        ("relabel", "a", 0, "bus"),
        ("delete", "a", 1),
        ("delete", "a", 2),
        ("move", "a", 3, None, BOX),
    ]
    found = differences(tmp_path / "set", *decided, ("add", "a", None, "wheel", BOX))["a.xml"].decode()
    for old, new in {
        "Car occluded": "Bus",
        "<deleted/>": "<deleted>1</deleted>",
        "wheel</name>": "wheel</name><deleted>1</deleted>",
        "<x>0</x><y>0</y></pt><pt><x>8</x><y>8</y>": "<x>4</x><y>6</y></pt><pt><x>24</x><y>18</y>",
    }.items():
        text = text.replace(old, new)
    assert found.startswith(text.removesuffix("</annotation>"))
    copied = read_dataset(tmp_path / "fixed")
    assert (names(copied), boxes(copied)[1:]) == (["bus", "bus", "wheel"], [list(BOX)] * 2)
    assert copied.annotations.rows.id[-1] == "8"


def test_labelme_json_changes_an_objects_shapes_together(tmp_path):
    def shape(label, kind, points, group=None, **more):
        return {"label": label, "points": points, "group_id": group, "shape_type": kind, "flags": {}} | more

    Image.new("L", (10, 6), 255).save(mask := io.BytesIO(), "PNG")
    shapes = [
        shape("car", "polygon", [[0, 0], [4, 0], [0, 4]], 0),
        shape("nose", "point", [[1, 1]], 5),
        shape("bus", "rectangle", [[12, 9], [2, 3]], 0),
        shape("car", "polygon", [[6, 2], [10, 2], [10, 6]], 0),
        shape("person", "rectangle", [[1, 1], [5, 5]], 5),
        shape("ball", "circle", [[9, 9], [9, 12]]),
        shape("rug", "mask", [[2, 3], [11, 8]], mask=base64.b64encode(mask.getvalue()).decode()),
    ]
    document = {"version": "5", "shapes": shapes, "imageWidth": 40, "imageHeight": 30}
    write(tmp_path / "set/a.json", json.dumps(document, indent=2))
    decided = [("move", "a", 0, "bus", BOX), ("move", "a", 1, None, BOX), ("delete", "a", 2)]
    decided += [("move", "a", 3, None, BOX), ("move", "a", 4, None, BOX), ("add", "a", None, "car", BOX)]
    found = differences(tmp_path / "set", *decided)["a.json"].decode()
    document["shapes"] = [
        shape("bus", "polygon", [[4, 6], [12, 6], [4, 14]], 1),
        shape("bus", "rectangle", [[24, 18], [4, 6]], 0),
        shape("bus", "polygon", [[16, 10], [24, 10], [24, 18]], 1),
        shape("ball", "circle", [[14, 12], [22, 12]]),
        shape("rug", "mask", [[4, 6], [23, 17]], mask=json.loads(found)["shapes"][4]["mask"]),
        shape("car", "rectangle", [[4, 6], [24, 18]], mask=None),
    ]
    assert found == json.dumps(document, indent=2)
    assert pixels(read_dataset(tmp_path / "fixed"), 3).sum() == 240


def test_cvat(tmp_path):
    shapes = """<box label="car" xtl="1" ytl="1" xbr="5" ybr="5"><attribute name="a">b</attribute></box>
    <points label="car" points="1,1"/><polygon label="car" points="0,0;4,0;0,4"/>
    <mask label="car" rle="0, 3, 1" left="1" top="1" width="2" height="2"/>
    <ellipse label="car" cx="5" cy="5" rx="2" ry="2"/><box label="car" xtl="1" ytl="1" xbr="2" ybr="2"/>"""
    images = [f'<image name="{name}.jpg" width="40" height="30"' for name in "abc"]
    text = "<meta><task><labels><label><name>car</name></label></labels></task></meta>"
    text += f"{images[0]}>{shapes}</image>{images[1]}/>{images[2]}/>"
    source = write(tmp_path / "set/annotations.xml", f"<annotations>{text}</annotations>")
    decided = [*(("move", "a", place, None, BOX) for place in range(4)), ("relabel", "a", 0, 'a "bus"')]
    found = differences(
        source, *decided, ("delete", "a", 4), ("add", "b", None, "car", BOX), ("drop_image", "c")
    )
    assert (
        b'<attribute name="a">b</attribute></box>\n    <points label="car" points="1,1"/>'
        in found[source.name]
    )
    copied = read_dataset(tmp_path / "fixed/annotations.xml")
    assert (copied.annotations.counts.tolist(), names(copied)) == ([4, 1], ['a "bus"', *["car"] * 4])
    assert np.abs(copied.annotations.rows.xyxy - BOX).max() <= 1
    assert pixels(copied, 2).sum() == 180


@pytest.mark.parametrize(
    ("row", "added"),
    [
        ("{} 0.00 0 -1.5 {} 1 1 1 2 2 9 0.1", "Van -1 -1 -10 4 6 24 18 -1 -1 -1 -1000 -1000 -1000 -10"),
        ("{} {} difficult", "Van 4 6 24 18"),
    ],
)
def test_rows_in_pixels(tmp_path, row, added):
    write(tmp_path / "set/a.txt", (row.format("traffic light", "5.00 5 20 20") + "\n") * 2)
    decided = [("move", "a", 0, "Van", BOX), ("delete", "a", 1), ("add", "a", None, "Van", BOX)]
    expected = f"{row.format('Van', '4 6 24 18')}\n{added}\n"
    assert differences(tmp_path / "set", *decided) == {"a.txt": expected.encode()}
