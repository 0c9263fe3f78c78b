"""Files by location: a local path, or an fsspec URL. Local ones skip fsspec, which doubles their cost."""

import errno
import gc
import json
import os
import posixpath
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeVar

import msgspec

from ctxdask.errors import InputError

Location = str | Path
Item = TypeVar("Item")
Parsed = TypeVar("Parsed")
Spread = Callable[[Callable[[Any], Any], Sequence[Any]], Sequence[Any]]
"""A `map` that may run its calls as tasks."""

_PASSWORD = re.compile(r"(\w+)://[^/:]*:[^/]*@")
_ATTRIBUTE = "ctxdask"
_DESCRIPTOR = re.compile(r"/dev/(std(out|err)$|fd/)|/proc/\w+/fd/")


def is_local(location: Location) -> bool:
    text = str(location)
    return "://" not in text or text.startswith("file://")


def absolute(location: Location) -> str:
    """A name that means the same in a worker with another working folder, with forward slashes."""
    if not is_local(location):
        if login := _PASSWORD.search(str(location)):
            raise InputError(
                f"a password in a {login[1]} URL would be recorded in stores, models and reports; leave it "
                f"out, and set FSSPEC_{login[1].upper()}_PASSWORD"
            )
        return str(location).rstrip("/")
    return os.path.abspath(os.path.expanduser(str(location).removeprefix("file://"))).replace(os.sep, "/")


def _local(location: Location) -> str:
    text = str(location)
    return text if text.startswith("/") else absolute(text)


def resolved(location: Location) -> str:
    """As `absolute`, with every link followed."""
    at = absolute(location)
    return os.path.realpath(at).replace(os.sep, "/") if is_local(at) else at


def _is_sftp(location: Location) -> bool:
    """Unlike an object store, it has real folders, and shows a file that is half written."""
    return str(location).startswith(("sftp://", "ssh://"))


def join(location: Location, *names: str) -> str:
    return "/".join([absolute(location), *names])


def filesystem(location: Location) -> tuple[Any, str]:
    import fsspec

    if is_local(location):
        return fsspec.filesystem("file"), absolute(location)
    url = absolute(location)
    try:
        fs, path = fsspec.url_to_fs(url)
    except Exception as error:  # Some log in at once, and each has errors of its own.
        raise InputError(f"cannot reach {url}: {error}") from error
    # Other processes write to the same places. As an option, sftp would pass this on to its SSH client.
    fs.dircache.use_listings_cache = False
    fs.dircache.clear()
    return fs, path


def _ask(location: Location, of_path: Callable[[str], Any], method: str) -> Any:
    if is_local(location):
        return of_path(_local(location))
    fs, path = filesystem(location)
    return getattr(fs, method)(path)


def exists(location: Location) -> bool:
    return bool(_ask(location, os.path.exists, "exists"))


def is_file(location: Location) -> bool:
    return bool(_ask(location, os.path.isfile, "isfile"))


def is_folder(location: Location) -> bool:
    return bool(_ask(location, os.path.isdir, "isdir"))


def is_stream(location: Location) -> bool:
    """Whether it is a pipe, a device or an open descriptor, which can only be written through."""
    if not is_local(location):
        return False
    path = absolute(location)
    special = os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    return special or _DESCRIPTOR.match(path) is not None


def size(location: Location) -> int:
    return int(_ask(location, os.path.getsize, "size"))


def open_file(location: Location) -> IO[bytes]:
    stream: IO[bytes] = _ask(location, lambda path: open(path, "rb"), "open")  # noqa: SIM115
    return stream


def read(location: Location) -> bytes:
    return bytes(_ask(location, _read_path, "cat_file"))


def read_range(location: Location, start: int, stop: int) -> bytes:
    """Fewer bytes where the file ends first."""
    if is_local(location):
        with open_file(location) as stream:
            stream.seek(start)
            return stream.read(stop - start)
    fs, path = filesystem(location)
    content = bytes(fs.cat_file(path, start=start, end=stop)) if stop > start else b""
    # A web server may ignore the range.
    return content[start:stop] if len(content) > stop - start else content


def _read_path(path: str) -> bytes:
    """Half the cost of `open`, which tells with a hundred thousand small files."""
    descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    try:
        pieces = []
        while piece := os.read(descriptor, 1 << 18):
            pieces.append(piece)
        return b"".join(pieces)
    finally:
        os.close(descriptor)


def in_turn(function: Callable[[Item], Parsed], items: Sequence[Item]) -> list[Parsed]:
    """The `Spread` of one process."""
    return list(map(function, items))


def map_near(function: Callable[[Item], Parsed], items: Sequence[Item], near: Location) -> list[Parsed]:
    """Many at once where the files lie `near` a remote location, since each call then mostly waits."""
    if is_local(near) or _is_sftp(near):  # Each thread would log in again.
        return in_turn(function, items)
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(function, items))


@contextmanager
def publishing(location: Location) -> Iterator[IO[bytes]]:
    """Write a file whole or not at all: one upload to an object store, a rename on a disk.

    Links and pipes are written through.
    """
    if is_stream(location):
        with open(absolute(location), "ab") as stream:
            yield stream
    elif is_local(location):
        with _beside(location) as draft, draft.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
    else:
        # It may be larger than memory.
        with tempfile.TemporaryDirectory() as scratch:
            with open(f"{scratch}/draft", "wb") as stream:
                yield stream
            _upload(location, lambda fs, path: fs.put_file(stream.name, path))


def _upload(location: Location, put: Callable[[Any, str], object]) -> None:
    fs, path = _ready(location)
    if _is_sftp(location):
        put(fs, partial := f"{posixpath.dirname(path)}/.{uuid.uuid4().hex}.partial")
        fs.mv(partial, path)
    else:
        put(fs, path)


