"""A model file is checked against its declaration before any kernel sees it."""

import copy
import json
from pathlib import Path

import numpy as np
import pytest
from scipy.sparse import csr_array

import ctxdask
from ctxdask.context.counts import Counts
from ctxdask.correction import fit_learned
from ctxdask.correction.features.evidence import Evidence
from ctxdask.correction.features.registry import EVIDENCE
from ctxdask.model.file import FORMAT, VERSION, declared_records
from ctxdask.model.records import Checker, to_plain
from ctxdask.store import bundles

from support.contextual import contextual_scenes
from support.scenes import assert_same

FROZEN = Path(__file__).parents[1] / "frozen" / "model-v1.ctx"


@pytest.fixture(scope="module")
def whole():
    return to_plain(ctxdask.load_model(FROZEN), "Model", declared_records())


def arrays_in(value, path=()):
    if isinstance(value, np.ndarray):
        yield path
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from arrays_in(item, (*path, key))


def changed(whole, path, change):
    if not path:
        return change(whole)
    whole = copy.copy(whole)
    whole[path[0]] = changed(whole[path[0]], path[1:], change)
    return whole


def load(tmp_path, plain, **header):
    (tmp_path / "m.ctx").write_bytes(
        bundles.dumps(plain, **({"format": FORMAT, "version": VERSION} | header))
    )
    return ctxdask.load_model(tmp_path / "m.ctx")


def test_every_array_is_checked_along_every_axis(whole):
    def check(plain):
        checker = Checker(declared_records(), lambda array: array, [])
        for name in ("labeller", "maps", "detectors"):
            checker.read(plain[name], declared_records()["Model"][name].record, {"class": 14})

    check(whole)
    paths = [path for path in arrays_in(whole) if path[-1] not in ("seen", "photographs")]
    free = {("curve", 1), ("together", 0)}  # A curve may have any number of knots, and maps any pairs.
    assert len(paths) > 50
    for path in paths:
        array = whole
        for key in path:
            array = array[key]
        for axis in range(array.ndim):
            if path[-2] != "layers" and ((path[-1], axis) not in free or path[-2] == "tables"):
                with pytest.raises(ValueError, match=r"shape|range"):
                    check(changed(whole, path, lambda array, axis=axis: np.delete(array, -1, axis)))
        if array.dtype.kind == "f":
            with pytest.raises(ValueError, match="not a number"):
                check(changed(whole, path, lambda array: array * np.nan))


LEARNED, SUITE = ("labeller", "learned"), ("detectors", "suite")


@pytest.mark.parametrize(
    ("path", "change", "cause"),
    [
        ((*LEARNED, "tables", "pair_row"), lambda rows: rows[:-1], r"pair_row has the shape \(13, 14\)"),
        ((*LEARNED, "tables", "pair_row"), lambda rows: rows + 1, "pair_row holds a value that is out of"),
        ((*LEARNED, "tables", "pairs"), lambda pairs: pairs.astype(np.int16), "pairs has the type int16"),
        ((*LEARNED, "scorer", "any_trees", "feature"), lambda feature: feature + 114, "out of range"),
        ((*LEARNED, "scorer", "shares"), lambda shares: shares[:2], "output=3"),
        ((*LEARNED, "evidence"), lambda blocks: blocks[:-1], "feature=97"),
        ((*LEARNED, "evidence", 1, "columns"), lambda names: names[::-1], "`priors` are not those"),
        ((*LEARNED, "evidence", 4, "constants", "step"), lambda _: 0.5, "`spatial` are not those"),
        ((*LEARNED, "evidence", 4, "name"), lambda _: "colour", "needs the features `colour`"),
        ((*SUITE, "hog", 0, "rows"), lambda rows: rows + 1, "weights has the shape"),
        ((*SUITE, "boosting", 0, "voters"), lambda voters: voters + 1, "voters holds a value"),
        ((*SUITE, "layout", "networks", 0, "layers"), lambda layers: layers[::2], "do not follow"),
        (("counts", "by_pair", "O"), lambda table: table[:-1], "by_pair.O has the shape"),
        (("counts", "by_pair", "O"), lambda table: -table, "table of counts"),
        (("counts", "by_class"), lambda _: {"co": csr_array((14, 1))}, "lacks the table"),
        (
            ("maps",),
            lambda maps: {name: maps[name] for name in maps if name != "boxes"},
            "maps.boxes is missing",
        ),
    ],
)
def test_damage_is_named(whole, tmp_path, path, change, cause):
    with pytest.raises(ctxdask.StoreError, match=cause):
        load(tmp_path, changed(whole, path, change))


@pytest.mark.parametrize(
    ("version", "cause"),
    [(None, "no format version"), ("2", "a whole number"), (0, "a whole number"), (99, "upgrade")],
)
def test_the_version_is_checked(whole, tmp_path, version, cause):
    with pytest.raises(ctxdask.StoreError, match=cause):
        load(tmp_path, whole, version=version)


def test_the_file_names_its_features(tmp_path):
    ctxdask.load_model(FROZEN).save(tmp_path / "m.ctx")
    blocks = bundles.header((tmp_path / "m.ctx").read_bytes())["value"]["labeller"]["learned"]["evidence"]
    assert sum(len(set(block["columns"])) for block in blocks) == 114
    assert "log_width" in json.dumps(blocks)


def test_new_evidence_is_learned_from_and_leaves_saved_models_as_they_are(monkeypatch):
    scenes = contextual_scenes(0, 60)
    old = ctxdask.load_model(FROZEN)
    before = old.label(scenes)
    place = Evidence("order", ("place",), lambda inputs: [np.arange(len(inputs.log_odds)) % 4.0])
    monkeypatch.setitem(EVIDENCE, place.name, place)
    model = fit_learned(scenes, Counts(()))
    assert model.evidence[-1] == "order"
    assert model.scorer.networks.first.shape[1] == sum(len(kind.columns) for kind in EVIDENCE.values())
    assert_same(ctxdask.load_model(FROZEN).label(scenes), before)
