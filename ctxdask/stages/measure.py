"""The evaluate stage for one set of detections."""

from dataclasses import asdict
from typing import Any

import numpy as np

from ctxdask.evaluation.matching import Matches, match
from ctxdask.evaluation.measures import measure
from ctxdask.formats.detection_files import DetectionFile
from ctxdask.runtime.parts import Part
from ctxdask.runtime.run import Run
from ctxdask.stages.shards import Dataset, Shard
from ctxdask.tables import concat


def of_detections(
    run: Run, data: Dataset, file: Part[DetectionFile] | None, min_score: float | None
) -> dict[str, Any]:
    measures = measure(concat(run.map("match", _match, data.shards, file, min_score)))
    by_class = {name: asdict(own) for name, own in measures.by_class.items()}
    return asdict(measures.overall) | {"by_class": by_class}


def _match(shard: Shard, file: Part[DetectionFile] | None, min_score: float | None) -> Matches:
    scenes = shard.load()
    scenes = scenes[~scenes.images.set_aside]
    detections = scenes.detections.rows
    if file is not None:
        keep = file.load().kept[detections.source_row[detections.candidates.owner]]
    else:
        keep = scenes.candidates.rows.score >= (-np.inf if min_score is None else min_score)
    return match(scenes, keep=keep, rank_all=True)
