import json
import logging

import numpy as np
import pytest

from ctxdask import masks
from ctxdask.errors import InputError
from ctxdask.formats import results
from ctxdask.formats.coco_rows import image_numbers
from ctxdask.formats.datasets import open_dataset, read_detections
from ctxdask.formats.detections import read_scenes
from ctxdask.runtime.run import open_run
from ctxdask.scenes import Labelling
from ctxdask.stages import relabel
from ctxdask.stages.ingest import Reader
from ctxdask.stages.write_rows import Labelled

from support.datasets import bndbox, coco, photograph, voc, write
from support.scenes import assert_same, random_scenes


def row(image_id=7, category_id=3, bbox=(2, 3, 10, 6), score=0.5, **more):
    return {"image_id": image_id, "category_id": category_id, "bbox": list(bbox), "score": score} | more


@pytest.fixture
def instances(tmp_path):
    return write(
        tmp_path / "instances.json", coco({}, images=(7, 9), categories=[(3, "car"), (72, "tv"), (80, "dog")])
    )


@pytest.fixture
def voc_set(tmp_path):
    for name, label in (("000007", "traffic_light"), ("day/b", "car")):
        write(tmp_path / f"voc/Annotations/{name}.xml", voc(f"<name>{label}</name>{bndbox()}"))
    return tmp_path / "voc"


@pytest.fixture
def read(tmp_path, instances):
    return lambda *rows, dataset=instances, classes=None: read_scenes(
        dataset, write(tmp_path / "d.json", list(rows)), classes
    )


def found(scenes):
    """(image, class, box, score) of each candidate."""
    candidates = scenes.candidates
    columns = (
        candidates.owner,
        candidates.rows.label,
        np.round(scenes.detections.rows.xyxy, 6).tolist(),
        candidates.rows.score,
    )
    return [
        (scenes.images.name[image], scenes.classes[label], box, score)
        for image, label, box, score in zip(*columns, strict=True)
    ]


def test_an_empty_list_and_images_without_detections(read):
    assert read().detections.counts.tolist() == [0, 0]
    assert read(row(9)).detections.counts.tolist() == [0, 1]


def test_scores_and_boxes_past_the_edge_are_kept_as_given(read):
    scenes = read(*(row(bbox=(-4, 25, 60, 9), score=score) for score in (0, 1, -2.5, 17)))
    assert found(scenes) == [("p7", "car", [-4, 25, 56, 34], score) for score in (0, 1, -2.5, 17)]


def test_boxes_of_no_or_negative_size_are_kept_empty_and_counted(read, caplog):
    with caplog.at_level(logging.WARNING):
        scenes = read(row(bbox=(5, 5, 0, 2)), row(bbox=(5, 5, 2, -3)), row())
    assert scenes.detections.rows.xyxy[:2].tolist() == [[5, 5, 5, 7], [5, 5, 7, 5]]
    assert "2 detections have no width or no height" in caplog.text


@pytest.mark.parametrize("id", [0, 4, "4", -1])
def test_class_ids_that_do_not_fit_are_an_error(read, id):
    with pytest.raises(InputError, match=f"class ids {id} are not the dataset's"):
        read(row(), row(category_id=id))


@pytest.mark.parametrize("shift", [0, 1])
def test_class_ids_that_fit_but_are_shifted_are_an_error(read, tmp_path, shift):
    truth = [{"image_id": image, "category_id": image % 3} for image in range(30)]
    dataset = write(
        tmp_path / "many.json", coco(*truth, images=range(30), categories=list(enumerate("abcd")))
    )
    rows = [row(one["image_id"], one["category_id"] + shift) for one in truth]
    if shift:
        with pytest.raises(InputError, match="seem shifted: what it calls b is annotated as a"):
            read(*rows, dataset=dataset)
    else:
        assert len(found(read(*rows, dataset=dataset))) == 30


