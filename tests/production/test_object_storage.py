"""Against real servers on loopback: SeaweedFS for S3, and AsyncSSH for SFTP."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import asyncssh
import fsspec
import pytest
import xarray as xr
from botocore.exceptions import EndpointConnectionError

import ctxdask
from ctxdask import files
from ctxdask.arrays import strings
from ctxdask.runtime import locks
from ctxdask.store import placing, writer
from ctxdask.store.manifest import Manifest
from ctxdask.store.reader import Store
from ctxdask.store.schema import Dimension, store_schema

from support.runs import (
    COMMAND,
    answers,
    assert_same_run,
    assert_same_store,
    cli,
    free_port,
    running,
    wait_until,
)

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


@pytest.fixture(scope="module")
def sftp(tmp_path_factory):
    class Server(asyncssh.SSHServer):
        def password_auth_supported(self):
            return True

        def validate_password(self, username, password):
            return password == secret

    async def listen():
        return await asyncssh.listen(
            "127.0.0.1",
            0,
            server_factory=Server,
            server_host_keys=[asyncssh.generate_private_key("ssh-ed25519")],
            sftp_factory=lambda channel: asyncssh.SFTPServer(channel, chroot=folder),
        )

    folder, secret, loop = str(tmp_path_factory.mktemp("sftp")), os.urandom(8).hex(), asyncio.new_event_loop()
    server = loop.run_until_complete(listen())
    threading.Thread(target=loop.run_forever, daemon=True).start()
    with pytest.MonkeyPatch.context() as patch:
        # The developer's own keys stay out of it.
        login = {"look_for_keys": False, "allow_agent": False, "password": secret}
        patch.setitem(fsspec.config.conf, "sftp", login)
        yield f"sftp://test@127.0.0.1:{server.get_port()}"
    loop.call_soon_threadsafe(server.close)


@pytest.fixture
def place(request, tmp_path):
    """A new folder on a disk, or on the server that the parameter names."""
    root = tmp_path if request.param == "disk" else request.getfixturevalue(request.param)
    return f"{root}/{tmp_path.name}"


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
    rows = json.loads(files.read(f"{bucket}/out.json"))
    assert sum("source_row" not in row for row in rows) == tally["detections"] > 0


def test_runs_take_turns(bucket, monkeypatch):
    monkeypatch.setenv("CTXDASK_LEASE_SECONDS", "6")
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
    monkeypatch.setenv("CTXDASK_LEASE_SECONDS", "1")
    files.publish(f"{bucket}/lapsed/.ctxdask/turns/1", b"7")
    with locks.lock(f"{bucket}/lapsed") as check:
        check()
        files.publish(f"{bucket}/lapsed/.ctxdask/turns/3", b"0")
        with pytest.raises(ctxdask.StoreError, match="took over"):
            check()


def test_the_heartbeat_outlives_failed_connections(bucket, monkeypatch):
    monkeypatch.setenv("CTXDASK_LEASE_SECONDS", "3")
    failures, publish, events = [EndpointConnectionError(endpoint_url=bucket)] * 2, files.publish, []

    def flaky(*arguments):
        if failures:
            raise failures.pop()
        publish(*arguments)

    def second():
        with locks.lock(f"{bucket}/flaky"):
            events.append("second")

    monkeypatch.setattr(files, "publish", flaky)
    with locks.lock(f"{bucket}/flaky") as check:
        (waiter := threading.Thread(target=second)).start()
        time.sleep(5)
        check()
        events.append("first")
    waiter.join()
    assert (failures, events) == ([], ["first", "second"])


@pytest.mark.parametrize("place", ["bucket", "sftp"], indirect=True)
def test_remote_outputs_have_owners_too(place, drawn, tmp_path, monkeypatch):
    for file in sorted((drawn / "data/Annotations").iterdir())[:6]:
        files.publish(f"{place}/data/{file.name}", file.read_bytes())
    ctxdask.ingest(f"{place}/data", store := f"{place}/store")
    assert ctxdask.open_store(store).dataset.image_width.values.tolist() == [192] * 6
    for machine in ("first", "second", "first")[: 3 if place.startswith("s3") else 1]:
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / machine))
        ctxdask.query(store, limit=len(machine), out=f"{place}/rows.csv")
    for _ in range(2):
        ctxdask.audit(store, f"{place}/audit")
    assert sorted({name.split("/")[0] for name in files.below(place)}) == [
        "audit",
        "data",
        "rows.csv",
        "store",
    ]

    for edited in ("rows.csv", "audit/issues.csv"):
        files.publish(f"{place}/{edited}", files.read(f"{place}/{edited}") + b"mine")
    before = files.below(place)
    assert "has changed" in cli("query", store, "--out", f"{place}/rows.csv", code=1)
    assert "has changed" in cli("audit", store, "--out", f"{place}/audit", code=1)
    assert "not overwritten" in cli("train", store, "--model", f"{place}/rows.csv", code=1)
    assert "not ctxdask's" in cli("ingest", store, "--store", f"{place}/audit", code=1)
    assert files.below(place) == before


def test_a_refused_login_is_a_plain_error_without_the_password(sftp, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf["sftp"], "password", "mistyped")
    said = cli("info", f"{sftp}/store", code=1)
    assert "Authentication failed" in said
    assert "mistyped" not in said


def test_a_password_in_a_url_is_refused_before_it_can_be_recorded(sftp, drawn, tmp_path):
    url = sftp.replace("@", ":s3cret@")
    for dataset, store in (f"{url}/data", tmp_path / "store"), (drawn / "data", f"{url}/store"):
        said = cli("ingest", dataset, "--store", store, code=1)
        assert "FSSPEC_SFTP_PASSWORD" in said
        assert "s3cret" not in said
    assert not list(tmp_path.iterdir())


_KILLED_AT = """
import os, signal, sys
from ctxdask import files, ingest
function, part, nth, data, store = sys.argv[1:]
real, calls = getattr(files, function), iter(range(1, 9999))
def fatal(*arguments):
    if any(part in one for one in arguments if isinstance(one, str)) and next(calls) == int(nth):
        os.kill(os.getpid(), signal.SIGKILL)
    return real(*arguments)
