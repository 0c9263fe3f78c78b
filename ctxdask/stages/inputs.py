"""Reading a command's datasets as its options ask, and leaving out the images that a fit must not see."""

import logging

from ctxdask.arrays import Ints
from ctxdask.errors import InputError, some
from ctxdask.files import Location
from ctxdask.formats.class_file import ClassFile
from ctxdask.options import ReadOptions
from ctxdask.stages.ingest import Reader, check_annotated
from ctxdask.stages.ingest import Work as Work
from ctxdask.stages.shards import Dataset

log = logging.getLogger(__name__)


def work_for(detections: Location | None) -> Work:
    """With no detections to import, detectors will run on the photographs."""
    return "photographs" if detections is None else "detections"


def read(
    reader: Reader,
    location: Location,
    options: ReadOptions,
    detections: Location | None = None,
    classes: ClassFile | None = None,
    *,
    work: Work = "annotations",
    annotated: bool = False,
) -> Dataset:
    """The ingest stage. `classes` apply if the options name none; `annotated` refuses a bare dataset."""
    chosen, format = options.get("classes") or classes, options.get("format")
    data = reader.run.stage("ingest", reader.read, location, chosen, detections, format=format, work=work)
    if annotated:
        check_annotated(data)
    return data


def read_others(reader: Reader, location: Location, data: Dataset, hidden: Ints) -> tuple[Dataset, Ints]:
    """The images of `--context-from` whose fingerprints are not `hidden`, and their own fingerprints."""
    whole = read(reader, location, {}, None, data.class_file)
    check_shared_classes(location, data, set(whole.summary.annotations))
    others, seen = whole.without(reader.run.stage("count", whole.fingerprints, reader.run), hidden)
    if repeated := len(whole) - len(others):
        log.info("%s: %s images are in the dataset too, and are not counted again", location, f"{repeated:,}")
    return others, seen


def check_shared_classes(location: Location, data: Dataset, known: set[str]) -> None:
    if not known:
        raise InputError(f"{location} has no objects of these classes: {some(data.classes)}")
    if lacking := [name for name in data.summary.annotations if name not in known]:
        log.info("%s has no objects of these classes: %s", location, some(lacking))
