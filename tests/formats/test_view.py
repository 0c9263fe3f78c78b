import csv
import io
import json
import shutil
from dataclasses import replace
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import zarr
from click.testing import CliRunner

import ctxdask
from ctxdask import masks
from ctxdask.cli.main import main
from ctxdask.context.pairs import pair_features
from ctxdask.errors import InputError, StoreError
from ctxdask.formats.writing import ExportBatch
from ctxdask.scenes import Annotations, Candidates, Detections, Images, Scenes
from ctxdask.store.reader import Store
from ctxdask.store.view import pairs as pairs_module
from ctxdask.store.view import tables
from ctxdask.tables import Ragged

from support.scenes import assert_same, random_scenes

FEATURES = ["overlap_0", "overlap_90", "low_0", "high_0", "low_90", "high_90", "horizontality"]
PLAIN = random_scenes(1, images=20, with_masks=True)
SCENES = replace(PLAIN, images=replace(PLAIN.images, scene_type=Images.of(["indoor", "outdoor"] * 10).name))
SCORE = np.random.default_rng(0).random(len(SCENES.candidates.rows)).astype(np.float32)


@pytest.fixture(scope="module")
def location(store_of):
    return store_of(SCENES, threshold=(SCORE, SCORE > 0.3), learned=(1 - SCORE, SCORE > 0.6))


@pytest.fixture(params=[20, 1 << 16], ids=["many blocks", "one block"])
def view(location, request, monkeypatch):
    monkeypatch.setattr(tables, "_OBJECTS_A_BLOCK", request.param)
    monkeypatch.setattr(pairs_module, "_PAIRS_A_BLOCK", request.param)
    return ctxdask.open_store(location)


def test_chunks_are_decoded_as_zarr_decodes_them(location):
    ours, zarrs = Store(location), zarr.open_group(location, mode="r")
    for name in ours.variables:
        for rows in (slice(None), slice(6, 8), slice(19, 20), slice(3, 3)):
            np.testing.assert_array_equal(ours.read(name, rows), zarrs[name][:][rows], name)


def test_one_image_with_its_masks(view):
    for place in range(0, 20, 3):
        name = SCENES.images.name[place]
        image, objects = view.image(name), SCENES.annotations.at(place)
        assert (image.name, image.width, view.image(place).name) == (name, 40, name)
        assert (
            image.annotations["label"].tolist()
            == image.masks.label.values.tolist()
            == [SCENES.classes[one] for one in objects.label]
        )
        assert_same(masks.stack(map(masks.encode, image.masks.values)), objects.masks)
        assert len(image.detections) == SCENES.candidates.counts[place]
        assert len(image.detection_masks) == SCENES.detections.counts[place]


def test_objects_by_class_and_scene_type(view):
    objects = SCENES.annotations
    wanted = (objects.rows.label != 1) & (objects.owner % 2 == 0)
    table = view.annotations(["class0", "class2"], scene_type="indoor")
    assert table["image"].tolist() == SCENES.images.name[objects.owner[wanted]].tolist()
    np.testing.assert_array_equal(table[["x0", "y0", "x1", "y1"]], objects.rows.xyxy[wanted])
    assert view.annotations(limit=12).equals(view.annotations()[:12])
    assert view.images("class1")["image"].tolist() == sorted(set(view.annotations("class1")["image"]))
    assert view.images()["annotations"].tolist() == objects.counts.tolist()


def test_detections_by_score_and_setting(view):
    np.testing.assert_array_equal(view.detections(min_score=0.5)["score"], (1 - SCORE)[SCORE <= 0.5])
    assert view.detections(setting="threshold")["kept"].tolist() == (SCORE > 0.3).tolist()
    np.testing.assert_array_equal(view.detections(setting="detector")["score"], SCENES.candidates.rows.score)