setattr(files, function, fatal)
ingest(data, store, workers=1)
"""


@pytest.mark.parametrize("place", ["disk", "bucket"], indirect=True)
def test_a_store_is_whole_wherever_its_rewrite_is_killed(place, drawn, tmp_path):
    for store in (place, old := tmp_path / "old"):
        ctxdask.ingest(drawn / "data", store, detections=drawn / "detections.json")
    ctxdask.ingest(drawn / "data", new := tmp_path / "new")
    root = f"{place}/zarr.json"
    points = [
        (("publish", "/c/", 9), place, old),
        (("publish", root, 1), drawn / "data", old),
        (("copy", "/c/", 9), drawn / "data", new),
        (("publish", "/c/", 9), place, new),
        (("move", "/old/", 9), place, new),
        (("move", "/new/", 9), place, new),
        (("publish", root, 2), place, new),
    ]
    for point, source, expected in points if files.is_local(place) else points[1:4]:
        command = [sys.executable, "-c", _KILLED_AT, *map(str, point), source, place]
        killed = subprocess.run(command, env=os.environ | {"CTXDASK_LEASE_SECONDS": "1"})
        assert killed.returncode == -signal.SIGKILL, point
        assert ctxdask.info(place)["verified"]
        assert_same_store(place, expected)
        assert ctxdask.open_store(place).dataset.sizes["image"] == 40
        # Plain xarray sees the old arrays or none, never a mixture.
        assert xr.open_zarr(place).sizes == (xr.open_zarr(old).sizes if expected is old else {})
        files.remove(f"{place}/.ctxdask/turns")
    ctxdask.ingest(place, place)
    xr.testing.assert_equal(xr.open_zarr(place), xr.open_zarr(new))
    assert {name for name in files.below(place).keys() ^ files.below(new) if "/parts/" not in name} == set()


@pytest.mark.parametrize("place", ["disk", "bucket"], indirect=True)
def test_a_task_that_outlives_its_driver_changes_no_later_store(place, drawn, tmp_path, monkeypatch):
    tasks = []

    def driver_dies(plan, own, block):
        tasks.append((plan, own, block(0)))
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(writer, "write_blocks", driver_dies)
        with pytest.raises(KeyboardInterrupt):
            ctxdask.ingest(drawn / "data", place, classes="thesis")
    for store in (place, tmp_path / "undisturbed"):
        ctxdask.ingest(drawn / "data", store, detections=drawn / "detections.json")
    [(plan, own, block)] = tasks
    writer.write_blocks(plan, own, lambda index: block if index == 0 else {})
    assert files.below(plan.staged), "the task did write"
    assert_same_store(place, tmp_path / "undisturbed")


@pytest.mark.parametrize("place", ["disk", "bucket"], indirect=True)
def test_tasks_place_the_chunks_and_change_no_later_store_if_they_run_again(place, monkeypatch):
    monkeypatch.setattr(placing, "CHUNKS_A_TASK", 2)
    monkeypatch.setitem(store_schema().dimensions, "class", Dimension(1))
    tasks = []

    def spread(function, items):
        tasks.extend(partial(function, item) for item in items)
        return list(map(function, items))

    def check(names):
        assert Store(place).classes == tuple(names)
        assert files.names_in(f"{place}/class/c") == [str(number) for number in range(len(names))]
        assert not any(files.below(f"{place}/.ctxdask").values())

    for names in "abcdefg", "hij", "klmnopqr":
        earlier, block = list(tasks), {"class": strings(list(names))}
        plan = writer.begin(place, Manifest(True, names, {}), [writer.sizes_of(block)])
        writer.write_blocks(plan, range(1), lambda _, block=block: [block])
        writer.finish(plan, spread=spread)
        check(names)
    assert len(earlier) > 10
    for task in earlier:
        with suppress(FileNotFoundError, ctxdask.StoreError):
            task()
    check(names)
