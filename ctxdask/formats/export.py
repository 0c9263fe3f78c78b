"""Running an exporter: into a draft, which takes its place only when whole and when nothing would be lost."""

import filecmp
import posixpath
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from ctxdask import files
from ctxdask.errors import InputError
from ctxdask.files import Location
from ctxdask.formats.layout import PHOTOGRAPH_FOLDERS
from ctxdask.formats.registry import get_format
from ctxdask.formats.vocabulary import Id
from ctxdask.formats.writing import ExportBatch, ExportJob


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
    near = (
        next(filter(Path.is_dir, [Path(folder), *Path(folder).parents])) if files.is_local(folder) else None
    )
    with tempfile.TemporaryDirectory(prefix=".ctxdask-", dir=near) as scratch:
        job = ExportJob(batches, class_ids, Path(scratch, "new"), photographs)
        job.folder.mkdir()
        writer.write(job)
        targets = {
            draft: f"{folder}/{renamed.get(draft.name, draft.relative_to(job.folder).as_posix())}"
            for draft in _pieces(job.folder)
        }
        changed = {draft: target for draft, target in targets.items() if not _same(draft, target)}
        if not overwrite and (taken := [target for target in changed.values() if _holds_anything(target)]):
            raise InputError(f"{taken[0]} exists and differs; choose another --out, or pass --overwrite")
        for draft, target in changed.items():
            _move(draft, target, Path(scratch))
    return +job.notes


def _pieces(draft: Path) -> Iterator[Path]:
    """A folder of annotations is replaced whole, so that none stay stale. Photographs join those there."""
    for path in sorted(draft.iterdir()):
        if path.name in PHOTOGRAPH_FOLDERS:
            yield from filter(Path.is_file, sorted(path.rglob("*")))
        else:
            yield path


def _holds_anything(location: str) -> bool:
    return files.size(location) > 0 if files.is_file(location) else bool(files.names_in(location))


def _same(draft: Path, target: str) -> bool:
    if draft.is_dir():
        names = files.names_in(draft)
        alike = files.is_folder(target) and files.names_in(target) == names
        return alike and all(_same(draft / name, f"{target}/{name}") for name in names)
    if not files.is_file(target):
        return False
    return (
        filecmp.cmp(draft, target, shallow=False)
        if files.is_local(target)
        else files.read(target) == files.read(draft)
    )


def _move(draft: Path, target: str, scratch: Path) -> None:
    if files.is_local(target):
        Path(target).parent.mkdir(parents=True, exist_ok=True)
        if draft.is_dir() and files.exists(target):
            Path(target).rename(scratch / f"old-{draft.name}")
        draft.replace(target)
    elif draft.is_dir():
        files.remove(target)
        listed = [path for path in draft.rglob("*") if path.is_file()]
        files.map_near(
            lambda path: _move(path, f"{target}/{path.relative_to(draft).as_posix()}", scratch),
            listed,
            target,
        )
    else:
        files.publish(target, draft.read_bytes())
