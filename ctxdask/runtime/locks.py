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
from ctxdask.runtime.limits import lease_seconds
from ctxdask.runtime.watching import current_watcher

log = logging.getLogger(__name__)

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
                current_watcher().waiting()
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
def repeating(beat: Callable[[int], object], seconds: float) -> Iterator[None]:
    """Within this, a thread calls `beat` at that interval with a rising number, whatever calls fail."""
    finished = threading.Event()

    def repeat() -> None:
        for beats in takewhile(lambda _: not finished.wait(seconds), count(1)):
            with suppress(Exception):  # Each client has errors of its own, and few are an OSError.
                beat(beats)

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()


@contextmanager
def _lease(folder: str, output: str) -> Iterator[Check]:
    """Object stores have no locks, so runs take numbered turns, which expire without a heartbeat."""
    turns, name = files.join(folder, PRIVATE, "turns"), uuid.uuid4().hex.encode()
    turn = _take_turn(turns, name, output)

    def held() -> bool:
        latest, state = _latest_turn(turns)
        return latest == turn and state.startswith(name)

    def beat(beats: int) -> None:
        if held():
            files.publish(f"{turns}/{turn}", b"%s %d" % (name, beats))

    def check() -> None:
        if not held():
            raise StoreError(f"another run took over {output} while this one was stalled")

    try:
        with repeating(beat, lease_seconds() / 10):
            yield check
    finally:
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
            elif seen is not None and state != RELEASED:
                current_watcher().waiting()
            seen, unchanged_since = now, time.monotonic()
        if state == RELEASED or time.monotonic() - unchanged_since > lease_seconds():
            try:
                files.create(f"{turns}/{latest + 1}", name)
            except OSError:
                # s3fs reports a lost race as a plain OSError, and the winner may have finished since.
                if _latest_turn(turns) == now and (failures := failures + 1) > 3:
                    raise
            else:
                if _latest_turn(turns) == (latest + 1, name):
                    return latest + 1
        time.sleep(lease_seconds() / 60)
