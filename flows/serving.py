"""`serve`: a Prefect server, unless one is configured, and a deployment of every flow."""

import ipaddress
import logging
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import httpx
import prefect
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.settings import (
    PREFECT_API_AUTH_STRING,
    PREFECT_API_URL,
    PREFECT_UI_URL,
    get_current_settings,
    temporary_settings,
)
from prefect.types.entrypoint import EntrypointType

from ctxdask import files
from ctxdask.commands import COMMANDS, Parameter
from ctxdask.errors import CtxdaskError, InputError
from ctxdask.options import Input, Output

from .commands import FLOWS

log = logging.getLogger("ctxdask.flows")

START_SECONDS = 180


def serve_flows(retraining: dict[str, Any] | None, cron: str | None, host: str, port: int) -> None:
    """Serve the flows until interrupted. With `cron`, `retrain` runs on that schedule, as given."""
    declared = COMMANDS["retrain"].parameters
    parameters = {one.name: _located(one, retraining[one.name]) for one in declared} if retraining else {}
    deployments = [
        _deployment(name, parameters, cron) if name == "retrain" else _deployment(name) for name in FLOWS
    ]
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            # Until Prefect's runner takes the signal over, it must still stop the server that we start.
            stack.callback(
                signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler)
            )
        if get_current_settings().api.url is None:
            stack.enter_context(local_server(host, port))
        settings = get_current_settings()
        log.info("Dashboard: %s", settings.ui_url)
        log.info("To see other commands there: export PREFECT_API_URL=%s", settings.api.url)
        # A restart must find the schedule still on.
        prefect.serve(*deployments, pause_on_shutdown=False, print_starting_message=False)


def _deployment(name: str, parameters: dict[str, Any] | None = None, cron: str | None = None) -> Any:
    # A run that is due while the last still goes on is dropped: the next one catches up on its work.
    one_at_a_time = ConcurrencyLimitConfig(limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW)
    try:
        return FLOWS[name].to_deployment(
            "ctxdask",
            cron=cron,
            parameters=parameters,
            concurrency_limit=one_at_a_time if name == "retrain" else None,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
    except ValueError as error:
        raise InputError(
            f"{cron!r} is not a cron schedule, such as '0 2 * * *'" if cron else str(error)
        ) from error


def _located(one: Parameter, value: Any) -> Any:
    """Runs may start in another folder."""
    if not isinstance(one.option, Input | Output) or value in (None, "thesis"):
        return value
    return (
        [files.absolute(each) for each in value] if isinstance(value, list | tuple) else files.absolute(value)
    )


@contextmanager
def local_server(host: str = "127.0.0.1", port: int = 4200) -> Iterator[str]:
    """Run a Prefect server, and point this process at it. Gives its API's address."""
    secret = get_current_settings().server.api.auth_string
    auth = secret.get_secret_value() if secret else None
    loopback = all(ipaddress.ip_address(found[4][0]).is_loopback for found in socket.getaddrinfo(host, port))
    if not loopback and not auth:
        raise InputError(
            f"whoever reaches a Prefect server can run code here, so listening on {host} needs "
            "PREFECT_SERVER_API_AUTH_STRING=user:password"
        )
    address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as probe:
        if probe.connect_ex((address, port)) == 0:
            raise InputError(
                f"port {port} is in use; choose another, or set PREFECT_API_URL to join a server"
            )
    site = str(httpx.URL(scheme="http", host=address, port=port))
    command = [sys.executable, "-m", "prefect", "server", "start", "--host", host, "--port", str(port)]
    # A relative address keeps the page's requests on its own origin, whatever name the browser used.
    environment = os.environ | {"PREFECT_SERVER_UI_API_URL": "/api", "PREFECT_API_URL": f"{site}/api"}
    with subprocess.Popen(
        command, env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL
    ) as server:
        try:
            _wait_for(f"{site}/api/health", server)
            with temporary_settings(
                {PREFECT_API_URL: f"{site}/api", PREFECT_UI_URL: site, PREFECT_API_AUTH_STRING: auth}
            ):
                yield f"{site}/api"
        finally:
            server.terminate()


def _wait_for(health: str, server: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        try:
            httpx.get(health, trust_env=False).raise_for_status()
        except httpx.HTTPError:
            time.sleep(0.25)
        else:
            return
    raise CtxdaskError("the Prefect server did not start")
