import json
import tempfile
from pathlib import Path

import fsspec
import numpy as np
import pytest
import supervision as sv
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import ctxdask
from ctxdask import masks
from ctxdask.cli.main import main
from ctxdask.errors import InputError
from ctxdask.formats import rle
from ctxdask.formats.datasets import open_dataset, read_dataset
from ctxdask.formats.detections import read_scenes
from ctxdask.formats.export import write_dataset
from ctxdask.formats.writing import ExportBatch

from support.datasets import (
    SIZE,
    annotation,
    bndbox,
    boxes,
    coco,
    labelme_object,
    names,
    photograph,
    pixels,
    voc,
    write,
)
from support.scenes import assert_same, random_scenes

FORMATS = ["coco", "labelme", "voc", "yolo"]
CATEGORIES = [(0, "no"), (7, "traffic light"), (2**40, "café <&>")]


def random_instances(folder, seed):
    """Boxes, polygons of one ring or two, and ragged masks; crowds and difficult objects among them."""
    rng = np.random.default_rng(seed)
    rows = []
    for _ in range(rng.integers(1, 8)):
        row = {"image_id": int(rng.choice([0, 5])), "category_id": CATEGORIES[rng.integers(3)][0]}
        row |= {"iscrowd": int(rng.random() < 0.2), "difficult": bool(rng.random() < 0.2), "bbox": []}
        kind = rng.integers(4)
        if kind == 0:
            row["bbox"] = rng.uniform([-2, -2, 0, 0], 20).round(2).tolist()
        elif kind == 3:
            runs = masks.encode(rng.random((6, 9)) < 0.6, *rng.integers(0, 2, 2) * (31, 24))
            row["segmentation"] = {"size": [30, 40], "counts": rle.lengths_of(runs, 30, 40).tolist()}
        else:
            row["segmentation"] = rng.uniform(-3, 35, (kind, 10)).round(3).tolist()
        rows.append(row)
    for image in (0, 5, 6):
        photograph(folder / f"images/p{image}.png")
    document = coco(*rows, images=(0, 5, 6), categories=CATEGORIES)
    return write(folder / "instances.json", json.dumps(document).replace(".jpg", ".png"))


def convert(source, format, out, batch=2, **options):
    reading = open_dataset(source).read_all()
    classes = reading.vocabulary.class_file()
    scenes = classes.apply(reading.scenes)
    pieces = [
        ExportBatch.of_annotations(scenes[start : start + batch]) for start in range(0, len(scenes), batch)
    ]
    write_dataset(lambda: iter(pieces), reading.vocabulary.class_ids(classes), format, f"{out}/", **options)
    return out


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("first", FORMATS)
@settings(max_examples=15)
@given(seed=st.integers(0, 10**6), second=st.sampled_from(FORMATS))
def test_round_trips_keep_what_both_formats_hold(first, second, seed):
    with tempfile.TemporaryDirectory() as scratch:
        source = random_instances(Path(scratch, "0"), seed)
        middle = convert(source, first, Path(scratch, "1"), photographs=True)
        before, after = (
            read_dataset(source),
            read_dataset(convert(middle, second, Path(scratch, "2"), photographs=True)),
        )
    route = {first, second}
    if "yolo" in route:
        before = before.keep_annotations(~before.annotations.rows.crowd)
    expected = before.annotations.rows.xyxy
    for format in (first, second):
        expected = np.clip(expected, 0, [40, 30, 40, 30]) if format in ("yolo", "voc") else expected
        if format == "voc":
            expected = np.rint(expected)
            expected[:, :2] = np.minimum(expected[:, :2], [39, 29])
            expected[:, 2:] = np.maximum(expected[:, 2:], expected[:, :2] + 1)
    assert (names(after), boxes(after)) == (names(before), np.round(expected, 5).tolist())
    for column in ("name", "file_name", "width", "height"):
        assert_same(getattr(after.images, column), getattr(before.images, column))
    assert_same(after.annotations.offsets, before.annotations.offsets)
    for column in ([] if "voc" in route else ["masks"]) + (
        [] if "yolo" in route else ["id", "crowd", "difficult"]
    ):
        assert_same(getattr(after.annotations.rows, column), getattr(before.annotations.rows, column))


@pytest.mark.parametrize("ids", [(0, 5), (10**30, 2**63), ("0", "007"), ("p1", "b")])
def test_cocos_ids_survive(tmp_path, ids):
    rows = [{"id": id, "image_id": id, "category_id": id, "iscrowd": 1, "area": 60} for id in ids]
    document = coco(*rows, images=ids, categories=list(zip(ids, "ab", strict=True)))
    document["images"][0]["file_name"] = f"{ids[0]}.jpg"
    out = convert(write(tmp_path / "in.json", document), "coco", tmp_path / "out")
    assert json.loads((out / "annotations.json").read_text()) == document | {"info": {}, "licenses": []}


