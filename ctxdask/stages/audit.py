"""The audit's stages: fit its models, rank each kind of fault, and write the findings."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ctxdask import files
from ctxdask.arrays import Ints
from ctxdask.audit.auditor import FOLDS, Auditor, DetectorProfile, learn_context, learn_fold
from ctxdask.audit.classifier import Classifier
from ctxdask.audit.copies import SPLITS, find_copies
from ctxdask.audit.examine import Examiner
from ctxdask.audit.findings import Boxes, Copies, Duplicates, Findings, Issues, Missed
from ctxdask.audit.layout import Layout
from ctxdask.audit.neighbourhoods import ImageBoxes, sample
from ctxdask.context.counts import Counts
from ctxdask.correction.layout.counts import count_layout
from ctxdask.correction.shapes import Objects
from ctxdask.correction.tables import ContextTables
from ctxdask.errors import InputError
from ctxdask.files import Location
from ctxdask.formats import named_splits
from ctxdask.formats.spreadsheets import write_csv
from ctxdask.model.file import is_model
from ctxdask.runtime.run import Run
from ctxdask.scenes import Scenes
from ctxdask.stages import groups
from ctxdask.stages.fit import read_context
from ctxdask.stages.ingest import Reader
from ctxdask.stages.inputs import read_others
from ctxdask.stages.review import write_page
from ctxdask.stages.shards import Dataset, Shard
from ctxdask.tables import concat

log = logging.getLogger(__name__)

MOST_LEARNED = 1_000_000
"""Annotations to learn from, of the dataset and of the context each. Larger sets are sampled by image."""
MOST_WEIGHED, MOST_WEIGHED_CANDIDATES = 30_000, 250_000
"""The annotations and candidates that the models of each kind of fault are fitted on."""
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
    """Images that probably repeat another."""
    copies_across_splits: int


def rank(run: Run, data: Dataset, examiner: Examiner, top: int) -> Findings:
    merge = partial(_merge, top=top)
    found: Findings = run.reduce("audit", _examine, data.shards, merge, examiner, _detected_splits(data))
    if found.annotations > top:
        log.info("The rankings list the first %s of %s annotations", f"{top:,}", f"{found.annotations:,}")
    return found.first(top)


def copies(run: Run, data: Dataset) -> Copies:
    """The images of a chosen split are also compared with those of the other splits."""
    chosen = named_splits.sizes(data.summary.splits)
    for splits, count in (data.whole or data).summary.splits.items():
        if len(both := [name for name in SPLITS if name in splits.split(",")]) > 1:
            log.warning("%s images are listed in %s", f"{count:,}", " and in ".join(both))
    if data.whole is not None:
        data = groups.group(run, data.whole)
    data, images, links = groups.linked(data)
    split = concat(data.each_image(run, "list splits", lambda scenes: scenes.images.split))
    found = find_copies(images, links, split)
    return found[named_splits.within(found.split, chosen) | named_splits.within(found.original_split, chosen)]


def fit_examiner(reader: Reader, data: Dataset, context_from: Location | None) -> Examiner:
    """What is learned from annotations alone is the same with detections as without."""
    run, summary = reader.run, data.summary
    if not summary.annotations:
        raise InputError(f"an audit needs annotations, and {data.location} has none")
    if context_from is None and summary.annotations.total() < FEW_ANNOTATIONS:
        log.warning("So few annotations teach little: give --context-from a larger set of these classes")
    scene_types = sorted(summary.scene_types, key=lambda name: (-summary.scene_types[name], name))
    scene_types = scene_types[:MOST_SCENE_TYPES]
    start, tables, layouts = _learn_context(reader, data, context_from, scene_types)
    if summary.annotations.total() >= MANY_ANNOTATIONS:
        run.use_cluster()
    classifiers = run.stage("learn", _learn_folds, run, data, scene_types, start)
    labels = np.array([summary.annotations[name] for name in data.classes])
    sampled = run.stage("sample", _sample, run, data, detected=False)
    shared = tuple(scene_types), tuple(classifiers), labels, tables, layouts
    [examiner] = run.stage("fit models", lambda: run.map("fit models", _fit, [sampled], *shared))

    candidates = np.array([summary.candidates[name] for name in data.classes])
    if detector := DetectorProfile.of(candidates, summary.margins > 0):
        if (seen := data.in_splits(run, splits := _detected_splits(data))) is not data:
            log.info("The detections are of %s. The other splits are audited without", " and ".join(splits))
        sampled = run.stage("sample", _sample, run, seen, detected=True)
        [examiner] = run.stage(
            "fit models", run.map, "fit models", Examiner.with_detector, [examiner], sampled, detector
        )
    return examiner


def _detected_splits(data: Dataset) -> list[str]:
    return named_splits.covered(data.summary.splits, data.summary.imported)


def _learn_context(
    reader: Reader, data: Dataset, source: Location | None, scene_types: Sequence[str]
) -> tuple[Classifier, ContextTables | None, Counts | None]:
    run, start = reader.run, Classifier.untrained(len(data.classes), len(scene_types))
    if source is not None and is_model(source):
        counts = read_context(reader, source, data)[0]
        return start, ContextTables.fit(counts), counts
    if source is None or not (others := read_others(reader, source, data)).shards:
        return start, None, None
    theirs = run.stage("collect boxes", _collect_boxes, run, others, scene_types)
    [start] = run.stage("learn context", run.map, "learn context", learn_context, [theirs], start)
    counts = run.stage("learn context", run.reduce, "count", _count_layout, others.shards, Counts.__add__)
    return start, None, counts


def _learn_folds(run: Run, data: Dataset, scene_types: Sequence[str], start: Classifier) -> list[Classifier]:
    return run.map("learn", learn_fold, range(FOLDS), _collect_boxes(run, data, scene_types), start)


def _sample(run: Run, data: Dataset, detected: bool) -> Scenes:
    share = MOST_WEIGHED / max(data.summary.annotations.total(), 1)
    if detected:
        share = min(share, MOST_WEIGHED_CANDIDATES / max(data.summary.candidates.total(), 1))
    scenes: Scenes = concat(data.each_image(run, "sample", _some, share, detected))
    return scenes[np.argsort(scenes.images.name, kind="stable")]


def _some(scenes: Scenes, share: float, detected: bool) -> Scenes:
    some = sample(scenes, share)
    return some if detected else Scenes.of(some.classes, some.images, some.annotations)


def _fit(
    scenes: Scenes,
    scene_types: tuple[str, ...],
    classifiers: tuple[Classifier, ...],
    labels: Ints,
    tables: ContextTables | None,
    layouts: Counts | None,
) -> Examiner:
    auditor = Auditor(scene_types, classifiers, labels, Layout.fit(scenes, layouts), tables)
    return Examiner.fit(scenes, auditor)


def _count_layout(shard: Shard) -> Counts:
    scenes = shard.load()
    return count_layout(Objects.of_annotations(scenes), scenes.classes)


def _sample_boxes(scenes: Scenes, share: float, scene_types: Sequence[str]) -> ImageBoxes:
    return ImageBoxes.of(sample(scenes, share), scene_types)


def _collect_boxes(run: Run, data: Dataset, scene_types: Sequence[str]) -> ImageBoxes:
    share = MOST_LEARNED / data.summary.annotations.total()
    image_boxes: ImageBoxes = concat(data.each_image(run, "collect boxes", _sample_boxes, share, scene_types))
    return image_boxes


def _examine(shard: Shard, examiner: Examiner, detected: Sequence[str]) -> Findings:
    scenes = shard.load()
    if (seen := named_splits.within(scenes.images.split, detected)).all():
        return examiner.examine(scenes)
    return examiner.examine(scenes[seen]) + examiner.without_detector().examine(scenes[~seen])


def _merge(first: Findings, second: Findings, top: int) -> Findings:
    """Ordering is slow, so it waits until there is much to cut."""
    both = first + second
    return both.first(top) if max(len(both.boxes), len(both.missed)) > 1.5 * top else both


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
        int(copies.probable.sum()),
        int((copies.probable & (copies.split != copies.original_split)).sum()),
    )
    write_page(run, data.whole or data, found, copies)
    return result