def test_label_changes(store_of):
    candidates = Ragged.from_counts(Candidates.of([0, 0, 0, 0, 0, 1, 0], [0.5] * 7), [1, 1, 1, 1, 2, 1])
    found = Ragged.from_counts(Detections.of([[0, 0, 1, 1]] * 6, candidates), [5, 1])
    score = np.array([0.5] * 6 + [np.nan])
    before, after = np.array([[1, 1, 0, 0, 1, 0, 0], [1, 0, 1, 0, 0, 1, 0]], bool)
    scenes = Scenes.of("ab", Images.of(["scored", "not"]), None, found)
    view = ctxdask.open_store(store_of(scenes, learned=(score, after), threshold=(score, before)))
    assert view.detections()["change"].tolist() == [
        "kept",
        "removed",
        "added",
        "rejected",
        "replaced",
        "relabelled",
        "unscored",
    ]
    assert view.detections(change="removed")["id"].tolist() == [1]
    assert view.detections(change="removed", against="detector")["id"].tolist() == [1, 3]


def test_pairs_are_the_stored_ones(view):
    stored = pd.DataFrame({name: view.dataset[f"annotation_pair_{name}"].values for name in FEATURES})
    labels = [
        pair for image in range(20) for pair in permutations(SCENES.annotations.at(image).label.tolist(), 2)
    ]
    np.testing.assert_array_equal(view.pairs()[FEATURES], stored)
    for one, other in [(0, 1), (2, 2)]:
        chosen = view.pairs(f"class{one}", f"class{other}")
        np.testing.assert_array_equal(chosen[FEATURES], stored[[pair == (one, other) for pair in labels]])
        assert (set(chosen["object"]), set(chosen["reference"])) == ({f"class{one}"}, {f"class{other}"})


def test_pairs_of_kept_detections(view):
    kept = ExportBatch.of_detections(SCENES, SCORE, SCORE > 0.3).objects
    kept = kept.with_columns(
        horizontality=SCENES.detections.rows.horizontality[
            SCENES.detections.rows.candidates.owner[SCORE > 0.3]
        ]
    )
    expected = pair_features(kept)
    table = view.detection_pairs(reference="class1", setting="threshold")
    wanted = kept.rows.label[kept.offsets[expected.owner] + expected.rows.reference] == 1
    np.testing.assert_array_equal(table[FEATURES], pd.DataFrame(expected.rows[wanted].columns())[FEATURES])


def test_relations(store_of):
    around = {
        "above": (4, 0, 6, 5),
        "below": (4, 7, 6, 9),
        "left": (0, 4, 3, 6),
        "right": (7, 4, 9, 6),
        "inside": (4.5, 4.5, 5, 6),
        "around": (1, 1, 9, 9),
    }
    objects = Annotations.of([0] * 6 + [1], [*around.values(), (4, 4, 6, 6)], id=[*around, "middle"])
    view = ctxdask.open_store(
        store_of(Scenes.of("ab", Images.of(["x"], 10, 10), Ragged.from_counts(objects, [7])))
    )
    for relation in around:
        assert view.pairs("a", "b", relation=relation)["object_id"].tolist() == [relation]
    assert view.image(0).masks.sum(["y", "x"]).values.tolist() == [10, 4, 6, 4, 2, 64, 4]
    assert view.pairs("b", "b").empty


def test_counts_have_class_names_as_coordinates(view):
    pairs = view.pairs("class0", "class1")
    histogram = view.histograms("H").sel(object="class0", reference="class1")
    assert histogram.values.tolist() == np.histogram(pairs["horizontality"], 20, (-1, 1))[0].tolist()
    along_y = view.histograms("O").sel(object="class0", reference="class1").sum("overlap_0")
    assert along_y.values.tolist() == np.histogram(pairs["overlap_90"] + 1e-6, 20, (0, 1 + 2e-6))[0].tolist()
    assert view.co_occurrence().sel(object="class0", reference="class1") == pairs["image"].nunique()


