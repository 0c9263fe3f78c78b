"""Giving freed memory back, which glibc otherwise keeps: one step's peak would add to the next one's."""

import ctypes
import platform


def trim() -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
