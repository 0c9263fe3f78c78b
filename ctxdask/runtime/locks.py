"""One writer at a time in an output folder, on a disk or in object storage."""

import logging
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from itertools import count, takewhile
from pathlib import Path

from ctxdask import files
from ctxdask.errors import StoreError
from ctxdask.files import Location
from ctxdask.ownership.records import PRIVATE

log = logging.getLogger(__name__)

LEASE_SECONDS = 30.0
RELEASED = b"released"

Check = Callable[[], None]


def lock(folder: Location, output: Location | None = None) -> AbstractContextManager[Check]:
    """Lock `folder`, waiting for any other run. It yields a function that raises if the lock has been lost.

    A lock leaves nothing behind. `output` is what to call the folder in messages.
    """
    return (_disk_lock if files.is_local(folder) else _lease)(files.absolute(folder), str(output or folder))


@contextmanager
def _disk_lock(folder: str, output: str) -> Iterator[Check]:
    from filelock import FileLock, Timeout

    path, waited, vanished = Path(folder, PRIVATE, "lock"), False, count()
    made = [path.parent, *takewhile(lambda parent: not parent.exists(), path.parent.parents)]
    while True:
        with ExitStack() as stack:
            # The holder removes the file, so whoever waited may hold one that is gone, and must start again.
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                opened = stack.enter_context(path.open("a"))
                stack.enter_context(FileLock(path, thread_local=False).acquire(blocking=False))
                if not os.path.samestat(os.fstat(opened.fileno()), path.stat()):
                    continue
            except FileNotFoundError:
                if next(vanished) > 100:
                    raise
                continue
            except Timeout:
                if not waited:
                    log.warning("Waiting for another run that is writing to %s", output)
                waited = True
                time.sleep(0.1)
                continue
            try:
                yield lambda: None
            finally:
                with suppress(OSError):
                    path.unlink()
                    for empty in made:
                        empty.rmdir()
            return


@contextmanager
def _lease(folder: str, output: str) -> Iterator[Check]:
    """Object stores have no locks, so runs take numbered turns, which expire without a heartbeat."""
    turns, name = files.join(folder, PRIVATE, "turns"), uuid.uuid4().hex.encode()
    turn = _take_turn(turns, name, output)
    finished = threading.Event()

    def held() -> bool:
        latest, state = _latest_turn(turns)
        return latest == turn and state.startswith(name)

    def beat() -> None:
        for beats in count(1):
            if finished.wait(LEASE_SECONDS / 10):
                return
            # Each storage client has errors of its own. The next beat tries again.
            with suppress(Exception):
                if not held():
                    return
                files.publish(f"{turns}/{turn}", b"%s %d" % (name, beats))

    def check() -> None:
        if not held():
            raise StoreError(f"another run took over {output} while this one was stalled")

    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        yield check
    finally:
        finished.set()
        heart.join()
        with suppress(Exception):  # A turn that cannot be given back expires.
            if held():
                for number in sorted(_numbers(turns)):
                    files.remove_file(f"{turns}/{number}")
                files.remove_empty(turns, f"{folder}/{PRIVATE}")


def _numbers(turns: str) -> list[int]:
    return [int(name) for name in files.names_in(turns) if name.isdigit()]


def _latest_turn(turns: str) -> tuple[int, bytes]:
    while latest := max(_numbers(turns), default=0):
        with suppress(FileNotFoundError):
            return latest, files.read(f"{turns}/{latest}")
    return 0, RELEASED


def _take_turn(turns: str, name: bytes, output: str) -> int:
    seen, unchanged_since, failures = None, time.monotonic(), 0
    while True:
        latest, state = now = _latest_turn(turns)
        if now != seen:
            if seen is None and state != RELEASED:
                log.warning("Waiting for another run that is, or was, writing to %s", output)
            seen, unchanged_since = now, time.monotonic()
        if state == RELEASED or time.monotonic() - unchanged_since > LEASE_SECONDS:
            try:
                files.create(f"{turns}/{latest + 1}", name)
            except OSError:
                # s3fs reports a lost race as a plain OSError, and the winner may have finished since.
                if _latest_turn(turns) == now and (failures := failures + 1) > 3:
                    raise
            else:
                if _latest_turn(turns) == (latest + 1, name):
                    return latest + 1
        time.sleep(LEASE_SECONDS / 60)


def claim(folder: Location, writes: list[str]) -> AbstractContextManager[Check]:
    """The demo's lock, until it writes through `claims.claim`."""
    names = files.names_in(folder)
    if (in_the_way := set(names) & set(writes)) and PRIVATE not in names:
        raise StoreError(f"{folder} holds {min(in_the_way)}, and is not ctxdask's; choose a new folder")
    files.publish(files.join(folder, PRIVATE, "README"), b"ctxdask keeps its records here.\n")
    return lock(folder)
