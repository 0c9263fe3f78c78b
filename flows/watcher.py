"""Shows a run in Prefect's dashboard: stages as tasks, shards as progress bars, messages as logs."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager
from typing import Any, TypeVar
from uuid import UUID

from prefect import get_run_logger, task
from prefect.artifacts import create_link_artifact, create_progress_artifact, update_progress_artifact
from prefect.cache_policies import NO_CACHE
from prefect.exceptions import CancelledRun

from ctxdask.errors import CtxdaskError
from ctxdask.runtime.watching import Watcher, watched_by

Result = TypeVar("Result")

UPDATE_SECONDS = 1.0


class Busy(Exception):
    """Another run holds the output, and this one may not wait."""


class _Dashboard(Watcher):
    wants_dashboard = True

    def __init__(self, may_wait: bool) -> None:
        self._may_wait = may_wait
        self._bar: UUID | None = None
        self._updated = 0.0

    def stage(self, name: str, work: Callable[[], Result]) -> Result:
        # The result stays out of the task: Prefect would walk it, and might be set to pickle it.
        results: list[Result] = []

        @task(name=name, task_run_name=name, cache_policy=NO_CACHE, persist_result=False)
        def run_stage() -> None:
            results.append(work())

        run_stage()
        return results[-1]

    def progress(self, task: str, done: int, total: int) -> None:
        if total < 2:
            return
        description = f"{task}: {done} of {total} shards"
        if done == 0:
            created: Any = create_progress_artifact(0.0, description=description)
            self._bar = created
        elif self._bar is not None and (done == total or time.monotonic() - self._updated > UPDATE_SECONDS):
            update_progress_artifact(self._bar, 100 * done / total, description=description)
        else:
            return
        self._updated = time.monotonic()

    def waiting(self) -> None:
        if not self._may_wait:
            raise Busy

    def cluster_started(self, dashboard: str) -> None:
        create_link_artifact(
            dashboard, "Dask dashboard", key="dask-dashboard", description="Live while the run lasts."
        )


class _ToRunLog(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._run_log = get_run_logger()

    def emit(self, record: logging.LogRecord) -> None:
        self._run_log.log(record.levelno, "%s", record.getMessage())


def _without_traceback(record: logging.LogRecord) -> bool:
    """The message of such an error says all that a user needs."""
    if record.exc_info and isinstance(record.exc_info[1], CtxdaskError | CancelledError | CancelledRun):
        record.exc_info = None
    return True


for _name in ("prefect.flow_runs", "prefect.task_runs"):
    logging.getLogger(_name).addFilter(_without_traceback)


def on_dashboard(may_wait: bool) -> AbstractContextManager[None]:
    return watched_by(_Dashboard(may_wait), _ToRunLog())
