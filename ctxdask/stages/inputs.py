"""Reading a command's datasets as its options ask, and leaving out the images that a fit must not see."""

import logging
from typing import cast

from ctxdask import files
from ctxdask.errors import InputError, some
from ctxdask.files import Location
from ctxdask.formats.class_file import ClassFile
from ctxdask.formats.named_splits import TRAINING
from ctxdask.options import GroupOptions, ReadOptions, Several
from ctxdask.stages import groups
from ctxdask.stages.ingest import Reader, check_annotated
from ctxdask.stages.shards import Dataset
from ctxdask.stages.sizing import Work as Work

log = logging.getLogger(__name__)


def work_for(detections: Several) -> Work:
    """With no detections to import, detectors will run on the photographs."""
    return "photographs" if detections is None else "detections"


def located(detections: Several) -> str | list[str] | None:
    """As a run's record names them."""
    if isinstance(detections, Location):
        return files.absolute(detections)
    return None if detections is None else list(map(files.absolute, detections))


def read(
    reader: Reader,
    location: Location,
    options: ReadOptions,
    detections: Several = None,
    classes: ClassFile | None = None,
    *,
    work: Work = "annotations",
    annotated: bool = False,
    whole: bool = False,
    photographs: bool = False,
) -> Dataset:
    """The ingest stage. `classes` apply if the options name none; `annotated` refuses a bare dataset.

    Imported detections narrow it to the splits that they cover, unless it is wanted `whole`. If the options
    have `group_by`, its groups are found: from its `photographs` too, if anything is detected on them.
    """
    chosen, format = options.get("classes") or classes, options.get("format")
    data = reader.run.stage(
        "ingest",
        reader.read,
        location,
        chosen,
        detections,
        format=format,
        work=work,
        split=options.get("split"),
        covered=not whole,
    )
    if annotated:
        check_annotated(data)
    if "group_by" in options:
        photographs = photographs or data.detected or work == "photographs"
        data = groups.group(
            reader.run, data, cast(GroupOptions, options)["group_by"], photographs=photographs
        )
    return data


def read_others(reader: Reader, source: Location | Dataset, data: Dataset, *scored: Dataset) -> Dataset:
    """The images of `--context-from` that share no group with those of `data` or `scored`."""
    whole = (
        source if isinstance(source, Dataset) else read(reader, source, {}, None, data.class_file, whole=True)
    )
    check_shared_classes(whole.location, data, set(whole.summary.annotations))
    others = reader.run.stage("group", groups.apart, reader.run, whole, data, *scored)
    if repeated := len(whole) - len(others):
        log.info(
            "%s: %s images are in the dataset too, or share a group with one, and are not counted again",
            whole.location,
            f"{repeated:,}",
        )
    return others


def training_split(reader: Reader, data: Dataset) -> Dataset | None:
    """The training split that `data`'s detections left out, as context. Refuses detections that are on it."""
    if data.split is None and (seen := data.summary.imported[TRAINING]):
        raise InputError(
            f"{seen:,} of the images with detections are in the training split. The detector has seen "
            "those, so it looks surer there than it is. Give its detections on `val` (with --split val, if "
            "the file has both), or name the splits with --split train or --split all"
        )
    if not data.detected or data.whole is None or data.summary.splits[TRAINING]:
        return None
    if not data.whole.summary.splits[TRAINING]:
        return None
    training = reader.run.stage("ingest", data.whole.in_splits, reader.run, [TRAINING])
    if not training.summary.annotations:
        return None
    log.info("The %s images of the training split serve as context", f"{len(training):,}")
    return training if training.class_file is data.class_file else training.under(data.class_file)


def check_shared_classes(location: Location, data: Dataset, known: set[str]) -> None:
    if not known:
        raise InputError(f"{location} has no objects of these classes: {some(data.classes)}")
    if lacking := [name for name in data.summary.annotations if name not in known]:
        log.info("%s has no objects of these classes: %s", location, some(lacking))
