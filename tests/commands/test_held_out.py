"""Nothing that is fitted knows the truth of an image that it is scored on."""

import json

import numpy as np
import pytest

import ctxdask
from ctxdask.audit.auditor import FOLDS, learn_fold
from ctxdask.evaluation.matching import match, match_labelling
from ctxdask.evaluation.measures import measure
from ctxdask.formats.datasets import read_dataset
from ctxdask.formats.detections import read_scenes
from ctxdask.runtime.run import open_run
from ctxdask.scenes import Images
from ctxdask.splits import held_out
from ctxdask.stages.demo import draw_dataset
from ctxdask.stages.groups import group, hold_out
from ctxdask.stages.ingest import Reader
from ctxdask.stages.seen import Seen
from ctxdask.store.reader import Store

from support.runs import cli
from support.worlds import jittered, save, world

PATIENT = r"^w\d+-\d"
"""Groups of up to eleven images."""


def altered(pictures, names, seed):
    """These images get other labels, boxes, counts and sizes, and so another extent."""
    others = world(100 + seed, len(pictures), (2, 12))
    return [
        one._replace(truth=other.truth * [1, 0.7, 0.7, 0.5, 1.2]) if one.name in names else one
        for one, other in zip(pictures, others, strict=True)
    ]


def crossval(folder, name, pictures, sized, context, test=None, **options):
    dataset, detections = save(folder, name, pictures, sized)
    options["context_from"] = save(folder, f"{name}-context", context, sized)[0]
    if test:
        options["test"], options["test_detections"] = save(folder, f"{name}-test", test, sized)
    settings = ["OE0E90", "learned"]
    ctxdask.crossval(dataset, folder / name, detections=detections, settings=settings, folds=2, **options)
    return Store(folder / name / "store.zarr")


def answers(store, fold):
    scenes = store.scenes()
    rows = scenes.candidates.row_index(store.read("image_fold") == fold)
    results = [store.read(name)[rows] for name in ("label_score", "label_kept")]
    return [*results, store.data(rows, "learned").get("xyxy", np.full((len(rows), 4), np.nan))]


@pytest.mark.parametrize(
    ("seed", "sized", "group_by"), [(0, True, None), (1, False, None), (2, True, PATIENT)]
)
def test_a_folds_truth_does_not_reach_its_scores(tmp_path, seed, sized, group_by):
    def run(name, pictures):
        revision = [one._replace(truth=one.truth[1:]) for one in pictures]
        context = revision + jittered(pictures, 1) + world(50, 30)
        return crossval(tmp_path, name, pictures, sized, context, group_by=group_by)

    first = run("first", pictures := world(seed, 70))
    names = set(first.read("image_name")[first.read("image_fold") == 0].tolist())
    second = run("second", altered(pictures, names, seed))
    np.testing.assert_equal(answers(second, 0), answers(first, 0))
    assert not np.array_equal(answers(second, 1)[0], answers(first, 1)[0])
    if group_by:
        patient = [name[:4] for name in first.read("image_name").tolist()]
        assert len(set(zip(patient, first.read("image_fold").tolist(), strict=True))) == len(set(patient))


def test_a_test_sets_truth_does_not_reach_its_scores(tmp_path):
    def run(name, test):
        return crossval(tmp_path, name, world(3, 50) + jittered(test, 2), True, test + world(50, 30), test)

    test = world(4, 20)
    other = altered(test, {one.name for one in test}, 0)
    np.testing.assert_equal(answers(run("first", test), 0), answers(run("second", other), 0))


def test_retrains_held_out_truth_does_not_reach_its_model(tmp_path):
    pictures = world(5, 60)
    images = Images.of([one.name for one in pictures])
    versions = []
    for run, own in enumerate([pictures, altered(pictures, set(images.name[held_out(images)].tolist()), 0)]):
        dataset, detections = save(tmp_path, "data", own)
        # Scrambled truth may leave no detection correct, which retrain would refuse.
        content = json.loads(dataset.read_text())
        kept = json.loads(save(tmp_path, "first", pictures)[0].read_text())["annotations"]
        held = set(images.name[held_out(images)].tolist())
        extra = [row | {"id": 9000 + row["id"]} for row in kept if row["image_id"] in held][::3]
        dataset.write_text(json.dumps(content | {"annotations": content["annotations"] + extra * run}))
        entry = ctxdask.retrain(dataset, tmp_path / str(run), detections=detections, context_from=dataset)
        versions.append((entry["version"], entry["held_out"]["f_beta"]))
    assert versions[0][0] == versions[1][0]
    assert versions[0][1] > versions[1][1]


def test_train_and_audit_learn_nothing_from_their_own_images_in_the_context(tmp_path):
    pictures, others = world(6, 50), world(50, 30)
    dataset, detections = save(tmp_path, "data", pictures)
    revision = [one._replace(truth=one.truth[1:]) for one in pictures]
    found = []
    for name, context in ("clean", others), ("mixed", revision + jittered(pictures, 2) + others):
        context_from = save(tmp_path, name, context)[0]
        model = ctxdask.train(dataset, tmp_path / "m.ctx", detections=detections, context_from=context_from)
        ctxdask.audit(dataset, tmp_path / name, context_from=context_from)
        found.append(
            (model.learned.check, [one.read_text() for one in sorted((tmp_path / name).glob("*.csv"))])
        )
    assert found[0] == found[1]


