"""The rules: whether a command may write to a place, and moving its finished draft there."""

import json
import posixpath
from collections.abc import Iterable, Sequence
from typing import NoReturn

from ctxdask import files
from ctxdask.errors import InputError, StoreError
from ctxdask.files import Location
from ctxdask.options import Output
from ctxdask.ownership import records, signatures

_NOT_CONTENT = {records.PRIVATE, ".DS_Store", "Thumbs.db", "desktop.ini", "lost+found"}
CURRENT, HISTORY, MODELS = "current.ctx", "history.json", "models"
"""What a registry holds."""


class Refused(StoreError, InputError):
    """Writing there would destroy something. Nothing has been changed."""


def refuse(location: str, why: str) -> NoReturn:
    raise Refused(f"{location} {why}, so it is not overwritten; move it away, or write to another place")


def within(location: Location, folder: Location) -> bool:
    """Whether the first is the second, or lies inside it, by whatever links."""
    return f"{files.resolved(location)}/".startswith(f"{files.resolved(folder)}/")


def check_requested(location: str, overwrite: bool) -> None:
    """The rule of `export`, whose files are the user's own from the start: none is replaced unasked."""
    if files.is_stream(location) or not files.exists(location):
        return
    if files.is_folder(location):
        raise Refused(f"{location} is a folder; choose another --out")
    if not overwrite and files.size(location):
        raise Refused(f"{location} exists and differs; choose another --out, or pass --overwrite")