def test_a_map_is_a_distribution_over_the_picture(location):
    found = ctxdask.open_store(location).map("class0", [("class1", (0.1, 0.1, 0.3, 0.3))])
    assert found.dims == ("y", "x")
    assert float(found.sum()) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize(
    "text",
    [
        "score > 0.5 and not kept",
        "0.2 < score <= 0.7 or label == 'class1'",
        "label not in ('class0', 'class1') and scene_type != 'indoor'",
        "(x1 - x0) * (y1 - y0) / 2 >= 20 and score - detector_score > -0.1",
        "image < 'image0005' and kept == True",
    ],
)
def test_filters_mean_what_they_mean_in_pandas(view, text):
    expected = view.detections().query(text).reset_index(drop=True)
    assert len(expected)
    pd.testing.assert_frame_equal(view.detections(where=text), expected)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("open({path!r}, 'w')", "not allowed"),
        ("score.to_csv({path!r})", "not allowed"),
        ("[x for x in label]", "not allowed"),
        ("9 ** 9 ** 9 > 1", "not allowed"),
        ("'a' * 10 == image", "is text"),
        ("label == car", "text needs quotes"),
        ("label == 'clas0'", "try class0"),
        ("label > 'class0'", "no order"),
        ("score > 'high'", "not both"),
        ("score", "not true or false"),
        ("score = 1", "cannot read"),
        ("not " * 2400 + "kept", "cannot read"),
        ("kept or " * 2000, "at most"),
    ],
    ids=lambda value: value[:20],
)
def test_a_filter_is_never_run(location, tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        ctxdask.query(location, "detections", where=text.format(path=str(tmp_path / "made")))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "asked",
    [
        {"label": "cat"},
        {"image": "nowhere"},
        {"image": 20},
        {"min_score": 1},
        {"table": "detections", "setting": "best"},
        {"table": "cats"},
        {"scene_type": "space"},
    ],
)
def test_what_is_not_there_is_an_error_not_an_empty_table(location, asked):
    with pytest.raises(InputError, match=r"no |does not apply"):
        ctxdask.query(location, **asked)


@pytest.mark.parametrize("damage", ["flipped", "missing"])
def test_a_damaged_chunk_is_an_error(location, tmp_path, damage):
    chunk = shutil.copytree(location, tmp_path / "copy") / "annotation_label/c/1"
    if damage == "missing":
        chunk.unlink()
    else:
        chunk.write_bytes(chunk.read_bytes()[:-5] + b"\xff" + chunk.read_bytes()[-4:])
    with pytest.raises(StoreError, match="annotation_label"):
        ctxdask.open_store(tmp_path / "copy").annotations()


@pytest.mark.parametrize(
    ("suffix", "read"), [("csv", pd.read_csv), ("json", pd.read_json), ("parquet", pd.read_parquet)]
)
def test_tables_are_written(view, location, tmp_path, suffix, read):
    ctxdask.query(location, "pairs", label="class0", out=tmp_path / f"pairs.{suffix}")
    written, expected = read(tmp_path / f"pairs.{suffix}"), view.pairs("class0")
    assert written["reference"].tolist() == expected["reference"].tolist()
    np.testing.assert_allclose(written[FEATURES], expected[FEATURES], rtol=1e-6)


def test_names_stay_text_in_a_spreadsheet_and_on_a_terminal(store_of):
    names = ["=1+1", "+a", "-b", "@c", " =d", "\tx", 'a,"b"\n=c', "[bold]\x1b[2J"]
    objects = Ragged.from_counts(Annotations.of(range(8), [[-1, 0, 1, 1]] * 8), [8])
    location = str(store_of(Scenes.of(names, Images.of(["=x"]), objects)))

    def printed(*options):
        return CliRunner().invoke(main, ["query", location, *options]).stdout

    rows = list(csv.DictReader(io.StringIO(printed("--format", "csv"))))
    assert [row["label"] for row in rows] == [f"'{name}" for name in names[:6]] + names[6:]
    assert (rows[0]["image"], rows[0]["x0"]) == ("'=x", "-1.0")
    assert [row["label"] for row in json.loads(printed("--format", "json"))] == names
    assert "[bold]\\x1b[2J" in printed()


@pytest.mark.parametrize(
    ("options", "shown"),
    [
        ("images --limit 2", "image0001"),
        ("pairs --class class0 --reference class1 --relation above", "overlap_90"),
        ("detections --change removed", "removed"),
        ("co-occurrence --class class2", "images"),
        ("histogram --class class0 --feature E0", "high_0"),
        ("map --class class0 --where probability>0", "probability"),
    ],
)
def test_the_command_prints_a_table(location, options, shown):
    result = CliRunner().invoke(main, ["query", str(location), *options.split()])
    assert (result.exit_code, shown in result.stdout) == (0, True)
