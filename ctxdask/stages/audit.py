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
from ctxdask.audit.copies import find_copies
from ctxdask.audit.examine import examine
from ctxdask.audit.findings import Boxes, Copies, Duplicates, Findings, Issues, Missed
from ctxdask.audit.neighbourhoods import ImageBoxes, sample
from ctxdask.context.counts import Counts
from ctxdask.correction.layout.counts import count_layout
from ctxdask.correction.shapes import Objects
from ctxdask.correction.tables import ContextTables
from ctxdask.errors import InputError
from ctxdask.files import Location
from ctxdask.formats.spreadsheets import write_csv
from ctxdask.model.file import is_model
from ctxdask.runtime.run import Run
from ctxdask.scenes import Scenes
from ctxdask.stages.fit import read_context
from ctxdask.stages.groups import linked
from ctxdask.stages.ingest import Reader
from ctxdask.stages.inputs import read_others
from ctxdask.stages.review import write_page
from ctxdask.stages.shards import Dataset, Shard
from ctxdask.tables import concat

log = logging.getLogger(__name__)

MOST_LEARNED = 1_000_000
"""Annotations to learn from, of the dataset and of the context each. Larger sets are sampled by image."""
MOST_WEIGHED_CANDIDATES = 200_000
MOST_SCENE_TYPES = 400
FEW_ANNOTATIONS, MANY_ANNOTATIONS = 500, 30_000


@dataclass(frozen=True)
class AuditResult:
    annotations: int
    suspects: int
    """Those likelier wrong than right."""
    missed: int | None
    """None without detections."""
    worst: list[dict[str, Any]]
    """The first rows of issues.csv."""
    boxes: int
    """Those probably loose or misplaced."""
    duplicates: int
    copies: int
    """Images that repeat another."""


def rank(run: Run, data: Dataset, auditor: Auditor, top: int) -> Findings:
    found: Findings = run.reduce("audit", _examine, data.shards, partial(_merge, top=top), auditor, top)
    if found.annotations > top:
        log.info("The rankings list the first %s of %s annotations", f"{top:,}", f"{found.annotations:,}")
    return found


def copies(run: Run, data: Dataset) -> Copies:
    data, images, links = linked(data)
    split = concat(data.each_image(run, "list splits", lambda scenes: scenes.images.split))
    return find_copies(images, links, split)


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


def _examine(shard: Shard, auditor: Auditor, top: int) -> Findings:
    return examine(auditor, shard.load()).first(top)


def _merge(first: Findings, second: Findings, top: int) -> Findings:
    return (first + second).first(top)


def write(run: Run, data: Dataset, found: Findings, copies: Copies, detected: bool) -> AuditResult:
    tables: dict[str, Issues | Boxes | Duplicates | Copies | Missed] = {
        "issues": found.issues,
        "boxes": found.boxes,
        "duplicates": found.duplicates,
        "copies": copies,
    }
    for name, rows in (tables | {"missed": found.missed} if detected else tables).items():
        with files.publishing(files.join(run.draft, f"{name}.csv")) as stream:
            write_csv([pd.DataFrame(rows.written(data.classes))], stream)
    probable = found.probable
    result = AuditResult(
        found.annotations,
        probable["issues"],
        probable["missed"] if detected else None,
        pd.DataFrame(found.issues[:10].written(data.classes)).to_dict("records"),
        probable["boxes"],
        probable["duplicates"],
        len(copies),
    )
    write_page(run, data, found, copies)
    return result
