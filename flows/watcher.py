"""Shows a run in Prefect's dashboard: stages as tasks, one progress bar, messages as logs."""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any, TypeVar
from uuid import UUID

from prefect import get_run_logger, task
from prefect.artifacts import create_link_artifact, create_progress_artifact
from prefect.cache_policies import NO_CACHE
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import filters
from prefect.client.schemas.actions import ArtifactUpdate
from prefect.exceptions import CancelledRun

from ctxdask.errors import CtxdaskError
from ctxdask.runtime.watching import Watcher, watched_by

Result = TypeVar("Result")

UPDATE_SECONDS = 1.0


class Busy(Exception):
    """Another run holds the output, and this one may not wait."""


class _Dashboard(Watcher):
    wants_dashboard = True

    def __init__(self, client: SyncPrefectClient, run: UUID, may_wait: bool) -> None:
        self._client, self._may_wait, self._updated = client, may_wait, 0.0
        # A run that is retried takes up the bar of its first try.
        bars = client.read_artifacts(
            artifact_filter=filters.ArtifactFilter(
                flow_run_id=filters.ArtifactFilterFlowRunId(any_=[run]),
                type=filters.ArtifactFilterType(any_=["progress"]),
            )
        )
        self._bar: Any = bars[0].id if bars else create_progress_artifact(0.0, key="progress")

    def show(self, percent: float, description: str) -> None:
        self._client.update_artifact(self._bar, ArtifactUpdate(data=percent, description=description))
        self._updated = time.monotonic()

    def stage(self, name: str, work: Callable[[], Result]) -> Result:
        # The result stays out of the task: Prefect would walk it, and might be set to pickle it.
        results: list[Result] = []

        @task(name=name, task_run_name=name, cache_policy=NO_CACHE, persist_result=False)
        def run_stage() -> None:
            results.append(work())

        self.show(0.0, name)
        run_stage()
        return results[-1]

    def progress(self, task: str, done: int, total: int) -> None:
        if total > 1 and time.monotonic() - self._updated > UPDATE_SECONDS:
            self.show(100 * done / total, f"{task}: {done} of {total}")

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


@contextmanager
def on_dashboard(client: SyncPrefectClient, run: UUID, may_wait: bool) -> Iterator[None]:
    with watched_by(dashboard := _Dashboard(client, run, may_wait), _ToRunLog()):
        yield
    dashboard.show(100.0, "Finished")
