import pickle

import numpy as np
import pytest

from ctxdask.runtime import exchange
from ctxdask.runtime.parts import Parts
from ctxdask.runtime.run import open_run
from ctxdask.scenes import Candidates
from ctxdask.store import bundles


@pytest.mark.parametrize(("buckets", "ordered", "room"), [(1, False, 0), (20, True, 0), (20, False, 2000)])
def test_every_row_reaches_its_bucket(monkeypatch, buckets, ordered, room):
    monkeypatch.setattr(exchange, "FAN_OUT", 3)
    monkeypatch.setattr(exchange, "BYTES_A_TASK", 500)
    bucket = np.random.default_rng(0).integers(buckets, size=200)
    bucket = np.sort(bucket) if ordered else bucket
    rows = Candidates.of(bucket, np.arange(200))
    with open_run(workers=1) as run:
        run.parts.room = room
        sent = [
            exchange.send(run.parts, rows[at : at + 40], bucket[at : at + 40]) for at in range(0, 240, 40)
        ]
        assert max(map(len, sent)) <= 3
        inboxes = exchange.deliver(run, sent, buckets + 1)
        assert not inboxes.pop()
        for number, inbox in enumerate(inboxes):
            assert sorted(exchange.receive(inbox).score) == np.flatnonzero(bucket == number).tolist()


def test_a_held_part_is_stored_only_for_a_worker(tmp_path):
    parts, rows = Parts(str(tmp_path), room=1000), Candidates.of(0, np.arange(40))
    held = parts.hold("rows", rows)
    assert not list(tmp_path.iterdir())
    sent = pickle.loads(pickle.dumps(held))
    assert (tmp_path / sent.name).exists()
    assert sent == parts.hold("rows", rows) == parts.put("rows", rows)
    assert bundles.digest(held) == bundles.digest(sent)
    del held
    assert parts.room == 1000
    assert pickle.loads(pickle.dumps(parts)).room == 0
