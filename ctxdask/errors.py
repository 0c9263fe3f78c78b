"""Errors that users can act on. The command line prints them without a traceback."""

from collections.abc import Iterable


class CtxdaskError(Exception):
    """A failure whose message names the cause and, where there is one, the fix."""


class InputError(CtxdaskError, ValueError):
    """A file, array or option that cannot be used as given."""


class StoreError(CtxdaskError):
    """A store or model that is damaged, foreign, busy or too new."""


def some(values: Iterable[object], most: int = 6) -> str:
    """The first few, for a message."""
    listed = [str(value) for value in values]
    return ", ".join(listed[:most]) + (f" and {len(listed) - most:,} more" if len(listed) > most else "")
