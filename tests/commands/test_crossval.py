import json
import shutil

import numpy as np
import pytest

import ctxdask
from ctxdask.context.published import PublishedModel
from ctxdask.evaluation.matching import match_labelling
from ctxdask.evaluation.measures import measure
from ctxdask.formats.detections import read_scenes
from ctxdask.model.labeller import SETTINGS, Labeller
from ctxdask.scenes import Images
from ctxdask.splits import assign_folds
from ctxdask.stages.count import count_scenes
from ctxdask.store.reader import Store
from ctxdask.tables import concat

from support.runs import assert_same_run, cli, results_of


def quick(drawn, out, **options):
    options = {"detections": drawn / "detections.json", "folds": 2, "workers": 1} | options
    return ctxdask.crossval(drawn / "data", out, **options)


def row(metrics, setting, scene_type=False):
    [found] = [
        one for one in metrics["results"] if (one["setting"], one["scene_type"]) == (setting, scene_type)
    ]
    return found


def test_the_demo_scores_every_setting_and_context_wins(demo_folder):
    metrics = {"results": results_of(demo_folder)}
    for scene_type in (False, True):
        f2 = {setting: row(metrics, setting, scene_type)["f2"] for setting in SETTINGS}
        assert len(f2) == 20
        assert all(0 < value <= 1 for value in f2.values())
        assert max(f2, key=f2.get) == "learned"
    store = Store(demo_folder / "store.zarr")
    aside = store.read("image_set_aside")
    assert 0.1 < aside.mean() < 0.4
    np.testing.assert_array_equal(store.read("image_fold") < 0, aside)


@pytest.mark.parametrize("setting", ["learned", "threshold", "learned+scene_type", "co"])
def test_the_stores_outcomes_add_up_to_the_metrics(demo_folder, setting):
    view, (name, known, _) = ctxdask.open_store(demo_folder / "store.zarr"), setting.partition("+")
    expected = row({"results": results_of(demo_folder)}, name, bool(known))
    assert (setting in view.store.judged) == (setting != "co")
    kept, objects = view.detections(setting=setting, where="kept"), view.annotations(setting=setting)
    assert [kept.correct.count(), kept.correct.sum()] == [expected["kept"], expected["correct"]]
    assert [objects.found.count(), objects.found.sum()] == [expected["truths"], expected["correct"]]
    pairs = kept[kept.correct].merge(objects, left_on=["image", "match"], right_on=["image", "id"])
    assert len(pairs) == expected["correct"] == (pairs.found & (pairs.score == pairs.found_score)).sum()
    if "error_counts" in expected:
        counts = kept.error.value_counts().to_dict() | {"missed": (objects.error == "missed").sum()}
        assert {kind: counts[kind] for kind in expected["error_counts"]} == expected["error_counts"]


def test_errors_change_by_those_mended_and_caused(demo_folder):
    before, after = (row({"results": results_of(demo_folder)}, one) for one in ("threshold", "learned"))
    mended, caused = (sum(after[name].values()) - after[name]["missed"] for name in ("mended", "caused"))
    assert before["kept"] - before["correct"] - mended + caused == after["kept"] - after["correct"]
    assert mended > caused


def test_it_equals_cross_validation_done_by_hand(drawn, tmp_path):
    settings = ["OE0E90", "co", "threshold", "learned"]
    metrics = quick(drawn, tmp_path, settings=settings, shard_size=7)
    scenes = read_scenes(drawn / "data", drawn / "detections.json")
    fold = assign_folds(scenes.images, 2)
    kept = np.zeros((len(settings), len(scenes.candidates.rows)))
    matches = {setting: [] for setting in settings}
    for own in range(2):
        counts = count_scenes(scenes[fold != own])
        labeller = Labeller.fit(scenes[fold != own], counts, beta=2, use_scene_type=True, margins=False)
        untyped = scenes[fold == own].without_scene_types()
        labellings = labeller.label(untyped, settings, PublishedModel.fit(counts))
        rows = scenes.candidates.row_index(fold == own)
        for place, setting in enumerate(settings):
            kept[place, rows] = labellings[setting].kept
            matches[setting].append(match_labelling(scenes[fold == own], labellings[setting], place > 1))
    store = Store(tmp_path / "store.zarr")
    for place, setting in enumerate(settings):
        scores = measure(concat(matches[setting])).overall
        assert (row(metrics, setting)["f2"], row(metrics, setting)["ap"]) == (scores.f2, scores.ap)
        stored = store.read("label_kept")[~store.read("candidate_proposed"), store.settings.index(setting)]
        np.testing.assert_array_equal(stored, kept[place])


def test_a_folds_own_annotations_do_not_change_its_labels(drawn, tmp_path):
    shutil.copytree(drawn, tmp_path / "changed")
    for file in (tmp_path / "changed/data/Annotations").iterdir():
        if assign_folds(Images.of([file.stem], 1, 1), 2)[0] == 0:
            file.write_text(file.read_text().replace(">car<", ">person<").replace(">mug<", ">mouse<"))
    labels = []
    for folder in (drawn, tmp_path / "changed"):
        quick(folder, tmp_path / "run", context_from=folder / "data")
        store = Store(tmp_path / "run/store.zarr")
        fold = store.read("image_fold")[store.scenes().candidates.owner]
        labels.append(
            [[store.read(name)[fold == own] for own in (0, 1)] for name in ("label_kept", "label_score")]
        )
    for before, after in zip(*labels, strict=True):
        np.testing.assert_array_equal(before[0], after[0])
        assert not np.array_equal(before[1], after[1], equal_nan=True)