def test_labelme_keeps_parts_and_scene_types(tmp_path):
    part = labelme_object("wheel", more="<id>4</id><parts><ispartof>9</ispartof></parts>")
    text = annotation(
        "<scenedescription>outdoor</scenedescription>", SIZE, part, labelme_object(more="<id>9</id>")
    )
    source = write(tmp_path / "in/a.xml", text)
    assert_same(read_dataset(convert(source, "labelme", tmp_path / "out")), read_dataset(source))


@pytest.mark.parametrize("format", FORMATS)
def test_the_same_bytes_whatever_the_batch(tmp_path, format):
    source = random_instances(tmp_path / "in", 5)
    first = contents(convert(source, format, tmp_path / "a", batch=1))
    assert (
        first
        == contents(convert(source, format, tmp_path / "b", batch=9))
        == contents(convert(source, format, tmp_path / "a"))
    )
    convert(source, format, f"memory://{tmp_path.name}")
    remote = fsspec.filesystem("memory").cat(f"/{tmp_path.name}", recursive=True, on_error="omit")
    assert {Path(path).relative_to(f"/{tmp_path.name}"): content for path, content in remote.items()} == first


@pytest.mark.parametrize("format", FORMATS)
def test_nothing_is_overwritten_unasked(tmp_path, format):
    out = convert(random_instances(tmp_path / "first", 1), format, tmp_path / "out")
    write(out / "images/mine.md", "mine")
    before, other = contents(out), random_instances(tmp_path / "second", 2)
    with pytest.raises(InputError, match="--overwrite"):
        convert(other, format, out)
    assert contents(out) == before
    after = contents(convert(other, format, out, overwrite=True, photographs=True))
    assert after == before | contents(convert(other, format, tmp_path / "new", photographs=True))


@pytest.mark.parametrize("format", FORMATS)
def test_a_path_in_a_file_cannot_lead_out_of_the_folder(tmp_path, format):
    paths = [
        "../../up.jpg",
        f"{tmp_path}/root.jpg",
        "..\\..\\back.jpg",
        "C:\\x\\nul.jpg",
        "A.jpg",
        "a.jpg",
        "..",
        "n" * 300,
    ]
    document = coco(*({"image_id": id} for id in range(len(paths))), images=range(len(paths)))
    for image, path in zip(document["images"], paths, strict=True):
        image["file_name"] = path
    source = write(tmp_path / "a/b/in.json", document)
    photograph(tmp_path / "up.jpg")
    before = contents(tmp_path)
    out = convert(source, format, tmp_path / "a/b/out", photographs=True)
    assert {path for path in contents(tmp_path) if not (tmp_path / path).is_relative_to(out)} == before.keys()
    assert read_dataset(out).annotations.counts.tolist() == [1] * len(paths)


def test_an_unknown_size_is_not_made_up(tmp_path):
    fractions = write(tmp_path / "yolo/a.txt", "0 0.5 0.5 0.25 0.2\n")
    assert (
        convert(fractions, "yolo", tmp_path / "same") / "labels/a.txt"
    ).read_text() == fractions.read_text()
    for source, format in [
        (fractions, "coco"),
        (write(tmp_path / "voc/a.xml", voc(f"<name>a</name>{bndbox()}", size=(0, 0))), "yolo"),
    ]:
        with pytest.raises(InputError, match="size of image a is unknown"):
            convert(source, format, tmp_path / "out")
    assert not (tmp_path / "out").exists()


SUPERVISION = {
    "coco": ("coco", ["images", "annotations.json"]),
    "voc": ("pascal_voc", ["JPEGImages", "Annotations"]),
    "yolo": ("yolo", ["images", "labels", "data.yaml"]),
    "labelme-json": ("labelme", ["images", "annotations"]),
}


@pytest.fixture
def drawn(tmp_path):
    photograph(tmp_path / "in/p1.jpg"), photograph(tmp_path / "in/p2.jpg")
    rows = (
        {"segmentation": [[2, 3, 12, 3, 12, 9, 2, 9]]},
        {"category_id": 9, "bbox": [20, 10, 15, 12], "segmentation": [[20, 10, 35, 10, 35, 22, 20, 22]]},
    )
    return write(
        tmp_path / "in/instances.json", coco(*rows, images=(1, 2), categories=[(4, "car"), (9, "bus")])
    )


