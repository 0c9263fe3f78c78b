"""A box that the model moves is the same box wherever it is shown, and the one that is measured."""

import json

import numpy as np
import pytest
import supervision as sv
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import ctxdask

from support.contextual import CLASSES, SIZE, shifted_scenes


def xywh(xyxy):
    return np.concatenate([xyxy[:, :2], xyxy[:, 2:] - xyxy[:, :2]], axis=1).round(2).tolist()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, scenes = tmp_path_factory.mktemp("moved"), shifted_scenes(0, 120)
    truth, found = scenes.annotations, scenes.candidates
    dataset = {
        "images": [
            {"id": one, "file_name": f"{one}.jpg", "width": SIZE, "height": SIZE} for one in range(120)
        ],
        "categories": [{"id": label, "name": name} for label, name in enumerate(CLASSES)],
        "annotations": [
            {
                "id": place + 1,
                "image_id": place // 2,
                "category_id": label,
                "bbox": box,
                "area": 1,
                "iscrowd": 0,
            }
            for place, (label, box) in enumerate(
                zip(truth.rows.label.tolist(), xywh(truth.rows.xyxy), strict=True)
            )
        ],
    }
    columns = found.rows.label.tolist(), xywh(scenes.detections.rows.xyxy), found.rows.score.tolist()
    rows = [
        {"image_id": place // 4, "category_id": label, "bbox": box, "score": score}
        for place, (label, box, score) in enumerate(zip(*columns, strict=True))
    ]
    (folder / "data.json").write_text(json.dumps(dataset))
    (folder / "found.json").write_text(json.dumps(rows))
    return folder


def coco_ap(folder, results):
    truth = COCO(folder / "data.json")
    truth.dataset.setdefault("info", {})
    scoring = COCOeval(truth, truth.loadRes(str(folder / results)), "bbox")
    scoring.evaluate(), scoring.accumulate(), scoring.summarize()
    return scoring.stats[0]


def test_relabel_and_the_saved_model_move_boxes_alike(folder):
    ctxdask.train(folder / "data.json", folder / "model.ctx", detections=folder / "found.json")
    ctxdask.relabel(
        folder / "data.json",
        folder / "model.ctx",
        folder / "new.json",
        detections=folder / "found.json",
        explain=True,
    )
    given, rows = (json.loads((folder / name).read_text()) for name in ("found.json", "new.json"))
    assert [row.get("detector_bbox", row["bbox"]) for row in rows[:480]] == [row["bbox"] for row in given]
    assert coco_ap(folder, "new.json") > coco_ap(folder, "found.json") + 0.3

    model, boxes = ctxdask.load_model(folder / "model.ctx"), np.array([row["bbox"] for row in given[:4]])
    boxes[:, 2:] += boxes[:, :2]
    label, score = (np.array([row[key] for row in given[:4]]) for key in ("category_id", "score"))
    written = np.array([row["bbox"] for row in rows if row["image_id"] == 0])
    options = {"size": (SIZE, SIZE), "class_names": CLASSES}
    for explain in False, True:
        result = model.relabel(boxes, label, score, explain=explain, **options)
        assert xywh(result.all()[0]) == pytest.approx(written, abs=0.011)
    theirs = model.relabel(sv.Detections(boxes.copy(), confidence=score, class_id=label), **options)
    assert xywh(theirs.xyxy) == pytest.approx(written, abs=0.011)
    assert theirs.data["detector_xyxy"][:4].tolist() == boxes.tolist()
    strange = model.relabel(boxes, ["emu", *(CLASSES[one] for one in label[1:])], score, size=(SIZE, SIZE))
    assert strange.xyxy[0].tolist() == boxes[0].tolist()


def test_crossval_measures_the_boxes_that_it_stores(folder):
    result = ctxdask.crossval(folder / "data.json", folder / "out", detections=folder / "found.json", folds=2)
    learned = next(row for row in result["results"] if row["setting"] == "learned")
    store = folder / "out" / "store.zarr"
    ctxdask.export(store, "coco", folder / "stored.json", detections=True, rejected=True)
    exported = json.loads((folder / "stored.json").read_text())["annotations"]
    (folder / "listed.json").write_text(json.dumps(exported))
    assert learned["coco_ap"] > coco_ap(folder, "found.json") + 0.3
    assert learned["coco_ap"] == pytest.approx(coco_ap(folder, "listed.json"), abs=0.002)

    table, corners = ctxdask.query(store, "detections"), ["x0", "y0", "x1", "y1"]
    shown, before = (table[[prefix + one for one in corners]].to_numpy() for prefix in ("", "detector_"))
    assert {tuple(box) for box in xywh(before)} == {
        tuple(row["bbox"]) for row in json.loads((folder / "found.json").read_text())
    }
    gaps = np.abs(np.array(xywh(shown))[:, None] - [row["bbox"] for row in exported]).max(axis=2)
    assert gaps.min(axis=1).max() < 0.02
