"""Errors that users can act on. The command line prints them without a traceback."""


class CtxdaskError(Exception):
    """A failure whose message names the cause and, where there is one, the fix."""


class InputError(CtxdaskError, ValueError):
    """A file, array or option that cannot be used as given."""


class StoreError(CtxdaskError):
    """A store or model that is damaged, foreign, busy or too new."""
