from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import ctxdask
from ctxdask.audit.auditor import FOLDS, Auditor, DetectorProfile, learn_fold
from ctxdask.audit.classifier import Classifier
from ctxdask.audit.examine import NOT_SUSPECT, Examiner
from ctxdask.audit.layout import Layout
from ctxdask.audit.neighbourhoods import ImageBoxes
from ctxdask.tables import concat

from support.desks import desks, detected, relabelled, write_coco, write_results
from support.runs import cli

SWAPS = {1: 3, 8: 0, 15: 1, 59: 2}
"""A screen as a car, a mouse as a keyboard, a car as a screen, and the sky as a mouse."""
TRUE_NAMES = {"1001": "screen", "1008": "mouse", "1015": "car", "1059": "sky"}


def swapped(scenes):
    return relabelled(scenes, list(SWAPS), list(SWAPS.values()))


def read(file):
    return pd.read_csv(file, dtype={"annotation_id": str})


def suggestions(issues):
    return dict(issues[: len(SWAPS)][["annotation_id", "suggested"]].to_numpy())


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_coco(swapped(desks(200)), tmp_path_factory.mktemp("desks") / "desks.json")


@pytest.fixture(scope="module")
def audited(data):
    assert "4 of 600 labels look wrong" in cli("audit", data, "--out", data.parent / "audit")
    return read(data.parent / "audit/issues.csv")


def test_swapped_labels_come_first_with_their_true_class_and_a_reason(audited):
    assert suggestions(audited) == TRUE_NAMES
    assert len(audited) == audited.annotation_id.nunique() == 600
    assert audited.suspicion.is_monotonic_decreasing
    reason = audited.set_index("annotation_id").reason
    assert "large for mouse" in reason["1059"]
    assert "screen better" in reason["1001"]
    assert reason.iloc[-1] == NOT_SUSPECT


def test_sharding_changes_nothing_and_top_cuts_the_same_list(data, audited, tmp_path):
    ctxdask.audit(data, tmp_path, shard_size=37, top=50)
    pd.testing.assert_frame_equal(read(tmp_path / "issues.csv"), audited[:50], check_exact=True)


@pytest.mark.parametrize("as_model", [False, True])
def test_context_makes_a_tiny_dataset_auditable(tmp_path, as_model):
    context = write_coco(desks(300, seed=1), tmp_path / "context.json")
    if as_model:
        ctxdask.train(context, context := tmp_path / "context.ctx")
    tiny = write_coco(relabelled(desks(1), 1, 3), tmp_path / "tiny.json")
    [worst, *_] = ctxdask.audit(tiny, tmp_path / "out", context_from=context).worst
    assert (worst["annotation_id"], worst["suggested"]) == ("1001", "screen")
    assert worst["suspicion"] > 0.5


def test_an_annotation_does_not_vouch_for_itself_through_the_context(data, audited, tmp_path):
    ctxdask.audit(data, tmp_path / "out", context_from=data)
    pd.testing.assert_frame_equal(read(tmp_path / "out/issues.csv"), audited, check_exact=True)
    ctxdask.train(data, tmp_path / "model.ctx")
    with pytest.raises(ctxdask.InputError, match="these very images"):
        ctxdask.audit(data, tmp_path / "out", context_from=tmp_path / "model.ctx")


def test_detections_tell_look_alikes_apart_and_show_what_was_missed(tmp_path):
    # Half of the cars are vans, and only the detector can tell which.
    truth = desks(200).with_classes([*desks(1).classes, "van"])
    cars = np.flatnonzero(truth.annotations.rows.label == 3)
    truth = relabelled(truth, np.random.default_rng(0).permutation(cars)[:100], 5)
    scenes = relabelled(truth, 3, 8 - truth.annotations.rows.label[3]).keep_annotations(np.arange(600) != 595)
    data, found = (
        write_coco(scenes, tmp_path / "data.json"),
        write_results(detected(truth), tmp_path / "d.json"),
    )
    result = ctxdask.audit(data, tmp_path / "out", detections=found)
    assert (result.suspects, result.missed) == (1, 1)
    assert result.worst[0]["annotation_id"] == "1003"
    assert "the detector sees" in result.worst[0]["reason"]
    missed = read(tmp_path / "out/missed.csv").iloc[0]
    assert missed.label == "screen"
    assert missed.left == pytest.approx(truth.annotations.rows.xyxy[595, 0], abs=0.2)
    assert ctxdask.audit(data, tmp_path / "out").suspects == 0
    assert not (tmp_path / "out/missed.csv").exists()


def test_crowds_empty_images_rare_classes_and_a_blind_detector_raise_no_alarm():
    scenes = detected(desks(120)).with_classes([*desks(1).classes, "trackball"])
    scenes = relabelled(scenes.keep_candidates(scenes.candidates.rows.label != 4), 2, 5)
    scenes = scenes.keep_candidates(np.arange(len(scenes.candidates.rows)) != 2)
    scenes = replace(scenes, annotations=scenes.annotations.with_columns(crowd=np.arange(360) == 3))
    bare = desks(1, seed=9).with_classes(scenes.classes).keep_annotations(np.zeros(3, bool))
    scenes = concat([bare, scenes])
    classifiers = tuple(
        learn_fold(fold, ImageBoxes.of(scenes, ()), Classifier.untrained(6, 0)) for fold in range(FOLDS)
    )
    detector = DetectorProfile.of(np.bincount(scenes.candidates.rows.label, minlength=6), margins=False)
    auditor = Auditor((), classifiers, np.bincount(scenes.annotations.rows.label), Layout.fit(scenes, None))
    examiner = Examiner.fit(scenes, auditor).with_detector(scenes, detector)
    found = examiner.examine(scenes)
    assert (len(found.issues), len(found.boxes), len(found.missed)) == (359, 359, 0)
    assert not found.probable.total()
    assert examiner.examine(bare).annotations == examiner.examine(scenes[:0]).annotations == 0


def test_names_stay_text_in_the_spreadsheet(tmp_path):
    names = ("=1+1", "<script>alert(1)</script>", "mouse", "car", "sky")
    truth = replace(desks(60), classes=names)
    data = write_coco(swapped(truth).keep_annotations(np.arange(180) != 175), tmp_path / "data.json")
    ctxdask.audit(data, tmp_path / "out", detections=write_results(detected(truth), tmp_path / "d.json"))
    assert set(read(tmp_path / "out/issues.csv").label) == {"'=1+1", *names[1:]}
