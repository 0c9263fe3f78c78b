"""Against a real Prefect server, started by `ctxdask serve`."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx

from ctxdask.stages.demo import draw_dataset

from support.runs import (
    COMMAND,
    answers,
    cli,
    family,
    free_port,
    gone,
    listening_addresses,
    running,
    wait_until,
)

DEPLOY = Path(__file__).parents[2] / "deploy"


class Retrying(httpx.HTTPTransport):
    """While SQLite is busy the server answers 503, which Prefect's own client retries too."""

    def handle_request(self, request):
        def answered():
            response = httpx.HTTPTransport.handle_request(self, request)
            response.read()
            return response.status_code != 503 and response

        return wait_until(answered, 60)


class Api:
    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}/api"
        self.client = httpx.Client(base_url=self.url, trust_env=False, timeout=60, transport=Retrying())
        token = self.client.get("/csrf-token", params={"client": "test"}).json()["token"]
        self.client.headers.update({"Prefect-Csrf-Token": token, "Prefect-Csrf-Client": "test"})

    def list(self, what, **filters):
        return self.client.post(f"/{what}/filter", json=filters).raise_for_status().json()


def test_serve_fires_its_schedule_and_shows_commands_as_flows(drawn, tmp_path):
    shutil.copytree(drawn, folder := tmp_path / "folder")
    training = ["data", "--detections", "detections.json", "--registry", "registry"]
    subprocess.run([*COMMAND, "retrain", *training], cwd=folder, check=True)
    draw_dataset(folder, 60)
    port = free_port()
    environment = os.environ | {
        "PREFECT_HOME": str(tmp_path / "prefect"),
        "PREFECT_RUNNER_POLL_FREQUENCY": "2",
    }
    serve = [*COMMAND, "serve", *training, "--cron", "* * * * *", "--port", port]
    with running(serve, cwd=folder, env=environment) as served:
        wait_until(lambda: answers(port) or served.poll() is not None, 240)
        api = Api(port)
        deployments = wait_until(lambda: len(found := api.list("deployments")) == 6 and found)
        assert all("dataset" in one["parameter_openapi_schema"]["required"] for one in deployments)

        # Safe defaults.
        assert listening_addresses(served.pid) == {"127.0.0.1"}
        assert httpx.post(f"{api.url}/flows/", json={"name": "x"}, trust_env=False).status_code == 403
        assert (
            "access-control-allow-origin"
            not in api.client.get("/health", headers={"Origin": "http://example.test"}).headers
        )
        assert api.client.get("/admin/settings").json()["server"]["analytics_enabled"] is False

        joined = {"cwd": folder, "env": environment | {"PREFECT_API_URL": api.url}, "check": True}
        crossval = ["crossval", "data", "--detections", "detections.json", "--out", "run", "--folds", "2"]
        subprocess.run(
            [*COMMAND, *crossval, "--settings", "learned", "--workers", "2", "--shard-size", "20"], **joined
        )
        [run] = api.list("flow_runs", flows={"name": {"any_": ["ctxdask-crossval"]}})
        assert run["state_type"] == "COMPLETED"
        stages = {
            "ingest",
            "group",
            "check input",
            "warm up",
            "count",
            "fit",
            "solve",
            "evaluate",
            "store",
            "report",
        }
        of_run = {"flow_runs": {"id": {"any_": [run["id"]]}}}
        wait_until(lambda: {one["name"] for one in api.list("task_runs", **of_run)} == stages)
        artifacts = api.list("artifacts", **of_run)
        shown = {one["key"]: one["data"] for one in artifacts}
        assert sorted(one["key"] for one in artifacts) == ["crossval-summary", "dask-dashboard", "progress"]
        assert shown["progress"] == 100
        assert f"{folder}/run/report.html" in shown["crossval-summary"]

        # As the form sends them, after Enter in a box.
        [ingest] = (one["id"] for one in deployments if one["name"] == "ingest")
        typed = {"dataset": " data\n", "store": "typed.zarr\n", "classes": "", "format": None}
        started = api.client.post(f"/deployments/{ingest}/create_flow_run", json={"parameters": typed})
        of_run = {"flow_runs": {"id": {"any_": [started.raise_for_status().json()["id"]]}}}
        wait_until(lambda: len(api.list("artifacts", **of_run)) == 2, 240)
        assert (folder / "typed.zarr").is_dir()

        def history():
            return json.loads((folder / "registry/history.json").read_text())

        wait_until(lambda: len(history()) > 1, 240)
        assert [entry["images"] for entry in history()[:2]] == [40, 60]

        prefect = [sys.executable, "-m", "prefect", "--no-prompt"]
        joined["env"] |= {"CTXDASK_DATASET": "data", "CTXDASK_REGISTRY": "registry"}
        api.client.post("/work_pools/", json={"name": "ctxdask", "type": "process"}).raise_for_status()
        subprocess.run([*prefect, "deploy", "--all", "--prefect-file", DEPLOY / "prefect.yaml"], **joined)
        assert sum(one["work_pool_name"] == "ctxdask" for one in api.list("deployments")) == 6
        assert len({one["name"] for one in api.list("deployments")}) == 12

        members = family(served.pid)
        served.terminate()
        served.wait(90)
        wait_until(lambda: gone(members), 60)


