"""The deployment files, as far as they can be checked with no container engine and no real cluster."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from ctxdask.store.reader import Store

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


def test_the_slurm_script_runs_a_command_on_the_jobs_that_it_submits(drawn, tmp_path):
    """`sbatch` and `scancel` are stand-ins that start and stop the job script on this machine."""
    stand_ins = {
        "sbatch": 'setsid bash -c "$(cat "$1")" >/dev/null 2>&1 &\necho "Submitted batch job $!"',
        "scancel": 'kill -- "-$1"',
    }
    for name, script in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{script}\n")
        (tmp_path / name).chmod(0o755)
    command = [sys.executable, DEPLOY / "slurm.py", "--jobs", "1", "--cores", "1", "--interface", "lo"]
    command += ["ingest", drawn / "data", "--store", "store"]
    subprocess.run(
        command,
        cwd=tmp_path,
        env=os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"},
        check=True,
        timeout=200,
    )
    assert len(Store(tmp_path / "store")) == 40
