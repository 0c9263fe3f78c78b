"""One writer at a time in an output folder, on a disk or in object storage."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import count

from ctxdask import files
from ctxdask.errors import StoreError
from ctxdask.files import Location

log = logging.getLogger(__name__)

PRIVATE = ".ctxdask"
"""The subfolder that marks a folder as ours, and holds its lock and parts."""

LEASE_SECONDS = 30.0
RELEASED = b"released"
LITTER = {".DS_Store", "Thumbs.db", "desktop.ini", "lost+found"}

Check = Callable[[], None]


def claim(folder: Location, writes: Sequence[str] | None = None) -> AbstractContextManager[Check]:
    """Lock `folder`, waiting for any other run. It yields a function that raises if the lock has been lost.

    A folder that is not ours is refused if it holds any of the names in `writes`; with None, any at all.
    """
    if files.is_file(folder):
        raise StoreError(f"{folder} is a file; a folder is needed")
    names = set(files.names_in(folder)) - LITTER
    in_the_way = names if writes is None else names & set(writes)
    if in_the_way and PRIVATE not in names:
        raise StoreError(
            f"{folder} holds {min(in_the_way)}, and is not ctxdask's; choose a new or empty folder"
        )
    return _disk_lock(folder) if files.is_local(folder) else _lease(folder)


@contextmanager
def _disk_lock(folder: Location) -> Iterator[Check]:
    from filelock import FileLock, Timeout

    lock = FileLock(files.join(folder, PRIVATE, "lock"), thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        log.warning("Waiting for another run that is writing to %s", folder)
        lock.acquire()
    try:
        _mark(folder)
        yield lambda: None
    finally:
        lock.release()


def _mark(folder: Location) -> None:
    """Copies and version control drop empty folders, so the mark is a file."""
    mark = files.join(folder, PRIVATE, "README")
    if not files.exists(mark):
        files.publish(mark, b"ctxdask keeps its lock and its reusable parts here.\n")


@contextmanager
def _lease(folder: Location) -> Iterator[Check]:
    """Object stores have no locks, so runs take numbered turns, which expire without a heartbeat."""
    turns = files.join(folder, PRIVATE, "turns")
    turn = _take_turn(turns)
    finished = threading.Event()

    def beat() -> None:
        for beats in count(1):
            if finished.wait(LEASE_SECONDS / 10):
                return
            with suppress(OSError):  # The next beat tries again, and `check` notices a lost turn.
                files.publish(f"{turns}/{turn}", b"%d" % beats)

    def check() -> None:
        if _latest_turn(turns) != turn:
            raise StoreError(f"another run took over {folder} while this one was stalled")

    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        yield check
    finally:
        finished.set()
        heart.join()
        files.publish(f"{turns}/{turn}", RELEASED)


def _latest_turn(turns: str) -> int:
    return max(map(int, files.names_in(turns)), default=0)


def _take_turn(turns: str) -> int:
    fs, path = files.filesystem(turns)
    seen, unchanged_since = None, time.monotonic()
    while True:
        latest = _latest_turn(turns)
        state = (latest, files.read(f"{turns}/{latest}") if latest else RELEASED)
        if state != seen:
            if seen is None and state[1] != RELEASED:
                log.warning("Waiting for another run that is, or was, writing to %s", turns.split(PRIVATE)[0])
            seen, unchanged_since = state, time.monotonic()
        if state[1] == RELEASED or time.monotonic() - unchanged_since > LEASE_SECONDS:
            try:
                fs.pipe_file(f"{path}/{latest + 1}", b"0", mode="create")
                return latest + 1
            except OSError:
                # s3fs reports a lost race as a plain OSError.
                if _latest_turn(turns) == latest:
                    raise
        time.sleep(LEASE_SECONDS / 60)
