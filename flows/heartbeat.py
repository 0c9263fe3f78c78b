"""Prefect shows a killed run as running for ever. So live runs beat, and `serve` ends those that do not."""

import logging
import time
from contextlib import AbstractContextManager
from typing import Any
from uuid import UUID

from prefect import states
from prefect.client.orchestration import PrefectClient, SyncPrefectClient
from prefect.client.schemas import filters
from prefect.client.schemas.objects import FlowRun, StateType

from ctxdask.runtime.limits import lease_seconds
from ctxdask.runtime.locks import repeating

log = logging.getLogger("ctxdask.flows")

LABEL = "ctxdask.heartbeat"
_UNFINISHED: Any = {"type": {"any_": [StateType.PENDING, StateType.RUNNING, StateType.CANCELLING]}}


def beating(client: SyncPrefectClient, run: UUID) -> AbstractContextManager[None]:
    """Within this, the flow run's label keeps changing."""
    return repeating(lambda beats: client.update_flow_run_labels(run, {LABEL: beats}), lease_seconds() / 6)


class DeadRuns:
    """Watches the unfinished runs of these flows. Only its own clock is used, since machines' differ."""

    def __init__(self, flows: list[str], deployments: list[UUID]) -> None:
        self._flows = filters.FlowFilter(name=filters.FlowFilterName(any_=flows))
        self._deployments = deployments
        self._since: dict[tuple[object, ...], float] = {}

    async def end(self, client: PrefectClient) -> None:
        """Mark as crashed each run that has shown no sign of life for two leases."""
        unfinished = filters.FlowRunFilter(state=_UNFINISHED)
        runs = await client.read_flow_runs(flow_filter=self._flows, flow_run_filter=unfinished)
        # A work pool's run may wait long for its machine.
        ours = (
            run
            for run in runs
            if run.state_type != StateType.PENDING or run.deployment_id in self._deployments
        )
        signs = {(run.id, run.state_type, run.labels.get(LABEL)): run for run in ours}
        self._since = {sign: self._since.get(sign, time.monotonic()) for sign in signs}
        for sign, run in signs.items():
            # A run that has not begun is still importing its libraries, and cannot beat yet.
            silence = max(2 * lease_seconds(), 60 * (run.state_type == StateType.PENDING))
            if time.monotonic() - self._since[sign] > silence:
                await _end(client, run)


async def _end(client: PrefectClient, run: FlowRun) -> None:
    ended = states.Cancelled if run.state_type == StateType.CANCELLING else states.Crashed
    message = "Its process is gone. Give the same command again, and it resumes."
    for task in await client.read_task_runs(
        flow_run_filter=filters.FlowRunFilter(id=filters.FlowRunFilterId(any_=[run.id])),
        task_run_filter=filters.TaskRunFilter(state=_UNFINISHED),
    ):
        await client.set_task_run_state(task.id, ended(message=message), force=True)
    await client.set_flow_run_state(run.id, ended(message=message))
    log.warning("The run %s has no heartbeat, and is marked as ended", run.name)
