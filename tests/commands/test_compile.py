import subprocess
import sys

import ctxdask

COUNT_COMPILES = """
import sys
import numpy as np
from numba.core import event
import ctxdask

model, corner = ctxdask.load_model(sys.argv[1]), np.random.default_rng(1).uniform(0, 99, (50, 2))
with event.install_recorder("numba:compile") as compiled:
    model.relabel(np.c_[corner, corner + 40], model.classes[:1] * 50, corner[:, 0] / 99, size=(192, 144))
print(len(compiled.buffer))
"""


def test_a_new_process_compiles_nothing_afterwards(drawn, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ctxdask.compile()
    assert not list(tmp_path.iterdir())
    ctxdask.train(drawn / "data", "model.ctx", detections=drawn / "detections.json")
    ctxdask.compile(model="model.ctx")
    assert subprocess.check_output([sys.executable, "-c", COUNT_COMPILES, "model.ctx"]).split() == [b"0"]
