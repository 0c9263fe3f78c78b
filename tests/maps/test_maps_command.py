import json

import numpy as np
import pytest
from PIL import Image

import ctxdask
from ctxdask.maps.holdout import eligible, score_split

from support.desks import desks, relabelled, write_coco
from support.runs import cli, results_of


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_coco(desks(240), tmp_path_factory.mktemp("desks") / "desks.json")


def test_the_command_writes_both_tables_and_the_figures(data, tmp_path):
    output = cli("maps", data, "--target", "Screen", "--source", "keyboard", "--out", tmp_path, "--splits", 2)
    assert "120 images" in output
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    rows = {row["map"]: row for row in metrics["results"]}
    assert list(rows) == ["object", "scene", "scene+area", "conditional"]
    # The variances of the uniform placement, and of the screen's noise, in a 100 x 100 frame.
    assert rows["object"]["error"] == pytest.approx((50**2 + 40**2) / 12 + 18, rel=0.2)
    assert rows["conditional"]["error"] == pytest.approx(18, rel=0.5)
    assert rows["conditional"]["size"] < rows["object"]["size"] / 2
    assert rows["conditional"]["coverage"] > 0.85
    searched = metrics["efficacy"][2]["searched"]
    assert searched["conditional"] < searched["object"] < searched["linear"]
    assert searched["linear"] == pytest.approx(0.56, abs=0.04)
    for figure in ("maps.png", "efficacy.png"):
        assert np.asarray(Image.open(tmp_path / figure)).std() > 10


def test_without_a_source_and_whatever_the_sharding(data, tmp_path):
    for size in (17, 1000):
        ctxdask.maps(data, "car", tmp_path / str(size), splits=1, restarts=20, max_images=40, shard_size=size)
    rows = results_of(tmp_path / "17")
    assert rows == results_of(tmp_path / "1000")
    assert [row["error"] is None for row in rows] == [False, True, True, False]


def test_only_images_with_one_of_each_count_and_held_out_targets_teach_nothing():
    scenes = eligible(relabelled(desks(60), [2, 6], [1, 2]), "screen", "keyboard")
    assert len(scenes) == 28
    split = score_split(scenes, "screen", "keyboard", seed=0, restarts=5)
    for example in split.examples:
        assert not np.isclose(split.training_centres, example.targets[:, :2]).all(axis=1).any()
    assert len(split.training_centres) == len(split.trials["object"]) == 14


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--target", "moose"], "nearest are ['mouse'"),
        (["--target", "car", "--source", "screen"], "has 0"),
        (["--target", "car", "--source", "car"], "two classes"),
    ],
)
def test_impossible_requests_say_why(data, tmp_path, arguments, message):
    assert message in cli("maps", data, *arguments, "--out", tmp_path, code=1)


def test_a_name_that_looks_like_a_formula_is_drawn_as_text(tmp_path):
    name = r"$\broken{$"
    data = write_coco(desks(40).with_classes([name], {"car": name}), tmp_path / "data.json")
    ctxdask.maps(data, name, tmp_path / "out", splits=1, restarts=5)
    assert (tmp_path / "out/maps.png").read_bytes().startswith(b"\x89PNG")
