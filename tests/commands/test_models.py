import json
import shutil

import numpy as np
import pytest
import supervision as sv

import ctxdask
from ctxdask.formats.detections import read_scenes
from ctxdask.scenes import Candidates, Detections
from ctxdask.stages.demo import draw_dataset
from ctxdask.store.reader import Store
from ctxdask.synthetic.offices_and_streets import HEIGHT, WIDTH

from support.runs import cli

SIZE = (WIDTH, HEIGHT)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A model, and scenes that it has not seen."""
    folder = tmp_path_factory.mktemp("trained")
    draw_dataset(folder, 200)
    (folder / "new/Annotations").mkdir(parents=True)
    for file in sorted((folder / "data/Annotations").iterdir())[160:]:
        file.rename(folder / "new/Annotations" / file.name)
    cli("train", folder / "data", "--detections", folder / "detections.json", "--model", folder / "model.ctx")
    return folder


def relabel(folder, out, *options):
    given = ["--model", folder / "model.ctx", "--detections", folder / "detections.json", "--out", out]
    cli("relabel", folder / "new", *given, *options)
    return json.loads(out.read_text())


def test_relabel_keeps_every_row_and_improves_the_detector(trained, tmp_path):
    given = json.loads((trained / "detections.json").read_text())
    rows = relabel(trained, tmp_path / "out.json")
    fields = ("image_id", "category_id", "bbox")
    unmoved = [row | {"bbox": row.get("detector_bbox", row["bbox"])} for row in rows[: len(given)]]
    assert [[*map(row.get, fields), row["detector_score"]] for row in unmoved] == [
        [*map(row.get, fields), row["score"]] for row in given
    ]
    for row in rows[len(given) :]:
        source = given[row["source_row"]]
        assert (row["image_id"], row.get("detector_bbox", row["bbox"])) == (
            source["image_id"],
            source["bbox"],
        )
        assert row["category_id"] != source["category_id"]
    before = ctxdask.evaluate(trained / "new", trained / "detections.json", min_score=0)
    after = json.loads(
        cli("evaluate", trained / "new", "--detections", tmp_path / "out.json", "--json").split("...\n")[-1]
    )
    assert after["ap"] > before["ap"] + 0.03
    assert (
        after["kept"] == sum(row["kept"] for row in rows if row["image_id"] >= "scene0160") < before["kept"]
    )
    assert [file.name for file in tmp_path.iterdir()] == ["out.json"]


def test_arrays_and_supervision_give_what_the_command_gives(trained, tmp_path):
    rows = [
        row for row in relabel(trained, tmp_path / "out.json", "--explain") if row["image_id"] == "scene0170"
    ]
    model = ctxdask.load_model(trained / "model.ctx")
    given = [row for row in rows if "source_row" not in row]
    xyxy = np.array([row.get("detector_bbox", row["bbox"]) for row in given])
    xyxy[:, 2:] += xyxy[:, :2]
    numbers, scores = (
        np.array([row["category_id"] - 1 for row in given]),
        np.array([row["detector_score"] for row in given]),
    )
    names = np.array(model.classes)[numbers]
    common = {"size": SIZE, "scene_type": "indoor"}
    _, _, score, kept = model.relabel(xyxy, names, scores, **common).all()
    np.testing.assert_allclose(score, [row["score"] for row in rows], rtol=1e-5)
    assert kept.tolist() == [row["kept"] for row in rows]
    explained = model.relabel(xyxy, numbers, scores, class_names=model.classes, explain=True, **common)
    assert [explained.explanations[place].text for place in range(len(rows))] == [
        row["explanation"]["text"] for row in rows
    ]
    given = sv.Detections(xyxy, confidence=scores.copy(), class_id=numbers, data={"class_name": names})
    result = model.relabel(given, **common)
    np.testing.assert_array_equal(result.confidence, score)
    np.testing.assert_array_equal(result["kept"], kept)
    np.testing.assert_array_equal(given.confidence, scores)
    assert "kept" not in given.data
    assert len(model.relabel(sv.Detections.empty(), size=SIZE)) == 0


def test_arrays_are_checked_and_unknown_classes_left_alone(trained):
    model = ctxdask.load_model(trained / "model.ctx")
    result = model.relabel([[0, 0, 9, 9], [0, 0, 9, 9]], ["unicorn", "Car"], [0.01, 0.01], size=SIZE)
    assert (result.score[0], result.kept.tolist()) == (0.01, [True, False])
    assert len(model.relabel([], [], [], size=SIZE).score) == 0
    for boxes, classes, scores in [
        ([[0, 0, 9, np.nan]], ["car"], [0.5]),
        ([[0, 0, 9]], ["car"], [0.5]),
        ([[0, 0, 9, 9]], [3], [0.5]),
        ([[0, 0, 9, 9]], ["car"], [0.5, 0.6]),
    ]:
        with pytest.raises(ctxdask.InputError):
            model.relabel(boxes, classes, scores, size=SIZE)


def test_a_model_as_context_equals_its_dataset_and_may_not_leak(trained, tmp_path):
    ctxdask.train(trained / "data", tmp_path / "tables.ctx")
    models = [
        ctxdask.train(
            trained / "new",
            tmp_path / "model.ctx",
            detections=trained / "detections.json",
            context_from=context,
        )
        for context in (trained / "data", tmp_path / "tables.ctx")
    ]
    scenes = read_scenes(trained / "new", trained / "detections.json")
    np.testing.assert_array_equal(*(model.label(scenes).score for model in models))
    with pytest.raises(ctxdask.InputError, match="these very images"):
        ctxdask.train(trained / "data", tmp_path / "model.ctx", context_from=tmp_path / "tables.ctx")


def test_a_model_with_detectors_labels_bare_photographs(detector_model, trained, tmp_path):
    (tmp_path / "photographs").mkdir()
    for file in sorted((trained / "data/Images").iterdir())[160:170]:
        shutil.copy(file, tmp_path / "photographs")
    cli("relabel", tmp_path / "photographs", "--model", detector_model, "--out", tmp_path / "out.json")
    shutil.copytree(trained / "new", tmp_path / "truth", ignore=shutil.ignore_patterns("scene01[789]*"))
    assert ctxdask.evaluate(tmp_path / "truth", tmp_path / "out.json")["f2"] > 0.4


def test_a_damaged_model_is_reported(trained, tmp_path):
    content = bytearray((trained / "model.ctx").read_bytes())
    for place in range(len(content) // 4, len(content) // 2, 50):
        content[place] ^= 1
    (tmp_path / "model.ctx").write_bytes(content)
    assert "damaged" in cli("info", tmp_path / "model.ctx", code=1)
    assert "images: 160" in cli("info", trained / "model.ctx")


def test_relabel_never_overwrites_its_input(trained):
    given = ["--model", trained / "model.ctx", "--detections", trained / "detections.json"]
    assert "also an input" in cli(
        "relabel", trained / "new", *given, "--out", trained / "detections.json", code=1
    )


def test_a_users_detector_is_joined_by_synonym_and_its_other_classes_are_named(drawn, tmp_path, caplog):
    class Mine:
        classes = ("unicorn", "Monitor")

        def __call__(self, picture):
            return Detections.of([[0, 0, 9, 9]] * 2, Candidates.of([0, 1], [0.3, 0.6]))

    ctxdask.detect(drawn / "data", tmp_path / "store", detectors=Mine(), classes="thesis", workers=1)
    scenes = Store(tmp_path / "store").scenes()
    assert [scenes.classes[label] for label in scenes.candidates.rows.label] == ["screen"] * 40
    assert "unicorn" in caplog.text

    ctxdask.detect(tmp_path / "store", tmp_path / "store", detectors=Mine(), workers=1)
    again = Store(tmp_path / "store").scenes()
    assert len(again.annotations.rows) == len(scenes.annotations.rows)
    assert len(again.candidates.rows) == 80
