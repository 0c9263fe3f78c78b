"""Fusing three detectors, against weighted boxes fusion, under grouped 5-fold cross-validation.

It takes about a quarter of an hour on one core. To run one set: `python -m benchmarks.fusion kitti`.
"""

import sys
import tempfile
import time
import warnings
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import ctxdask
from benchmarks import fusion_peer as peer
from benchmarks.common import best_seconds, print_table, real_data
from ctxdask.correction import fit_learned
from ctxdask.correction.fusion.fitting import fit_fusion
from ctxdask.correction.fusion.model import Fusion
from ctxdask.correction.fusion.objects import Pool
from ctxdask.evaluation.matching import match, match_labelling
from ctxdask.evaluation.measures import measure
from ctxdask.formats.detections import read_scenes
from ctxdask.grouping.groups import find_groups
from ctxdask.grouping.signatures import Signatures
from ctxdask.model.trained import Model
from ctxdask.scenes import Scenes
from ctxdask.splits import assign_folds, shuffled
from ctxdask.tables import concat

FOLDS, TIMED_IMAGES = 5, 300
NAMES = {"voc": ("mobilenet-yolov3", "yolov2", "tiny-yolo"), "kitti": ("fpointnet", "monodle", "pointgnn")}
TUNED = "Weighted boxes fusion, `conf_type` tuned too"


def load(name: str) -> tuple[Scenes, Model]:
    """The detectors' outputs in their groups, and a model of the training set's annotations alone."""
    if name == "voc":
        folder = real_data("voc2007")
        dataset, context = folder / "ImageSets/Main/test.txt", folder / "ImageSets/Main/trainval.txt"
        outputs = [folder / "detections" / one for one in NAMES[name]]
    else:
        folder = real_data("kitti")
        dataset, context = folder / "val.json", folder / "train.json"
        outputs = [folder / f"val-{one}.json" for one in NAMES[name]]
    with tempfile.TemporaryDirectory() as scratch:
        bare = ctxdask.train(context, Path(scratch) / "model.ctx", workers=1)
    scenes = Scenes.pool([read_scenes(dataset, one, bare.class_file) for one in outputs])
    group = scenes.images.name[find_groups(Signatures.of(scenes)).leader]
    return replace(scenes, images=replace(scenes.images, group=group)), bare


def speed(model: Model, scenes: Scenes, options: peer.Options) -> list[list[object]]:
    """Each is given the same arrays, and returns arrays. The peer's margins are scaled beforehand."""
    scenes, detectors = scenes[:TIMED_IMAGES], len(options.weights)
    ours, theirs = (peer.as_lists(one, detectors) for one in (scenes, peer.as_probabilities(scenes, options)))
    names = {"class_names": model.classes}
    jobs = {
        "Weighted boxes fusion": lambda: [peer.fuse_image(*one, options) for one in theirs],
        "`Model.fuse`, an image a call": lambda: [model.fuse(one, size=size, **names) for size, one in ours],
        "`Model.fuse_scenes`, one batch": lambda: model.fuse_scenes(scenes),
        "`Model.relabel`, an image a call": lambda: [
            model.relabel(one, size=size, **names) for size, one in ours
        ],
        "`Model.label`, one batch": lambda: model.label(scenes),
    }
    with warnings.catch_warnings(action="ignore"):
        seconds = [best_seconds(job, 5, time.process_time) for job in jobs.values()]
    return [
        [name, 1000 * own / len(scenes), seconds[0] / own] for name, own in zip(jobs, seconds, strict=True)
    ]


def compare(name: str) -> None:
    (scenes, bare), names = load(name), NAMES[name]
    fold, correct = assign_folds(scenes.images, FOLDS), partial(fit_learned, context=bare.counts)
    tuned, parts, fitting = peer.tuned(scenes, fold, len(names)), defaultdict(list), []
    usual = peer.tuned(scenes, fold, len(names), ("avg",))
    rule = Fusion.rule(Pool.of(scenes), names, len(scenes.classes))
    for held in range(FOLDS):
        training, test, start = scenes[fold != held], scenes[fold == held], time.process_time()
        fusion, model = fit_fusion(training, names, correct)
        fitting.append(time.process_time() - start)
        best, fused = replace(fusion, alone=True), fusion.fuse(test)
        rows = {
            "The best detector": (best.fuse(test), None),
            "The best detector, corrected": (best.fuse(test), correct(best.fuse(training))),
            "Weighted boxes fusion, its defaults": (peer.fuse(test, peer.Options((1.0,) * len(names))), None),
            "Weighted boxes fusion, weights and overlap tuned": (peer.fuse(test, usual[held]), None),
            TUNED: (peer.fuse(test, tuned[held]), None),
            "The fixed rule": (rule.fuse(test), None),
            "The fixed rule, corrected from annotations alone": (rule.fuse(test), bare.learned),
        }
        for count in (10, 50, 150, 500):
            few, own = fit_fusion(training[shuffled(training.images, f"few {held}")[:count]], names, correct)
            rows[f"Fused and corrected, from {count} images"] = few.fuse(test), own
        rows |= {"The step `fuse` alone": (fused, None), "Fused and corrected": (fused, model)}
        for row, (found, own) in rows.items():
            parts[row].append(match(found) if own is None else match_labelling(found, own.label(found)))

    # The peer's scale of scores changes with its weights, so pooling the folds would be unfair to it.
    offered = {scenes.classes[label] for label in np.unique(scenes.candidates.rows.label)}
    scores = {row: [measure(one, offered).overall for one in own] for row, own in parts.items()}
    points = {row: 100 * np.array([(one.ap, one.coco_ap) for one in own]) for row, own in scores.items()}
    table = []
    for row, own in points.items():
        gain, pooled = own[:, 1] - points[TUNED][:, 1], 100 * measure(concat(parts[row])).overall.coco_ap
        table.append(
            [row, *own.mean(axis=0), f"{gain.mean():+.2f} ({gain.min():+.1f} to {gain.max():+.1f})", pooled]
        )
    header = ["", "AP50", "COCO AP", "Over the tuned peer (by fold)", "COCO AP pooled, of all classes"]
    print_table(f"{name}: means of the folds, on the {len(offered)} classes that are detected", header, table)
    print(f"\nA fit took {np.mean(fitting):.0f} s. The peer's options by fold:", *tuned, sep="\n")
    trained = replace(bare, labeller=replace(bare.labeller, learned=model, fusion=fusion))
    title = f"{name}, {len(scenes.candidates.rows) / len(scenes):.0f} boxes an image, on one core"
    print_table(title, ["", "ms an image", "Times as fast"], speed(trained, test, tuned[-1]))


if __name__ == "__main__":
    for chosen in sys.argv[1:] or NAMES:
        compare(chosen)
