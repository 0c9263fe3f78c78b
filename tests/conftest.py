import os
import subprocess
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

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
