import json
import shutil

import pytest

import ctxdask
from ctxdask.detectors import suite
from ctxdask.scenes import Images
from ctxdask.splits import assign_folds
from ctxdask.stages import detect as finding
from ctxdask.stages.demo import draw_dataset

from support.runs import cli


@pytest.fixture
def looked_at(monkeypatch):
    names = []

    def counting(detector, scenes, *rest):
        names.extend(scenes.images.name.tolist())
        return suite.detect_scenes(detector, scenes, *rest)

    monkeypatch.setattr(finding, "detect_scenes", counting)
    return names


def test_only_new_and_changed_images_are_looked_at_and_the_model_is_that_of_a_fresh_run(tmp_path, looked_at):
    data, registry = tmp_path / "data", tmp_path / "registry"
    options = {"classes": "thesis", "workers": 1, "shard_size": 16}
    draw_dataset(tmp_path, 40)
    first = ctxdask.retrain(data, registry, **options)
    assert first["promoted"]
    assert len(looked_at) == 40
    old_parts = {file: file.stat().st_mtime_ns for file in registry.glob(".ctxdask/parts/found-*")}

    draw_dataset(tmp_path, 43)
    (data / "Annotations/scene0005.xml").unlink()
    shutil.copy(data / "Images/scene0041.jpg", data / "Images/scene0007.jpg")
    looked_at.clear()
    second = ctxdask.retrain(data, registry, **options)
    assert sorted(looked_at) == ["scene0007", "scene0040", "scene0041", "scene0042"]
    assert old_parts == {file: file.stat().st_mtime_ns for file in old_parts}

    pinned = registry / f"models/{first['version']}.ctx"
    fresh = ctxdask.retrain(data, tmp_path / "fresh", detectors_from=pinned, **options | {"shard_size": 9})
    assert fresh["version"] == second["version"] != first["version"]
    assert (tmp_path / "fresh/current.ctx").read_bytes() == (
        registry / f"models/{second['version']}.ctx"
    ).read_bytes()


def spoil(data):
    """Swap classes in the training images alone."""
    for file in (data / "Annotations").iterdir():
        if assign_folds(Images.of([file.stem], 1, 1), 5, "held out")[0]:
            text = file.read_text()
            for one, other in [("wall", "sky"), ("desk", "road"), ("screen", "tree"), ("floor", "grass")]:
                text = (
                    text.replace(f">{one}<", ">?<")
                    .replace(f">{other}<", f">{one}<")
                    .replace(">?<", f">{other}<")
                )
            file.write_text(text)


def test_a_worse_model_is_kept_but_not_promoted_and_can_be_restored(drawn, tmp_path):
    shutil.copytree(drawn / "data", data := tmp_path / "data")
    command = [
        "retrain",
        data,
        "--detections",
        drawn / "detections.json",
        "--registry",
        registry := tmp_path / "registry",
    ]
    assert "Promoted" in cli(*command)
    good = (registry / "current.ctx").read_bytes()
    spoil(data)
    assert "Not promoted" in cli(*command)
    assert (registry / "current.ctx").read_bytes() == good
    first, second = json.loads((registry / "history.json").read_text())
    assert second["held_out"]["f_beta"] < second["current_held_out"]["f_beta"] == first["held_out"]["f_beta"]
    lost = second["held_out"]["f_beta"] - second["current_held_out"]["f_beta"]
    assert second["gain"]["f2"]["low"] < second["gain"]["f2"]["value"] == pytest.approx(lost)
    assert first["gain"] is None
    cli("restore", registry, second["version"])
    assert (registry / "current.ctx").read_bytes() != good
    cli("restore", registry, first["version"])
    assert (registry / "current.ctx").read_bytes() == good
    assert "has no model" in cli("restore", registry, "../current", code=1)
    assert len(ctxdask.info(registry)["history"]) == 4
