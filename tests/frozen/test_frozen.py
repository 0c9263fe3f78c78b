"""Files of each released format, which every later ctxdask must open whole."""

import json
import zipfile

import numpy as np
import xarray as xr
from frozen.freeze import HERE, answers

import ctxdask
from ctxdask.store.reader import Store

from support.scenes import assert_same


def test_the_version_1_store_and_model_give_the_answers_that_they_gave(tmp_path):
    zipfile.ZipFile(HERE / "store-v1.zip").extractall(store := tmp_path / "store.zarr")
    assert ctxdask.info(store)["images"] == xr.open_zarr(store).sizes["image"] == 60
    found = answers(store, HERE / "model-v1.ctx")
    for name, expected in json.loads((HERE / "answers-v1.json").read_text()).items():
        np.testing.assert_allclose(found[name], expected, rtol=1e-3, atol=1e-4, err_msg=name)
    view = ctxdask.open_store(store)
    assert view.detections(where="kept").correct.sum() == view.annotations().found.sum() > 0

    ctxdask.detect(HERE / "photograph-v1.jpg", tmp_path / "found.zarr", model=HERE / "model-v1.ctx")
    now, then = (Store(one).scenes(0, 1).candidates.rows for one in (tmp_path / "found.zarr", store))
    np.testing.assert_allclose(np.sort(now.score)[-5:], np.sort(then.score)[-5:], atol=0.02)


def test_a_version_1_model_loses_nothing_when_it_is_saved_again(tmp_path):
    old = ctxdask.load_model(HERE / "model-v1.ctx")
    old.save(tmp_path / "new.ctx")
    assert_same(ctxdask.load_model(tmp_path / "new.ctx"), old)
