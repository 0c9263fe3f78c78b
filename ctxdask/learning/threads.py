"""Independent fits side by side, where cores would otherwise be idle. Each gives the same on any thread."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_threads = ContextVar("threads", default=1)


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    token = _threads.set(count)
    try:
        yield
    finally:
        _threads.reset(token)


def side_by_side(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    if _threads.get() == 1:
        return list(map(function, items))
    with ThreadPoolExecutor(_threads.get()) as pool:
        return list(pool.map(function, items))
