"""`evaluate`: how good a detector's output is, before or after `relabel`."""

from dataclasses import asdict
from typing import Any

import numpy as np

from ctxdask.errors import InputError
from ctxdask.evaluation.matching import Matches, match
from ctxdask.evaluation.measures import measure
from ctxdask.files import Location
from ctxdask.formats.detection_files import DetectionFile
from ctxdask.runtime.parts import Part
from ctxdask.runtime.run import open_run
from ctxdask.stages.ingest import Reader, check_annotated
from ctxdask.stages.shards import Shard
from ctxdask.tables import concat


def evaluate(
    dataset: Location,
    detections: Location | None = None,
    *,
    min_score: float | None = None,
    classes: Location | None = None,
    format: str | None = None,
    skip_bad: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    shard_size: int | None = None,
) -> dict[str, Any]:
    """Precision, recall, F2 and AP, overall and under `by_class`.

    AP ranks every detection. The others count those that `relabel` kept, or that reach `min_score`.
    """
    with open_run(workers=workers, scheduler=scheduler) as run:
        reader = Reader(run, skip_bad, shard_size)
        data = run.stage("ingest", reader.read, dataset, classes, format=format)
        check_annotated(data)
        file = None
        if detections is not None:
            data, file = run.stage(
                "ingest", reader.with_detections, data, detections, keep_file=min_score is None
            )
        if not data.detected:
            raise InputError(f"{dataset} holds no detections; give --detections")
        measures = run.stage(
            "evaluate", lambda: measure(concat(run.map("match", _match, data.shards, file, min_score)))
        )
    return asdict(measures.overall) | {
        "by_class": {name: asdict(own) for name, own in measures.by_class.items()}
    }


def _match(shard: Shard, file: Part[DetectionFile] | None, min_score: float | None) -> Matches:
    scenes = shard.load()
    scenes = scenes[~scenes.images.set_aside]
    detections = scenes.detections.rows
    if file is not None:
        keep = file.load().kept[detections.source_row[detections.candidates.owner]]
    else:
        keep = scenes.candidates.rows.score >= (-np.inf if min_score is None else min_score)
    return match(scenes, keep=keep, rank_all=True)
