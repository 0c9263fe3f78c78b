import json
import shutil
import zipfile
from dataclasses import replace

import msgspec
import numpy as np
import pytest
import xarray as xr
import zarr

import ctxdask
from ctxdask.context.pairs import pair_features
from ctxdask.context.published import count_published
from ctxdask.formats.class_file import ClassFile
from ctxdask.formats.detections import read_scenes
from ctxdask.formats.vocabulary import Vocabulary
from ctxdask.runtime.parts import Parts, _recent
from ctxdask.runtime.run import open_run
from ctxdask.scenes import Scenes
from ctxdask.stages.shards import Dataset, Shard, Summary
from ctxdask.stages.store import write_store
from ctxdask.store import bundles
from ctxdask.store.reader import Store
from ctxdask.store.schema import store_schema
from ctxdask.store.verify import problems

from support.runs import cli
from support.scenes import assert_same, random_scenes


@pytest.fixture(scope="module")
def whole_store(drawn, tmp_path_factory):
    store = tmp_path_factory.mktemp("whole") / "store"
    ctxdask.ingest(drawn / "data", store, detections=drawn / "detections.json", shard_size=16)
    return store


@pytest.fixture
def store(whole_store, tmp_path):
    return shutil.copytree(whole_store, tmp_path / "store")


@pytest.mark.parametrize(("seed", "shard_size", "chunk"), [(0, 1, 37), (1, 3, 16), (2, 2, 500)])
def test_chunks_come_out_whole_however_shards_cut_them(tmp_path, monkeypatch, seed, shard_size, chunk):
    dimensions = store_schema().dimensions
    for name, dimension in dimensions.items():
        rows = chunk * (20 if "run" in name or "cell" in name else 1)
        monkeypatch.setitem(dimensions, name, msgspec.structs.replace(dimension, chunk=rows))
    monkeypatch.setattr("ctxdask.stages.store._PAIRS_AT_ONCE", 30)
    scenes = random_scenes(seed, images=26, with_masks=True)
    class_file, counts = ClassFile.of(scenes.classes), count_published(scenes)
    with open_run(workers=1) as run:
        pieces = [scenes[start : start + shard_size] for start in range(0, len(scenes), shard_size)]
        shards = tuple(Shard(run.parts.put("scenes", piece), len(piece), class_file) for piece in pieces)
        dataset = Dataset("here", shards, class_file, Vocabulary(scenes.classes), Summary.of(scenes))
        write_store(run, tmp_path / "store", dataset, counts, {}, detection_pairs=True)
    stored = Store(tmp_path / "store")
    assert_same(stored.scenes(), scenes)
    assert_same(stored.scenes(7, 19), scenes[7:19])
    assert_same(stored.counts(), counts)
    assert_same(stored.read("detection_pair_low_90"), pair_features(scenes.detections).rows.low_90)
    assert problems(stored) == []


def test_a_crowded_image_stores_no_pairs_and_answers_the_same(drawn, store, tmp_path, monkeypatch):
    counts = Store(store).read("image_annotation_count")
    monkeypatch.setattr("ctxdask.stages.store.MOST_PAIRED", most := int(np.median(counts)))
    monkeypatch.setattr("ctxdask.store.view.pairs._PAIRS_A_BLOCK", 7)
    ctxdask.ingest(drawn / "data", tmp_path / "lean", workers=1)
    lean, whole = Store(tmp_path / "lean"), Store(store)
    assert problems(lean) == []
    few = np.repeat(counts <= most, counts * (counts - 1))
    assert 0 < few.sum() < len(few)
    assert_same(lean.read("annotation_pair_low_0"), whole.read("annotation_pair_low_0")[few])
    asked = ctxdask.open_store(tmp_path / "lean").pairs()
    for name in ("overlap_0", "overlap_90", "low_0", "high_0", "low_90", "high_90"):
        assert_same(asked[name].to_numpy(), whole.read(f"annotation_pair_{name}"))


def test_plain_xarray_opens_what_the_schema_declares(store, drawn):
    opened = xr.open_zarr(store)
    assert {name: variable.dims for name, variable in opened.variables.items()} == {
        name: variable.dims for name, variable in store_schema().variables.items()
    }
    scenes = read_scenes(drawn / "data", drawn / "detections.json")
    np.testing.assert_array_equal(opened.annotation_xyxy, scenes.annotations.rows.xyxy)
    np.testing.assert_array_equal(opened.image_detection_start, scenes.detections.offsets[:-1])
    assert opened["class"].values.tolist() == list(scenes.classes)


