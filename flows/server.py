"""A Prefect server that lives only as long as the process that started it."""

import ipaddress
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import httpx
from prefect.settings import (
    PREFECT_API_AUTH_STRING,
    PREFECT_API_URL,
    PREFECT_UI_URL,
    get_current_settings,
    temporary_settings,
)

from ctxdask.errors import CtxdaskError, InputError

START_SECONDS = 180
STOP_SECONDS = 5

# Its input is a pipe from its parent, which closes however the parent ends.
# A run that is stopped hangs up in the middle of a request, which is no error of the server's.
_TETHERED = f"""
import logging, os, signal, threading, time
def stop_with_parent():
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep({STOP_SECONDS})
    os._exit(1)
threading.Thread(target=stop_with_parent, daemon=True).start()
from starlette.requests import ClientDisconnect
for logger in map(logging.getLogger, ("prefect.server", "uvicorn.error")):
    logger.addFilter(lambda record: not (record.exc_info and record.exc_info[0] is ClientDisconnect))
from prefect.cli import app
app()
"""


@contextmanager
def local_server(host: str, port: int) -> Iterator[subprocess.Popen[bytes]]:
    """Run a Prefect server, and point this process at it."""
    secret = get_current_settings().server.api.auth_string
    auth = secret.get_secret_value() if secret else None
    loopback = all(ipaddress.ip_address(found[4][0]).is_loopback for found in socket.getaddrinfo(host, port))
    if not loopback and not auth:
        raise InputError(
            f"whoever reaches a Prefect server can run code here, so listening on {host} needs "
            "PREFECT_SERVER_API_AUTH_STRING=user:password"
        )
    address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    _check_free(address, port)
    site = str(httpx.URL(scheme="http", host=address, port=port))
    command = [sys.executable, "-P", "-c", _TETHERED, "server", "start", "--host", host, "--port", str(port)]
    # A relative address keeps the page's requests on its own origin, whatever name the browser used.
    environment = os.environ | {"PREFECT_SERVER_UI_API_URL": "/api", "PREFECT_API_URL": f"{site}/api"}
    # In its own session it misses Ctrl-C, and is still there to record how the runs ended.
    with subprocess.Popen(
        command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True
    ) as server:
        try:
            _wait_for(f"{site}/api/health", server)
            with temporary_settings(
                {PREFECT_API_URL: f"{site}/api", PREFECT_UI_URL: site, PREFECT_API_AUTH_STRING: auth}
            ):
                yield server
        finally:
            server.terminate()
            with suppress(subprocess.TimeoutExpired):
                server.wait(STOP_SECONDS)
            server.kill()


def _check_free(address: str, port: int) -> None:
    """The server of a `serve` that was just killed takes a moment to go."""
    deadline = time.monotonic() + STOP_SECONDS
    while time.monotonic() < deadline:
        with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as probe:
            if probe.connect_ex((address, port)):
                return
        time.sleep(0.25)
    raise InputError(f"port {port} is in use; choose another, or set PREFECT_API_URL to join a server")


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