def test_a_category_name_must_agree_with_its_id_or_name_a_class_without_one(read, tmp_path):
    with pytest.raises(InputError, match="class ids 3 are not"):
        read(row(category_name="dog"))
    assert found(read(row(category_id=81, category_name="sky"), classes="thesis"))[0][1] == "sky"
    bare = photograph(tmp_path / "bare/a.jpg").parent
    assert found(read(row("a", 2, category_name="sky"), dataset=bare, classes="thesis"))[0][1] == "sky"
    with pytest.raises(InputError, match="it has none"):
        read(row("a", 2), dataset=bare, classes="thesis")


def test_a_class_file_renames_detections_and_reports_the_rest(read, caplog):
    scenes = read(row(category_id=80), row(9, 72), row(), classes="thesis")
    assert [(one[0], one[1]) for one in found(scenes)] == [("p7", "car"), ("p9", "screen")]
    assert scenes.detections.rows.source_row.tolist() == [2, 1]
    assert "1 detections are of other classes: dog" in caplog.text


def test_results_for_more_images_are_reported_and_for_other_images_refused(read, caplog):
    assert len(found(read(row(7), row(9), row(11)))) == 2
    assert "1 detections are of images that the dataset lacks: 11" in caplog.text
    with pytest.raises(InputError, match="are these detections of this dataset"):
        read(row(1), row(2), row(7))


@pytest.mark.parametrize(
    "images",
    [("000007", "day/b"), ("000007.jpg", "day\\b.JPG"), (7, "b"), image_numbers(["000007", "day/b"])],
)
@pytest.mark.parametrize("classes", [(2, 1), ("Traffic light", "car")])
def test_coco_results_on_a_dataset_without_ids(read, voc_set, images, classes):
    scenes = read(*map(row, images, classes), dataset=voc_set)
    assert [one[:2] for one in found(scenes)] == [("000007", "traffic_light"), ("day/b", "car")]


def test_a_file_name_that_two_folders_share_is_refused(read, voc_set):
    write(voc_set / "Annotations/night/b.xml", voc())
    with pytest.raises(InputError, match="`b` could be several images"):
        read(row("b", "car"), dataset=voc_set)


def test_two_folders_of_the_file_are_not_taken_for_one_image(read, voc_set):
    with pytest.raises(InputError, match="could be several images"):
        read(row("left/b.jpg", "car"), row("right/b.jpg", "car"), dataset=voc_set)


@pytest.mark.parametrize(
    "rows", [[{"image_id": 7, "category_id": 3, "bbox": [1, 1, 1, 1]}], [row(score=np.nan)]]
)
def test_a_detection_needs_a_score(read, rows):
    with pytest.raises(InputError, match="no score"):
        read(*rows)


def test_relabels_verdict_is_read_back(tmp_path):
    path = write(tmp_path / "d.json", [row(), row(kept=False), row(kept=True)])
    assert read_detections(path).kept.tolist() == [True, False, True]


def test_results_with_masks(read):
    run_lengths = {"size": [30, 40], "counts": [64, 5, 1131]}
    scenes = read(
        row(9, bbox=(), segmentation=run_lengths), row(segmentation=[[0, 0, 4, 0, 4, 2, 0, 2]]), row()
    )
    assert masks.areas(scenes.detections.rows.masks).tolist() == [8, 0, 5]
    assert scenes.detections.rows.xyxy[2].tolist() == [2, 4, 3, 9]


