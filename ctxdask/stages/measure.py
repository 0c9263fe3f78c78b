"""The evaluate stage for one set of detections."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from ctxdask.correction.threshold import best_cut
from ctxdask.evaluation.matching import KEPT_BIT, Matches, has_bit, match
from ctxdask.evaluation.measures import measure
from ctxdask.formats.detection_files import DetectionFile
from ctxdask.formats.undo import DETECTOR_SCORE
from ctxdask.runtime.parts import Part
from ctxdask.runtime.run import Run
from ctxdask.stages.shards import Dataset, Shard
from ctxdask.tables import concat


def of_detections(
    run: Run, data: Dataset, file: Part[DetectionFile] | None, min_score: float | None
) -> dict[str, Any]:
    """What was kept, or else what reaches `min_score`: by default the best cut, as a model's is tuned too."""
    matches, judged = zip(*run.map("match", _match, data.shards, file, min_score), strict=True)
    joined = concat(matches)
    if min_score is None and not any(judged):
        rows = joined.outcomes.rows
        counted = rows[~has_bit(rows.ignored, KEPT_BIT)]
        min_score = best_cut(counted.score, has_bit(counted.correct, KEPT_BIT), len(joined.truth.rows), 2)
        # Matching goes best score first, so what it says of the scores above a cut stands.
        ignored = rows.ignored | (rows.score < min_score).astype(rows.ignored.dtype) << KEPT_BIT
        joined = replace(joined, outcomes=joined.outcomes.with_columns(ignored=ignored))
    measures = measure(joined)
    by_class = {name: asdict(own) for name, own in measures.by_class.items()}
    return asdict(measures.overall) | {"min_score": min_score, "by_class": by_class}


def _match(shard: Shard, file: Part[DetectionFile] | None, min_score: float | None) -> tuple[Matches, bool]:
    """Also whether the file says what was kept."""
    scenes = shard.load()
    scenes = scenes[~scenes.images.set_aside]
    if file is None:
        keep = scenes.candidates.rows.score >= (-np.inf if min_score is None else min_score)
        return match(scenes, keep=keep, rank_all=True), False
    written, detections = file.load(), scenes.detections.rows
    keep = written.kept[detections.source_row[detections.candidates.owner]]
    return match(scenes, keep=keep, rank_all=True), DETECTOR_SCORE in written.data or not written.kept.all()
