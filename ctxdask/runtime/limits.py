"""How long a run waits for what does not answer. Each limit is an environment variable, in seconds."""

import os

from ctxdask.errors import InputError


def _seconds(name: str, default: str) -> float:
    given = os.environ.get(name) or default
    try:
        if (seconds := float(given)) > 0:
            return seconds
    except ValueError:
        pass
    raise InputError(f"{name} must be a number of seconds above 0, not {given!r}")


def wait_seconds() -> float:
    """For a cluster without a worker, and for a scheduler or a server that has gone silent."""
    return _seconds("CTXDASK_WAIT_SECONDS", "120")


def lease_seconds() -> float:
    """A run with no heartbeat for this long is taken for dead."""
    return _seconds("CTXDASK_LEASE_SECONDS", "30")
