import os
import signal
import subprocess
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

from support.runs import made_once

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and so would every process that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def real_data(tmp_path_factory):
    """`real_data("voc2007")` is the folder of that real set. CTXDASK_DATA names sets already unpacked."""
    base = tmp_path_factory.getbasetemp()
    shared_by_workers = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    root = Path(os.environ.get("CTXDASK_DATA", shared_by_workers / "real"))

    def unpacked(name):
        root.mkdir(exist_ok=True)
        with FileLock(shared_by_workers / f"{name}.lock"):
            if not (root / name).exists():
                if not SHARED_DATA.exists():
                    pytest.skip("the real datasets in ../shared/data are absent")
                subprocess.run([SHARED_DATA / "unpack", root, name], check=True)
        return root / name

    return unpacked


@pytest.fixture(scope="session", autouse=True)
def no_outside_services(tmp_path_factory):
    """Whatever Prefect server or cloud account the developer has set up, tests never reach it."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("PREFECT_", "AWS_", "FSSPEC_")):
                patch.delenv(name)
        patch.setenv("PREFECT_HOME", str(tmp_path_factory.mktemp("prefect")))
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield


@pytest.fixture(scope="session")
def drawn(tmp_path_factory):
    """40 synthetic scenes in `data`, with `detections.json`. Copy it before changing it."""
    from ctxdask.stages.demo import draw_dataset

    return made_once(tmp_path_factory, "drawn", lambda folder: draw_dataset(folder, 40))


@pytest.fixture(scope="session")
def demo_folder(tmp_path_factory):
    """The demo's whole output. Copy it before changing it."""
    import ctxdask

    return made_once(tmp_path_factory, "demo", lambda folder: ctxdask.demo(folder, workers=1))


@pytest.fixture(scope="session")
def detector_model(tmp_path_factory, drawn):
    """A model that holds the classic detectors, trained on `drawn`."""
    import ctxdask

    def train(file):
        ctxdask.train(drawn / "data", file, detectors="classic", classes="thesis", workers=1)

    return made_once(tmp_path_factory, "detectors.ctx", train)
