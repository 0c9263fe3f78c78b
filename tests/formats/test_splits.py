"""A dataset's own splits, and the ids that Ultralytics gives images and classes."""

import json

import pytest
import yaml

import ctxdask
from ctxdask.errors import InputError
from ctxdask.formats.datasets import read_dataset
from ctxdask.formats.detections import read_scenes

from support.datasets import bndbox, coco, photograph, voc, write

BOXES = [[2, 3, 10, 6], [20, 15, 10, 6], [4, 21, 8, 6]]
ROWS = [
    f"{label} {(x + w / 2) / 40} {(y + h / 2) / 30} {w / 40} {h / 30}"
    for label, (x, y, w, h) in enumerate(BOXES)
]
NAMES = "names: [cap, hat, vest]\n"


def project(folder, legend="train: images/train\nval: images/val", at="{}/{}", **splits):
    for split, stems in (splits or {"train": ["a", "b"], "val": ["c"]}).items():
        for stem in stems:
            photograph(folder / at.format("images", split) / f"{stem}.jpg")
            write(folder / at.format("labels", split) / f"{stem}.txt", "\n".join(ROWS))
    write(folder / "runs/detect/predict/labels/c.txt", f"{ROWS[0]} 0.9")
    return write(folder / "data.yaml", NAMES + legend)


def predictions(folder, stems, ids, named=False):
    rows = [
        {"image_id": int(stem) if stem.isdecimal() else stem, "category_id": id, "bbox": box, "score": 0.9}
        | ({"file_name": f"{stem}.jpg"} if named else {})
        for stem in stems
        for id, box in zip(ids, BOXES, strict=False)
    ]
    return write(folder / "predictions.json", rows)


def splits_of(scenes):
    return {
        name.rpartition("/")[2]: split
        for name, split in zip(scenes.images.name, scenes.images.split, strict=True)
    }


def found(scenes):
    return [scenes.classes[label] for label in scenes.candidates.rows.label]


@pytest.mark.parametrize(
    ("legend", "at"),
    [
        ("train: images/train\nval: images/val\ntest:", "{}/{}"),
        ("train: [images/train]\nvalidation: ./images/val/\ntest: null", "{}/{}"),
        ("path: C:\\sets\\mine\ntrain: images\\train\nval: images\\val", "{}/{}"),
        ("train: /content/mine/train/images\nval: /content/mine/val/images", "{1}/{0}"),
        ("train: ../train/images\nval: ../val/images\ntest: ../test/images", "{1}/{0}"),
        ("train: train\nval: val", "{1}/{0}"),
        ("train: train\nval: val", "{1}"),
        ("path: sub\ntrain: images/train\nval: images/val", "sub/{}/{}"),
        ("train: one.txt\nval: two.txt", "{}/all"),
    ],
)
def test_a_yolo_dataset_is_what_its_splits_list(tmp_path, legend, at):
    data = project(tmp_path, legend, at)
    photograph(tmp_path / "images/unlisted/d.jpg")
    write(tmp_path / "one.txt", "./images/all/a.jpg\r\nD:\\old\\images\\all\\b.jpg\r\n")
    write(tmp_path / "two.txt", f"{tmp_path}/images/all/c.jpg")
    scenes = read_dataset(data)
    assert splits_of(scenes) == {"a": "train", "b": "train", "c": "val"}
    assert (scenes.annotations.counts.tolist(), scenes.images.sized.all()) == ([3, 3, 3], True)
    assert list(splits_of(read_dataset(data, split="valid"))) == ["c"]


def test_splits_that_are_not_there_are_named(tmp_path):
    with pytest.raises(InputError, match=r"no split `test`; .* train, val"):
        read_dataset(project(tmp_path), split="test")
    with pytest.raises(InputError, match="no images or labels at `train: elsewhere`"):
        read_dataset(project(tmp_path, "train: elsewhere"))
    assert set(read_dataset(project(tmp_path, "train: images\nval: images")).images.split) == {""}


def test_the_splits_of_other_formats(tmp_path):
    for stem in "abc":
        write(tmp_path / f"voc/Annotations/{stem}.xml", voc(f"<name>cap</name>{bndbox()}"))
        write(tmp_path / f"folders/{'test' if stem == 'c' else 'train'}/{stem}.xml", voc())
    write(tmp_path / "voc/ImageSets/Main/trainval.txt", "a\nb")
    write(tmp_path / "voc/ImageSets/Main/test.txt", "c")
    for name in ("voc", "folders"):
        assert splits_of(read_dataset(tmp_path / name)) == {"a": "train", "b": "train", "c": "test"}
    write(tmp_path / "coco/instances_train2017.json", coco({}, images=(1, 2)))
    write(tmp_path / "coco/instances_val2017.json", coco({}, images=(3,)))
    write(tmp_path / "coco/person_keypoints_val2017.json", coco({}, images=(3,)))
    assert splits_of(read_dataset(tmp_path / "coco")) == {"p1": "train", "p2": "train", "p3": "val"}
    write(tmp_path / "coco/instances_test.json", coco({}, categories=[(2, "car")]))
    with pytest.raises(InputError, match="number their classes differently"):
        read_dataset(tmp_path / "coco")


