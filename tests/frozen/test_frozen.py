"""Files of each released format, which every later ctxdask must open whole."""

import json
import zipfile

import numpy as np
import pytest
import xarray as xr
from frozen.freeze import HERE, answers, relabelled

import ctxdask
from ctxdask.store.reader import Store

from support.scenes import assert_same


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_the_store_and_model_give_the_answers_that_they_gave(tmp_path, version):
    model = HERE / f"model-{version}.ctx"
    zipfile.ZipFile(HERE / f"store-{version}.zip").extractall(store := tmp_path / "store.zarr")
    assert ctxdask.info(store)["images"] == xr.open_zarr(store).sizes["image"] == 60
    found = answers(store, model)
    for name, expected in json.loads((HERE / f"answers-{version}.json").read_text()).items():
        np.testing.assert_allclose(found[name], expected, rtol=1e-3, atol=1e-4, err_msg=name)
    view = ctxdask.open_store(store)
    assert view.detections(where="kept").correct.sum() == view.annotations().found.sum() > 0

    ctxdask.detect(HERE / f"photograph-{version}.jpg", tmp_path / "found.zarr", model=model)
    now, then = (Store(one).scenes(0, 1).candidates.rows for one in (tmp_path / "found.zarr", store))
    np.testing.assert_allclose(np.sort(now.score)[-5:], np.sort(then.score)[-5:], atol=0.02)


@pytest.mark.parametrize("name", ["v2-fused", "v2-lockers"])
def test_the_later_steps_give_the_answers_that_they_gave(name):
    given, expected = json.loads((HERE / f"model-{name}.json").read_text())
    found = relabelled(HERE / f"model-{name}.ctx", **given)
    assert (found["classes"], found["kept"]) == (expected["classes"], expected["kept"])
    for column in "xyxy", "score":
        np.testing.assert_allclose(found[column], expected[column], rtol=1e-3, atol=1e-4)


def test_a_version_1_model_loses_nothing_when_it_is_saved_again(tmp_path):
    old = ctxdask.load_model(HERE / "model-v1.ctx")
    old.save(tmp_path / "new.ctx")
    assert_same(ctxdask.load_model(tmp_path / "new.ctx"), old)