@pytest.mark.parametrize(
    "prefix",
    ["comp4_det_test_", "comp3_0f8fad5b-d9cb-469f-a165-70867728950e_det_val_", "det_test_", "run2_", ""],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_voc_result_files(tmp_path, voc_set, prefix, encoding):
    write(
        tmp_path / f"out/{prefix}traffic_light.txt",
        "000007 0.9 3 4.5 12 9\r\n\r\nday/b\t-1e-1 1 1 40 30".encode(encoding),
    )
    write(tmp_path / f"out/{prefix}car.txt", "")
    assert found(read_scenes(voc_set, tmp_path / "out")) == [
        ("000007", "traffic_light", [2, 3.5, 12, 9], 0.9),
        ("day/b", "traffic_light", [0, 0, 40, 30], -0.1),
    ]


@pytest.mark.parametrize(("legend", "number"), [(None, 1), ("tv\ncar", 0)])
def test_yolo_rows_take_the_datasets_sizes_and_order_of_classes(tmp_path, instances, legend, number):
    write(tmp_path / "predict/labels/p9.txt", f"{number} 0.5 0.5 0.25 0.2 0.75")
    photograph(tmp_path / "predict/p9.jpg", 400, 300)
    if legend:
        write(tmp_path / "predict/classes.txt", legend)
    assert found(read_scenes(instances, tmp_path / "predict")) == [("p9", "tv", [15, 12, 25, 18], 0.75)]


def test_pixels_cannot_meet_a_dataset_of_fractions(read, tmp_path):
    write(tmp_path / "yolo/labels/a.txt", "0 0.5 0.5 0.25 0.2")
    with pytest.raises(InputError, match="size of image a is unknown"):
        read(row("a", 0), dataset=tmp_path / "yolo")


def test_annotations_with_scores_join_by_name_not_by_id(tmp_path, instances):
    scored = coco({"score": 0.25}, images=(7,), categories=[(3, "tv")])
    scored["images"][0]["file_name"] = "p9.jpg"
    assert found(read_scenes(instances, write(tmp_path / "s.json", scored))) == [
        ("p9", "tv", [2, 3, 12, 9], 0.25)
    ]


def relabelled(dataset, detections, out, classes=None):
    """Halve each score, a shard of one image at a time."""
    with open_run(workers=1) as run:
        reader, run.draft = Reader(run, shard_size=1), str(out)
        data, imported = reader.with_detections(reader.read(dataset, classes), detections, keep_file=True)
        labelled = []
        for shard in data.shards:
            score = shard.load().candidates.rows.score / 2
            labelling = Labelling(
                score, score > 0.3, np.ones(1, bool), np.zeros(1), {"why": ["x"] * len(score)}
            )
            labelled.append(run.parts.hold("verdicts", Labelled(labelling, None)))
        relabel.write(run, data, labelled, imported)
    return json.loads(out.read_text())


def test_relabelled_rows_keep_their_order_ids_and_fields(tmp_path, instances):
    rows = [row("9", 72, (5, 5, -1, 2), 0.8, id=44, track="t"), row(7, 80, score=0.1), row(score=0.4)]
    assert relabelled(instances, write(tmp_path / "d.json", rows), tmp_path / "out.json", "thesis") == [
        rows[0] | {"score": 0.4, "detector_score": 0.8, "kept": True, "why": "x"},
        rows[1] | {"detector_score": 0.1, "kept": True},
        rows[2] | {"score": 0.2, "detector_score": 0.4, "kept": False, "why": "x"},
    ]


def test_relabelled_yolo_rows_are_in_pixels_with_the_datasets_ids(tmp_path, instances):
    labels = write(tmp_path / "labels/p9.txt", "1 0.5 0.5 0.25 0.2 0.75").parent
    [written] = relabelled(instances, labels, tmp_path / "out.json")
    assert (written["image_id"], written["category_id"], written["bbox"]) == (9, 72, [15, 12, 10, 6])


def test_our_own_detections_read_back_with_their_masks(tmp_path):
    scenes = random_scenes(3, with_masks=True)
    for name in scenes.images.name:
        write(
            tmp_path / f"set/{name}.xml",
            voc(*(f"<name>{one}</name>{bndbox()}" for one in scenes.classes), size=(40, 40)),
        )
    score = scenes.candidates.rows.score
    judged = results.Verdicts.of(scenes, Labelling(score, score > 0.5, None, None), False, None)
    ids = open_dataset(tmp_path / "set").read().vocabulary.own_ids()
    write(tmp_path / "out.json", results.detected_rows(scenes, judged, 0, ids)[0])
    back = read_scenes(tmp_path / "set", tmp_path / "out.json")
    assert_same(back.candidates, scenes.candidates.with_columns(data={"detector_score": score}))
    assert_same(
        back.detections.rows.masks, scenes.detections.rows.masks[scenes.detections.rows.candidates.owner]
    )


def test_a_result_file_may_be_named_like_a_list(tmp_path):
    write(tmp_path / "train.txt", "000007 0.9 3 4 12 9")
    write(tmp_path / "README.txt", "Results of the second run")
    assert read_detections(tmp_path).categories.names == ("train",)