class Target:
    """The place where one call of a command writes.

    Args:
        location: As the user gave it. Links are followed.
        output: What the command declares that it writes.
        inputs: What it reads.
    """

    def __init__(self, location: Location, output: Output, inputs: Sequence[Location] = ()) -> None:
        self.is_stream = files.is_stream(location)
        self.location = files.absolute(location) if self.is_stream else files.resolved(location)
        self.output = output
        self._kind = output.kind
        self._inputs = [files.absolute(one) for one in inputs]

    def check(self) -> None:
        """Raise `Refused` if writing would replace anything but this kind's own, unchanged output."""
        at, folder = self.location, self.output.folder
        if not files.exists(at):
            return
        if not files.is_folder(at):
            if folder:
                raise Refused(f"{at} is a file; a folder is needed")
            if not self.is_stream:
                self._check_file()
        elif folder is False:
            raise Refused(f"{at} is a folder; name a file to write")
        elif self._kind == "store":
            self._check_store(at)
        elif self._kind == "registry":
            self._check_registry()
        else:
            self._check_folder()

    def install(self, draft: str) -> None:
        """Move a finished file, or a folder's files, into place. Those of the last time that it lacks go."""
        if files.is_folder(draft):
            self._install_folder(draft)
            return
        if files.is_folder(self.location):
            raise Refused(f"{self.location} is a folder; name a file to write")
        self.check()
        if not self.is_stream and self._kind != "model":  # A model says what it is, and has checksums.
            records.record_file(draft, self.location, self._kind)
        files.move(draft, self.location)

    def _check_unread(self, location: str) -> None:
        if any(within(one, location) for one in self._inputs):
            raise Refused(f"{location} is also an input; write to another place")

    def _refuse_foreign(self, location: str) -> NoReturn:
        refuse(location, f"is not ctxdask's {self._kind} output")

    def _check_file(self) -> None:
        at = self.location
        if self._kind != "model":
            self._check_unread(at)
        elif _in_registry(at):
            refuse(at, "belongs to a registry")
        if not files.size(at):
            return
        record = [] if self._kind == "model" else records.of_file(at)
        if not (record[0] == self._kind if record else signatures.is_kind(at, self._kind)):
            self._refuse_foreign(at)
        if record and records.hash_of(at) not in record[1:]:
            refuse(at, "has changed since ctxdask wrote it")

    def _check_folder(self) -> records.Hashes:
        """Gives the files there that are this kind's own."""
        at = self.location
        if self.output.keep_parts and (files.exists(f"{at}/zarr.json") or _is_registry(at)):
            refuse(at, "is a store or a registry")
        ours = records.of_folder(at, self._kind)
        for entry in self.output.entries or [""]:
            if not files.exists(path := f"{at}/{entry}".rstrip("/")):
                continue
            if entry.endswith(".zarr"):
                self._check_store(path)
                continue
            self._check_unread(path)
            if files.suffix(entry) or not files.is_folder(path):
                self._check_vacant([entry], ours)
            elif not any(name.startswith(f"{entry}/".lstrip("/")) for name in ours):
                _check_empty(path)
        for name, hashed in zip(ours, files.map_near(self._hash_now, list(ours), at), strict=True):
            if hashed and hashed not in ours[name]:
                refuse(f"{at}/{name}", "has changed since ctxdask wrote it")
        return ours

    def _hash_now(self, name: str) -> str | None:
        path = f"{self.location}/{name}"
        return records.hash_of(path) if files.is_file(path) and files.size(path) else None

    def _check_vacant(self, names: Iterable[str], ours: records.Hashes) -> None:
        for path in (f"{self.location}/{name}" for name in names if name not in ours):
            if files.exists(path) and (files.is_folder(path) or files.size(path)):
                self._refuse_foreign(path)

    def _install_folder(self, draft: str) -> None:
        at, names = self.location, files.below(draft)
        if files.is_file(at):
            raise Refused(f"{at} is a file; a folder is needed")
        ours = self._check_folder()
        self._check_vacant(files.below(at).keys() & names if self.output.entries is None else names, ours)
        hashes = files.map_near(lambda name: [records.hash_of(f"{draft}/{name}")], list(names), at)
        new = dict(zip(names, hashes, strict=True))
        # Both versions are on record while they change places, so a killed run can be given again.
        records.record_folder(at, self._kind, ours | {name: ours.get(name, []) + new[name] for name in new})
        files.map_near(lambda name: files.move(f"{draft}/{name}", f"{at}/{name}"), list(new), at)
        files.map_near(files.remove_file, [f"{at}/{name}" for name in ours if name not in new], at)
        records.record_folder(at, self._kind, new)

    def _check_store(self, at: str) -> None:
        if not files.is_folder(at):
            raise Refused(f"{at} is a file; a folder is needed")
        if not files.exists(f"{at}/zarr.json"):
            _check_empty(at)
            return
        try:
            about = json.loads(files.read(f"{at}/zarr.json"))["attributes"]
            ours, has_results = (
                about["format"] == "ctxdask-store",
                about["made_by"].get("command") == "crossval",
            )
        except (KeyError, TypeError, ValueError, AttributeError):
            ours = False
        if not ours:
            refuse(at, "is not ctxdask's store, or is damaged")
        if has_results and self._kind != "crossval":
            refuse(at, "holds the results of crossval")
        if self._kind == "crossval" and not has_results and not any(within(one, at) for one in self._inputs):
            self._refuse_foreign(at)

    def _check_registry(self) -> None:
        at = self.location
        if not _is_registry(at):
            # A first run that was cut short leaves its model, and no history.
            _check_empty(at, but={MODELS, CURRENT} if files.exists(f"{at}/{records.PRIVATE}") else ())
        if files.exists(current := f"{at}/{CURRENT}"):
            size, hashed = files.size(current), records.hash_of(current)
            alike = (name for name, own in files.below(f"{at}/{MODELS}").items() if own == size)
            if not any(records.hash_of(f"{at}/{MODELS}/{name}") == hashed for name in alike):
                refuse(current, "is none of the registry's own models")


def _check_empty(folder: str, but: Iterable[str] = ()) -> None:
    if names := set(files.names_in(folder)).difference(_NOT_CONTENT, but):
        raise Refused(f"{folder} holds {min(names)}, and is not ctxdask's; choose a new or empty folder")


def _is_registry(folder: str) -> bool:
    return files.is_file(history := f"{folder}/{HISTORY}") and signatures.is_kind(history, "registry")


def _in_registry(model: str) -> bool:
    folder, name = posixpath.split(model)
    if posixpath.basename(folder) == MODELS:
        return _is_registry(posixpath.dirname(folder))
    return name == CURRENT and _is_registry(folder)
