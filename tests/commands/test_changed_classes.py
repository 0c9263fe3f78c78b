"""A class that joint labelling changes, as each interface shows it."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import supervision as sv

import ctxdask
from ctxdask.stages.demo import draw_lockers
from ctxdask.store.reader import Store


@pytest.fixture(scope="module")
def lockers(tmp_path_factory):
    draw_lockers(drawn := tmp_path_factory.mktemp("lockers"), 50)
    folder = drawn / "lockers"
    arguments = {"dataset": folder / "data/annotations.json", "detections": folder / "detections.json"}
    arguments |= {"out": folder, "settings": ["learned"]}
    model = ctxdask.train(arguments["dataset"], folder / "model.ctx")
    ctxdask.relabel(
        arguments["dataset"], model, folder / "out.json", detections=arguments["detections"], explain=True
    )
    given, rows = (
        json.loads(Path(one).read_text()) for one in (arguments["detections"], folder / "out.json")
    )
    return arguments, ctxdask.load_model(folder / "model.ctx"), given, rows


def test_relabel_writes_the_input_rows_and_then_the_proposed_classes(lockers):
    arguments, _, given, rows = lockers
    fields = ("image_id", "category_id", "bbox")
    assert [[row[key] for key in fields] for row in rows[: len(given)]] == [
        [row[key] for key in fields] for row in given
    ]
    changed = [row for row in rows[len(given) :] if row["kept"]]
    assert len(changed) > 0.1 * len(given)
    for row in changed:
        source = rows[row["source_row"]]
        assert (row["image_id"], row["bbox"], source["kept"]) == (source["image_id"], source["bbox"], False)
        assert row["explanation"]["text"].startswith(f"{row['category_id']}, not {source['category_id']}: it")
    after = ctxdask.evaluate(arguments["dataset"], Path(arguments["out"]) / "out.json")
    assert after["precision"] > 0.95


def test_arrays_and_supervision_give_what_the_command_gives(lockers):
    _, model, given, rows = lockers
    image = next(row["image_id"] for row in rows[len(given) :] if row["kept"])
    own, expected = ([row for row in listed if row["image_id"] == image] for listed in (given, rows))
    xyxy = np.array([[0, 0, 9, 9], *(row["bbox"] for row in own)], float)
    xyxy[:, 2:] += xyxy[:, :2]
    number, score = (
        np.array([0, *(row["category_id"] for row in own)]),
        np.array([0.5, *(row["score"] for row in own)]),
    )
    names = ["door knob", *model.classes]

    result = model.relabel(xyxy, number, score, size=(192, 144), class_names=names)
    assert len(result.score) == len(xyxy)
    assert result.best()[1] == ["door knob", *(str(row["category_id"]) for row in expected if row["kept"])]
    np.testing.assert_array_equal(result.proposed.xyxy, xyxy[result.proposed.source])

    found = sv.Detections(xyxy, confidence=score, class_id=number)
    better = model.relabel(found, size=(192, 144), class_names=names, explain=True)[1:]
    assert better.class_id.tolist() == [row["category_id"] for row in expected]
    assert better.confidence.tolist() == pytest.approx([row["score"] for row in expected])
    assert better["explanation"].tolist() == [row["explanation"]["text"] for row in expected]
    assert found.class_id.tolist() == number.tolist()


def test_the_store_the_query_the_export_and_the_report_show_them(lockers, tmp_path):
    arguments, _, given, _ = lockers
    metrics = ctxdask.crossval(**arguments | {"out": tmp_path / "run", "folds": 2})
    store = tmp_path / "run/store.zarr"
    table = ctxdask.query(store, "detections")
    new, old = (table[table["change"] == change] for change in ("relabelled", "replaced"))
    assert new["proposed"].mean() > 0.9
    assert set(zip(new["image"], new["object"], strict=True)) == set(
        zip(old["image"], old["object"], strict=True)
    )
    assert not table[table["proposed"]]["detector_score"].any()
    assert ", not " in (tmp_path / "run/report.html").read_text()

    ctxdask.export(store, "coco-results", tmp_path / "kept.json")
    assert (
        ctxdask.evaluate(arguments["dataset"], tmp_path / "kept.json", min_score=0)["f2"]
        == metrics["results"][1]["f2"]
    )
    ctxdask.ingest(store, tmp_path / "again.zarr")
    assert len(Store(tmp_path / "again.zarr").scenes().candidates.rows) == len(given) < len(table)


def test_the_audit_finds_numbers_swapped_for_a_neighbours_or_exchanged(lockers, tmp_path):
    coco = json.loads(Path(lockers[0]["dataset"]).read_text())
    swapped = {str(row["id"]): row["category_id"] for row in coco["annotations"][5::40]}
    for row in coco["annotations"][5::40]:
        row["category_id"] = row["category_id"] % 24 + 1
    for one, other in zip(coco["annotations"][20::80], coco["annotations"][21::80], strict=False):
        swapped |= {str(row["id"]): row["category_id"] for row in (one, other)}
        one["category_id"], other["category_id"] = other["category_id"], one["category_id"]
    (tmp_path / "swapped.json").write_text(json.dumps(coco))
    ctxdask.audit(tmp_path / "swapped.json", tmp_path / "audit")
    worst = pd.read_csv(tmp_path / "audit/issues.csv", dtype={"annotation_id": str})[: len(swapped)]
    assert (worst["suggested"] == worst["annotation_id"].map(swapped)).mean() > 0.9
    assert worst["reason"].str.contains("it lies between").mean() > 0.5
