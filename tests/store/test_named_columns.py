"""Further named columns, from a file or a detector to the store, its queries and its exports."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import ctxdask
from ctxdask.correction.threshold import ThresholdModel
from ctxdask.errors import InputError
from ctxdask.formats.detections import read_scenes
from ctxdask.model.labeller import widen
from ctxdask.scenes import Candidates, Detections, Labelling, Scenes
from ctxdask.store import bundles
from ctxdask.store.reader import Store
from ctxdask.tables import concat

from support.runs import assert_same_store
from support.scenes import assert_same, random_scenes

ODD_NAMES = ["../../up", "Track_Id", "track id", "label", "self", "=1+1", "é" * 300]


def test_concat_fills_what_a_piece_lacks():
    full = Candidates.of(0, [0.1], data={"n": [7], "x": [[0.5, 1]], "text": ["a"], "flag": [True]})
    joined = concat([Candidates.of(0, [], data={"text": []}), full, Candidates.of(0, [0.2], data={"n": [8]})])
    assert joined.data["n"].tolist() == [7, 8]
    assert joined.data["text"].tolist() == ["a", ""]
    assert joined.data["flag"].tolist() == [True, False]
    np.testing.assert_array_equal(joined.data["x"], [[0.5, 1], [np.nan, np.nan]])
    assert concat([Candidates.of(0, [0.2]), full]).data["n"].tolist() == [-1, 7]
    with pytest.raises(InputError, match="mixes text"):
        concat([full, Candidates.of(0, [0.2], data={"n": ["seven"]})])


@pytest.mark.parametrize("values", [[1, 2], 3, [None], [[[1]]], [1j]])
def test_a_column_that_cannot_be_stored_is_refused(values):
    with pytest.raises(InputError, match="column `bad`"):
        Candidates.of(0, [0.1], data={"bad": values})


def test_a_labellings_columns_take_the_types_that_a_store_holds():
    data = {"why": np.array(["a"]), "rank": np.array([3], np.uint8)}
    labelling = Labelling(np.ones(1), np.ones(1, bool), None, None, data)
    wide = widen(labelling, np.array([False, True]), np.zeros(2)).data
    assert (wide["why"].tolist(), wide["rank"].tolist()) == (["", "a"], [-1, 3])


def test_columns_follow_their_rows():
    scenes = random_scenes(0, images=12)
    candidates = scenes.detections.rows.candidates
    candidates = candidates.with_columns(data={"copy": candidates.rows.score.copy()})
    scenes = replace(scenes, detections=scenes.detections.with_columns(candidates=candidates))
    moved = Scenes.join([scenes[np.array([7, 2, 9])], scenes[3:6].with_classes(["class2", "class0"])])
    rows = bundles.loads(bundles.dumps(moved), Scenes).candidates.rows
    assert len(rows) > 5
    assert_same(rows.data["copy"], rows.score)


@pytest.fixture
def tracked(drawn, tmp_path):
    rows = json.loads((drawn / "detections.json").read_text())
    for place, row in enumerate(rows):
        row |= {"track_id": 2**60 + place, "nested": {"a": 1}} | dict.fromkeys(ODD_NAMES, place)
        row |= {"camera": "left", "depth": 3} if place % 2 else {}
    (path := tmp_path / "tracked.json").write_text(json.dumps(rows))
    return path, rows


def test_imported_fields_reach_the_store_and_come_back(drawn, tracked, tmp_path):
    (path, rows), store = tracked, tmp_path / "deep/store"
    ctxdask.ingest(drawn / "data", store, detections=path, shard_size=64)
    assert [one.name for one in store.parent.iterdir()] == ["store"]
    table = ctxdask.query(store, "detections").sort_values("track_id")
    assert table["track_id"].tolist() == [row["track_id"] for row in rows]
    assert table["detector_score"].tolist() == [row["score"] for row in rows]
    assert table["data_label"].tolist() == table["../../up"].tolist() == list(range(len(rows)))
    assert "nested" not in table
    chosen = ctxdask.query(
        store, "detections", where="camera == 'left' and data['track id'] < 4 and depth > 2"
    )
    assert sorted(chosen["self"]) == [1, 3]
    ctxdask.query(store, "detections", out=tmp_path / "table.csv")
    assert "'=1+1" in pd.read_csv(tmp_path / "table.csv").columns
    assert xr.open_zarr(store).candidate_data_camera.values.tolist().count("left") == len(rows) // 2

    ctxdask.ingest(store, tmp_path / "copy")
    assert_same_store(store, tmp_path / "copy")
    assert_same(Store(tmp_path / "copy").scenes().candidates, read_scenes(drawn / "data", path).candidates)
    ctxdask.export(store, "coco-results", tmp_path / "out.json")
    exported = sorted(json.loads((tmp_path / "out.json").read_text()), key=lambda row: row["track_id"])
    for name in ("camera", "depth", "track_id", *ODD_NAMES):
        assert [row.get(name) for row in exported] == [row.get(name) for row in rows]

    ctxdask.ingest(drawn / "data", store, detections=drawn / "detections.json")
    assert not list(store.glob("candidate_data_*"))


class Bright:
    classes = ("sky",)

    def __call__(self, picture):
        data = {"colour": [picture[0, 0].astype(float)]} if picture[0, 0, 0] % 2 else {}
        return Detections.of([[0, 0, 9, 9]], Candidates.of([0], [picture[0, 0, 0] / 255], data=data))


def test_a_detectors_columns_are_kept_where_only_some_images_have_them(drawn, tmp_path):
    ctxdask.detect(drawn / "data", tmp_path / "store", detectors=Bright(), workers=1)
    table = ctxdask.query(tmp_path / "store", "detections")
    red = np.rint(table["detector_score"] * 255)
    assert 0 < (red % 2).sum() < len(red)
    np.testing.assert_array_equal(table["colour_0"], red.where(red % 2 == 1))


def test_a_settings_columns_are_stored_for_it_alone(drawn, tmp_path, monkeypatch):
    plain = ThresholdModel.label

    def label(model, scenes):
        data = {"twice": 2 * scenes.candidates.rows.score, "box": scenes.detections.rows.xyxy}
        return replace(plain(model, scenes), data=data)

    monkeypatch.setattr(ThresholdModel, "label", label)
    given = {"detections": drawn / "detections.json", "workers": 1}
    ctxdask.crossval(drawn / "data", tmp_path / "run", settings=["threshold", "O"], folds=2, **given)
    store = tmp_path / "run/store.zarr"
    assert {column.setting for column in Store(store).manifest.columns.values()} == {
        "threshold",
        "threshold+scene_type",
    }
    table = ctxdask.query(store, "detections", setting="threshold")
    np.testing.assert_array_equal(table["twice"], 2 * table["detector_score"])
    np.testing.assert_array_equal(table["box_2"], table["x1"])
    assert "twice" not in ctxdask.query(store, "detections", setting="O")
    assert "twice (threshold)" in ctxdask.info(store)["columns"]
    ctxdask.export(store, "coco-results", tmp_path / "kept.json", setting="threshold")
    kept = json.loads((tmp_path / "kept.json").read_text())
    assert [row["twice"] for row in kept] == table["twice"][table["kept"]].tolist()

    ctxdask.train(drawn / "data", tmp_path / "model.ctx", **given)
    ctxdask.relabel(
        drawn / "data", tmp_path / "model.ctx", tmp_path / "out.json", setting="threshold", **given
    )
    rows = json.loads((tmp_path / "out.json").read_text())
    assert [(row["twice"], len(row["box"])) for row in rows] == [
        (2 * row["detector_score"], 4) for row in rows
    ]