@contextmanager
def _beside(location: Location) -> Iterator[Path]:
    """A free name beside a local file. What is put there then takes the file's place."""
    target = Path(resolved(location))
    if target.is_dir():
        raise InputError(f"{target} is a folder; name a file to write")
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield draft
        _replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def _replace(source: Location, target: Location) -> None:
    with suppress(OSError):  # A file that the user has made private stays so.
        shutil.copymode(target, source)
    os.replace(source, target)


def _ready(location: Location) -> tuple[Any, str]:
    """As `filesystem`, for a remote file that is about to be written."""
    fs, path = filesystem(location)
    if _is_sftp(location) and not fs.exists(folder := posixpath.dirname(path)):
        with suppress(OSError):  # Another task may be making it too.
            fs.makedirs(folder, exist_ok=True)
        fs.makedirs(folder, exist_ok=True)
    return fs, path


def create(location: Location, content: bytes) -> None:
    """Write a remote file, or raise an `OSError` if it exists."""
    fs, path = _ready(location)
    if _is_sftp(location):
        with fs.open(path, "wbx") as stream:
            stream.write(content)
    else:
        fs.pipe_file(path, content, mode="create")


def copy(source: str, target: str) -> None:
    """Publish one file as another, with no transfer where the storage allows. Edit neither afterwards."""
    if is_local(source) and is_local(target) and not is_stream(target):
        with suppress(OSError), _beside(target) as draft:  # Not every disk has hard links.
            os.link(source, draft)
            return
    elif "://" in source and source.split("/")[:3] == target.split("/")[:3] and not _is_sftp(source):
        fs, path = filesystem(source)
        fs.cp_file(path, filesystem(target)[1])
        return
    with open_file(source) as original, publishing(target) as stream:
        shutil.copyfileobj(original, stream)


def move(source: str, target: str) -> None:
    """As `copy`, for a source that is no longer needed. It may or may not remain."""
    if not (is_local(source) and is_local(target)) or is_stream(target):
        copy(source, target)
        return
    real = resolved(target)
    os.makedirs(posixpath.dirname(real), exist_ok=True)
    try:
        _replace(source, real)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        (shutil.move if os.path.isdir(source) else copy)(source, real)


def attribute(location: Location) -> str | None:
    """The text that `set_attribute` tied to this file: an extended attribute, or an object's metadata."""
    if not is_local(location):
        fs, path = filesystem(location)
        return fs.getxattr(path, _ATTRIBUTE) if hasattr(fs, "setxattr") else None
    with suppress(OSError, AttributeError):  # Only Linux has the call.
        return os.getxattr(location, f"user.{_ATTRIBUTE}").decode(errors="replace")
    return None


def set_attribute(location: Location, text: str) -> None:
    if not is_local(location):
        fs, path = filesystem(location)
        if hasattr(fs, "setxattr"):
            fs.setxattr(path, **{_ATTRIBUTE: text})
    elif hasattr(os, "setxattr"):
        os.setxattr(location, f"user.{_ATTRIBUTE}", text.encode())


def publish(location: Location, content: bytes) -> None:
    if not is_local(location):
        _upload(location, lambda fs, path: fs.pipe_file(path, content))
        return
    with publishing(location) as stream:
        stream.write(content)


def remove(location: Location) -> None:
    if is_local(location):
        path = Path(absolute(location))
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    elif exists(location):
        # `rm` reads *, ? and [ in a path as patterns; `find` and `rm_file` take them as they are.
        fs, remote_path = filesystem(location)
        found = fs.find(remote_path, withdirs=_is_sftp(location))
        map_near(fs.rm_file, sorted(found, reverse=True), location)


def remove_file(location: Location) -> None:
    with suppress(FileNotFoundError):
        _ask(location, os.unlink, "rm_file")


def remove_empty(*folders: Location) -> None:
    """Remove each of these folders that holds nothing. An object store has no such thing."""
    for folder in folders:
        if is_local(folder) or _is_sftp(folder):
            with suppress(OSError):
                _ask(folder, os.rmdir, "rmdir")


def text_of(data: bytes) -> str:
    """Decoded as `json.loads` decodes bytes: UTF-8, or what a byte order mark says."""
    return data.decode(json.detect_encoding(data))


def read_text(location: Location) -> str:
    return text_of(read(location))


def indented_json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"


def parse_json(content: bytes | str, shape: type[Parsed]) -> Parsed:
    """Numbers written as strings, and integers written as `3.0`, are taken for what `shape` asks."""
    with without_gc():
        return msgspec.convert(json.loads(content), shape, strict=False)


@contextmanager
def without_gc() -> Iterator[None]:
    """JSON holds no cycles, and looking for them would double the time of a large file."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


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


def entries(folder: Location) -> Iterator[tuple[str, bool]]:
    """Each name in a folder, and whether it is a folder itself. Only a disk's come one at a time."""
    if is_local(folder):
        with os.scandir(_local(folder)) as scan:
            yield from ((entry.name, entry.is_dir()) for entry in scan)
        return
    fs, path = filesystem(folder)
    for about in fs.ls(path, detail=True):
        if about["name"].strip("/") != path.strip("/"):
            yield posixpath.basename(about["name"].rstrip("/")), about["type"] == "directory"


def names_in(folder: Location) -> list[str]:
    """Everything in a folder; nothing if there is no such folder."""
    try:
        return sorted(name for name, _ in entries(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []


def below(folder: Location) -> dict[str, int]:
    """The size of every file in a folder and its subfolders, by its path within it."""
    if not is_folder(folder):
        return {}
    fs, path = filesystem(resolved(folder))
    found = fs.find(path, detail=True).items()
    return {name.lstrip("/")[len(path.strip("/")) + 1 :]: about["size"] for name, about in found}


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