@pytest.mark.parametrize("format", ["coco", "voc", "yolo"])
@pytest.mark.filterwarnings("ignore:Loading COCO polygon")
def test_supervision_opens_our_exports(tmp_path, drawn, format):
    name, paths = SUPERVISION[format]
    out = convert(drawn, format, tmp_path / "out", photographs=True)
    theirs = getattr(sv.DetectionDataset, f"from_{name}")(*(str(out / path) for path in paths))
    (_, _, found), (_, _, nothing) = theirs
    assert ([theirs.classes[label] for label in found.class_id], len(nothing)) == (["car", "bus"], 0)
    np.testing.assert_allclose(found.xyxy, boxes(read_dataset(drawn)), atol=1e-4)


@pytest.mark.parametrize("format", SUPERVISION)
@pytest.mark.parametrize("with_masks", [False, True])
def test_we_open_supervisions_exports(tmp_path, drawn, format, with_masks):
    expected = read_dataset(drawn)
    found = sv.Detections(
        expected.annotations.rows.xyxy,
        np.stack([pixels(expected, 0), pixels(expected, 1)]) if with_masks else None,
        class_id=np.arange(2),
    )
    pictures = expected.images.photograph.tolist()
    name, paths = SUPERVISION[format]
    theirs = sv.DetectionDataset(
        ["car", "bus"], pictures, dict(zip(pictures, [found, sv.Detections.empty()], strict=True))
    )
    getattr(theirs, f"as_{name}")(*(str(tmp_path / "out" / path) for path in paths))
    assert open_dataset(tmp_path / "out").format.name == format
    scenes = read_dataset(tmp_path / "out")
    assert (names(scenes), scenes.annotations.counts.tolist()) == (["car", "bus"], [2, 0])
    # supervision traces a mask through its outermost pixels, not around them.
    np.testing.assert_allclose(boxes(scenes), boxes(expected), atol=1 if with_masks else 1e-3)
    assert (scenes.annotations.rows.masks.counts > 0).tolist() == [with_masks] * 2


@pytest.fixture(scope="module")
def labelled(store_of):
    scenes = random_scenes(2, images=12, with_masks=True)
    score = np.round(scenes.candidates.rows.score / 2, 4)
    return scenes, score, score > 0.1, store_of(scenes, learned=(score, score > 0.1))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_pycocotools_opens_and_scores_our_exports(labelled, tmp_path):
    scenes, _, kept, store = labelled
    for format in ("coco", "coco-results"):
        result = CliRunner().invoke(
            main, ["export", str(store), "--format", format, "--out", f"{tmp_path}/{format}.json"]
        )
        assert result.exit_code == 0, result.output
    truth = COCO(tmp_path / "coco.json")
    listed = [row for image in truth.imgs for row in truth.loadAnns(truth.getAnnIds(image))]
    assert len(listed) == len(scenes.annotations.rows)
    for index, row in enumerate(listed):
        assert (truth.annToMask(row) == pixels(scenes, index)).all()
    assert len(truth.loadRes(f"{tmp_path}/coco-results.json").anns) == kept.sum()
    perfect = COCOeval(truth, truth.loadRes([row | {"score": 1} for row in listed]), "segm")
    perfect.evaluate(), perfect.accumulate(), perfect.summarize()
    assert perfect.stats[0] == pytest.approx(1)


@pytest.mark.parametrize("format", [*FORMATS, "coco-results"])
@pytest.mark.parametrize("rejected", [False, True])
def test_relabelled_detections_read_back_as_detections(labelled, tmp_path, format, rejected):
    scenes, score, kept, store = labelled
    ctxdask.export(store, "coco", tmp_path / "truth.json")
    ctxdask.export(store, format, tmp_path / "found", detections=True, rejected=rejected)
    back, kept = read_scenes(tmp_path / "truth.json", tmp_path / "found"), kept | rejected
    assert back.candidates.rows.score.tolist() == score[kept].tolist()
    assert back.candidates.rows.label.tolist() == scenes.candidates.rows.label[kept].tolist()
    expected = scenes.detections.rows[scenes.detections.rows.candidates.owner[kept]]
    np.testing.assert_allclose(back.detections.rows.xyxy, expected.xyxy, atol=1e-5)
    if format != "voc":
        assert_same(back.detections.rows.masks, expected.masks)


def test_a_yolo_file_never_mixes_boxes_and_polygons(tmp_path):
    source = write(tmp_path / "in.json", coco({}, {"segmentation": [[0, 0, 20, 0, 20, 15]]}))
    box, _ = (convert(source, "yolo", tmp_path / "out") / "labels/p1.txt").read_text().splitlines()
    assert box == "0 0.05 0.1 0.05 0.1 0.3 0.1 0.3 0.3 0.05 0.3"


def test_masks_can_be_left_out(labelled, tmp_path):
    ctxdask.export(labelled[-1], "yolo", tmp_path, boxes=True)
    assert {
        len(line.split()) for path in tmp_path.glob("labels/*") for line in path.read_text().splitlines()
    } == {5}
