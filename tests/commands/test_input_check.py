"""A model refuses input that it would harm, and `retrain` notices what has changed."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import ctxdask
from ctxdask.scenes import Images
from ctxdask.splits import held_out

from support.runs import cli
from support.worlds import CLASSES, HEIGHT, WIDTH, jittered, save, world

PICTURES, SIZE = world(0, 100), (WIDTH, HEIGHT)
FORMAT_1 = Path(__file__).parents[1] / "frozen/model-v1.ctx"
MISTAKES = {
    "divide them by 100": lambda rows: rows * [1, 1, 1, 1, 1, 100],
    "fractions": lambda rows: rows / [1, *SIZE, *SIZE, 1],
    "corners seem to be given as sizes": lambda rows: rows + rows[:, [0, 0, 0, 1, 2, 0]] * [0, 0, 0, 1, 1, 0],
}


def changed(pictures, change):
    return [one._replace(found=change(one.found)) for one in pictures]


def in_memory(model, rows, size=SIZE):
    xyxy = np.hstack([rows[:, 1:3], rows[:, 1:3] + rows[:, 3:5]])
    return model.relabel(xyxy, [model.classes[int(one)] for one in rows[:, 0]], rows[:, 5], size=size)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    dataset, detections = save(folder, "data", PICTURES)
    ctxdask.retrain(dataset, folder / "registry", detections=detections)
    ctxdask.train(dataset, folder / "alone.ctx")
    return folder


@pytest.fixture(params=["registry", "alone.ctx", FORMAT_1], ids=["trained", "annotations", "format 1"])
def model(request, home):
    return ctxdask.load_model(home / request.param)


@pytest.fixture
def registry(home, tmp_path):
    return shutil.copytree(home / "registry", tmp_path / "registry")


def retrain(registry, pictures):
    dataset, detections = save(registry.parent, "data", pictures)
    return ctxdask.retrain(dataset, registry, detections=detections)


@pytest.mark.parametrize("cause", MISTAKES)
def test_a_mistake_is_refused_and_named(model, cause):
    rows = np.vstack([one.found for one in PICTURES[:4]])
    with pytest.raises(ctxdask.InputError, match=cause):
        in_memory(model, MISTAKES[cause](rows))
    with pytest.raises(ctxdask.InputError, match="end before they begin"):
        model.relabel(rows[:, 1:5], [model.classes[0]] * len(rows), rows[:, 5], size=SIZE)


@pytest.mark.parametrize("cause", MISTAKES)
def test_relabel_refuses_it_too(home, tmp_path, cause):
    dataset, detections = save(tmp_path, "new", changed(world(1, 5), MISTAKES[cause]))
    arguments = ["--model", home / "registry", "--detections", detections, "--out", tmp_path / "out.json"]
    assert cause in " ".join(cli("relabel", dataset, *arguments, code=1).split())
    assert not (tmp_path / "out.json").exists()


def test_sound_input_is_never_refused(model):
    for one in world(2, 30):
        for rows in one.found, one.found[:1], one.found[:0], one.found[one.found[:, 5] > 0.9]:
            assert len(in_memory(model, rows).score) == len(rows)
    assert len(in_memory(model, np.array([[0, 0, 0, 1, 1, 0.5]]), (4, 4)).score) == 1


def test_raw_margins_are_taken_on_the_scale_of_training(home, tmp_path):
    margins = changed(PICTURES[:30], lambda rows: rows * [1, 1, 1, 1, 1, 6] - [0, 0, 0, 0, 0, 3])
    dataset, detections = save(tmp_path, "margins", margins)
    model = ctxdask.train(dataset, tmp_path / "m.ctx", detections=detections)
    for own in model, ctxdask.load_model(home / "alone.ctx"):
        assert len(in_memory(own, margins[0].found).score) == len(margins[0].found)
    for own, rows in (model, margins[0].found * [1, 1, 1, 1, 1, 100]), (home / "registry", margins[0].found):
        with pytest.raises(ctxdask.InputError, match="the scores run from"):
            in_memory(own if own is model else ctxdask.load_model(own), rows)


@pytest.mark.parametrize("to", ["coco", "csv"])
def test_relabel_and_train_on_relabels_output_give_the_first_result(tmp_path, to):
    def biased(rows):
        """Boxes lie too far right, and every other dog is taken for a car."""
        rows = rows + rows[:, [3]] * [0, 0.12, 0, 0, 0, 0]
        rows[::2, 0] = np.where(rows[::2, 0] == 2, 1, rows[::2, 0])
        return rows

    dataset, detections = save(tmp_path, "data", changed(PICTURES, biased))
    model = ctxdask.train(dataset, tmp_path / "m.ctx", detections=detections)
    once, twice = (tmp_path / f"{name}.{to.replace('coco', 'json')}" for name in ("once", "twice"))
    ctxdask.relabel(dataset, model, once, detections=detections, to=to)
    ctxdask.relabel(dataset, model, twice, detections=once, to=to)
    assert "source_row" in once.read_text()
    before, after, again = (ctxdask.evaluate(dataset, file) for file in (detections, once, twice))
    assert again["coco_ap"] == pytest.approx(after["coco_ap"])
    assert after["coco_ap"] > before["coco_ap"] + 0.1
    if to == "csv":
        return
    assert twice.read_text() == once.read_text()
    assert ctxdask.train(dataset, tmp_path / "n.ctx", detections=once).learned.check == model.learned.check
    ctxdask.ingest(dataset, tmp_path / "store.zarr", detections=once)
    with pytest.raises(ctxdask.InputError, match="relabel's output"):
        ctxdask.train(tmp_path / "store.zarr", tmp_path / "n.ctx")

    sv, rows = pytest.importorskip("supervision"), biased(np.vstack([one.found for one in PICTURES[:2]]))
    xyxy = np.hstack([rows[:, 1:3], rows[:, 1:3] + rows[:, 3:5]])
    found = sv.Detections(xyxy, confidence=rows[:, 5], class_id=rows[:, 0].astype(int))
    first = model.relabel(found, size=SIZE, class_names=CLASSES)
    assert len(first) > len(found)
    assert model.relabel(first, size=SIZE, class_names=CLASSES) == first


def test_evaluate_compares_like_with_like_and_a_cut_keeps_its_recall(home, tmp_path):
    dataset, detections = save(tmp_path, "new", pictures := world(3, 300))
    model = ctxdask.load_model(home / "registry")
    ctxdask.relabel(dataset, model, out := tmp_path / "out.json", detections=detections)
    before, after = ctxdask.evaluate(dataset, detections), ctxdask.evaluate(dataset, out)
    assert after["f2"] == pytest.approx(before["f2"], abs=0.01)
    assert ctxdask.evaluate(dataset, detections, min_score=before["min_score"]) == before
    assert before["kept"] == sum((one.found[:, 5] >= before["min_score"]).sum() for one in pictures)
    old = ctxdask.evaluate(dataset, detections, min_score=0.6)["recall"]
    new = ctxdask.info(home / "registry", cut=0.6)["new_cut"]
    assert ctxdask.evaluate(dataset, out, min_score=new)["recall"] == pytest.approx(old, abs=0.02)


@pytest.mark.parametrize(
    "spoil",
    [
        *MISTAKES.values(),
        lambda rows: rows[:0],
        lambda rows: rows[:, [0, 2, 1, 4, 3, 5]] * 0.6 ** np.r_[0, 1, 1, 1, 1, 0],
    ],
)
def test_a_broken_night_fails_and_changes_nothing(registry, spoil):
    before = [(registry / name).read_bytes() for name in ("current.ctx", "history.json")]
    with pytest.raises(ctxdask.InputError):
        retrain(registry, changed(PICTURES, spoil))
    assert [(registry / name).read_bytes() for name in ("current.ctx", "history.json")] == before


def test_drift_names_what_moved_and_only_that(registry):
    assert (
        retrain(shutil.copytree(registry, registry.parent / "same"), PICTURES + world(4, 80))["drift"] == []
    )
    odd = changed(world(4, 150), lambda rows: rows * [1, 1, 1, 1, 1, 0.5])
    odd = [
        one._replace(truth=one.truth[(one.truth[:, 0] > 0) | (np.arange(len(one.truth)) % 5 == 4)])
        for one in odd
    ]
    moved = {
        (one["images"], one["of"], one["measure"]): one for one in retrain(registry, PICTURES + odd)["drift"]
    }
    person, score = ("new", "annotations", "class person"), ("new", "detections", "top score")
    assert {person, score} <= moved.keys() <= {person, score, ("new", "annotations", "count")}
    assert moved[score]["now"] == pytest.approx(moved[score]["was"] / 2, rel=0.05)


def test_a_restore_lasts_until_the_data_change(registry):
    [first] = json.loads((registry / "history.json").read_text())
    grown = PICTURES + world(5, 60)
    second = retrain(registry, grown)
    ctxdask.restore(registry, second["version"])
    ctxdask.restore(registry, first["version"])
    for _ in range(2):
        entry = retrain(registry, grown)
        assert (entry["restored"], entry["promoted"], entry["current"]) == (True, False, first["version"])
    assert not retrain(registry, grown + world(6, 5))["restored"]


def test_a_group_that_takes_in_a_seen_image_is_not_held_out(registry):
    images = Images.of([one.name for one in PICTURES])
    trained = [one for one, held in zip(PICTURES, held_out(images), strict=True) if not held]
    [first], entry = (
        json.loads((registry / "history.json").read_text()),
        retrain(registry, PICTURES + jittered(trained, 3)),
    )
    assert entry["groups"] == 100
    assert entry["current_held_out"] == first["held_out"]


def test_a_registry_of_format_1_keeps_its_names(tmp_path, drawn):
    (models := tmp_path / "registry/models").mkdir(parents=True)
    for file in models / "0123456789ab.ctx", models.parent / "current.ctx":
        shutil.copy(FORMAT_1, file)
    entry = {
        "time": "2026-01-01T00:00:00+00:00",
        "action": "retrain",
        "images": 9,
        "version": "0123456789ab",
        "held_out": {"f_beta": 0.5},
    }
    (models.parent / "history.json").write_text(json.dumps([entry | {"promoted": True}], indent=2))
    entry = ctxdask.retrain(
        drawn / "data", models.parent, detections=drawn / "detections.json", classes="thesis"
    )
    assert (entry["current"], entry["drift"]) == ("0123456789ab", None)
    ctxdask.restore(models.parent, entry["current"])
    assert ctxdask.info(models.parent)["format"] == "ctxdask-model 1"
