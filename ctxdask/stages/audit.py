"""The audit's stages: fit an auditor, rank the annotations and the missed objects, and write them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ctxdask import files
from ctxdask.audit.auditor import CELLS_AT_ONCE, FOLDS, Auditor, DetectorProfile, learn_context, learn_fold
from ctxdask.audit.classifier import Classifier
from ctxdask.audit.findings import Issues, Missed, Ranked, examine
from ctxdask.audit.neighbourhoods import ImageBoxes, sample
from ctxdask.context.counts import Counts
from ctxdask.correction.layout.counts import count_layout
from ctxdask.correction.shapes import Objects
from ctxdask.correction.tables import ContextTables
from ctxdask.errors import InputError
from ctxdask.files import Location
from ctxdask.formats.spreadsheets import write_csv
from ctxdask.model.file import is_model
from ctxdask.report.audit_page import MOST_ISSUES, MOST_MISSED, audit_page
from ctxdask.runtime.run import Run
from ctxdask.scenes import Scenes
from ctxdask.stages.fit import read_context
from ctxdask.stages.ingest import Reader
from ctxdask.stages.inputs import read_others
from ctxdask.stages.shards import Dataset, Shard
from ctxdask.tables import concat

log = logging.getLogger(__name__)

MOST_LEARNED = 1_000_000
"""Annotations to learn from, of the dataset and of the context each. Larger sets are sampled by image."""
MOST_WEIGHED_CANDIDATES = 200_000
MOST_SCENE_TYPES = 400
FEW_ANNOTATIONS, MANY_ANNOTATIONS = 500, 30_000
ISSUES, MISSED, PAGE = "issues.csv", "missed.csv", "audit.html"


@dataclass(frozen=True)
class AuditResult:
    annotations: int
    suspects: int
    """Those likelier wrong than right."""
    missed: int | None
    """None without detections."""
    worst: list[dict[str, Any]]
    """The first rows of issues.csv."""


@dataclass(frozen=True, eq=False)
class _Tally:
    annotations: int
    suspects: int
    all_missed: int
    issues: Issues
    missed: Missed


def rank(run: Run, data: Dataset, auditor: Auditor, top: int) -> _Tally:
    tally: _Tally = run.reduce("audit", _examine, data.shards, partial(_merge, top=top), auditor, top)
    if tally.annotations > top:
        log.info("%s lists the first %s of %s annotations", ISSUES, f"{top:,}", f"{tally.annotations:,}")
    return tally


def fit_auditor(reader: Reader, data: Dataset, context_from: Location | None) -> Auditor:
    run, summary = reader.run, data.summary
    if not summary.annotations or len(data.classes) < 2:
        raise InputError(f"an audit needs annotations, and two classes or more; {data.location} lacks them")
    if context_from is None and summary.annotations.total() < FEW_ANNOTATIONS:
        log.warning("So few annotations teach little: give --context-from a larger set of these classes")
    scene_types = sorted(summary.scene_types, key=lambda name: (-summary.scene_types[name], name))
    scene_types = scene_types[:MOST_SCENE_TYPES]
    start, tables = Classifier.untrained(len(data.classes), len(scene_types)), None
    layouts = None
    if context_from is not None:
        if is_model(context_from):
            layouts = read_context(reader, context_from, data)[0]
            tables = ContextTables.fit(layouts)
        elif (others := read_others(reader, context_from, data)).shards:
            theirs = run.stage("collect boxes", _collect_boxes, run, others, scene_types)
            [start] = run.stage("learn context", run.map, "learn context", learn_context, [theirs], start)
            layouts = run.stage(
                "learn context", run.reduce, "count", _count_layout, others.shards, Counts.__add__
            )
    image_boxes = run.stage("collect boxes", _collect_boxes, run, data, scene_types)
    if summary.annotations.total() >= MANY_ANNOTATIONS:
        run.use_cluster()
    classifiers = run.stage("learn", run.map, "learn", learn_fold, range(FOLDS), image_boxes, start)

    labels = np.array([summary.annotations[name] for name in data.classes])
    detector = DetectorProfile.of(
        np.array([summary.candidates[name] for name in data.classes]), summary.margins > 0
    )
    share = min(
        CELLS_AT_ONCE / len(data.classes) / summary.annotations.total(),
        MOST_WEIGHED_CANDIDATES / max(summary.candidates.total(), 1),
    )
    sampled = concat(run.stage("sample", data.each_image, run, "sample", sample, share))
    [auditor] = run.stage(
        "fit weights",
        lambda: run.map(
            "fit weights", Auditor.fit, [sampled], scene_types, classifiers, labels, tables, detector, layouts
        ),
    )
    return auditor


def _count_layout(shard: Shard) -> Counts:
    scenes = shard.load()
    return count_layout(Objects.of_annotations(scenes), scenes.classes)


def _sample_boxes(scenes: Scenes, share: float, scene_types: Sequence[str]) -> ImageBoxes:
    return ImageBoxes.of(sample(scenes, share), scene_types)


def _collect_boxes(run: Run, data: Dataset, scene_types: Sequence[str]) -> ImageBoxes:
    share = MOST_LEARNED / data.summary.annotations.total()
    image_boxes: ImageBoxes = concat(data.each_image(run, "collect boxes", _sample_boxes, share, scene_types))
    return image_boxes


def _examine(shard: Shard, auditor: Auditor, top: int) -> _Tally:
    issues, missed = examine(auditor, shard.load())
    suspects = int((issues.log_odds > 0).sum())
    return _Tally(len(issues), suspects, len(missed), issues.first(top), missed.first(top))


def _merge(first: _Tally, second: _Tally, top: int) -> _Tally:
    return _Tally(
        first.annotations + second.annotations,
        first.suspects + second.suspects,
        first.all_missed + second.all_missed,
        concat([first.issues, second.issues]).first(top),
        concat([first.missed, second.missed]).first(top),
    )


def _corners(rows: Ranked) -> dict[str, Any]:
    return dict(zip(("left", "top", "right", "bottom"), rows.xyxy.round(4).T, strict=True))


def _issue_rows(issues: Issues, classes: Sequence[str]) -> pd.DataFrame:
    names = np.array(classes, object)
    columns = {
        "annotation_id": issues.annotation_id.tolist(),
        "image": issues.image.tolist(),
        "suspicion": issues.probability,
        "label": names[issues.label],
        "suggested": names[issues.suggested],
        "reason": issues.reason.tolist(),
    }
    return pd.DataFrame(columns | _corners(issues))


def _missed_rows(missed: Missed, classes: Sequence[str]) -> pd.DataFrame:
    columns = {
        "image": missed.image.tolist(),
        "probability": missed.probability,
        "label": np.array(classes, object)[missed.label],
        "detector_score": missed.score,
    }
    return pd.DataFrame(columns | _corners(missed))


def write(run: Run, out: Location, data: Dataset, tally: _Tally, detected: bool) -> AuditResult:
    worst = _issue_rows(tally.issues[:10], data.classes).to_dict("records")
    result = AuditResult(tally.annotations, tally.suspects, tally.all_missed if detected else None, worst)
    issues, missed = tally.issues[:MOST_ISSUES], tally.missed[:MOST_MISSED]
    shown = np.concatenate([issues.image, missed.image])
    scenes = concat(data.each_image(run, "draw scenes", _named, frozenset(shown.tolist())))
    page = audit_page(
        data.location, scenes, issues, missed, result.annotations, result.suspects, result.missed
    )
    with files.publishing(files.join(out, ISSUES)) as stream:
        write_csv([_issue_rows(tally.issues, data.classes)], stream)
    if result.missed is not None:
        with files.publishing(files.join(out, MISSED)) as stream:
            write_csv([_missed_rows(tally.missed, data.classes)], stream)
    files.publish(files.join(out, PAGE), page)
    return result


def _named(scenes: Scenes, names: frozenset[str]) -> Scenes:
    return scenes[np.array([name in names for name in scenes.images.name.tolist()], np.bool_)]
