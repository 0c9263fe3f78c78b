"""Writing files so that a failure leaves what was there before."""

import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import msgspec

from ctxdask.errors import InputError
from ctxdask.formats import files


@contextmanager
def replacing(location: files.Location) -> Iterator[IO[bytes]]:
    """A stream whose bytes take the file's place only once all are written."""
    target = files.resolve(location)
    if files.is_folder(target):
        raise InputError(f"{target} is a folder; name a file to write")
    if files.is_remote(target):
        file_system, path = files.remote(target)
        with file_system.transaction, file_system.open(path, "wb") as stream:
            yield stream
        return
    final = Path(os.path.realpath(target))
    draft = final.with_name(f".{uuid.uuid4().hex}.partial")
    with files.naming(target):
        final.parent.mkdir(parents=True, exist_ok=True)
        draft.touch()
    try:
        with draft.open("wb") as stream:
            yield stream
        draft.replace(final)
    finally:
        draft.unlink(missing_ok=True)


def json_list(rows: Iterable[object]) -> Iterator[bytes]:
    """A JSON list with a row a line."""
    encode, separator = msgspec.json.Encoder().encode, b"\n"
    yield b"["
    for row in rows:
        yield separator + encode(row)
        separator = b",\n"
    yield b"\n]"
