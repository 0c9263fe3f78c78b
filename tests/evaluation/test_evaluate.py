"""`ctxdask.evaluate`, from files to result, against pycocotools, tidecv and plain counting."""

import json
import sys
from collections import Counter
from unittest.mock import MagicMock

import numpy as np
import pandas as pd
import pytest
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import ctxdask
from ctxdask.errors import InputError
from ctxdask.evaluation.errors import ERRORS
from ctxdask.evaluation.matching import best_first, match
from ctxdask.evaluation.measures import bootstrap
from ctxdask.formats.detections import read_scenes
from ctxdask.stages import measure, rank

SIDE = 200


def write(folder, seed, *, images=12, most=6, with_masks=False, with_boxes=True, decimals=1, name="found"):
    """Objects of all three sizes, some crowds, and detections with every kind of error.

    Scores and overlaps tie, unless there are many `decimals`: TIDE and COCO settle such ties differently.
    """
    rng = np.random.default_rng(seed)

    def shaped(box, rng, boxed=True):
        x, y, width, height = map(int, box)
        if not with_masks:
            return {"bbox": ([x, y, width, height] + rng.random(4) * (decimals > 5)).tolist()}
        pixels = np.zeros((SIDE, SIDE), np.uint8, order="F")
        pixels[y : y + height, x : x + width] = 1
        pixels[y + 1 : y + 1 + rng.integers(height // 2), x + 1 : x + width - 1] = 0
        rle = coco_mask.encode(pixels)
        outline = {"segmentation": {"size": [SIDE, SIDE], "counts": rle["counts"].decode()}}
        return outline | ({"bbox": [x, y, width, height]} if boxed else {})

    ids, annotations = (rng.permutation(500)[:images] + 1).tolist(), []
    for image in ids:
        for _ in range(rng.integers(0, 7)):
            size = rng.choice([16, 32, 40, 90, 96, 110], 2 if rng.random() < 0.5 else 1) * [1, 1]
            annotations.append(
                {"id": len(annotations) + 1, "image_id": image, "category_id": int(rng.integers(1, 4))}
                | {"iscrowd": int(rng.random() < 0.15), "area": float(size.prod() * rng.choice([1, 0.8]))}
                | shaped([*rng.integers(15, 50, 2), *size], rng)
            )
    truth = {
        "images": [{"id": one, "file_name": f"{one}.jpg", "width": SIDE, "height": SIDE} for one in ids],
        "categories": [{"id": one, "name": label} for one, label in enumerate("abc", 1)],
        "annotations": annotations,
    }
    found, rng = [], np.random.default_rng([seed, len(name)])
    for one in annotations:
        for _ in range(rng.integers(0, most)):
            box = np.array(one["bbox"]) + rng.integers(-1, 2, 4) * rng.choice([1, 3, 7])
            box[:2] = rng.integers(0, 70, 2) if rng.random() < 0.2 else box[:2]
            label = one["category_id"] if rng.random() < 0.7 else int(rng.integers(1, 4))
            found.append(
                {"image_id": one["image_id"], "category_id": label, "score": round(rng.random(), decimals)}
                | shaped(box, rng, with_boxes)
            )
    (folder / "truth.json").write_text(json.dumps(truth))
    (folder / f"{name}.json").write_text(json.dumps([found[at] for at in rng.permutation(len(found))]))
    return str(folder / "truth.json"), str(folder / f"{name}.json")


def pycocotools_numbers(truth, found, kind):
    annotations = COCO(truth)
    evaluator = COCOeval(annotations, annotations.loadRes(found), kind)
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    return evaluator.stats.tolist()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("overlap", "kind", "options"),
    [
        ("auto", "bbox", {}),
        ("auto", "bbox", {"images": 3, "most": 150}),
        ("mask", "segm", {"with_masks": True}),
        ("auto", "segm", {"with_masks": True, "with_boxes": False}),
        ("box", "bbox", {"with_masks": True}),
    ],
)
def test_the_twelve_numbers_are_pycocotools(tmp_path, seed, overlap, kind, options):
    paths = write(tmp_path, seed, **options)
    result = ctxdask.evaluate(*paths, overlap=overlap)
    assert result["coco"] == pytest.approx(pycocotools_numbers(*paths, kind), abs=1e-12)
    assert result["coco"][:2] == pytest.approx([result["coco_ap"], result["ap"]])
    assert result["overlap"] == {"bbox": "box", "segm": "mask"}[kind]


def test_masks_that_are_asked_for_must_be_there(tmp_path):
    with pytest.raises(InputError, match="--overlap mask needs masks"):
        ctxdask.evaluate(*write(tmp_path, 0), overlap="mask")


@pytest.fixture(scope="module")
def tidecv():
    for drawing in {"cv2", "seaborn"} - set(before := dict(sys.modules)):
        sys.modules[drawing] = MagicMock()
    try:
        return pytest.importorskip("tidecv")
    finally:
        for drawing in {"cv2", "seaborn"} - set(before):
            del sys.modules[drawing]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("with_masks", [False, True])
def test_errors_are_tides(tmp_path, tidecv, seed, with_masks):
    truth, found = write(tmp_path, seed, images=40, most=4, with_masks=with_masks, decimals=9)
    data, objects = tidecv.Data("truth"), COCO(truth)
    for image in objects.imgs:
        data.add_image(image, "")
    for one in objects.anns.values():
        add = data.add_ignore_region if one["iscrowd"] else data.add_ground_truth
        add(one["image_id"], one["category_id"], one["bbox"], one.get("segmentation"))
    tide = tidecv.TIDE(mode="mask" if with_masks else "bbox")
    run = tide.evaluate(data, tidecv.datasets.COCOResult(found))
    result = ctxdask.evaluate(truth, found, min_score=0)
    assert list(result["errors"]) == ["class", "location", "both", "duplicate", "background", "missed"]
    # tidecv rounds a few of the 101 recalls otherwise than pycocotools does.
    assert list(result["errors"].values()) == pytest.approx(
        [one / 100 for one in run.fix_main_errors().values()], abs=0.002
    )
    counts = [
        sum(getattr(one, "pred", {"used": False})["used"] is not None for one in errors)
        for errors in run.error_dict.values()
    ]
    assert list(result["error_counts"].values()) == counts


def test_counts_add_up_at_the_cut(tmp_path):
    truth, found = write(tmp_path, 1, images=60, decimals=3)
    result = ctxdask.evaluate(truth, found)
    assert (
        result["min_score"] == result["best_cut"] == max(result["cuts"], key=lambda cut: cut["f2"])["score"]
    )
    for cut in result["cuts"][::9]:
        at_cut = ctxdask.evaluate(truth, found, min_score=cut["score"])
        assert [at_cut[key] for key in ("precision", "recall", "f2")] == pytest.approx(list(cut.values())[1:])
    by_truth, by_prediction = Counter(), Counter()
    for cell in result["confusion"]:
        by_truth[cell["truth"]] += cell["count"]
        by_prediction[cell["predicted"]] += cell["count"]
    for name, own in result["by_class"].items():
        assert (by_truth[name], by_prediction[name]) == (own["truths"], own["kept"])
        assert {"truth": name, "predicted": name, "count": own["correct"]} in result["confusion"]
        assert sum(own["error_counts"][kind] for kind in ERRORS[:-1]) == own["kept"] - own["correct"]


def test_confusion_and_calibration_of_a_worked_example(tmp_path):
    boxes = [[0, 0, 10, 10], [20, 0, 10, 10], [40, 0, 10, 10], [60, 0, 10, 10]]
    truth = {
        "images": [{"id": 1, "file_name": "1.jpg", "width": 100, "height": 100}],
        "categories": [{"id": 1, "name": "a"}, {"id": 2, "name": "b"}],
        "annotations": [
            {"id": at, "image_id": 1, "category_id": 1, "bbox": box} for at, box in enumerate(boxes[:3])
        ],
    }
    rows = [(1, 0, 0.95), (1, 0, 0.91), (2, 1, 0.65), (2, 3, 0.62), (1, 2, 0.15)]
    found = [
        {"image_id": 1, "category_id": label, "bbox": boxes[at], "score": score} for label, at, score in rows
    ]
    for name, content in (("truth", truth), ("found", found)):
        (tmp_path / f"{name}.json").write_text(json.dumps(content))
    result = ctxdask.evaluate(tmp_path / "truth.json", tmp_path / "found.json", min_score=0.5)
    assert {
        (cell["truth"], cell["predicted"]): cell["count"] for cell in result["confusion"]
    } == dict.fromkeys([("a", "a"), ("a", "b"), ("a", None), (None, "a"), (None, "b")], 1)
    assert result["error_counts"] == dict.fromkeys(ERRORS, 1) | {"location": 0, "both": 0}
    assert [(one["score"], one["precision"]) for one in result["calibration"]["bins"]] == [
        (0.15, 1),
        (0.635, 0),
        (0.93, 0.5),
    ]
    assert result["calibration"]["error"] == pytest.approx((0.86 + 1.27) / 4)
    assert result["best_cut"] == 0.15


def test_several_files_are_compared_with_the_first(tmp_path):
    truth, first = write(tmp_path, 2, images=40)
    second = write(tmp_path, 2, images=40, name="better")[1]
    runs = ctxdask.evaluate(truth, [first, second], min_score=0, out=tmp_path / "out")["runs"]
    assert json.loads((tmp_path / "out/metrics.json").read_text()) == {"runs": runs}
    assert [(run["name"], "gain" in run) for run in runs] == [("found", False), ("better", True)]
    assert runs[1]["coco"] == ctxdask.evaluate(truth, second)["coco"]
    sides = [match(read_scenes(truth, one)) for one in (second, first)]
    for gains, classes in ((runs[1]["gain"], None), (runs[1]["by_class"]["b"]["gain"], ["b"])):
        for name, interval in bootstrap(*sides, classes).items():
            assert gains[name] == pytest.approx(vars(interval))


def numbers(result):
    if isinstance(result, dict):
        return [
            number for key, value in result.items() if key not in ("low", "high") for number in numbers(value)
        ]
    return [number for value in result for number in numbers(value)] if isinstance(result, list) else [result]


@pytest.mark.parametrize(("rows", "shard_size"), [(7, 50), (40, 3), (150, 11)])
def test_a_ranking_in_slices_gives_the_same_result(tmp_path, monkeypatch, rows, shard_size):
    truth, first = write(tmp_path, 3, images=30)
    both = [first, write(tmp_path, 3, images=30, name="second")[1]]
    whole = ctxdask.evaluate(truth, both)
    monkeypatch.setattr(rank, "SLICE_ROWS", rows)
    monkeypatch.setattr(rank, "UNITS", 512)
    sliced = ctxdask.evaluate(truth, both, shard_size=shard_size, workers=1)
    assert numbers(sliced) == pytest.approx(numbers(whole))
    widths = [(gain := one["runs"][1]["gain"]["ap"])["high"] - gain["low"] for one in (whole, sliced)]
    assert widths[1] == pytest.approx(widths[0], rel=0.25)


def test_a_cut_chosen_on_a_sample_is_measured_on_all(tmp_path, monkeypatch):
    paths = write(tmp_path, 4, images=60, decimals=3)
    monkeypatch.setattr(measure, "CUT_ROWS", 200)
    sampled = ctxdask.evaluate(*paths, shard_size=7)
    assert sampled == ctxdask.evaluate(*paths, min_score=sampled["best_cut"])


@pytest.mark.parametrize("size", [0, 1, 500])
def test_best_first_is_a_stable_sort(size):
    rng = np.random.default_rng(size)
    group, score = rng.integers(0, 5, size), rng.normal(size=size).round(1)
    close = score + rng.integers(0, 3, size) * 1e-15
    for own in (score, close, np.where(score > 1, -np.inf, score), score.astype(np.float32)):
        for groups in (group, group << 40, 0 * group):
            assert best_first(groups, own).tolist() == np.lexsort((-own, groups)).tolist()


def test_a_store_lists_false_positives_and_missed_objects_as_pycocotools_does(tmp_path):
    truth, found = write(tmp_path, 5, images=40, decimals=9)
    ctxdask.ingest(truth, store := tmp_path / "store.zarr", detections=found)
    annotations = COCO(truth)
    evaluator = COCOeval(annotations, annotations.loadRes(found), "bbox")
    evaluator.evaluate()
    wrong, missed, matches = set(), set(), set()
    for one in (one for one in evaluator.evalImgs if one and one["aRng"] == [0, 1e10]):
        for score, taken, ignored in zip(
            one["dtScores"], one["dtMatches"][0], one["dtIgnore"][0], strict=True
        ):
            if not ignored:
                matches.add((score, str(int(taken)))) if taken else wrong.add(score)
        missed |= {
            str(id)
            for id, *flags in zip(one["gtIds"], one["gtMatches"][0], one["gtIgnore"], strict=True)
            if not any(flags)
        }
    for where in (
        "not correct and score > 0.5",
        "correct == false and score > 0.5",
        "error != 'none' and score > 0.5",
    ):
        assert set(ctxdask.query(store, "detections", where=where).score) == {
            one for one in wrong if one > 0.5
        }
    right = ctxdask.query(store, "detections", where="correct")
    assert set(zip(right.score, right["match"], strict=True)) == matches
    assert set(ctxdask.query(store, "annotations", where="not found").id) == missed
    neither = ctxdask.query(store, "annotations", where="crowd or found").found.isna().sum()
    assert neither == sum(one["iscrowd"] for one in annotations.anns.values())
    for suffix in ("csv", "json", "parquet"):
        ctxdask.query(store, "annotations", out=(out := tmp_path / f"objects.{suffix}"))
        assert getattr(pd, f"read_{suffix}")(out).found.isna().sum() == neither
