import os
from operator import add

import dask
import pytest

from ctxdask.runtime import cluster
from ctxdask.runtime.run import open_run
from ctxdask.runtime.watching import Watcher

from support.runs import watching


class Progress(Watcher):
    def __init__(self):
        self.done = {}

    def progress(self, task, done, total):
        self.done.setdefault(task, []).append(done)


def test_many_items_share_few_tasks_and_keep_their_order_progress_and_failures(monkeypatch):
    monkeypatch.setattr(cluster, "TASKS_A_STAGE", 3)
    items = range(100)
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        watching(progress := Progress()),
        open_run(workers=2) as run,
    ):
        assert run.map("map", pow, items, 2) == [item**2 for item in items]
        assert run.reduce("reduce", lambda item: [item], items, add) == list(items)
        for done in progress.done.values():
            assert (done[0], len(done) - 1, done[-1]) == (0, 2 * cluster.TASKS_A_THREAD, 100)
        with pytest.raises(KeyError, match="41"):
            run.map("fail", lambda item: {}[item] if item > 40 else item, items)
        found = run.map(
            "crash", lambda item: os._exit(1) if item == 99 else item, items, on_crash=lambda: None
        )
    # Dask also blames the few tasks that waited on the worker.
    assert found[-1] is None
    assert sum(one == item for one, item in zip(found, items, strict=True)) > 90
