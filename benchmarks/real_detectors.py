"""The real detectors' outputs in their groups, each with the context counts of its training set."""

from dataclasses import replace

import numpy as np

from benchmarks.common import real_data
from ctxdask.context.counts import Counts
from ctxdask.correction import count_context
from ctxdask.formats.datasets import read_dataset
from ctxdask.formats.detections import read_scenes
from ctxdask.grouping.groups import find_groups, repeats
from ctxdask.grouping.signatures import Signatures
from ctxdask.scenes import Scenes
from ctxdask.stages.groups import picture_hashes
from ctxdask.tables import concat

VOC = ("mobilenet-yolov3", "yolov2", "tiny-yolo")
DETECTORS = (*VOC, "detr", "fpointnet", "ppe")


def load(detector: str) -> tuple[Scenes, Counts]:
    """As in `crossval`, the context leaves out the near-copies of the scored images."""
    scenes, others = _read(detector)
    ours, theirs = (Signatures.of(one, None, picture_hashes(one.images)) for one in (scenes, others))
    both, leader = concat([ours, theirs]), find_groups(ours).leader
    group = np.where(np.bincount(leader)[leader] > 1, scenes.images.name[leader], "")
    context = count_context(others[~repeats(both, find_groups(both), len(ours))])
    return replace(scenes, images=replace(scenes.images, group=group)), context


def _read(detector: str) -> tuple[Scenes, Scenes]:
    if detector in VOC:
        root = real_data("voc2007")
        scenes = read_scenes(root / "ImageSets/Main/test.txt", root / "detections" / detector)
        return scenes, read_dataset(root / "ImageSets/Main/trainval.txt")
    if detector == "detr":
        root = real_data("coco")
        return read_scenes(root / "val.json", root / "val-detr.json"), read_dataset(real_data("coco-train"))
    if detector == "ppe":
        root = real_data("ppe")
        scenes = read_scenes(root / "data.yaml", root / "runs/detect/val/predictions.json")
        return scenes, read_dataset(root / "data.yaml", split="train")
    root = real_data("kitti")
    return read_scenes(root / "val.json", root / f"val-{detector}.json"), read_dataset(root / "train.json")
