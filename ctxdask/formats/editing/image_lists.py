"""Dropping images from a dataset's folders, and keeping its lists of images true."""

import posixpath
import re
from collections import Counter

from ctxdask import files
from ctxdask.formats import layout
from ctxdask.formats.editing.dataset_copy import DatasetCopy
from ctxdask.formats.editing.edits import Plan
from ctxdask.formats.photographs import SUFFIXES, without_suffix


def edit(plan: Plan, copy: DatasetCopy) -> None:
    dropped, one_file = [image for image in plan.images if image.dropped], plan.source.format.one_file
    # A file may serve several images, as `a.txt` does for `a.jpg` and `a.png`.
    uses = plan.photographs + Counter(entry.location for entry in plan.source.listing if not one_file)
    for image in dropped:
        photograph = image.scene.images.photograph[0]
        if photograph and plan.source.format.name == "yolo":
            # Without its labels, it would teach that there is nothing to find.
            copy.require(photograph)
        uses.subtract([photograph] if one_file else [photograph, image.entry.location])
    copy.removed |= {location for location, left in uses.items() if not left}
    if one_file or not (dropped or plan.source.format.name == "yolo"):
        return
    names = {image.entry.name for image in dropped}
    for location in (one for one in copy.locations if one.endswith(".txt") and one not in uses):
        if "imagesets" in location.lower().split("/")[-3:-1]:
            # KITTI's lists leave out that folder, and its `test` numbers other images from 0 again.
            kitti = {name.removeprefix("training/") for name in names if files.stem(location) != "test"}
            _edit_names(location, names | kitti, copy)
        elif files.suffix(layout.first_line(location).decode(errors="replace")) in SUFFIXES:
            _edit_paths(location, {entry.name for entry in plan.source.listing}, names, copy)


def _edit_names(location: str, dropped: set[str], copy: DatasetCopy) -> None:
    patch = copy.patch(location)
    for line in patch.lines():
        written = files.forward(line[1])
        # A class's own list ends each line in a flag.
        names = (written, re.sub(r"\s+(-1|0|1)$", "", written))
        if any(without_suffix(name).removesuffix(".xml") in dropped for name in names):
            patch.put(*line.span(), "")
    if patch:
        copy.notes.append((location, "no longer lists the dropped images"))


def _edit_paths(location: str, known: set[str], dropped: set[str], copy: DatasetCopy) -> None:
    """A path may be another machine's, so its longest end that names an image counts."""
    patch, notes = copy.patch(location), set()
    here = posixpath.dirname(f"/{copy.path_of(location)}")
    for line in patch.lines():
        written = files.forward(line[1])
        path = written if re.match("/|[A-Za-z]:", written) else files.beside(location, written)
        parts = layout.image_name(copy.path_of(path) if copy.holds(path) else path).split("/")
        ends = ("/".join(parts[start:]) for start in range(len(parts)))
        if next(filter(known.__contains__, ends), None) in dropped:
            patch.put(*line.span(), "")
            notes.add("no longer lists the dropped images")
        elif copy.holds(path) and (path == written or not location.startswith(f"{copy.root}/")):
            patch.put(*line.span(1), "./" + posixpath.relpath(f"/{copy.path_of(path)}", here))
            notes.add("its paths led to the original, and now start from its own folder")
    copy.notes += [(location, note) for note in sorted(notes)]
