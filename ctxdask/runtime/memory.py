"""Giving freed memory back, which glibc otherwise keeps: one step's peak would add to the next one's."""

import ctypes
import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager

LONG_SECONDS = 0.5
"""After shorter work, faulting the pages in again would cost more than is worth it."""


@contextmanager
def trimmed_after() -> Iterator[None]:
    start = time.perf_counter()
    yield
    if time.perf_counter() - start > LONG_SECONDS and platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
