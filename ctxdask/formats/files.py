"""Files by location: a local path, or an fsspec URL. Local ones skip fsspec, which doubles their cost."""

import json
import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeVar

import msgspec

from ctxdask.errors import InputError

Location = str | os.PathLike[str]
Parsed = TypeVar("Parsed")

_LITTER = frozenset({"__macosx", "$recycle.bin", "system volume information", "@eadir", "__pycache__"})


def is_remote(location: str) -> bool:
    return "://" in location


def resolve(location: Location) -> str:
    """The location as any worker can use it: absolute, with forward slashes."""
    text = os.fspath(location).removeprefix("file://")
    return text.rstrip("/") if is_remote(text) else Path(os.path.abspath(os.path.expanduser(text))).as_posix()


def remote(location: str) -> tuple[Any, str]:
    import fsspec

    try:
        file_system, path = fsspec.url_to_fs(location)
    except (ImportError, ValueError) as error:
        raise InputError(f"{location}: {error}") from error
    return file_system, path


def _holds(location: str, kind: str) -> bool:
    if not is_remote(location):
        return bool(getattr(os.path, kind)(location))
    file_system, path = remote(location)
    return bool(getattr(file_system, kind)(path))


def is_file(location: str) -> bool:
    return _holds(location, "isfile")


def is_folder(location: str) -> bool:
    return _holds(location, "isdir")


def open_file(location: str, mode: str = "rb") -> IO[bytes]:
    if not is_remote(location):
        return open(location, mode)
    file_system, path = remote(location)
    stream: IO[bytes] = file_system.open(path, mode)
    return stream


def read_bytes(location: str) -> bytes:
    if is_remote(location):
        file_system, path = remote(location)
        return bytes(file_system.cat_file(path))
    with open(location, "rb", buffering=0) as stream:
        return stream.readall()


def text_of(data: bytes) -> str:
    """Decoded as `json.loads` decodes bytes: UTF-8, or what a byte order mark says."""
    return data.decode(json.detect_encoding(data))


def read_text(location: str) -> str:
    return text_of(read_bytes(location))


def parse_json(text: str, shape: type[Parsed]) -> Parsed:
    """Numbers written as strings, and integers written as `3.0`, are taken for what `shape` asks."""
    return msgspec.json.decode(text, type=shape, strict=False)


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Turn a failure to read into an `InputError` that says where it happened."""
    try:
        yield
    except RecursionError as error:
        raise InputError(f"{place}: nested too deeply") from error
    except UnicodeError as error:
        raise InputError(f"{place}: not UTF-8 text; save it as UTF-8 ({error})") from error
    except OSError as error:
        raise InputError(f"{place}: {error.strerror or str(error) or type(error).__name__}") from error
    except (ValueError, OverflowError, SyntaxError, msgspec.DecodeError) as error:
        raise InputError(f"{place}: {error}") from error


def children(folder: str) -> tuple[list[str], list[str]]:
    """The names of a folder's folders and files, sorted, without what Windows and macOS leave there."""
    if is_remote(folder):
        file_system, path = remote(folder)
        entries = [
            (posixpath.basename(entry["name"].rstrip("/")), entry["type"] == "directory")
            for entry in file_system.ls(path, detail=True)
            if entry["name"].strip("/") != path.strip("/")
        ]
    else:
        with os.scandir(folder) as scan:
            entries = [(entry.name, entry.is_dir()) for entry in scan]
    folders = [name for name, nested in entries if nested and name[0] != "." and name.lower() not in _LITTER]
    return sorted(folders), sorted(name for name, nested in entries if not nested and name[0] != ".")


def walk(root: str, below: str = "", above: tuple[str, ...] = ()) -> Iterator[tuple[str, list[str]]]:
    """Each folder under `root` (as `""` or `"a/b/"`) with its files. Links are followed; stores left out."""
    folder = f"{root}/{below}"
    real = folder if is_remote(root) else os.path.realpath(folder)
    if real in above:
        return
    with naming(folder):
        folders, names = children(folder)
    if below and "zarr.json" in names:
        return
    yield below, names
    for name in folders:
        if not name.endswith(".zarr"):
            yield from walk(root, f"{below}{name}/", (*above, real))


def beside(location: str, relative: str) -> str:
    """A path written in the file at `location`. It stays on that file's own file system."""
    scheme, mark, path = location.rpartition("://")
    return scheme + mark + posixpath.normpath(f"{posixpath.dirname(path)}/{relative.replace('::', '_')}")


def forward(path: str) -> str:
    return path.strip().replace("\\", "/")


def suffix(path: str) -> str:
    return posixpath.splitext(path)[1].lower()


def stem(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path))[0]
