"""Files of format version 1, which every later ctxdask must open whole."""

import json
import zipfile
from importlib.resources import files

import numpy as np
import xarray as xr
from frozen.freeze import HERE, answers, model_schema

import ctxdask
from ctxdask.model import trained as model
from ctxdask.store.reader import Store


def test_the_version_1_store_and_model_give_the_answers_that_they_gave(tmp_path):
    zipfile.ZipFile(HERE / "store-v1.zip").extractall(store := tmp_path / "store.zarr")
    assert ctxdask.info(store)["images"] == xr.open_zarr(store).sizes["image"] == 60
    found = answers(store, HERE / "model-v1.ctx")
    for name, expected in json.loads((HERE / "answers-v1.json").read_text()).items():
        np.testing.assert_allclose(found[name], expected, rtol=1e-3, atol=1e-4, err_msg=name)

    ctxdask.detect(HERE / "photograph-v1.jpg", tmp_path / "found.zarr", model=HERE / "model-v1.ctx")
    now, then = (Store(one).scenes(0, 1).candidates.rows for one in (tmp_path / "found.zarr", store))
    np.testing.assert_allclose(np.sort(now.score)[-5:], np.sort(then.score)[-5:], atol=0.02)


def without_descriptions(schema):
    if isinstance(schema, dict):
        return {key: without_descriptions(value) for key, value in schema.items() if key != "description"}
    return [without_descriptions(value) for value in schema] if isinstance(schema, list | tuple) else schema


def test_the_model_holds_what_its_format_version_declares():
    declared = json.loads(
        files("ctxdask.storage_schemas").joinpath(f"model-v{model.VERSION}.json").read_text()
    )
    assert without_descriptions(model_schema()) == without_descriptions(declared)
