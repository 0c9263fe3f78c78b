"""Running an exporter: into a draft, which takes its place only when whole and when nothing would be lost."""

import posixpath
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from ctxdask import files
from ctxdask.errors import InputError
from ctxdask.files import Location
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
        writer.write(job)
        targets = {
            f"{job.folder}/{name}": posixpath.join(folder, renamed.get(name, name))
            for name in sorted(files.below(job.folder))
        }
        alike = files.map_near(lambda pair: _same(*pair), list(targets.items()), folder)
        changed = [pair for pair, same in zip(targets.items(), alike, strict=True) if not same]
        files.map_near(lambda pair: check_requested(pair[1], overwrite), changed, folder)
        files.map_near(lambda pair: files.move(*pair), changed, folder)
    if not writer.one_file:
        job.notes[LEFT] = _others_beside(list(targets.values()), folder)
    return +job.notes


def _others_beside(written: list[str], out: str) -> int:
    """Another split's, or stale ones: only the user knows which."""
    folders = {posixpath.dirname(path) for path in written} - {out}
    there = (f"{folder}/{name}" for folder in folders for name in files.children(folder)[1])
    return len(set(there).difference(written))


def _same(draft: str, target: str) -> bool:
    alike = files.is_file(target) and files.size(target) == files.size(draft)
    return alike and hash_of(target) == hash_of(draft)