@pytest.mark.parametrize("ids", [(0, 1, 2), (1, 2, 3), (0, 1), (1, 2)])
@pytest.mark.parametrize("named", [False, True])
def test_the_annotations_tell_how_classes_are_numbered(tmp_path, ids, named):
    scenes = read_scenes(project(tmp_path), predictions(tmp_path, "c", ids, named))
    assert (list(splits_of(scenes)), found(scenes)) == (["c"], ["cap", "hat", "vest"][: len(ids)])


def test_cocos_own_ids_on_its_eighty_classes(tmp_path):
    data = project(tmp_path)
    write(data, f"train: images/train\nval: images/val\nnames: {[f'n{number}' for number in range(80)]}")
    write(
        tmp_path / "labels/val/c.txt",
        "\n".join(f"{n} {row[2:]}" for n, row in zip((11, 56), ROWS, strict=False)),
    )
    assert found(read_scenes(data, predictions(tmp_path, "c", (13, 62)))) == ["n11", "n56"]


def test_a_shift_that_nothing_can_tell_is_refused(tmp_path):
    data = project(tmp_path)
    write(tmp_path / "labels/val/c.txt", "")
    with pytest.raises(InputError, match="from 0 or from 1"):
        read_scenes(data, predictions(tmp_path, "c", (1, 2)))
    assert found(read_scenes(data, predictions(tmp_path, "c", (1, 3)))) == ["cap", "vest"]


def test_splits_that_reuse_file_names(tmp_path):
    data = project(tmp_path, train=["01", "02", "03"], val=["01", "02"])
    assert read_scenes(data, predictions(tmp_path, ["01", "02"], (0,))).images.name.tolist() == [
        "val/01",
        "val/02",
    ]
    with pytest.raises(InputError, match=r"could be several images; .*--split"):
        read_scenes(data, predictions(tmp_path, ["01"], (0,)))
    assert len(read_scenes(data, tmp_path / "predictions.json", split="train")) == 3


def test_a_stem_is_not_taken_for_another_images_id(tmp_path):
    document = coco(images=(1, 2))
    document["images"][0]["file_name"], document["images"][1]["file_name"] = "2.jpg", "1.jpg"
    scenes = read_scenes(
        write(tmp_path / "truth.json", document), predictions(tmp_path, "2", (1,), named=True)
    )
    assert scenes.images.file_name[scenes.detections.owner].tolist() == ["2.jpg"]


@pytest.mark.parametrize("format", ["yolo", "voc", "coco"])
def test_stores_and_exports_keep_the_splits(tmp_path, format):
    data = project(tmp_path / "in")
    ctxdask.ingest(data, tmp_path / "store.zarr", detections=predictions(tmp_path, "c", (1, 2, 3)))
    assert ctxdask.evaluate(tmp_path / "store.zarr")["truths"] == 3
    ctxdask.export(tmp_path / "store.zarr", format, f"{tmp_path}/out/", photographs=True)
    assert splits_of(read_dataset(tmp_path / "out")) == splits_of(read_dataset(data))
    if format == "yolo":
        legend = yaml.safe_load((tmp_path / "out/data.yaml").read_text())
        assert (legend["train"], legend["val"]) == ("images/train", "images/val")


def test_an_export_without_splits_never_validates_on_what_it_trains_on(tmp_path):
    ctxdask.ingest(write(tmp_path / "in.json", coco({}, images=range(30))), tmp_path / "store.zarr")
    ctxdask.export(tmp_path / "store.zarr", "yolo", tmp_path / "out")
    train, val = ((tmp_path / f"out/{name}.txt").read_text().split() for name in ("train", "val"))
    assert 0 < len(val) < len(train)
    assert sorted(train + val) == sorted(f"./images/p{id}.jpg" for id in range(30))
    assert read_dataset(tmp_path / "out/data.yaml").images.split.tolist() == [""] * 30


def test_splits_that_reuse_coco_ids_export_to_one_file(tmp_path):
    for split in ("train", "valid"):
        write(tmp_path / f"in/{split}/_annotations.coco.json", coco({}))
    ctxdask.ingest(tmp_path / "in", tmp_path / "store.zarr")
    ctxdask.export(tmp_path / "store.zarr", "coco", tmp_path / "out.json")
    images = json.loads((tmp_path / "out.json").read_text())["images"]
    assert (len({image["id"] for image in images}), [image["split"] for image in images]) == (
        2,
        ["train", "val"],
    )
