"""How well the audit finds labels that were swapped on purpose, beside cleanlab."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from cleanlab.object_detection.rank import compute_swap_box_scores
from sklearn.metrics import average_precision_score

from benchmarks.common import print_table, real_data
from ctxdask.arrays import Bools, Floats, Ints
from ctxdask.audit.auditor import CELLS_AT_ONCE, FOLDS, Auditor, DetectorProfile, learn_context, learn_fold
from ctxdask.audit.classifier import Classifier
from ctxdask.audit.examine import examine
from ctxdask.audit.neighbourhoods import ImageBoxes, sample
from ctxdask.correction.tables import ContextTables, count_context
from ctxdask.formats.datasets import read_dataset
from ctxdask.formats.detections import read_scenes
from ctxdask.geometry import pairwise_iou
from ctxdask.scenes import Scenes

SWAPPED = 0.03
SEEDS = range(3)
CONFUSABLE = [
    "car,truck,bus",
    "bicycle,motorcycle",
    "cat,dog",
    "horse,cow,sheep",
    "backpack,handbag,suitcase",
    "skis,snowboard",
    "bottle,wine glass,cup",
    "fork,knife,spoon",
    "apple,orange",
    "sandwich,hot dog",
    "cake,donut",
    "chair,couch,bench",
    "tv,laptop",
    "remote,cell phone",
    "microwave,oven",
]


def by_frequency(scenes: Scenes) -> Floats:
    """The odds of each swap, from the row's class to the column's."""
    counts = np.bincount(scenes.annotations.rows.label, minlength=len(scenes.classes))
    return counts * (1 - np.eye(len(counts)))


def confusable(scenes: Scenes) -> Floats:
    odds = np.zeros((len(scenes.classes),) * 2)
    for group in CONFUSABLE:
        labels = [scenes.classes.index(name) for name in group.split(",")]
        odds[np.ix_(labels, labels)] = 1 - np.eye(len(labels))
    return odds


def swap(scenes: Scenes, odds: Floats, seed: int) -> tuple[Scenes, Bools]:
    random, label = np.random.default_rng(seed), scenes.annotations.rows.label.copy()
    for row in random.choice(np.flatnonzero(odds[label].any(axis=1)), int(SWAPPED * len(label)), False):
        label[row] = random.choice(len(odds), p=odds[label[row]] / odds[label[row]].sum())
    changed = replace(scenes, annotations=scenes.annotations.with_columns(label=label))
    return changed, label != scenes.annotations.rows.label


def fitted(
    scenes: Scenes, start: Classifier, tables: ContextTables | None = None
) -> Callable[[bool], Auditor]:
    """The command's steps, in memory, so that the classifiers serve both with and without detections."""
    scene_types = sorted(set(scenes.images.scene_type.tolist()) - {""})
    image_boxes = ImageBoxes.of(scenes, scene_types)
    classifiers = [learn_fold(fold, image_boxes, start) for fold in range(FOLDS)]

    def by_class(label: Ints) -> Ints:
        return np.bincount(label, minlength=len(scenes.classes))

    labels = by_class(scenes.annotations.rows.label)
    some = sample(scenes, CELLS_AT_ONCE / len(labels) / labels.sum())
    detector = DetectorProfile.of(by_class(scenes.candidates.rows.label), margins=False)
    return lambda sees: Auditor.fit(
        some, scene_types, classifiers, labels, tables, detector if sees else None
    )


def cleanlab_suspicion(scenes: Scenes) -> Floats:
    labels, predictions = [], []
    for image in range(len(scenes)):
        truth, found = scenes.annotations.at(image), scenes.detections.at(image)
        labels.append({"bboxes": truth.xyxy, "labels": truth.label})
        rows, label = np.column_stack([found.xyxy, found.candidates.rows.score]), found.candidates.rows.label
        predictions.append([rows[label == one] for one in range(len(scenes.classes))])
    return -np.nan_to_num(
        np.concatenate(compute_swap_box_scores(labels=labels, predictions=predictions)), nan=1
    )


