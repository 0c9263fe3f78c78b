"""Whole files at local paths and fsspec URLs. A reader never sees half of one."""

import os
import uuid
from pathlib import Path
from typing import Any

import fsspec

Location = str | Path


def filesystem(location: Location) -> tuple[Any, str]:
    # Listings are not cached: other processes write to the same places.
    options = {} if is_local(location) else {"use_listings_cache": False}
    found: tuple[Any, str] = fsspec.core.url_to_fs(str(location), **options)
    return found


def is_local(location: Location) -> bool:
    return fsspec.utils.get_protocol(str(location)) in ("file", "local")


def absolute(location: Location) -> str:
    """A name that means the same in a worker with another working folder."""
    return filesystem(location)[1] if is_local(location) else str(location).rstrip("/")


def join(location: Location, *names: str) -> str:
    return "/".join([absolute(location), *names])


def exists(location: Location) -> bool:
    fs, path = filesystem(location)
    return bool(fs.exists(path))


def is_file(location: Location) -> bool:
    fs, path = filesystem(location)
    return bool(fs.isfile(path))


def size(location: Location) -> int:
    fs, path = filesystem(location)
    return int(fs.size(path))


def names_in(folder: Location) -> list[str]:
    fs, path = filesystem(folder)
    try:
        return sorted(entry.rstrip("/").rsplit("/", 1)[-1] for entry in fs.ls(path, detail=False))
    except FileNotFoundError:
        return []


def read(location: Location) -> bytes:
    fs, path = filesystem(location)
    return bytes(fs.cat_file(path))


def publish(location: Location, content: bytes) -> None:
    """Write a file whole or not at all: one upload to an object store, a rename on a disk."""
    fs, path = filesystem(location)
    if not is_local(location):
        fs.pipe_file(path, content)
        return
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def remove(location: Location) -> None:
    fs, path = filesystem(location)
    if fs.exists(path):
        # `rm` reads *, ? and [ in a remote path as patterns; `find` and `rm_file` take them as they are.
        if is_local(location):
            fs.rm(path, recursive=True)
        else:
            for file in fs.find(path):
                fs.rm_file(file)
