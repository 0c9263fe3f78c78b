"""How a run tells the terminal, or Prefect, what it is doing."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Result = TypeVar("Result")


class Watcher:
    """Shows nothing. The command line and the flows override what they can show."""

    wants_dashboard = False
    """Dask's dashboard adds a second to a local cluster's start, so it is served only on demand."""

    def stage(self, name: str, work: Callable[[], Result]) -> Result:
        return work()

    def progress(self, task: str, done: int, total: int) -> None:
        """Called with `done` 0 when a set of tasks starts, then as they finish."""

    def waiting(self) -> None:
        """Called while a live run holds the output. It may raise, to give up."""

    def cluster_started(self, dashboard: str) -> None:
        pass


_current: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


def current_watcher() -> Watcher:
    return _current.get() or Watcher()


@contextmanager
def watched_by(watcher: Watcher, messages: logging.Handler) -> Iterator[None]:
    """Within this context, runs report to `watcher`, and ctxdask's log goes only to `messages`."""
    log = logging.getLogger("ctxdask")
    level, handlers, propagate = log.level, log.handlers, log.propagate
    log.setLevel(logging.INFO)
    log.handlers, log.propagate = [messages], False
    token = _current.set(watcher)
    try:
        yield
    finally:
        log.setLevel(level)
        log.handlers, log.propagate = handlers, propagate
        _current.reset(token)