def score(auditor: Auditor, scenes: Scenes, wrong: Bools, truth: Ints) -> tuple[float, float]:
    """Average precision, and how often a swapped label's suggestion is the original."""
    issues = examine(auditor, scenes).issues
    return average_precision_score(wrong, issues.log_odds), (issues.suggested == truth)[wrong].mean()


def coco_swaps(coco: Scenes, learned: Classifier, tables: ContextTables) -> None:
    truth, untrained = coco.annotations.rows.label, Classifier.untrained(len(coco.classes), 0)
    for title, odds in [
        ("by frequency", by_frequency(coco)),
        ("between confusable classes", confusable(coco)),
    ]:
        rows: dict[str, list[tuple[float, float]]] = {}
        for seed in SEEDS:
            scenes, wrong = swap(coco, odds, seed)
            auditor = fitted(scenes, learned)
            auditors = {"annotations alone": auditor(False), "with detections": auditor(True)}
            if seed == 0:
                auditors["alone, context from a model"] = fitted(scenes, untrained, tables)(False)
                auditors["alone, no context set"] = fitted(scenes, untrained)(False)
                precision = average_precision_score(wrong, cleanlab_suspicion(scenes))
                rows["cleanlab, with detections"] = [(precision, np.nan)]
            for name, one in auditors.items():
                rows.setdefault(name, []).append(score(one, scenes, wrong, truth))
        print_table(
            f"coco, 3% of labels swapped {title}",
            ["ranking", "average precision", "suggestion right"],
            [(name, *np.mean(runs, axis=0)) for name, runs in rows.items()],
        )


def coco_missed(coco: Scenes, learned: Classifier) -> None:
    """The list also holds objects that COCO really lacks, so the share that were removed is a lower bound."""
    kept = np.random.default_rng(0).random(len(coco.annotations.rows)) >= SWAPPED
    scenes, removed = coco.keep_annotations(kept), coco.keep_annotations(~kept)
    missed = examine(fitted(scenes, learned)(True), scenes).missed
    missed = missed.first(len(missed))
    row_of = {name: row for row, name in enumerate(coco.images.name.tolist())}
    hit = np.zeros(len(missed), bool)
    for index, (name, label, xyxy) in enumerate(zip(missed.image, missed.label, missed.xyxy, strict=True)):
        gone = removed.annotations.at(row_of[name])
        hit[index] = (pairwise_iou(xyxy[None], gone.xyxy[gone.label == label]) >= 0.5).any()
    print_table(
        "coco, 3% of annotations removed",
        ["removed", "listed as missed", "of those, removed", "of the first 100"],
        [(int((~kept).sum()), len(missed), int(hit.sum()), int(hit[:100].sum()))],
    )


def on_their_own() -> None:
    rows = []
    for name in ("labelme-scenes", "voc2007", "bilkent-cs484"):
        whole = read_dataset(real_data(name))
        scenes, wrong = swap(whole, by_frequency(whole), 0)
        start = Classifier.untrained(len(scenes.classes), len(set(scenes.images.scene_type.tolist()) - {""}))
        began = time.process_time()
        measured = score(fitted(scenes, start)(False), scenes, wrong, whole.annotations.rows.label)
        rows.append((name, len(wrong), len(scenes.classes), *measured, time.process_time() - began))
    print_table(
        "Other sets, 3% swapped by frequency, with no context set and no detections",
        ["set", "annotations", "classes", "average precision", "suggestion right", "CPU seconds"],
        rows,
    )


def main() -> None:
    coco = read_scenes(real_data("coco") / "val.json", real_data("coco") / "val-detr.json")
    train = read_dataset(real_data("coco-train")).with_classes(coco.classes)
    began = time.process_time()
    learned = learn_context(ImageBoxes.of(train, ()), Classifier.untrained(len(coco.classes), 0))
    print(f"Learning from coco-train: {time.process_time() - began:.1f} CPU seconds")
    coco_swaps(coco, learned, ContextTables.fit(count_context(train)))
    coco_missed(coco, learned)
    on_their_own()


if __name__ == "__main__":
    main()