def test_a_folds_labels_do_not_reach_the_classifier_that_audits_it(tmp_path, monkeypatch):
    learned = []

    def spy(fold, image_boxes, start):
        learned.append((learn_fold(fold, image_boxes, start), image_boxes.key % FOLDS))
        return learned[-1][0]

    def run(pictures):
        context = (
            [one._replace(truth=one.truth[1:]) for one in pictures] + jittered(pictures, 1) + world(50, 30)
        )
        context_from = save(tmp_path, "context", context)[0]
        ctxdask.audit(save(tmp_path, "data", pictures)[0], tmp_path / "out", context_from=context_from)

    monkeypatch.setattr("ctxdask.stages.audit.learn_fold", spy)
    run(pictures := jittered(world(10, 15), 2, seed=1))
    fold = learned[0][1]
    assert (fold[::2] == fold[1::2]).all()
    shift = np.outer(fold == 0, [1, 0, 0, 0, 0])
    run(
        [
            one._replace(truth=(one.truth + own) % [4, *[np.inf] * 4])
            for one, own in zip(pictures, shift, strict=True)
        ]
    )
    same = [np.array_equal(learned[held][0].values, learned[FOLDS + held][0].values) for held in range(FOLDS)]
    assert same == [True, False, False, False]


def test_video_frames_are_worth_their_originals(tmp_path):
    dataset, detections = save(tmp_path, "video", jittered(world(7, 40), 10))
    assert "400 images are in 40 groups" in cli(
        "train", dataset, "--detections", detections, "--model", tmp_path / "m.ctx"
    )
    model, new = ctxdask.load_model(tmp_path / "m.ctx"), read_scenes(*save(tmp_path, "new", world(8, 300)))
    gain = measure(match_labelling(new, model.label(new))).overall.ap - measure(match(new)).overall.ap
    assert model.learned.check.images == 40
    assert gain > -0.01
    assert model.learned.check.gain.value == pytest.approx(gain, abs=0.03)


def test_a_pattern_must_be_one_and_must_match(tmp_path):
    dataset, _ = save(tmp_path, "data", world(9, 5))
    for pattern, message in ("(", "not a regular expression"), ("patient", "matches no image"):
        assert message in cli("train", dataset, "--model", tmp_path / "m.ctx", "--group-by", pattern, code=1)


def test_crossval_measures_the_model_that_train_ships_where_there_are_scene_types(tmp_path):
    draw_dataset(tmp_path, 60)
    (tmp_path / "new/Annotations").mkdir(parents=True)
    for file in sorted((tmp_path / "data/Annotations").iterdir())[45:]:
        file.rename(tmp_path / "new/Annotations" / file.name)
    rows = json.loads((tmp_path / "detections.json").read_text())
    new = {file.stem for file in (tmp_path / "new/Annotations").iterdir()}
    (tmp_path / "new.json").write_text(json.dumps([row for row in rows if row["image_id"] in new]))
    options = {"detections": tmp_path / "detections.json", "classes": "thesis"}
    test = {"test": tmp_path / "new", "test_detections": tmp_path / "new.json"}
    metrics = ctxdask.crossval(tmp_path / "data", tmp_path / "run", settings=["learned"], **options, **test)
    model = ctxdask.train(tmp_path / "data", tmp_path / "m.ctx", **options)
    scenes = read_scenes(tmp_path / "new", tmp_path / "new.json", "thesis")
    measured = [row["f2"] for row in metrics["results"] if row["setting"] == "learned"]
    shipped = [match_labelling(one, model.label(one)) for one in (scenes.without_scene_types(), scenes)]
    assert measured == [measure(one, set(metrics["results"][0]["by_class"])).overall.f2 for one in shipped]
    assert metrics["run"]["self_checks"] == [model.learned.mode]


def test_a_model_that_saw_too_many_images_to_list_is_scored_only_on_some_that_it_held_out(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("ctxdask.stages.seen.MOST_LISTED", 10)
    pictures, registry = world(11, 200), tmp_path / "registry"
    dataset, detections = save(tmp_path, "data", pictures[:120])
    ctxdask.retrain(dataset, registry, detections=detections)
    model, images = ctxdask.load_model(registry), read_dataset(dataset).images
    with open_run(workers=1) as run:
        grown = group(run, Reader(run).read(save(tmp_path, "grown", pictures)[0]))
        _, scored, fair = hold_out(run, grown, Seen.by(model))
        names = {name for shard in scored.shards for name in shard.load().images.name.tolist()}
    assert fair
    assert 5 <= len(model.seen) == len(names) <= 15
    assert names < set(images.name[held_out(images)].tolist())
    with pytest.raises(ctxdask.InputError, match="too many images to list"):
        ctxdask.train(dataset, tmp_path / "m.ctx", context_from=registry / "current.ctx")