def test_serve_recovers_however_it_was_stopped(drawn, tmp_path):
    """A run stays in the middle for as long as its class file is a pipe that nobody writes to."""
    os.mkfifo(classes := tmp_path / "classes.yaml")
    port, registry = free_port(), tmp_path / "registry"
    serve = [*COMMAND, "serve", drawn / "data", "--detections", drawn / "detections.json"]
    serve += ["--classes", classes, "--registry", registry, "--port", port]
    settings = {"PREFECT_HOME": str(tmp_path / "prefect"), "PREFECT_RUNNER_POLL_FREQUENCY": "1"}
    settings |= {"CTXDASK_LEASE_SECONDS": "5"}

    @contextmanager
    def serving(name):
        with (
            (tmp_path / name).open("w") as log,
            running(serve, env=os.environ | settings, stderr=log, start_new_session=True) as served,
        ):
            wait_until(lambda: "Dashboard" in (tmp_path / name).read_text() or served.poll() is not None, 240)
            yield served, Api(port)

    def state(run):
        return api.client.get(f"/flow_runs/{run}").json()["state_type"]

    def start(**parameters):
        created = api.client.post(
            f"/deployments/{deployment}/create_flow_run", json={"parameters": parameters}
        )
        return created.raise_for_status().json()["id"]

    def tasks(run):
        return {one["state_type"] for one in api.list("task_runs", flow_runs={"id": {"any_": [run]}})}

    with serving("killed.log") as (served, api):
        [deployment] = (
            one["id"] for one in api.list("deployments", flows={"name": {"any_": ["ctxdask-retrain"]}})
        )
        # Version 0.1.0 gave the deployment one slot, which the killed run keeps.
        slot = {"concurrency_limit": 1, "concurrency_options": {"collision_strategy": "CANCEL_NEW"}}
        api.client.patch(f"/deployments/{deployment}", json=slot).raise_for_status()
        killed = start()
        wait_until(lambda: tasks(killed) == {"RUNNING"})
        members = family(served.pid)
        for member in [one for one in members if "server" not in one.cmdline()]:
            member.kill()
        wait_until(lambda: gone(members) and not answers(port), 30)

    with serving("interrupted.log") as (served, api):
        stuck = start()
        wait_until(lambda: state(killed) == "CRASHED" and tasks(stuck) == {"RUNNING"})
        assert tasks(killed) == {"CRASHED"}
        manual = start(classes="thesis")
        once = {
            "rrule": f"DTSTART:{datetime.now(UTC) + timedelta(seconds=15):%Y%m%dT%H%M%S}\nRRULE:FREQ=DAILY"
        }
        api.client.post(f"/deployments/{deployment}/schedules", json=[{"schedule": once}]).raise_for_status()
        api.client.post(f"/deployments/{deployment}/schedule").raise_for_status()
        [dropped] = wait_until(
            lambda: api.list("flow_runs", flow_runs={"state": {"type": {"any_": ["CANCELLED"]}}})
        )
        assert dropped["auto_scheduled"]
        wait_until(
            lambda: (
                "Waiting for another run" in str(api.list("logs", logs={"flow_run_id": {"any_": [manual]}}))
            )
        )
        assert (state(stuck), state(manual)) == ("RUNNING", "RUNNING"), "a live run is left alone"
        classes.write_text("no class file")
        wait_until(lambda: state(manual) == "COMPLETED")
        assert (registry / "current.ctx").exists()

        with socket.create_connection(("127.0.0.1", port)) as cut_short:  # As an interrupted run may.
            cut_short.sendall(b"POST /api/logs/ HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: 9\r\n\r\n[")
            time.sleep(0.5)
        interrupted = start()
        wait_until(lambda: tasks(interrupted) == {"RUNNING"})
        members = family(served.pid)
        os.killpg(served.pid, signal.SIGINT)
        assert served.wait(60) == 0
        wait_until(lambda: gone(members), 30)
        assert b"Traceback" not in (tmp_path / "interrupted.log").read_bytes()

    with serving("orphaned.log") as (served, api):
        assert state(interrupted) in ("CANCELLED", "CRASHED")
        orphan = start()
        wait_until(lambda: tasks(orphan) == {"RUNNING"})
        members = family(served.pid)
        [server] = (one for one in members if "server" in one.cmdline())
        server.kill()
        assert served.wait(60) == 1
        wait_until(lambda: gone(members), 30)
    # Before this line, Prefect logs its own broken connections.
    assert (
        (tmp_path / "orphaned.log")
        .read_text()
        .splitlines()[-1]
        .startswith("Error: the Prefect server has died")
    )


def test_another_address_needs_a_password():
    result = subprocess.run(
        [*COMMAND, "serve", "--host", "0.0.0.0"], capture_output=True, text=True, timeout=100
    )
    assert result.returncode == 1
    assert "PREFECT_SERVER_API_AUTH_STRING" in result.stderr


def test_a_schedule_needs_something_to_train():
    assert "needs both" in cli("serve", "--cron", "0 2 * * *", code=1)
