"""The deployment files, as far as they can be checked with no container engine and no real cluster."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest
import yaml
from dask.utils import parse_bytes

from ctxdask.store.reader import Store

from support.runs import answers, free_port, running, wait_until

DEPLOY = Path(__file__).parents[2] / "deploy"

SECRETS = {"POSTGRES_PASSWORD": "a", "PREFECT_AUTH": "b:c"}
PLACES = {"CTXDASK_USER": "1000:1000", "CTXDASK_FOLDER": "/srv/data", "CTXDASK_DATASET": "photos"}


def compose(**variables):
    if not shutil.which("docker-compose"):
        pytest.skip("docker-compose is not on PATH")
    command = ["docker-compose", "--file", DEPLOY / "compose.yaml", "config", "--format", "json"]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def test_compose_is_valid_and_publishes_only_on_loopback():
    services = json.loads(compose(**SECRETS, **PLACES).stdout)["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {
        "127.0.0.1"
    }


def after(flag, arguments):
    return arguments[arguments.index(flag) + 1]


def test_compose_builds_its_image_once_and_states_a_workers_memory():
    services = json.loads(compose(**SECRETS, **PLACES).stdout)["services"]
    ours = [(("build" in one), one["pull_policy"]) for one in services.values() if one["image"] == "ctxdask"]
    assert sorted(ours) == [(False, "never")] * 3 + [(True, "build")]
    assert parse_bytes(after("--memory-limit", services["worker"]["command"])) == 4 << 30


@pytest.mark.parametrize("missing", SECRETS)
def test_compose_has_no_default_secret(missing):
    result = compose(**(SECRETS | {missing: ""}), **PLACES)
    assert result.returncode
    assert missing in result.stderr


def test_the_kubernetes_cluster_is_private_and_mounts_what_its_settings_name():
    spec = yaml.safe_load((DEPLOY / "kubernetes.yaml").read_text())["spec"]
    assert spec["scheduler"]["service"]["type"] == "ClusterIP"
    authority = yaml.safe_load((DEPLOY / "dask.yaml").read_text())["distributed"]["comm"]["tls"]["ca-file"]
    for role in ("scheduler", "worker"):
        [container] = spec[role]["spec"]["containers"]
        mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
        assert mounts.keys() == {volume["name"] for volume in spec[role]["spec"]["volumes"]}
        assert os.path.dirname(authority) in mounts.values()


def test_a_kubernetes_worker_may_use_its_pods_memory():
    [worker] = yaml.safe_load((DEPLOY / "kubernetes.yaml").read_text())["spec"]["worker"]["spec"][
        "containers"
    ]
    assert parse_bytes(after("--memory-limit", worker["args"])) == parse_bytes(
        worker["resources"]["limits"]["memory"]
    )


def test_the_kubernetes_scheduler_answers_the_operator_and_shows_nothing(tmp_path):
    """It runs with the file's arguments, but on loopback."""
    spec = yaml.safe_load((DEPLOY / "kubernetes.yaml").read_text())["spec"]["scheduler"]
    [container] = spec["spec"]["containers"]
    [target] = (one["targetPort"] for one in spec["service"]["ports"] if one["name"] == "http-dashboard")
    [port] = (one["containerPort"] for one in container["ports"] if one["name"] == target)
    assert after("--dashboard-address", container["args"]) == f":{port}"

    subprocess.run([DEPLOY / "make-certificates.sh", tmp_path], check=True, capture_output=True)
    (tmp_path / "dask.yaml").write_text(
        (DEPLOY / "dask.yaml").read_text().replace("/certificates", str(tmp_path))
    )
    settings = {one["name"]: one["value"] for one in container["env"]} | {
        "DASK_CONFIG": str(tmp_path / "dask.yaml")
    }
    http = free_port()
    local = {"8786": free_port(), f":{port}": f"127.0.0.1:{http}"}
    command = [
        sys.executable,
        "-m",
        *(local.get(word, word) for word in container["args"]),
        "--host",
        "127.0.0.1",
    ]
    with (
        running(command, env=os.environ | settings),
        httpx.Client(base_url=f"http://127.0.0.1:{http}", trust_env=False) as client,
    ):
        wait_until(lambda: answers(http))
        assert client.get("/health").status_code == 200
        # On an error status the operator picks the workers itself. On no answer it fails.
        assert client.post("/api/v1/retire_workers", json={"n": 1}).is_client_error
        assert client.get("/info/main/logs.html").status_code == 404


def test_the_slurm_script_runs_a_command_and_replaces_a_job_that_expires(drawn, tmp_path):
    """`sbatch` and `scancel` are stand-ins that start and stop the job script on this machine."""
    stand_ins = {
        "sbatch": 'setsid bash -c "$(cat "$1")" >/dev/null 2>&1 &\n'
        'echo $! >>jobs\necho "Submitted batch job $!"',
        "scancel": 'kill -- "-$1"',
    }
    for name, script in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{script}\n")
        (tmp_path / name).chmod(0o755)
    os.mkfifo(classes := tmp_path / "classes.txt")
    command = [sys.executable, DEPLOY / "slurm.py", "--jobs", "1", "--cores", "2", "--interface", "lo"]
    command += ["ingest", drawn / "data", "--store", "store", "--classes", classes]
    settings = {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "DASK_DISTRIBUTED__DEPLOY__LOST_WORKER_TIMEOUT": "1s",
    }
    with running(
        command, cwd=tmp_path, env=os.environ | settings, stderr=subprocess.PIPE, text=True
    ) as driver:
        assert "ingest...\n" in driver.stderr
        time.sleep(2)
        os.killpg(int((tmp_path / "jobs").read_text()), signal.SIGKILL)
        classes.write_text("screen\nkeyboard\n")
        driver.communicate(timeout=120)
    assert driver.returncode == 0
    assert len((tmp_path / "jobs").read_text().split()) == 2
    assert len(Store(tmp_path / "store")) == 40