def test_results_do_not_depend_on_shards_or_workers(drawn, tmp_path):
    options = {"detections": None, "classes": "thesis"}
    quick(drawn, tmp_path / "one", shard_size=40, **options)
    quick(drawn, tmp_path / "two", shard_size=7, workers=2, **options)
    assert_same_run(tmp_path / "one", tmp_path / "two")


def test_without_photographs_horizontality_is_not_available(drawn, tmp_path):
    shutil.copytree(drawn, tmp_path / "bare", ignore=shutil.ignore_patterns("Images"))
    metrics = quick(tmp_path / "bare", tmp_path / "run", classes="thesis")
    assert {one["setting"] for one in metrics["results"] if one["f2"] is None} == {
        s for s in SETTINGS if "H" in s
    }
    assert "no photographs" in cli("crossval", tmp_path / "bare/data", "--out", tmp_path / "run", code=1)


def test_empty_images_missing_detections_and_unseen_classes(drawn, tmp_path):
    shutil.copytree(drawn, copy := tmp_path / "copy")
    annotations = copy / "data/Annotations"
    (annotations / "scene0000.xml").write_text("<annotation><filename>scene0000.jpg</filename></annotation>")
    (annotations / "scene0002.xml").write_text(
        (annotations / "scene0002.xml").read_text().replace(">desk<", ">zebra<")
    )
    rows = [
        one for one in json.loads((copy / "detections.json").read_text()) if one["image_id"] != "scene0001"
    ]
    rows.append({"image_id": "scene0002", "category_id": 15, "bbox": [0, 0, 0, 0], "score": 1})
    (copy / "detections.json").write_text(json.dumps(rows))
    metrics = quick(copy, tmp_path / "run")
    truths = sum(file.read_text().count("<object>") for file in annotations.iterdir())
    for one in metrics["results"]:
        if one["f2"] is not None:
            assert (one["truths"], one["by_class"]["zebra"]["recall"]) == (truths, 0)
    assert row(metrics, "max")["kept"] == len(rows)


def test_an_unreadable_file_is_named_and_skipped_only_on_request(drawn, tmp_path):
    shutil.copytree(drawn, copy := tmp_path / "copy")
    (copy / "data/Annotations/scene0003.xml").write_text("<annotation><object>")
    command = ["crossval", copy / "data", "--detections", copy / "detections.json", "--out", tmp_path / "run"]
    assert "scene0003.xml" in cli(*command, "--settings", "O", code=1)
    assert not (tmp_path / "run/metrics.json").exists()
    assert "scene0003.xml" in cli(*command, "--settings", "O", "--skip-bad", "--workers", "1")
    assert len(Store(tmp_path / "run/store.zarr")) == 39


def test_raw_margins_are_calibrated(drawn, tmp_path):
    rows = json.loads((drawn / "detections.json").read_text())
    (tmp_path / "margins.json").write_text(
        json.dumps([one | {"score": 40 * one["score"] - 30} for one in rows])
    )
    plain = quick(drawn, tmp_path / "plain", settings=["max/u"])
    margins = quick(drawn, tmp_path / "margins", settings=["max/u"], detections=tmp_path / "margins.json")
    assert row(margins, "threshold")["ap"] == row(plain, "threshold")["ap"]
    assert abs(row(margins, "max/u")["f2"] - row(plain, "max/u")["f2"]) < 0.2


def test_the_test_protocol_scores_only_annotated_classes_and_never_trains_on_them(drawn, tmp_path):
    shutil.copytree(drawn / "data", test := tmp_path / "test")
    for file in sorted((test / "Annotations").iterdir()):
        if int(file.stem[-2:]) % 2 or int(file.stem[-2:]) > 20:
            file.unlink()
    names = read_scenes(drawn / "data", drawn / "detections.json").classes
    rows = [
        one | {"category_id": names[one["category_id"] - 1]}
        for one in json.loads((drawn / "detections.json").read_text())
    ]
    (tmp_path / "named.json").write_text(json.dumps(rows))
    metrics = quick(
        drawn, tmp_path / "run", test=test, test_detections=tmp_path / "named.json", settings=["O"]
    )
    assert set(row(metrics, "O")["by_class"]) == {
        "wall",
        "floor",
        "desk",
        "screen",
        "keyboard",
        "mouse",
        "mug",
    }
    store = Store(tmp_path / "run/store.zarr")
    assert len(store) == 11
    assert store.counts().by_class["co"].toarray()[store.classes.index("wall")] == 20 - 11


def test_a_big_dataset_is_fitted_on_a_sample_that_shards_do_not_change(drawn, tmp_path, monkeypatch):
    monkeypatch.setattr("ctxdask.stages.sample.MOST_IMAGES", 25)
    first, second = (
        ctxdask.train(
            drawn / "data", tmp_path / f"{size}.ctx", detections=drawn / "detections.json", shard_size=size
        )
        for size in (6, 40)
    )
    assert (tmp_path / "6.ctx").read_bytes() == (tmp_path / "40.ctx").read_bytes()
    assert first.learned.check.images <= 25 < second.training.images


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--settings", "O,bogus"], "bogus"),
        (["--folds", "1"], "folds"),
        (["--detectors", "classic"], "not both"),
        (["--workers", "2", "--scheduler", "tcp://127.0.0.1:1"], "not both"),
        (["--context-from", "nowhere"], "nowhere"),
    ],
)
def test_bad_options_get_a_clear_error(drawn, tmp_path, options, message):
    given = ["--detections", drawn / "detections.json", "--out", tmp_path]
    assert message in cli("crossval", drawn / "data", *given, *options, code=1)
