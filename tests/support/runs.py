"""Running the product as users do, and comparing what runs leave."""

import json
import logging
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from click.testing import CliRunner
from filelock import FileLock

from ctxdask import files
from ctxdask.cli.main import main
from ctxdask.runtime.watching import watched_by
from ctxdask.store.reader import Store

from support.scenes import assert_same

COMMAND = [sys.executable, "-m", "ctxdask"]


def cli(*arguments, code=0):
    result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def watching(watcher):
    return watched_by(watcher, logging.NullHandler())


def assert_same_store(first, second, ignore=()):
    first, second = Store(first), Store(second)
    for name in (first.variables | second.variables).keys() - set(ignore):
        assert_same({name: first.read(name)}, {name: second.read(name)})


def results_of(out):
    return json.loads(files.read(files.join(out, "metrics.json")))["results"]


def assert_same_run(first, second, ignore=()):
    assert results_of(first) == results_of(second)
    assert_same_store(files.join(first, "store.zarr"), files.join(second, "store.zarr"), ignore)


def made_once(tmp_path_factory, name, make):
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
    with FileLock(f"{folder}.lock"):
        if not Path(f"{folder}.done").exists():
            make(folder)
            Path(f"{folder}.done").touch()
    return folder


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.2)
    return result


def answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def family(pid):
    process = psutil.Process(pid)
    return [process, *process.children(recursive=True)]


def gone(processes):
    with suppress(psutil.NoSuchProcess):
        return not any(one.is_running() and one.status() != psutil.STATUS_ZOMBIE for one in processes)


def listening_addresses(pid):
    addresses = set()
    for process in family(pid):
        with suppress(psutil.NoSuchProcess):  # A test may just have killed it.
            addresses |= {one.laddr.ip for one in process.net_connections() if one.status == "LISTEN"}
    return addresses


@contextmanager
def running(command, **options):
    """A background process, ended with all that it started."""
    process = subprocess.Popen([str(word) for word in command], stdin=subprocess.DEVNULL, **options)
    try:
        yield process
    finally:
        for member in family(process.pid) if process.poll() is None else ():
            try:
                member.kill()
            except psutil.NoSuchProcess:
                continue
        process.wait()
