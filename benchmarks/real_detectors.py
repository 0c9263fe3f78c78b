"""The four real detectors' outputs, each with the context counts of its training set."""

from benchmarks.common import real_data
from ctxdask.context.counts import Counts
from ctxdask.correction import count_context
from ctxdask.formats.datasets import read_dataset
from ctxdask.formats.detections import read_scenes
from ctxdask.scenes import Scenes

DETECTORS = ("mobilenet-yolov3", "yolov2", "tiny-yolo", "detr")


def load(detector: str) -> tuple[Scenes, Counts]:
    if detector == "detr":
        coco = real_data("coco")
        scenes, context = read_scenes(coco / "val.json", coco / "val-detr.json"), real_data("coco-train")
    else:
        voc = real_data("voc2007")
        scenes = read_scenes(voc / "ImageSets/Main/test.txt", voc / "detections" / detector)
        context = voc / "ImageSets/Main/trainval.txt"
    return scenes, count_context(read_dataset(context))