@pytest.mark.parametrize("harm", ["missing", "flipped", "cut short"])
def test_a_harmed_chunk_is_reported_and_never_read_as_zeros(store, harm):
    chunk = store / "annotation_xyxy" / "c" / "0" / "0"
    content = bytearray(chunk.read_bytes())
    content[len(content) // 2] ^= 1
    chunk.unlink()
    if harm != "missing":
        chunk.write_bytes(content if harm == "flipped" else b"")
    assert "annotation_xyxy" in cli("info", store, code=1)
    assert "annotation_xyxy" in cli("evaluate", store, code=1)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"version": 99}, "upgrade"),
        ({"version": None}, "no format version"),
        ({"version": "2"}, "the format version '2'"),
        ({"version": 0}, "the format version 0"),
        ({"columns": {"candidate_data_/../../x": {"name": "x", "dtype": "bool"}}}, "manifest"),
        ({"sizes": {}}, "manifest"),
    ],
)
def test_a_newer_format_or_an_odd_manifest_is_refused(store, changed, message):
    root = json.loads((store / "zarr.json").read_text())
    root["attributes"] = {key: one for key, one in (root["attributes"] | changed).items() if one is not None}
    (store / "zarr.json").write_text(json.dumps(root))
    assert message in cli("info", store, code=1)


def test_a_bundle_is_a_zarr_group_with_the_same_bytes_each_time(tmp_path):
    scenes = random_scenes(3, with_masks=True)
    content = bundles.dumps(scenes)
    assert content == bundles.dumps(bundles.loads(content, Scenes))
    (tmp_path / "part.zip").write_bytes(content)
    zipfile.ZipFile(tmp_path / "part.zip").extractall(tmp_path / "part")
    group = zarr.open_group(tmp_path / "part", mode="r")
    boxes = group[group.attrs["value"]["annotations"]["rows"]["xyxy"]["array"]]
    np.testing.assert_array_equal(boxes, scenes.annotations.rows.xyxy)
    for name, column in scenes.images.columns().items():
        np.testing.assert_array_equal(group[group.attrs["value"]["images"][name]["array"]][:], column)


def test_a_digest_follows_every_column():
    scenes = random_scenes(4)
    changed = replace(scenes, images=replace(scenes.images, name=np.strings.upper(scenes.images.name)))
    assert bundles.digest(scenes) == bundles.digest(random_scenes(4)) != bundles.digest(changed)


def test_a_damaged_part_is_reported_then_made_again(tmp_path):
    parts, scenes = Parts(str(tmp_path)), random_scenes(5)
    part = parts.cached("scenes", "inputs", Scenes, lambda: scenes)
    (tmp_path / part.name).write_bytes((tmp_path / part.name).read_bytes()[:-200])
    _recent.clear()
    with pytest.raises(ctxdask.StoreError, match="damaged"):
        part.load()
    assert_same(parts.cached("scenes", "inputs", Scenes, lambda: scenes).load(), scenes)


@pytest.mark.parametrize(
    ("name", "value", "read_as_dataset"),
    [
        ("annotation_label", 99, True),
        ("candidate_label", -1, True),
        ("candidate_score", np.nan, True),
        ("detection_xyxy", np.inf, True),
        ("annotation_parent", 500, True),
        ("annotation_mask", 10**6, True),
        ("image_width", 0, True),
        ("image_annotation_start", 3, True),
        ("image_detection_count", 10**9, True),
        ("detection_candidate_count", -1, True),
        ("image_fold", -7, False),
        ("annotation_pair_reference", 500, False),
        ("image_annotation_pair_count", 1, False),
        ("table_cell_row", 10**7, False),
        ("table_kind", "by_guess", False),
    ],
)
def test_a_value_out_of_range_is_reported(store, name, value, read_as_dataset):
    zarr.open_array(store / name).with_config({"write_empty_chunks": True})[1] = value
    assert name.removesuffix("_count") in cli("info", store, code=1)
    if read_as_dataset:
        assert name.removesuffix("_count") in cli("evaluate", store, code=1)
