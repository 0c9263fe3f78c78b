"""`ingest` and `detect`: annotations, and imported or fresh detections, into a store."""

from collections.abc import Sequence

from ctxdask.detectors.protocol import Detector
from ctxdask.errors import InputError
from ctxdask.files import Location
from ctxdask.formats.class_file import ClassFile
from ctxdask.formats.vocabulary import Id
from ctxdask.model.trained import load_model
from ctxdask.runtime.run import Run, open_run
from ctxdask.stages.choose_detectors import Choice, check_choice, detectors_of, run_detectors
from ctxdask.stages.count import count
from ctxdask.stages.ingest import Reader
from ctxdask.stages.shards import Dataset
from ctxdask.stages.store import write_store


def ingest(
    dataset: Location,
    store: Location,
    *,
    detections: Location | None = None,
    detection_pairs: bool = False,
    classes: Location | None = None,
    format: str | None = None,
    skip_bad: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    shard_size: int | None = None,
) -> None:
    """Write a dataset to a store, with its masks, pair features and counts."""
    with open_run(store, keep_parts=True, workers=workers, scheduler=scheduler) as run:
        data = run.stage(
            "ingest", Reader(run, skip_bad, shard_size).read, dataset, classes, detections, format=format
        )
        _count_and_store(run, "ingest", store, data, data, detection_pairs)


def detect(
    dataset: Location,
    store: Location,
    *,
    model: Location | None = None,
    detectors: str | Detector | None = None,
    fit_on: Sequence[Location] = (),
    detection_pairs: bool = False,
    classes: Location | None = None,
    format: str | None = None,
    skip_bad: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    shard_size: int | None = None,
) -> None:
    """Run a model's detectors, or ones fitted now, and write their output to a store.

    Given the same store again, it looks only at new and changed images.
    """
    check_choice(None, detectors, fit_on)
    choice: Choice = detectors or "classic"
    theirs: ClassFile | None = None
    class_ids: dict[str, Id] = {}
    if model is not None:
        if detectors is not None or fit_on:
            raise InputError("a model's detectors are fitted already; drop --detectors and --fit-on")
        loaded = load_model(model)
        choice, theirs, class_ids = detectors_of(loaded, model), loaded.class_file, loaded.class_ids
    elif isinstance(detectors, Detector):
        theirs = ClassFile.of(detectors.classes)
    with open_run(store, keep_parts=True, workers=workers, scheduler=scheduler) as run:
        reader = Reader(run, skip_bad, shard_size)
        source = run.stage("ingest", reader.read, dataset, classes, format=format, work="photographs")
        if fit_on and not source.classes:
            first = run.stage("ingest", reader.read, fit_on[0])
            theirs, class_ids = first.class_file, first.class_ids
        source = (source if classes or theirs is None else source.under(theirs)).or_ids(class_ids)
        data = run_detectors(reader, source, choice, fit_on, must_score=False).dataset
        _count_and_store(run, "detect", store, data, source, detection_pairs)


def _count_and_store(
    run: Run, command: str, store: Location, data: Dataset, source: Dataset, pairs: bool
) -> None:
    counts = run.stage("count", count, run, data.shards)
    made_by = {"command": command, "dataset": data.location}
    run.stage("store", write_store, run, store, data, counts, made_by, detection_pairs=pairs, source=source)
