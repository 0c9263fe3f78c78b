"""Each broken run must end, after the same command is given again, as an unbroken one-worker run does."""

import os
import random
import shutil
import signal
import subprocess
import threading
import time

import dask
import numpy as np
import psutil
import pytest
from PIL import Image

import ctxdask
from ctxdask.runtime.watching import Watcher
from ctxdask.scenes import Candidates, Detections
from ctxdask.store.reader import Store

from support.runs import (
    COMMAND,
    assert_same_run,
    assert_same_store,
    cli,
    listening_addresses,
    running,
    watching,
)

OPTIONS = {"classes": "thesis", "folds": 2, "settings": ["OH", "learned"], "shard_size": 10}


def command(drawn, out, *options):
    given = ["--classes", "thesis", "--folds", "2", "--settings", "OH,learned", "--shard-size", "10"]
    return ["crossval", drawn / "data", "--out", out, *given, *options]


@pytest.fixture(scope="module")
def unbroken(drawn, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    ctxdask.crossval(drawn / "data", out, workers=1, **OPTIONS)
    return out


class Killer(Watcher):
    """Kills a worker soon after each stage has handed out its first tasks."""

    def __init__(self):
        self.stages, self.killed, self.addresses = [], [], set()

    def stage(self, name, work):
        self.stages.append(name)
        return work()

    def progress(self, task, done, total):
        if done == min(1, total - 1) and self.stages[-1] not in self.killed:
            self.addresses |= listening_addresses(os.getpid())
            self.killed.append(self.stages[-1])
            threading.Timer(0.01, self.kill).start()

    def kill(self):
        workers = [
            child for child in psutil.Process().children() if "spawn_main" in " ".join(child.cmdline())
        ]
        min(workers, key=psutil.Process.create_time).kill()


def test_a_worker_killed_in_each_stage(drawn, unbroken, tmp_path):
    with watching(killer := Killer()):
        ctxdask.crossval(drawn / "data", tmp_path, workers=2, **OPTIONS)
    assert set(killer.killed) == set(killer.stages) >= {"ingest", "detect", "count", "fit", "solve", "store"}
    assert killer.addresses == {"127.0.0.1"}
    assert_same_run(tmp_path, unbroken)


def test_the_driver_killed_at_random_points(drawn, unbroken, tmp_path):
    rng = random.Random(0)
    arguments = command(drawn, tmp_path, "--workers", "1")
    for stage in ("ingest", "detect", "fit", "solve", "store"):
        with running([*COMMAND, *arguments], stderr=subprocess.PIPE, text=True) as driver, driver.stderr:
            assert any(line == f"{stage}...\n" for line in driver.stderr)
            time.sleep(rng.uniform(0, 0.15))
            driver.kill()
            assert driver.wait() == -signal.SIGKILL
    cli(*arguments)
    assert_same_run(tmp_path, unbroken)


def test_a_full_disk(drawn, unbroken, tmp_path):
    def mount(options):
        return subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", tmp_path], capture_output=True)

    if not shutil.which("mount") or mount("size=100k").returncode:
        pytest.skip("making a small disk needs the right to mount")
    try:
        parts = sum(-(-file.stat().st_size // 4096) * 4 for file in unbroken.glob(".ctxdask/parts/*"))
        arguments = command(drawn, tmp_path / "run", "--workers", "1")
        for kilobytes in (100, parts + 400):
            mount(f"remount,size={kilobytes}k")
            assert "No space left" in cli(*arguments, code=1)
        cli("info", tmp_path / "run", code=1)
        mount("remount,size=200m")
        cli(*arguments)
        assert_same_run(tmp_path / "run", unbroken)
    finally:
        subprocess.run(["umount", tmp_path], check=True)


def test_two_runs_aimed_at_one_output(drawn, unbroken, tmp_path):
    arguments = [*COMMAND, *command(drawn, tmp_path, "--workers", "1")]
    with (
        running(arguments, stderr=subprocess.PIPE) as first,
        running(arguments, stderr=subprocess.PIPE) as second,
    ):
        messages = first.communicate()[1] + second.communicate()[1]
        assert (first.returncode, second.returncode) == (0, 0)
    assert messages.count(b"Waiting for another run") == 1
    assert_same_run(tmp_path, unbroken)


def test_changed_settings_or_input_are_never_answered_from_old_parts(drawn, unbroken, tmp_path):
    shutil.copytree(drawn / "data", data := tmp_path / "data")
    ctxdask.crossval(data, tmp_path / "run", workers=1, **OPTIONS | {"beta": 0.5})
    photograph = data / "Images/scene0001.jpg"
    original, times = photograph.read_bytes(), photograph.stat()
    photograph.write_bytes((data / "Images/scene0003.jpg").read_bytes())
    ctxdask.crossval(data, tmp_path / "run", workers=1, **OPTIONS)
    photograph.write_bytes(original)
    os.utime(photograph, ns=(times.st_atime_ns, times.st_mtime_ns))
    ctxdask.crossval(data, tmp_path / "run", workers=1, **OPTIONS)
    assert_same_run(tmp_path / "run", unbroken, ignore=["image_photograph"])


@pytest.mark.parametrize("crash", ["raise", "die"])
def test_an_image_that_crashes_a_detector_is_named_and_costs_no_other(tmp_path, crash):
    class Touchy:
        classes, version = ("thing",), "1"

        def __init__(self, hates):
            self.hates = hates

        def __call__(self, picture):
            if self.hates(picture[0, 0, 0]):
                os._exit(1) if crash == "die" else 1 / 0
            return Detections.of([[0, 0, 4, 4]], Candidates.of([0], [picture[0, 0, 0] / 10]))

    (photographs := tmp_path / "photographs").mkdir()
    for shade in range(4):
        Image.fromarray(np.full((8, 8), shade, np.uint8)).save(photographs / f"{shade}.png")
    options = {"workers": 2 if crash == "die" else 1, "shard_size": 2}
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        pytest.raises(ctxdask.InputError, match=r"failed on 1 of 4 .*\n  2: "),
    ):
        ctxdask.detect(photographs, tmp_path / "store", detectors=Touchy(lambda shade: shade == 2), **options)
    # The rerun may look only at the image that failed.
    ctxdask.detect(photographs, tmp_path / "store", detectors=Touchy(lambda shade: shade != 2), workers=1)
    ctxdask.detect(photographs, tmp_path / "unbroken", detectors=Touchy(lambda shade: False), workers=1)
    assert_same_store(tmp_path / "store", tmp_path / "unbroken")
    assert Store(tmp_path / "store").read("candidate_score").tolist() == [0, 0.1, 0.2, 0.3]


def test_a_damaged_photograph_is_named_and_skipped_only_on_request(drawn, detector_model, tmp_path):
    shutil.copytree(
        drawn / "data/Images",
        photographs := tmp_path / "photographs",
        ignore=shutil.ignore_patterns("*00[123]?.jpg"),
    )
    damaged = photographs / "scene0004.jpg"
    damaged.write_bytes(damaged.read_bytes()[:1500])
    arguments = ["detect", photographs, "--model", detector_model, "--store", tmp_path / "store"]
    assert "scene0004" in cli(*arguments, code=1)
    assert "scene0004" in cli(*arguments, "--skip-bad")
    assert len(Store(tmp_path / "store")) == 9
