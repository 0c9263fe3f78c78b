"""The default pretrained detector beside transformers' own pipeline: CPU time and AP on `coco-photos`.

It takes about 15 minutes. `python -m benchmarks.pretrained N` uses only the first N photographs.
"""

import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from multiprocessing import get_context
from unittest.mock import patch

from PIL import Image

from benchmarks.common import print_table, real_data
from ctxdask.detectors import hub
from ctxdask.detectors.pretrained import HubDetector
from ctxdask.evaluation.matching import match
from ctxdask.evaluation.measures import bootstrap, measure
from ctxdask.formats.datasets import read_dataset
from ctxdask.formats.photographs import load_photograph
from ctxdask.scenes import Candidates, Detections
from ctxdask.tables import Ragged, concat


@cache
def pipeline():
    os.environ["THP_MEM_ALLOC_ENABLE"] = "0"
    import torch
    import transformers

    torch.set_num_threads(1)
    model = hub.HubModel.pinned(hub.DEFAULT_DETECTOR)
    with patch("ctxdask.detectors.resnet.fuse"):  # Our loader only spares it timm.
        network = hub._network(model, "AutoModelForObjectDetection")
    found = transformers.pipeline("object-detection", model=network, image_processor=model.processor())
    found._get_bounding_box = lambda box: box.tolist()  # It would lose AP by cutting boxes to whole pixels.
    return found


def theirs(photograph, classes):
    found = pipeline()(Image.open(photograph).convert("RGB"), threshold=0)
    rows = [row for row in found if row["label"] in classes]
    labels, scores = [classes.index(row["label"]) for row in rows], [row["score"] for row in rows]
    return Detections.of([row["box"] for row in rows], Candidates.of(labels, scores))


@cache
def detector():
    return HubDetector.named()


def ours(photograph, _):
    return detector()(load_photograph(photograph))


def in_float32(photograph, classes):
    """As on a processor without bfloat16."""
    with patch("ctxdask.detectors.resnet.has_bfloat16", lambda: False):
        return ours(photograph, classes)


def timed(detect, *arguments):
    start = time.process_time()
    return detect(*arguments), time.process_time() - start


def main():
    classes = detector().classes
    scenes = read_dataset(real_data("coco-photos")).with_classes(classes)
    scenes = scenes[: int(sys.argv[1]) if sys.argv[1:] else None]
    photographs = scenes.images.photograph.tolist()
    rivals = {"transformers' pipeline": theirs, "ctxdask": ours, "ctxdask in float32": in_float32}
    # Each has a process of its own, and they take turns, so that all meet the same load.
    with ExitStack() as stack:
        pools = {
            detect: stack.enter_context(ProcessPoolExecutor(1, get_context("spawn")))
            for detect in rivals.values()
        }
        results = [
            [pool.submit(timed, detect, one, classes).result() for detect, pool in pools.items()]
            for one in [photographs[0], *photographs]
        ][1:]
    rows, matches = [], []
    for name, own in zip(rivals, zip(*results, strict=True), strict=True):
        found, seconds = zip(*own, strict=True)
        detections = Ragged.from_counts(concat(found), list(map(len, found)))
        matches.append(match(replace(scenes, detections=detections)))
        scores = measure(matches[-1]).overall
        gain = bootstrap(matches[-1], matches[0])["coco_ap"]
        interval = f"{100 * gain.value:+.2f} [{100 * gain.low:+.2f}, {100 * gain.high:+.2f}]"
        rows.append((name, sum(seconds) / len(scenes), 100 * scores.ap, 100 * scores.coco_ap, interval))
    headings = ["detector", "CPU s a photograph", "AP50", "COCO AP", "gain"]
    print_table(f"{len(scenes)} photographs, one core", headings, rows)


if __name__ == "__main__":
    main()
