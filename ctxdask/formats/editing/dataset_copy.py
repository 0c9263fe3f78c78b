"""A copy of a dataset's files, some of them patched and some left out."""

import os
import posixpath
import shutil
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from ctxdask import files
from ctxdask.errors import InputError
from ctxdask.formats import browse
from ctxdask.formats.editing.patches import Patch

_LEFT_OUT = {".git", ".ctxdask"}


@dataclass
class DatasetCopy:
    root: str
    """The folder that is copied; empty if only `dataset` is."""
    dataset: str
    """As the user named it. A file outside `root` goes to the top of the copy."""
    out: str
    patches: dict[str, Patch] = field(default_factory=dict)
    removed: set[str] = field(default_factory=set)
    notes: list[tuple[str, str]] = field(default_factory=list)
    """Changes to a file that are no annotation's, with its location."""

    @cached_property
    def locations(self) -> list[str]:
        found = {self.dataset} if files.is_file(self.dataset) else set()
        if self.root:
            # One follows links to folders, and the other lists hidden files.
            paths = {folder + name for folder, names in browse.walk(self.root) for name in names}
            paths |= {
                one for one in files.below(self.root).keys() - paths if files.is_file(f"{self.root}/{one}")
            }
            found |= {f"{self.root}/{path}" for path in paths if _LEFT_OUT.isdisjoint(path.split("/"))}
            found -= {f"{self.root}/{self.path_of(self.dataset)}"} - {self.dataset}
        return sorted(one for one in found if not one.startswith(f"{self.out}/"))

    def holds(self, location: str) -> bool:
        return location == self.dataset or bool(self.root and location.startswith(f"{self.root}/"))

    def path_of(self, location: str) -> str:
        """Within the copy."""
        inside = self.root and location.startswith(f"{self.root}/")
        return location[len(self.root) + 1 :] if inside else posixpath.basename(location)

    def require(self, location: str) -> None:
        if not self.holds(location):
            raise InputError(f"{location} must change too; as DATASET, give a folder that holds it")

    def patch(self, location: str, encoding: str | None = None) -> Patch:
        """The file need not exist."""
        if location not in self.patches:
            self.require(location)
            self.patches[location] = Patch(files.read(location) if files.is_file(location) else b"", encoding)
        return self.patches[location]

    def write(self, location: str, target: str) -> None:
        patch = self.patches.get(location)
        if not files.is_local(target) or not (patch or files.is_local(location)):
            files.publish(target, patch.content()) if patch else files.copy(location, target)
            return
        os.makedirs(posixpath.dirname(target), exist_ok=True)
        # Never a hard link, through which an edit of the copy would change the original.
        Path(target).write_bytes(patch.content()) if patch else shutil.copyfile(location, target)

    def write_all(self, folder: str) -> None:
        patched = (location for location, patch in self.patches.items() if patch)
        kept = sorted({*self.locations, *patched} - self.removed)
        files.map_near(lambda one: self.write(one, f"{folder}/{self.path_of(one)}"), kept, folder)
