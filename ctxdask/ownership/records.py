"""What ctxdask remembers of the files that it wrote: the kind of output, and a hash of the bytes.

A folder keeps its own records. A lone file gets nothing beside it, so it is recorded twice: in an extended
attribute, which other machines see, and among the user's state files, which outlive an editor's rename.
"""

import hashlib
import json
import os
from contextlib import suppress

from ctxdask import files
from ctxdask.ownership import signatures

PRIVATE = ".ctxdask"
"""The subfolder of an output that holds its records, its lock, its parts and its drafts."""

Hashes = dict[str, list[str]]
"""By a file's path within a folder. While the file is being replaced, it has the old hash and the new."""


def hash_of(location: str) -> str:
    hashed = hashlib.sha256()
    with files.open_file(location) as stream:
        while piece := stream.read(1 << 20):
            hashed.update(piece)
    return hashed.hexdigest()


def _state_file(location: str) -> str:
    state = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
    return files.join(state, "ctxdask", hashlib.sha256(os.fsencode(location)).hexdigest()[:32])


def of_file(location: str) -> tuple[str, str] | None:
    """The kind and the hash with which the file was written."""
    record = files.attribute(location)
    if record is None and files.is_file(state := _state_file(location)):
        record = files.read_text(state)
    return None if record is None else record.partition(" ")[::2]


def forget_file(location: str) -> None:
    with suppress(OSError):
        files.remove(_state_file(location))


def record_file(location: str, kind: str, hashed: str) -> None:
    """Either place may be closed to us. With no record, the file is known by its signature."""
    with suppress(OSError):
        files.set_attribute(location, f"{kind} {hashed}")
    with suppress(OSError):
        files.publish(_state_file(location), f"{kind} {hashed}".encode())


def _list_file(folder: str, kind: str) -> str:
    return files.join(folder, PRIVATE, f"written-{kind}.json")


def of_folder(folder: str, kind: str) -> Hashes:
    if not files.exists(listed := _list_file(folder, kind)):
        return {name: [hash_of(f"{folder}/{name}")] for name in signatures.files_of_kind(folder, kind)}
    with files.naming(listed):
        hashes = files.parse_json(files.read(listed), Hashes)
    return {name: own for name, own in hashes.items() if ".." not in files.forward(name).split("/")}


def record_folder(folder: str, kind: str, hashes: Hashes) -> None:
    files.publish(_list_file(folder, kind), json.dumps(hashes, indent=0, sort_keys=True).encode())
