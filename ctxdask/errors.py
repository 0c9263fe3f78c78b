"""Errors that users can act on. The command line prints them without a traceback."""

from collections.abc import Iterable


class CtxdaskError(Exception):
    """A failure whose message names the cause and, where there is one, the fix."""


class InputError(CtxdaskError, ValueError):
    """A file, array or option that cannot be used as given."""


class StoreError(CtxdaskError):
    """A store or model that is damaged, foreign, busy or too new."""


def some(values: Iterable[object], most: int = 6, total: int | None = None) -> str:
    """The first few, for a message. `total` counts them, if only those few are given."""
    listed = [str(value) for value in values]
    more = (total or len(listed)) - most
    return ", ".join(listed[:most]) + (f" and {more:,} more" if more > 0 else "")
