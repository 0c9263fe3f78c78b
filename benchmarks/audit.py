"""How well `ctxdask.audit` finds faults that were planted in real sets, beside cleanlab.

`python -m benchmarks.audit [labels|boxes|duplicates|missed]...` runs some of the tables. cleanlab is slow,
and runs on the first seed only.
"""

import json
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from cleanlab.object_detection import rank
from sklearn.metrics import average_precision_score

import ctxdask
from benchmarks import faults
from benchmarks.common import print_table, real_data
from ctxdask.arrays import Bools, Floats
from ctxdask.audit.findings import EDGES
from ctxdask.evaluation.matching import Overlaps
from ctxdask.formats.datasets import read_dataset
from ctxdask.formats.detections import read_scenes
from ctxdask.geometry import paired_iou, pairwise_iou
from ctxdask.scenes import Scenes

SEEDS = range(3)
SETS = {
    "coco": ("coco", "val.json", "val-detr.json"),
    "kitti": ("kitti", "val.json", "val-fpointnet.json"),
    "kitti, Point-GNN": ("kitti", "val.json", "val-pointgnn.json"),
    "voc2007": ("voc2007", "", "detections/yolov2"),
    "ppe": ("ppe", "", "runs/detect/val/predictions.json"),
    "teeth": ("teeth", "train.json", ""),
    "labelme-scenes": ("labelme-scenes", "", ""),
}
Tables = dict[str, pd.DataFrame]


@cache
def load(name: str) -> Scenes:
    folder, truth, found = SETS[name]
    if not found:
        return read_dataset(real_data(folder) / truth)
    scenes = read_scenes(real_data(folder) / truth, real_data(folder) / found)
    return scenes[np.isin(scenes.images.split, np.unique(scenes.images.split[scenes.detections.counts > 0]))]


def _rows(image: Any, label: Any, xyxy: Floats, **columns: Any) -> Any:
    bbox = np.hstack([xyxy[:, :2], xyxy[:, 2:] - xyxy[:, :2]]).tolist()
    return pd.DataFrame({"image_id": image, "category_id": label, "bbox": bbox, **columns}).to_dict("records")


def audited(name: str, scenes: Scenes, detected: bool = True) -> Tables:
    """The command's files for these scenes, saved as COCO. Ids are row numbers. `coco` gets `coco-train`."""
    images, truth, found = scenes.images, scenes.annotations, scenes.candidates
    listed = {"id": range(len(images)), "width": images.width, "height": images.height}
    document = {
        "images": pd.DataFrame(listed | {"file_name": [f"{one}.jpg" for one in images.name]}).to_dict(
            "records"
        ),
        "categories": [{"id": label, "name": one} for label, one in enumerate(scenes.classes)],
        "annotations": _rows(truth.owner, truth.rows.label, truth.rows.xyxy, id=range(len(truth.rows))),
    }
    with tempfile.TemporaryDirectory() as folder:
        options: dict[str, Any] = {"context_from": real_data("coco-train")} if name == "coco" else {}
        (data := Path(folder, "data.json")).write_text(json.dumps(document))
        if detected and len(found.rows):
            rows = _rows(found.owner, found.rows.label, _candidate_boxes(scenes), score=found.rows.score)
            options["detections"] = Path(folder, "found.json")
            options["detections"].write_text(json.dumps(rows))
        ctxdask.audit(data, Path(folder, "out"), workers=1, **options)
        return {
            file.stem: pd.read_csv(file, dtype={"image": str}) for file in Path(folder, "out").glob("*.csv")
        }


def _candidate_boxes(scenes: Scenes) -> Floats:
    return scenes.detections.rows.xyxy[scenes.detections.rows.candidates.owner]


def cleanlab(scenes: Scenes, scores: Callable[..., Any]) -> Floats:
    """Its scores with their defaults, turned so that higher is worse."""
    labels, predictions = [], []
    for image in range(len(scenes)):
        truth, found = scenes.annotations.at(image), scenes.detections.at(image)
        labels.append({"bboxes": truth.xyxy, "labels": truth.label})
        rows, label = np.column_stack([found.xyxy, found.candidates.rows.score]), found.candidates.rows.label
        predictions.append([rows[label == one] for one in range(len(scenes.classes))])
    return -np.nan_to_num(np.concatenate(scores(labels=labels, predictions=predictions)), nan=1)


def _precision(rows: pd.DataFrame, wrong: Bools) -> float:
    return float(average_precision_score(wrong[rows.annotation_id], -np.arange(len(rows))))


def labels(name: str, way: str, seed: int) -> Sequence[float]:
    scenes, wrong = faults.swap(load(name), way, np.random.default_rng(seed))
    alone, both, theirs = audited(name, scenes, False)["issues"], None, np.nan
    if len(scenes.candidates.rows):
        both = audited(name, scenes)["issues"]
    if len(scenes.candidates.rows) and not seed:
        theirs = average_precision_score(wrong, cleanlab(scenes, rank.compute_swap_box_scores))
    best = (alone if both is None else both).sort_values("annotation_id")
    right = (best.suggested == np.array(scenes.classes)[load(name).annotations.rows.label])[wrong].mean()
    return _precision(alone, wrong), np.nan if both is None else _precision(both, wrong), theirs, right


