"""`serve`: a Prefect server, unless one is configured, and a deployment of every flow."""

import asyncio
import logging
import signal
import subprocess
import threading
import time
from contextlib import ExitStack, suppress
from typing import Any

import httpx
from prefect import get_client
from prefect.runner import Runner
from prefect.settings import get_current_settings
from prefect.types.entrypoint import EntrypointType

from ctxdask.commands import COMMANDS
from ctxdask.errors import CtxdaskError, InputError
from ctxdask.runtime.limits import lease_seconds, wait_seconds

from .commands import FLOWS
from .forms import located
from .heartbeat import DeadRuns
from .server import local_server

log = logging.getLogger("ctxdask.flows")


def serve_flows(retraining: dict[str, Any] | None, cron: str | None, host: str, port: int) -> None:
    """Serve the flows until interrupted. With `cron`, `retrain` runs on that schedule, as given."""
    declared = COMMANDS["retrain"].parameters
    parameters = {one.name: located(one, retraining[one.name]) for one in declared} if retraining else {}
    deployments = [
        _deployment(name, parameters, cron) if name == "retrain" else _deployment(name) for name in FLOWS
    ]
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            # Until Prefect's runner takes the signal over, it must still stop the server that we start.
            stack.callback(
                signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler)
            )
        joined = get_current_settings().api.url is not None
        server = None if joined else stack.enter_context(local_server(host, port))
        with suppress(KeyboardInterrupt):
            asyncio.run(_serve(deployments, server))


async def _serve(deployments: list[Any], server: subprocess.Popen[bytes] | None) -> None:
    settings = get_current_settings()
    runner = Runner(pause_on_shutdown=False)  # A restart must find the schedule still on.
    async with get_client() as client:
        if error := await client.api_healthcheck():
            raise CtxdaskError(f"no Prefect server answers at {settings.api.url}: {error}")
        ids = [await runner.aadd_deployment(one) for one in deployments]
        log.info("Dashboard: %s", settings.ui_url)
        log.info("To see other commands there: export PREFECT_API_URL=%s", settings.api.url)
        dead_runs = DeadRuns([flow.name for flow in FLOWS.values()], ids)
        serving, answered = asyncio.create_task(runner.start()), time.monotonic()
        try:
            while not (await asyncio.wait([serving], timeout=lease_seconds() / 10))[0]:
                if server is not None and server.poll() is not None:
                    raise CtxdaskError("the Prefect server has died; start `ctxdask serve` again")
                try:
                    await asyncio.wait_for(dead_runs.end(client), lease_seconds())
                    answered = time.monotonic()
                except (httpx.HTTPError, TimeoutError) as error:
                    log.warning("The Prefect server does not answer")
                    if time.monotonic() - answered > wait_seconds():
                        raise CtxdaskError(
                            f"the Prefect server has not answered for {wait_seconds():g} s"
                        ) from error
            serving.result()
        except asyncio.CancelledError:
            if runner.started:
                await runner.astop()  # On Ctrl-C too, the runs are ended and marked as cancelled.
                await serving
        except CtxdaskError:
            logging.getLogger("prefect").setLevel(logging.CRITICAL)  # Every report to the server now fails.
            raise


def _deployment(name: str, parameters: dict[str, Any] | None = None, cron: str | None = None) -> Any:
    # It has no concurrency limit, since a killed run would keep the slot. A lock dies with its run.
    try:
        return FLOWS[name].to_deployment(
            name,
            cron=cron,
            parameters=parameters,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
    except ValueError as error:
        raise InputError(
            f"{cron!r} is not a cron schedule, such as '0 2 * * *'" if cron else str(error)
        ) from error
