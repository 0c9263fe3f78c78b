"""A folder as readers see it: without litter, and through a lister that may show only some of its files."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ctxdask import files
from ctxdask.files import Location

_LITTER = frozenset({"__macosx", "$recycle.bin", "system volume information", "@eadir", "__pycache__"})


class Lister:
    """Where `children` and `walk` get a folder's entries. A subclass may show only some of its files."""

    def entries(self, folder: str) -> Iterable[tuple[str, bool]]:
        return files.entries(folder)

    def need_all(self) -> None:
        """Called by what would go wrong if it were shown only some."""


lister: ContextVar[Lister] = ContextVar("lister", default=Lister())  # noqa: B039


@contextmanager
def listed_by(other: Lister) -> Iterator[None]:
    token = lister.set(other)
    try:
        yield
    finally:
        lister.reset(token)


def children(folder: Location) -> tuple[list[str], list[str]]:
    """The names of a folder's folders and files, sorted, without what Windows and macOS leave there."""
    found = list(lister.get().entries(str(folder)))
    folders = [name for name, nested in found if nested and name[0] != "." and name.lower() not in _LITTER]
    return sorted(folders), sorted(name for name, nested in found if not nested and name[0] != ".")


def walk(root: str, below: str = "", above: tuple[str, ...] = ()) -> Iterator[tuple[str, list[str]]]:
    """Each folder under `root` (as `""` or `"a/b/"`) with its files. Links are followed; stores left out."""
    folder = f"{root}/{below}"
    real = os.path.realpath(folder) if files.is_local(root) else folder
    if real in above:
        return
    with files.naming(folder):
        folders, names = children(folder)
    if below and "zarr.json" in names:
        return
    yield below, names
    for name in folders:
        if not name.endswith(".zarr"):
            yield from walk(root, f"{below}{name}/", (*above, real))
