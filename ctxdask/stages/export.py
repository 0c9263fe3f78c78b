"""Streams a store's annotations or re-labelled detections to a writer."""

import logging
from collections.abc import Iterator

import numpy as np

from ctxdask.errors import InputError
from ctxdask.files import Location
from ctxdask.formats.export import write_dataset
from ctxdask.formats.registry import format_names
from ctxdask.formats.writing import ExportBatch
from ctxdask.ownership.target import Refused, within
from ctxdask.store.reader import Store
from ctxdask.store.view import labels

log = logging.getLogger(__name__)

IMAGES_A_BATCH = 2048


def export(
    store: Location,
    format: str,
    out: Location,
    detections: bool,
    setting: str | None,
    rejected: bool,
    without_scores: bool,
    boxes: bool,
    photographs: bool,
    overwrite: bool,
) -> None:
    """A store with detections and no annotations gives its detections, as does a format of results."""
    if without_scores and format in format_names("results"):
        raise InputError(f"{format} cannot be written without scores")
    source = Store(store)
    if within(out, store):
        raise Refused(f"{out} is within {store}, which is also an input; write to another place")
    manifest = source.manifest
    only_detections = manifest.detected and not manifest.sizes["annotation"]
    chosen = None
    if detections or setting or rejected or only_detections or format in format_names("results"):
        if not manifest.detected:
            raise InputError(f"{store} holds no detections")
        chosen = labels.default_setting(source, setting)
        log.info("Exporting the detections, as labelled by `%s`", chosen)

    def batches() -> Iterator[ExportBatch]:
        for start in range(0, len(source), IMAGES_A_BATCH):
            images = slice(start, min(start + IMAGES_A_BATCH, len(source)))
            if chosen is None:
                batch = ExportBatch.of_annotations(source.scenes(start, images.stop))
            else:
                batch = _detections(source, images, chosen, rejected)
            batch = batch.without_scores() if without_scores else batch
            yield batch.without_masks() if boxes else batch

    class_ids = {name: manifest.class_ids[name] for name in source.classes}
    notes = write_dataset(batches, class_ids, format, out, photographs=photographs, overwrite=overwrite)
    for note, count in notes.items():
        log.warning("%s %s", f"{count:,}", note)


def _detections(store: Store, images: slice, setting: str, rejected: bool) -> ExportBatch:
    scenes = store.scenes(images.start, images.stop)
    _, candidates = store.lists("detection_candidate", store.lists("image_detection", images)[1])
    score, kept = labels.verdict(store, setting, candidates, scenes.detections.rows.candidates.owner)
    results = store.data(candidates, setting)
    store.check_unchanged()
    return ExportBatch.of_detections(scenes, score, np.isfinite(score) if rejected else kept, results)