def boxes(name: str, way: str, seed: int) -> Sequence[float]:
    scenes, wrong = faults.move(load(name), way, np.random.default_rng(seed))
    rows, theirs = audited(name, scenes)["boxes"], np.nan
    if len(scenes.candidates.rows) and not seed:
        theirs = average_precision_score(wrong, cleanlab(scenes, rank.compute_badloc_box_scores))
    flagged = rows[rows.suspicion > 0.5]
    found = flagged[wrong[flagged.annotation_id]]
    suggested = np.ascontiguousarray(found[[f"suggested_{edge}" for edge in EDGES]], np.float64)
    iou = paired_iou(suggested, load(name).annotations.rows.xyxy[found.annotation_id])
    return (
        _precision(rows, wrong),
        theirs,
        len(found) / wrong.sum(),
        len(found) / max(len(flagged), 1),
        iou.mean(),
    )


def duplicates(name: str, jitter: float, seed: int) -> Sequence[float]:
    scenes, added = faults.duplicate(load(name), jitter, np.random.default_rng(seed))
    rows = audited(name, scenes, False)["duplicates"]
    return added[rows.annotation_id[: added.sum()]].mean(), added[
        rows.annotation_id[rows.suspicion > 0.5]
    ].mean()


def missed(name: str, way: str, seed: int) -> Sequence[float]:
    """The lists also hold objects that the set really lacks, which count as wrong."""
    scenes, gone = faults.remove(load(name), way, np.random.default_rng(seed))
    removed, candidates = load(name).annotations.where(gone), scenes.candidates

    def hits(image: Any, label: Any, xyxy: Floats) -> int:
        iou = pairwise_iou(xyxy, removed.rows.xyxy)
        iou *= (image[:, None] == removed.owner) & (label[:, None] == removed.rows.label)
        return len(set(iou.argmax(axis=1)[iou.max(axis=1) >= 0.5].tolist()))

    def first(rows: Any) -> int:
        return hits(candidates.owner[rows], candidates.rows.label[rows], _candidate_boxes(scenes)[rows])

    ours = audited(name, scenes)["missed"][:300]
    image = pd.Index(scenes.images.name.tolist()).get_indexer(ours.image)
    unmatched = np.flatnonzero(np.diff(Overlaps.of(scenes).offsets) == 0)
    by_score = unmatched[np.argsort(-candidates.rows.score[unmatched], kind="stable")]
    theirs = np.nan
    if not seed:
        by_class = np.lexsort((candidates.rows.label, candidates.owner))
        order = np.argsort(-cleanlab(scenes, rank.compute_overlooked_box_scores), kind="stable")
        theirs = first(by_class[order[:300]])
    found = hits(image, pd.Index(scenes.classes).get_indexer(ours.label), ours[list(EDGES)].to_numpy())
    return found, first(by_score[:300]), theirs, ours.probability.sum()


REMOVALS = ("small and crowded", "whole groups", "at random")
TABLES: dict[Callable[..., Sequence[float]], tuple[list[str], list[tuple[str, Any]]]] = {
    labels: (
        ["AP alone", "AP with detections", "cleanlab", "suggestion right"],
        [
            *(("coco", way) for way in ("by frequency", "confusable")),
            *(("teeth", way) for way in ("a neighbour's number", "neighbours exchanged")),
            *((name, "by frequency") for name in ("voc2007", "labelme-scenes")),
        ],
    ),
    boxes: (
        ["AP", "cleanlab", "recall at 0.5", "precision at 0.5", "IoU of the suggestion"],
        [
            *(("coco", way) for way in ("shifted and scaled", "shifted", "edges astray", "loose")),
            *((name, "shifted and scaled") for name in ("kitti", "voc2007", "ppe", "teeth")),
        ],
    ),
    duplicates: (
        ["share that leads the list", "precision at 0.5"],
        [("coco", 0.02), ("coco", 0.05), ("kitti", 0.02), ("ppe", 0.02)],
    ),
    missed: (
        ["found in the first 300", "by score", "cleanlab", "sum of the 300 probabilities"],
        [
            *((name, way) for name in ("coco", "kitti", "voc2007") for way in REMOVALS),
            *((name, REMOVALS[0]) for name in ("kitti, Point-GNN", "ppe")),
        ],
    ),
}


def main(chosen: Sequence[str] = ()) -> None:
    for measure, (header, cases) in TABLES.items():
        if not chosen or measure.__name__ in chosen:
            rows = ((*case, *np.nanmean([measure(*case, seed) for seed in SEEDS], axis=0)) for case in cases)
            print_table(f"{measure.__name__}: means of {len(SEEDS)} seeds", ["set", "faults", *header], rows)


if __name__ == "__main__":
    main(sys.argv[1:])
