"""The stage of `apply`: a corrected copy of a dataset, and the list of its changes."""

import logging
import posixpath
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count

import pandas as pd

from ctxdask import files
from ctxdask.arrays import Floats
from ctxdask.errors import InputError, some
from ctxdask.files import Location
from ctxdask.formats.base import DatasetFiles
from ctxdask.formats.class_file import load_classes
from ctxdask.formats.datasets import open_dataset
from ctxdask.formats.decisions import read_decisions
from ctxdask.formats.editing import coco, image_lists, labelme_json, text_rows, xml_formats
from ctxdask.formats.editing.dataset_copy import DatasetCopy
from ctxdask.formats.editing.edits import ImageEdits, Plan
from ctxdask.formats.editing.planning import plan_edits
from ctxdask.formats.spreadsheets import write_csv
from ctxdask.formats.writing import decimal
from ctxdask.options import Output
from ctxdask.ownership.target import Refused, Target, within
from ctxdask.runtime.claims import claim
from ctxdask.store.manifest import is_store

log = logging.getLogger(__name__)

EDITORS: dict[str, Callable[[Plan, DatasetCopy], None]] = {
    "coco": coco.edit,
    "yolo": text_rows.edit_yolo,
    "voc": xml_formats.edit_voc,
    "labelme": xml_formats.edit_labelme,
    "labelme-json": labelme_json.edit,
    "cvat": xml_formats.edit_cvat,
    "kitti": text_rows.edit_pixel_text,
    "map-text": text_rows.edit_pixel_text,
}
_COLUMNS = ("action", "image", "annotation_id", "before", "after", "note", "file", "row")


@dataclass(frozen=True)
class ApplyResult:
    counts: dict[str, int]
    """Changes by action: relabel, move, delete, add and drop_image."""
    new_classes: list[str]
    changes: str
    """Where the list of changes is; empty if the copy went to a pipe."""


def apply(
    dataset: Location, decisions: Location, out: Location, classes: Location | None, format: str | None
) -> ApplyResult:
    dataset, out = files.absolute(dataset), files.absolute(out)
    if is_store(dataset):
        raise InputError(f"{dataset} is a store; give the annotations that it was made from")
    source = open_dataset(dataset, format=format)
    if source.format.name not in EDITORS:
        raise InputError(
            f"{dataset} is in the format `{source.format.name}`, and only these can be corrected: "
            f"{', '.join(EDITORS)}. Convert it with ingest and export, and audit that"
        )
    copy = DatasetCopy(_root(dataset, source), dataset, out)
    if within(out, dataset) or (copy.root and within(copy.root, out)):
        raise Refused(f"{out} and the dataset overlap; write to another place")
    lone = not copy.root and not files.is_folder(out)
    lone &= files.suffix(out) == files.suffix(dataset) or files.is_stream(out)
    inputs = [one for one in (dataset, decisions, classes) if one is not None]
    accepted, class_file = read_decisions(decisions), None if classes is None else load_classes(classes)

    def draft_of(location: str, folder: bool) -> str:
        target = Target(location, Output("", kind="apply", folder=None if folder else False), inputs)
        return stack.enter_context(claim(target)).draft

    with ExitStack() as stack:
        draft = draft_of(out, not lone)
        if lone:
            listed = "" if files.is_stream(out) else f"{posixpath.splitext(out)[0]}.changes.csv"
            list_draft = listed and draft_of(listed, False)
        else:
            names = (f"changes{f'-{number}' * (number > 1)}.csv" for number in count(1))
            name = next(one for one in names if not (copy.root and files.exists(f"{copy.root}/{one}")))
            listed, list_draft = f"{out}/{name}", f"{draft}/{name}"
        plan = plan_edits(source, accepted, class_file, files.absolute(decisions))
        EDITORS[source.format.name](plan, copy)
        image_lists.edit(plan, copy)
        copy.write(dataset, draft) if lone else copy.write_all(draft)
        changes = [change for image in plan.images for change in _changes(image, copy)]
        notes = [("", "", "", "", "", note, copy.path_of(location), "") for location, note in copy.notes]
        if list_draft:
            with files.publishing(list_draft) as stream:
                write_csv([pd.DataFrame(changes + notes, columns=_COLUMNS)], stream)
    if plan.new_classes:
        log.warning("The dataset had no such class, and now has: %s", some(plan.new_classes))
    return ApplyResult(dict(Counter(str(change[0]) for change in changes)), list(plan.new_classes), listed)


def _root(dataset: str, source: DatasetFiles) -> str:
    """The folder to copy. An index, such as a `data.yaml`, stands for the folder of what it lists."""
    if files.is_folder(dataset):
        return dataset
    if not source.format.lists_images(dataset):
        return ""
    return posixpath.dirname(source.listing.root) if source.format.name == "voc" else source.listing.root


def _box_text(box: Floats) -> str:
    return f"[{' '.join(decimal(edge, 6 if box.max() <= 2 else 2) for edge in box)}]"


def _changes(image: ImageEdits, copy: DatasetCopy) -> Iterator[tuple[object, ...]]:
    objects, name = image.scene.annotations.rows, image.scene.images.name[0]
    file = copy.path_of(image.entry.location)
    if image.dropped:
        note = "the other decisions on it were not needed" if image.changed or image.added else ""
        yield "drop_image", name, "", f"{len(objects)} annotations", "", note, file, image.dropped
        return
    for place, one in sorted(image.changed.items()):
        id, label, box = objects.id[place], image.scene.classes[objects.label[place]], objects.xyxy[place]
        if one.deleted:
            yield "delete", name, id, f"{label} {_box_text(box)}", "", "", file, one.row
        if one.name not in (None, label):
            yield "relabel", name, id, label, one.name, "", file, one.row
        if one.box is not None:
            yield "move", name, id, _box_text(box), _box_text(one.box), one.note, file, one.row
    for one in image.added:
        assert one.box is not None
        yield "add", name, one.id, "", f"{one.name} {_box_text(one.box)}", one.note, file, one.row
