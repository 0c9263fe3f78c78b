"""Several detectors, as users give them: to the commands, and to a model in memory."""

import csv
import json

import numpy as np
import pytest
import supervision as sv
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import ctxdask
from ctxdask.errors import InputError
from ctxdask.evaluation.matching import match_labelling
from ctxdask.evaluation.measures import measure
from ctxdask.scenes import Scenes

from support.runs import assert_same_run, cli
from support.several import CLASSES, NAMES, SIZE, as_arrays, outputs, write

QUIET = {"workers": 1}


def repeated(flag, paths):
    return [word for path in paths for word in (flag, path)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fused")


@pytest.fixture(scope="module")
def val(folder):
    return write(folder, "val", outputs(0, 120))


@pytest.fixture(scope="module")
def test(folder):
    return write(folder, "test", outputs(1, 80))


@pytest.fixture(scope="module")
def model(folder, val):
    shown = cli("train", val[0], "--model", folder / "model.ctx", *repeated("--detections", val[1]))
    assert "steady corrected alone" in shown
    return ctxdask.load_model(folder / "model.ctx")


@pytest.fixture(scope="module")
def bare_model(folder, val):
    return ctxdask.train(val[0], folder / "bare.ctx", **QUIET)


@pytest.fixture(scope="module")
def rows(folder, model, test):
    ctxdask.relabel(test[0], model, folder / "fused.json", detections=test[1], **QUIET)
    return json.loads((folder / "fused.json").read_text())


def coco_ap(dataset, results):
    truth = COCO(dataset)
    truth.dataset["info"] = {}
    for one in truth.dataset["annotations"]:
        one |= {"iscrowd": 0, "area": one["bbox"][2] * one["bbox"][3]}
    scorer = COCOeval(truth, truth.loadRes(str(results)), "bbox")
    scorer.evaluate(), scorer.accumulate(), scorer.summarize()
    return scorer.stats[0]


def test_every_input_row_is_in_one_fused_object(rows, test):
    objects = [row for row in rows if "source_row" not in row]
    for detector, path in enumerate(test[1]):
        given = json.loads(path.read_text())
        used = [(row["source_rows"][detector], row) for row in objects if row["source_rows"][detector] >= 0]
        assert sorted(place for place, _ in used) == list(range(len(given)))
        assert all(
            given[place][key] == row[key] for place, row in used for key in ("image_id", "category_id")
        )


def test_relabel_crossval_and_python_agree_with_pycocotools(folder, model, rows, val, test):
    fused = coco_ap(test[0], folder / "fused.json")
    single = [coco_ap(test[0], path) for path in test[1]]
    assert fused > max(single) + 0.15
    options = {
        "detections": val[1],
        "test": test[0],
        "test_detections": test[1],
        "settings": ["learned", "O"],
    }
    metrics = ctxdask.crossval(val[0], folder / "on-test", **options, **QUIET)
    found = {row["setting"]: row["coco_ap"] for row in metrics["results"]}
    assert (found["learned"], found["threshold"]) == pytest.approx((fused, max(single)), abs=1e-4)
    assert found["O"] == pytest.approx(max(single), abs=0.02)
    steps = {
        one["step"]: one["gain"]["coco_ap"]["value"] for one in metrics["steps"]["gains"] if one["folds"]
    }
    assert sum(steps.values()) == pytest.approx(fused - max(single), abs=1e-4)
    assert max(steps, key=steps.get) == "fuse"
    assert f"fuses {', '.join(NAMES)}" in (folder / "on-test/report.html").read_text()
    pooled = Scenes.pool(outputs(1, 80))
    assert measure(match_labelling(pooled, model.label(pooled))).overall.coco_ap == pytest.approx(
        fused, abs=1e-4
    )


def test_crossval_does_not_depend_on_shards_and_its_store_keeps_the_detectors(tmp_path, test):
    options = {"folds": 2, "settings": ["learned"], **QUIET}
    ctxdask.crossval(test[0], tmp_path / "a", detections=test[1], **options)
    ctxdask.crossval(test[0], tmp_path / "b", detections=test[1], shard_size=30, **options)
    assert_same_run(tmp_path / "a", tmp_path / "b")
    store = tmp_path / "a/store.zarr"
    again = ctxdask.crossval(store, tmp_path / "c", **options)["results"]
    assert again == json.loads((tmp_path / "a/metrics.json").read_text())["results"]
    # An object that both settings keep is not shown as one row removed and another added.
    table = ctxdask.open_store(store).detections()
    assert table[table.source_rows_0 < 0].change.ne("removed").all()
    assert "holds the outputs of 3 detectors" in cli("evaluate", store, code=1)
    ctxdask.export(store, "coco", tmp_path / "out.json", detections=True, rejected=True)
    exported = ctxdask.evaluate(test[0], tmp_path / "out.json", **QUIET)["coco_ap"]
    assert exported == pytest.approx(
        next(row["coco_ap"] for row in again if row["setting"] == "learned"), abs=1e-4
    )


def test_in_memory_gives_what_the_command_writes(model, rows):
    each = outputs(1, 80)
    for image in range(8):
        arrays, written = (
            [as_arrays(one, image) for one in each],
            [row for row in rows if row["image_id"] == image + 100],
        )
        result = model.relabel(arrays, size=SIZE)
        xyxy, classes, score, kept = result.all()
        assert (classes, kept.tolist()) == (
            [row["category_name"] for row in written],
            [row["kept"] for row in written],
        )
        assert score == pytest.approx([row["score"] for row in written], abs=1e-5)
        assert xyxy[:, :2] == pytest.approx(np.array([row["bbox"][:2] for row in written]), abs=1e-3)
        for detector, (_, names, _) in enumerate(arrays):
            places = result.source_rows[:, detector]
            assert sorted(places[places >= 0]) == list(range(len(names)))

        # As `ensemble-boxes` takes them; and as supervision's, each with its own class numbers.
        assert np.array_equal(model.relabel(*zip(*arrays, strict=True), size=SIZE).score, result.score)
        names = [CLASSES, CLASSES[::-1], dict(enumerate(CLASSES, 5))]
        numbers = [
            {name: number for number, name in own}
            for own in (enumerate(CLASSES), enumerate(CLASSES[::-1]), names[2].items())
        ]
        given = [
            sv.Detections(boxes, confidence=scores, class_id=np.array([own[name] for name in labels], int))
            for (boxes, labels, scores), own in zip(arrays, numbers, strict=True)
        ]
        found = model.relabel(given, size=SIZE, class_names=names, explain=image == 0)
        assert found.confidence == pytest.approx(score)
        assert [model.classes[number] for number in found.class_id] == classes
        assert np.array_equal(found.data["source_rows"][: len(result.score)], result.source_rows)


def test_in_memory_with_nothing_from_some_and_with_unknown_classes(model):
    one = ([[10, 10, 80, 80], [0, 0, 9, 9]], ["car", "zebra"], [0.9, 0.25])
    for nothing in (None, ([], [], []), sv.Detections.empty()):
        fused = model.fuse([one, nothing, None], size=SIZE)
        assert (fused.classes, fused.source_rows.tolist()) == (["car", "zebra"], [[0, -1, -1], [1, -1, -1]])
        assert (fused.xyxy[1].tolist(), fused.score[1]) == ([0, 0, 9, 9], 0.25)
    assert len(model.relabel([None] * 3, size=SIZE).score) == 0
    assert len(model.relabel([sv.Detections.empty()] * 3, size=SIZE)) == 0


def test_an_object_keeps_its_leader_s_mask_and_that_mask_s_box(bare_model):
    def output(left, score):
        mask = np.zeros((1, *SIZE[::-1]), bool)
        mask[0, 10:80, left : left + 70] = True
        box = np.array([[left, 10, left + 70, 80.0]])
        return sv.Detections(box, mask, np.array([score]), data={"class_name": np.array(["car"])})

    [found] = bare_model.relabel([[output(10, 0.6), output(14, 0.9)]], size=SIZE)
    assert np.array_equal(found.mask, output(14, 0.9).mask)
    assert (found.xyxy.tolist(), found.data["source_rows"].tolist()) == ([[14, 10, 84, 80]], [[0, 0]])


def test_annotations_alone_fuse_any_number_by_the_rule(tmp_path, bare_model, val, test):
    ctxdask.relabel(test[0], bare_model, tmp_path / "a.json", detections=test[1], **QUIET)
    ctxdask.relabel(test[0], bare_model, tmp_path / "b.json", detections=test[1], shard_size=7, **QUIET)
    assert (tmp_path / "a.json").read_text() == (tmp_path / "b.json").read_text()
    assert (fused := coco_ap(test[0], tmp_path / "a.json")) > coco_ap(test[0], test[1][0]) + 0.02
    metrics = ctxdask.crossval(
        val[0], tmp_path / "out", test=test[0], test_detections=test[1], settings=["learned"], **QUIET
    )
    assert metrics["results"][-1]["coco_ap"] == pytest.approx(fused, abs=1e-4)


@pytest.mark.parametrize(("to", "name"), [("coco", "out.json"), ("csv", "out.csv")])
def test_fused_output_is_refused_as_a_detector_s(tmp_path, bare_model, test, to, name):
    ctxdask.relabel(test[0], bare_model, tmp_path / name, detections=test[1], to=to, **QUIET)
    with pytest.raises(InputError, match=rf"^[^:]*{name}: relabel fused these"):
        ctxdask.relabel(test[0], bare_model, tmp_path / "again.json", detections=tmp_path / name, **QUIET)


def test_files_of_different_formats_get_the_dataset_s_ids(tmp_path, model, rows, test):
    with (table := tmp_path / "test-margins.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows(
            [["filename", "class", "xmin", "ymin", "xmax", "ymax", "confidence"]]
            + [
                [f"1-{row['image_id'] - 100}.jpg", "car", x, y, x + width, y + height, row["score"]]
                for row in json.loads(test[1][1].read_text())
                for x, y, width, height in [row["bbox"]]
            ]
        )
    ctxdask.relabel(
        test[0], model, tmp_path / "out.json", detections=[test[1][0], table, test[1][2]], **QUIET
    )
    found = json.loads((tmp_path / "out.json").read_text())
    keys = ("image_id", "category_id", "source_rows", "kept")
    assert [[row[key] for key in keys] for row in found] == [[row[key] for key in keys] for row in rows]


@pytest.mark.parametrize(
    ("order", "message"),
    [
        ([0], "trained for 3 detectors, and was given the output of 1"),
        ([0, 1], "trained for 3 detectors, and was given the output of 2"),
        ([2, 1, 0], "give them as steady, margins, shifted"),
        ([0, 1, 0], "is given twice"),
    ],
)
def test_other_detectors_than_in_training_are_refused(tmp_path, folder, model, test, order, message):
    given = repeated("--detections", [test[1][place] for place in order])
    assert message in cli(
        "relabel", test[0], "--model", folder / "model.ctx", "--out", tmp_path / "o.json", *given, code=1
    )
    assert not (tmp_path / "o.json").exists()


def test_the_same_refusals_elsewhere(tmp_path, model, val, test):
    arrays = [as_arrays(one, 0) for one in outputs(1, 1)]
    with pytest.raises(InputError, match="trained for 3 detectors"):
        model.relabel(*arrays[0], size=SIZE)
    with pytest.raises(InputError, match="output 1 has scores outside"):
        model.relabel([arrays[1], arrays[0], arrays[2]], size=SIZE)
    single = ctxdask.train(val[0], tmp_path / "one.ctx", detections=val[1][:1], **QUIET)
    assert single.training.detections == str(val[1][0])
    images = [arrays[0], arrays[2], arrays[0]]
    assert [len(one.score) for one in single.relabel(images, size=SIZE)] == [len(one[2]) for one in images]
    with pytest.raises(InputError, match="the scores run from"):
        single.relabel(arrays, size=SIZE)
    with pytest.raises(InputError, match="trained for 3 detectors"):
        model.relabel(arrays[:2], size=SIZE)
    batch = [[{"boxes": boxes, "labels": names, "scores": scores} for boxes, names, scores in arrays]] * 2
    expected = model.relabel(arrays, size=SIZE).score.tolist()
    assert [one.score.tolist() for one in model.relabel(batch, size=SIZE)] == [expected] * 2
    with pytest.raises(InputError, match="trained for 3 detectors"):
        ctxdask.crossval(
            val[0], tmp_path / "out", detections=val[1], test=test[0], test_detections=test[1][0]
        )


@pytest.mark.parametrize("name", ["audit", "ingest"])
def test_commands_that_take_one_detector_refuse_several(name, tmp_path, val):
    with pytest.raises(InputError, match="takes one location"):
        getattr(ctxdask, name)(val[0], tmp_path / "out", detections=val[1])


def test_retrain_fuses_and_keeps_to_its_detectors(tmp_path, val):
    assert ctxdask.retrain(val[0], tmp_path, detections=val[1], **QUIET)["held_out"]["ap"] > 0.9
    assert ctxdask.load_model(tmp_path).detector_count == 3
    with pytest.raises(InputError, match="trained for 3 detectors"):
        ctxdask.retrain(val[0], tmp_path, detections=val[1][0], **QUIET)


def test_a_flow_takes_one_path_or_several():
    from ctxdask.flows.commands import FLOWS

    for given in ("a.json", ["a.json", "b.json"], None):
        arguments = FLOWS["train"].validate_parameters({"dataset": "d", "model": "m", "detections": given})
        assert arguments["detections"] == given
