"""Nothing waits in silence, or for ever: against real schedulers and workers on loopback."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import pytest
from distributed import Client, LocalCluster

import ctxdask
from ctxdask.runtime import locks
from ctxdask.runtime.run import open_run

from support.runs import COMMAND, answers, cli, family, free_port, gone, running, wait_until


@contextmanager
def scheduler_process():
    port = free_port()
    command = [sys.executable, "-m", "dask", "scheduler", "--host", "127.0.0.1", "--port", port]
    command += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with running(command, stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: answers(port))
        yield process, f"tcp://127.0.0.1:{port}"


def test_a_scheduler_that_is_empty_then_frozen_then_dead(drawn, tmp_path, monkeypatch):
    with scheduler_process() as (scheduler, address):
        ingest = ["ingest", drawn / "data", "--store", tmp_path / "store", "--scheduler", address]
        monkeypatch.setenv("CTXDASK_WAIT_SECONDS", "3")
        said = cli(*ingest, code=1)
        assert "has no workers" in said.partition("Waiting up to 3 s")[0]
        assert f"Error: for 3 s, the Dask scheduler at {address} has no workers" in said
        assert not list(tmp_path.iterdir())

        for sent, limit, message in [
            (signal.SIGSTOP, "4", "does not answer"),
            (signal.SIGKILL, "inf", "lost"),
        ]:
            monkeypatch.setenv("CTXDASK_WAIT_SECONDS", limit)
            with running([*COMMAND, *ingest], stderr=subprocess.PIPE, text=True) as driver:
                assert "has no workers" in driver.stderr.readline()
                scheduler.send_signal(sent)
                said = driver.communicate(timeout=60)[1]
                scheduler.send_signal(signal.SIGCONT)
            assert driver.returncode == 1
            assert message in said.splitlines()[-1]
            assert "Traceback" not in said, said


def test_workers_that_pause_in_the_middle_of_a_run(monkeypatch):
    monkeypatch.setenv("CTXDASK_WAIT_SECONDS", "2")
    private = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, processes=False, **private) as cluster, Client(cluster) as client:

        def starve(dask_worker):
            dask_worker.memory_manager.memory_limit = 1

        def paused_midway():
            with open_run(scheduler=cluster.scheduler_address) as run:
                assert run.map("slow", time.sleep, [3]) == [None], "a long task is no stall"
                client.run(starve)
                wait_until(lambda: not cluster.scheduler.running)
                run.map("never", abs, [1])

        with pytest.raises(ctxdask.CtxdaskError, match="paused for lack of memory"):
            paused_midway()


@pytest.mark.parametrize("moment", ["starting", "working"])
def test_ctrl_c_gives_no_traceback_and_leaves_no_worker(drawn, tmp_path, moment):
    command = [*COMMAND, "crossval", drawn / "data", "--out", tmp_path, "--workers", "2"]
    with running(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as driver:
        if moment == "working":
            assert "ingest...\n" in driver.stderr
        members = wait_until(lambda: len(found := family(driver.pid)) > 3 and found)
        os.killpg(driver.pid, signal.SIGINT)
        said = driver.communicate(timeout=60)[1]
    assert (driver.returncode, said.splitlines()[-1]) == (130, "Interrupted.")
    assert "Traceback" not in said
    wait_until(lambda: gone(members), 20)


def test_three_runs_aimed_at_one_file_take_turns(drawn, tmp_path):
    given = [drawn / "data", "--relations", drawn / "relations.csv", "--out", tmp_path / "out.json"]
    command, pipes = [*COMMAND, "relations", *given], {"stderr": subprocess.PIPE, "text": True}
    with running(command, **pipes) as first, running(command, **pipes) as second:
        with locks.lock(tmp_path / ".out.json.work"):
            assert all("Waiting for another run" in one.stderr.readline() for one in (first, second))
        assert ctxdask.relations(drawn / "data", tmp_path / "out.json", relations=drawn / "relations.csv")
        said = [one.communicate(timeout=100)[1] for one in (first, second)]
    assert (first.returncode, second.returncode) == (0, 0), said
    assert len(json.loads((tmp_path / "out.json").read_text())) == 40
    assert [file.name for file in tmp_path.iterdir()] == ["out.json"]


def test_a_lock_that_removes_itself_still_admits_one_at_a_time(tmp_path):
    events = []

    def hold():
        for _ in range(25):
            with locks.lock(tmp_path / "new/folder"):
                events.append("in")
                time.sleep(0.001)
                events.append("out")

    threads = [threading.Thread(target=hold) for _ in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert events == ["in", "out"] * 150
