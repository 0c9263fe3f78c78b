"""Boxes, duplicates, missed objects and copies."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import ctxdask
from ctxdask.audit.auditor import FOLDS, AuditBatch, Auditor, DetectorProfile
from ctxdask.audit.classifier import Classifier
from ctxdask.audit.duplicates import DuplicateModel
from ctxdask.audit.layout import Layout
from ctxdask.audit.misplace import MOVED_IOU, misplace
from ctxdask.audit.missed import MissedModel
from ctxdask.audit.overlaps import overlapping
from ctxdask.correction.shapes import Objects
from ctxdask.geometry import paired_iou, pairwise_iou
from ctxdask.scenes import Annotations, Candidates, Detections, Images, Scenes
from ctxdask.tables import Ragged, concat

from support.desks import desks, detected, relabelled, write_coco, write_results
from support.runs import cli
from support.scenes import random_scenes

EDGES = ["left", "top", "right", "bottom"]
MOVED = {30: (-0.45, 0, 0.45, 0), 63: (0, -0.5, 0, 0.5), 7: (0, 0.4, 0, 0.4)}
FAULTS = ["too wide", "too tall", "too low"]
"""A keyboard, a car and a screen. Screens stand so freely that only a detector can tell the last."""
SWAPPED = [12, 100, 202]


def with_added(scenes, rows, xyxy, label=None):
    """The new annotations come last in the images of `rows`."""
    old = scenes.annotations
    new = Annotations.of(old.rows.label[rows] if label is None else label, xyxy)
    owner = np.r_[old.owner, old.owner[rows]]
    return replace(scenes, annotations=Ragged.from_owners(concat([old.rows, new]), owner, len(scenes)))


@pytest.fixture(scope="module")
def audits(tmp_path_factory):
    """Each file without detections, with those of a detector that has learned the swaps, and so in shards."""
    folder, truth = tmp_path_factory.mktemp("faults"), relabelled(desks(120), SWAPPED, [3, 4, 0])
    xyxy = truth.annotations.rows.xyxy.copy()
    for row, offset in MOVED.items():
        xyxy[row] += offset * np.tile(xyxy[row, 2:] - xyxy[row, :2], 2)
    faulty = replace(truth, annotations=truth.annotations.with_columns(xyxy=xyxy))
    data = write_coco(with_added(faulty, [357], xyxy[[357]] + 0.3), folder / "data.json")
    found = {"detections": write_results(detected(truth), folder / "found.json")}
    tables = {}
    for name, options in ("alone", {}), ("detected", found), ("sharded", found | {"shard_size": 37}):
        ctxdask.audit(data, folder / name, **options)
        tables[name] = {file.stem: pd.read_csv(file) for file in (folder / name).glob("*.csv")}
    return tables


@pytest.mark.parametrize(("name", "count", "least_iou"), [("alone", 2, 0.62), ("detected", 3, 0.9)])
def test_moved_boxes_come_first_with_a_better_box(audits, name, count, least_iou):
    rows = np.array(list(MOVED)[:count])
    first = audits[name]["boxes"][:count].set_index("annotation_id").loc[1000 + rows]
    true = desks(120).annotations.rows.xyxy[rows]
    assert paired_iou(first[EDGES].to_numpy(), true).max() < 0.55
    assert paired_iou(first[[f"suggested_{edge}" for edge in EDGES]].to_numpy(), true).min() > least_iou
    assert [reason.split(" for ")[0] for reason in first.reason] == FAULTS[:count]


def test_a_duplicate_names_the_annotation_that_it_repeats(audits):
    duplicates = audits["alone"]["duplicates"].query("suspicion > 0.5")
    assert duplicates[["annotation_id", "duplicate_of"]].to_numpy().tolist() == [[1360, 1357]]


def test_detections_weaken_no_finding(audits):
    assert {1000 + row for row in SWAPPED} <= set(
        audits["alone"]["issues"].query("suspicion > 0.5").annotation_id
    )
    for kind in ("issues", "boxes", "duplicates"):
        alone, both = (
            audits[name][kind].set_index("annotation_id").suspicion for name in ("alone", "detected")
        )
        assert (both[alone.index] >= alone)[alone > 0.5].all()


def test_sharding_changes_no_file(audits):
    for kind, rows in audits["detected"].items():
        pd.testing.assert_frame_equal(audits["sharded"][kind], rows, check_exact=True)


@given(st.integers(0, 1000))
def test_overlapping_pairs_are_those_of_brute_force(seed):
    scenes = random_scenes(seed, images=3, most=12)
    first, second = Objects.of_annotations(scenes), Objects.of_candidates(scenes)
    iou = pairwise_iou(first.shape[:, :4], second.shape[:, :4])
    expected = np.nonzero((iou >= 0.2) & (scenes.annotations.owner[:, None] == scenes.candidates.owner))
    np.testing.assert_equal(overlapping(first, second, 0.2)[:2], expected)


def test_boxes_are_misplaced_by_the_stated_overlap():
    boxes = np.tile([40.0, 40, 50, 60], (500, 1))
    iou = paired_iou(boxes, misplace(boxes, np.full((500, 2), 100), np.random.default_rng(0)))
    assert np.quantile(iou, [0, 1]) == pytest.approx(MOVED_IOU, abs=0.02)


def test_a_kind_of_fault_that_was_seen_is_imitated():
    boxes, taller = np.tile([40.0, 40, 50, 60], (200, 1)), np.array([[0, 0, 0, 0.7]])
    moved = misplace(boxes, np.full((200, 2), 100), np.random.default_rng(0), taller)
    assert (moved[:, :3] == boxes[:, :3]).all(axis=1).mean() > 0.5


def probable_duplicates(scenes):
    objects = Objects.of_annotations(scenes)
    rows, originals, _, log_odds = DuplicateModel.fit(objects, len(scenes.classes)).judge(objects)
    return dict(zip(rows[log_odds > 0].tolist(), originals[log_odds > 0].tolist(), strict=True))


def test_three_copies_keep_the_first_and_a_convention_is_no_fault():
    scenes = desks(100).with_classes([*desks(1).classes, "driver"])
    xyxy, cars = scenes.annotations.rows.xyxy, np.flatnonzero(scenes.annotations.rows.label == 3)
    assert probable_duplicates(with_added(scenes, [1, 1], xyxy[[1, 1]] + [[0.5], [0.55]])) == {3: 1, 4: 1}
    assert probable_duplicates(with_added(scenes, [3], xyxy[[3]], 5)) == {6: 3}
    assert probable_duplicates(with_added(scenes, cars, xyxy[cars], 5)) == {}


def streets(images=400):
    """Six people of any height in each, and a false alarm. Returns them, and which candidates are people."""
    random = np.random.default_rng(0)
    height, left = np.exp(random.normal(3.5, 0.6, images * 7)), np.tile(np.arange(7) * 140, images)
    xyxy, real = np.stack([left, 100 + 0 * left, left + height / 3, 100 + height], 1), left > 0
    score = np.where(real, random.beta(5, 2, len(real)), random.beta(2, 5, len(real)))
    people = Ragged.from_counts(Annotations.of(0, xyxy[real]), [6] * images)
    found = Ragged.from_counts(Detections.of(xyxy, Candidates.of(0, score)), [7] * images)
    return Scenes.of(["person"], Images.of(np.arange(images).astype(str), 1000, 500), people, found), real


@pytest.mark.parametrize("share", [0, 0.5])
def test_the_chances_of_missed_objects_add_up_to_their_number(share):
    whole, real = streets()
    height = np.diff(whole.annotations.rows.xyxy[:, 1::2]).ravel()
    removed = (height < 20) & (np.random.default_rng(1).random(len(height)) < share)
    scenes, labels = whole.keep_annotations(~removed), np.array([(~removed).sum()])
    learned = (Classifier.untrained(1, 0),) * FOLDS, labels, Layout.fit(scenes, None)
    batch = AuditBatch(Auditor((), *learned, detector=DetectorProfile.of(labels, False)), scenes)
    rows, log_odds = MissedModel.fit(batch).judge(batch)
    assert len(rows) == len(whole) + removed.sum()
    assert (1 / (1 + np.exp(-log_odds))).sum() == pytest.approx(removed.sum(), rel=0.35, abs=8)
    ours, by_score = (
        real[rows[np.argsort(-rank)[: removed.sum()]]].sum()
        for rank in (log_odds, scenes.candidates.rows.score[rows])
    )
    assert ours > by_score or not share


def test_copies_are_found_across_splits_whichever_the_detections_cover(tmp_path):
    random = np.random.default_rng(0)
    pictures = [
        Image.fromarray(random.integers(0, 255, (12, 12), np.uint8)).resize((96, 96)) for _ in range(30)
    ]
    sources = {f"train/t{number}": number for number in range(20)} | {"train/z": 1}
    sources |= {f"val/v{number}": number for number in range(20, 30)} | {"val/a": 0, "val/b": 0}
    for name, source in sources.items():
        for kind in ("images", "labels"):
            (tmp_path / "data" / kind / name).parent.mkdir(parents=True, exist_ok=True)
        side = 96 if "train" in name else 80
        pictures[source].resize((side, side)).save(tmp_path / f"data/images/{name}.jpg")
        (tmp_path / f"data/labels/{name}.txt").write_text(
            "0 {} {} {} {}\n".format(*random.uniform(0.2, 0.5, 4))
        )
    (tmp_path / "data/data.yaml").write_text("train: images/train\nval: images/val\nnames: [person]\n")
    (found := tmp_path / "found.json").write_text(
        '[{"image_id": "a", "category_id": 0, "bbox": [1, 1, 9, 9], "score": 0.9}]'
    )
    printed = cli("audit", tmp_path / "data", "--detections", found, "--out", tmp_path / "out")
    assert "3 images repeat another, 2 of them across splits" in printed
    assert len(pd.read_csv(tmp_path / "out/boxes.csv")) == len(sources)
    expected = [["val/a", "train/t0"], ["val/b", "train/t0"], ["train/z", "train/t1"]]
    assert pd.read_csv(tmp_path / "out/copies.csv")[["image", "copy_of"]].to_numpy().tolist() == expected
    assert ctxdask.audit(tmp_path / "data", tmp_path / "out", split="val").copies == 2
