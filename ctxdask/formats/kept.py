"""The objects that re-labelling keeps, in the detector's own classes, for the formats that have no `kept`."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from ctxdask.arrays import Bools, Ints
from ctxdask.formats import limits
from ctxdask.formats.class_file import ClassFile
from ctxdask.formats.detection_files import DetectionFile
from ctxdask.formats.detections import Placed
from ctxdask.formats.vocabulary import Id
from ctxdask.formats.writing import ExportBatch
from ctxdask.named_columns import gather, take
from ctxdask.scenes import Annotations, Labelling, Scenes
from ctxdask.tables import Ragged, concat

Labelled = tuple[Scenes, Labelling, Placed | None]
"""A shard and its labelling, from `labelled.flatten`, and the rows that were imported for it."""


def kept_objects(
    shards: Callable[[], Iterator[Labelled]],
    classes: ClassFile,
    numbers: Mapping[str, int],
    categories: tuple[str, ...],
) -> tuple[Callable[[], Iterator[ExportBatch]], dict[str, Id]]:
    """Batches for an exporter, and its class ids: the detector's `numbers`, and then any other class.

    An imported row keeps its outline, and its own name among `categories`. One of no class is kept as it is.
    """
    limits.check(max(numbers.values(), default=0), limits.CLASS_NUMBER, "as a class's number")
    named = {number: name for name, number in numbers.items()}
    names = [named.get(number, str(number)) for number in range(max(named, default=-1) + 1)]
    own, standing_for = ClassFile.of(names), {classes.find(name): name for name in reversed(names)}
    ids = {name: number for number, name in enumerate(names)}

    def labels(written: tuple[str, ...]) -> Ints:
        found = (own.find(name) or standing_for.get(classes.find(name) or name, name) for name in written)
        return np.array([ids.setdefault(name, len(ids)) for name in found], np.int32)

    of_class, of_category = labels(classes.names), labels(categories)
    foreign = np.array([classes.find(name) is None for name in categories], np.bool_)

    def batches() -> Iterator[ExportBatch]:
        for scenes, labelling, given in shards():
            batch = ExportBatch.of_detections(scenes, labelling.score, labelling.kept, labelling.data)
            batch = replace(
                batch, objects=batch.objects.with_columns(label=of_class[batch.objects.rows.label])
            )
            if given is not None:
                given = replace(given, file=given.file.in_pixels(scenes.images))
                batch = _as_given(batch, scenes, labelling.kept, given, of_category)
                batch = _with_rows(batch, given.file[foreign[given.file.category]], of_category)
            yield batch

    return batches, {**ids}


def _as_given(
    batch: ExportBatch, scenes: Scenes, kept: Bools, given: Placed, of_category: Ints
) -> ExportBatch:
    detections = scenes.detections.rows
    rows = given.of_rows(detections.source_row[detections.candidates.owner[kept]])
    label = np.where(
        scenes.candidates.rows.proposed[kept], batch.objects.rows.label, of_category[rows.category]
    )
    return replace(batch, objects=batch.objects.with_columns(label=label, outlines=rows.outlines))


def _with_rows(batch: ExportBatch, rows: DetectionFile, of_category: Ints) -> ExportBatch:
    if not len(rows) or batch.scores is None:
        return batch
    added = Annotations.of(of_category[rows.category], rows.xyxy, masks=rows.masks, outlines=rows.outlines)
    owner = np.r_[batch.objects.owner, rows.image]
    order, count = np.argsort(owner, kind="stable"), len(batch.scores)
    return ExportBatch(
        batch.images,
        Ragged.from_owners(concat([batch.objects.rows, added]), owner, len(batch.images)),
        np.r_[batch.scores, rows.score][order],
        take(gather([(slice(count), batch.data), (slice(count, None), rows.data)], len(owner)), order),
    )
