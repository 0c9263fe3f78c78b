"""Dask waits for ever on a cluster that cannot work. This says so, and then ends the wait."""

import logging
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

from distributed.comm.core import CommClosedError

from ctxdask.errors import CtxdaskError
from ctxdask.runtime.limits import wait_seconds
from ctxdask.runtime.locks import repeating

log = logging.getLogger(__name__)

LOOK_SECONDS = 2.0
_SILENT = "does not answer"
_NO_WORKERS = "has no workers, or only ones that have paused for lack of memory"


@contextmanager
def watched(client: Any) -> Iterator[None]:
    """Within this, a trouble that lasts cancels the client's tasks, and ends in an error that names it."""
    scheduler, limit = f"Dask scheduler at {client.scheduler.address}", wait_seconds()
    well_at, told, fatal = time.monotonic(), False, None

    def look(_: int) -> None:
        nonlocal well_at, told, fatal
        if (trouble := fatal or _trouble(client, min(limit, 10))) is None:
            well_at, told = time.monotonic(), False
        elif not told:
            log.warning("The %s %s. Waiting up to %g s", scheduler, trouble, limit)
            told = True
        elif time.monotonic() - well_at > limit:
            fatal = trouble
            client.loop.add_callback(_give_up, client)

    try:
        with repeating(look, min(LOOK_SECONDS, limit / 2)):
            yield
    except Exception as error:
        if fatal:
            raise CtxdaskError(
                f"for {limit:g} s, the {scheduler} {fatal}; mend that, or raise CTXDASK_WAIT_SECONDS"
            ) from error
        if isinstance(error, CancelledError | CommClosedError) or client.status != "running":
            raise CtxdaskError(
                f"lost the {scheduler}; when it is back, give the same command again, and it resumes"
            ) from error
        raise


def _trouble(client: Any, seconds: float) -> str | None:
    if not client.futures:  # An adaptive cluster has no workers while it has no tasks.
        return None
    try:
        workers = client.sync(client.scheduler.identity, callback_timeout=seconds)["workers"]
    except OSError:
        return _SILENT
    return None if any(worker["status"] == "running" for worker in workers.values()) else _NO_WORKERS


async def _give_up(client: Any) -> None:
    """`Client.cancel` would ask the scheduler."""
    for state in list(client.futures.values()):
        state.cancel()
    await client.rpc.close()
