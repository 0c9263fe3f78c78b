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


def of_file(location: str) -> list[str]:
    """The kind with which the file was written, then its hashes. Empty if there is no record."""
    record = files.attribute(location)
    if record is None and files.is_file(state := _state_file(location)):
        record = files.read_text(state)
    return (record or "").split()


def record_file(draft: str, location: str, kind: str) -> None:
    """Call before the draft moves there. Either place may be closed to us, which leaves the signature."""
    hashes = [hash_of(one) for one in (draft, location) if files.is_file(one)]
    with suppress(OSError):
        files.set_attribute(draft, f"{kind} {hashes[0]}")
    with suppress(OSError):  # With the old hash too, in case the run is killed before the move.
        files.publish(_state_file(location), " ".join([kind, *hashes]).encode())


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
