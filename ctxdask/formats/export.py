"""Running an exporter: into a draft, which takes its place only when whole and when nothing would be lost."""

import posixpath
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from ctxdask import files
from ctxdask.errors import InputError
from ctxdask.files import Location
from ctxdask.formats import browse
from ctxdask.formats.registry import get_format
from ctxdask.formats.vocabulary import Id
from ctxdask.formats.writing import ExportBatch, ExportJob
from ctxdask.ownership.records import hash_of
from ctxdask.ownership.target import check_requested

LEFT = "files were already beside those written, and are left as they were"


def write_dataset(
    batches: Callable[[], Iterator[ExportBatch]],
    class_ids: dict[str, Id],
    format: str,
    out: Location,
    *,
    photographs: bool = False,
    overwrite: bool = False,
) -> Counter[str]:
    """`out` is a folder, or a file for a format that has one. Returns counts of what the format lost."""
    writer = get_format(format, "export")
    folder, renamed = files.absolute(out), {}
    if writer.one_file and not (files.is_folder(out) or str(out).endswith("/")):
        folder, renamed[writer.one_file] = posixpath.split(folder)
    elif files.is_file(out):
        raise InputError(f"{folder} is a file, but {format} is written to a folder")

    # On the same disk, the draft moves into place without a copy.
    local = files.is_local(folder) and not files.is_stream(out)
    near = next(filter(Path.is_dir, [Path(folder), *Path(folder).parents])) if local else None
    with tempfile.TemporaryDirectory(prefix=".ctxdask-", dir=near) as scratch:
        job = ExportJob(batches, class_ids, Path(scratch, "new"), photographs)
        job.folder.mkdir()
        with files.without_gc():
            writer.write(job)
        targets: dict[str, str] = {}
        for name in files.names_in(job.folder):
            targets |= _pieces(f"{job.folder}/{name}", posixpath.join(folder, renamed.get(name, name)), job)
        alike = files.map_near(lambda pair: _same(*pair), list(targets.items()), folder)
        changed = [pair for pair, same in zip(targets.items(), alike, strict=True) if not same]
        files.map_near(lambda pair: check_requested(pair[1], overwrite), changed, folder)
        files.map_near(lambda pair: files.move(*pair), changed, folder)
    return +job.notes


def _pieces(draft: str, target: str, job: ExportJob) -> dict[str, str]:
    """A new folder on a disk moves whole. Any other gets its files one by one, and keeps its own."""
    if files.is_file(draft) or (files.is_local(target) and not files.exists(target)):
        return {draft: target}
    if files.is_file(target):
        raise InputError(f"{target} is a file, where a folder is to be written")
    names = files.names_in(draft)
    pieces: dict[str, str] = {}
    # They may be another split's, or stale: only the user knows which.
    job.notes[LEFT] += len(set(browse.children(target)[1]) - set(names)) if files.exists(target) else 0
    for name in names:
        pieces |= _pieces(f"{draft}/{name}", f"{target}/{name}", job)
    return pieces


def _same(draft: str, target: str) -> bool:
    alike = files.is_file(target) and files.size(target) == files.size(draft)
    return alike and hash_of(target) == hash_of(draft)
