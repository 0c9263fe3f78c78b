"""Against SeaweedFS, a real S3 server, on loopback."""

import json
import os
import shutil
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import fsspec
import pytest
import xarray as xr

import ctxdask
from ctxdask import files
from ctxdask.runtime import locks

from support.runs import COMMAND, answers, assert_same_run, cli, free_port, running, wait_until

DEPLOY = Path(__file__).parents[2] / "deploy"


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS (weed) is not on PATH")
    folder, port = tmp_path_factory.mktemp("s3"), free_port()
    identity = {
        "name": "test",
        "credentials": [{"accessKey": "key", "secretKey": "secret"}],
        "actions": ["Admin"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {
        f"{part}.port{kind}": free_port()
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    }
    command = [
        "weed",
        "server",
        "-s3",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        f"-dir={folder}",
        f"-s3.config={folder}/s3.json",
    ]
    command += [
        "-master.telemetry=false",
        "-master.raftHashicorp",
        "-master.volumeSizeLimitMB=64",
        "-volume.max=50",
    ]
    command += [
        f"-{name}={number}" for name, number in (ports | {"s3.port": port, "s3.port.iceberg": 0}).items()
    ]
    with (
        running(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL),
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        patch.setenv("AWS_ACCESS_KEY_ID", "key")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
        fsspec.get_filesystem_class("s3").clear_instance_cache()
        wait_until(lambda: answers(port))
        fsspec.filesystem("s3").mkdir("bucket")
        yield "s3://bucket"


def test_a_tls_cluster_that_shares_only_s3(bucket, drawn, tmp_path):
    fsspec.filesystem("s3").put(str(drawn / "data"), "bucket/data", recursive=True)
    subprocess.run([DEPLOY / "make-certificates.sh", tmp_path / "keys"], check=True, capture_output=True)
    (tmp_path / "dask.yaml").write_text(
        (DEPLOY / "dask.yaml").read_text().replace("/certificates", str(tmp_path / "keys"))
    )
    port = free_port()
    address, dask = f"tls://127.0.0.1:{port}", [sys.executable, "-m", "dask"]
    common = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]

    def apart(name):
        (tmp_path / name).mkdir()
        own = {"DASK_CONFIG": str(tmp_path / "dask.yaml"), "TMPDIR": str(tmp_path / name)}
        return {"cwd": tmp_path / name, "env": os.environ | own}

    options = ["--classes", "thesis", "--folds", "2", "--settings", "OH,learned"]
    with ExitStack() as stack:
        stack.enter_context(
            running([*dask, "scheduler", "--protocol", "tls", "--port", port, *common], **apart("scheduler"))
        )
        for name in ("first", "second"):
            stack.enter_context(
                running([*dask, "worker", address, "--nthreads", "1", *common], **apart(name))
            )
        cli("crossval", drawn / "data", "--out", tmp_path / "local", *options, "--workers", "1")
        remote = ["crossval", f"{bucket}/data", "--out", f"{bucket}/run", *options, "--scheduler", address]
        subprocess.run([*COMMAND, *remote], check=True, **apart("driver"))
        assert "needs certificates" in cli(
            "evaluate", f"{bucket}/run/store.zarr", "--scheduler", address, code=1
        )
    assert_same_run(f"{bucket}/run", tmp_path / "local", ignore=["image_photograph"])
    assert xr.open_zarr(f"{bucket}/run/store.zarr").sizes["image"] == 40
    files.remove(f"{bucket}/run/store.zarr/candidate_score/c/0")
    assert "candidate_score" in cli("info", f"{bucket}/run", code=1)


def test_models_and_a_registry_live_at_urls(bucket, drawn, tmp_path):
    given = {"detections": drawn / "detections.json"}
    ctxdask.train(drawn / "data", f"{bucket}/model.ctx", **given)
    ctxdask.train(drawn / "data", tmp_path / "model.ctx", **given)
    assert files.read(f"{bucket}/model.ctx") == (tmp_path / "model.ctx").read_bytes()
    assert ctxdask.retrain(drawn / "data", f"{bucket}/registry", **given)["promoted"]
    tally = ctxdask.relabel(drawn / "data", f"{bucket}/registry", f"{bucket}/out.json", **given)
    assert len(json.loads(files.read(f"{bucket}/out.json"))) == tally["detections"] > 0


def test_runs_take_turns(bucket, monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 6.0)
    events = []

    def hold():
        with locks.lock(f"{bucket}/turns") as check:
            events.append("in")
            time.sleep(0.3)
            check()
            events.append("out")

    threads = [threading.Thread(target=hold) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert events == ["in", "out"] * 4


def test_the_turn_of_a_dead_run_lapses_and_a_stalled_one_may_not_publish(bucket, monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 1.0)
    files.publish(f"{bucket}/lapsed/.ctxdask/turns/1", b"7")
    with locks.lock(f"{bucket}/lapsed") as check:
        check()
        files.publish(f"{bucket}/lapsed/.ctxdask/turns/3", b"0")
        with pytest.raises(ctxdask.StoreError, match="took over"):
            check()
