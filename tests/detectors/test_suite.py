import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import ctxdask
from ctxdask import masks
from ctxdask.classes import ClassSpec
from ctxdask.detectors import grid
from ctxdask.detectors.fitting import fit_suite
from ctxdask.detectors.suite import DetectorSuite, detect_scenes
from ctxdask.detectors.training import InMemory
from ctxdask.errors import InputError
from ctxdask.evaluation.matching import match
from ctxdask.evaluation.measures import measure
from ctxdask.runtime.run import open_run
from ctxdask.scenes import Candidates, Detections
from ctxdask.stages.fit_detectors import fit_detectors
from ctxdask.stages.ingest import Reader
from ctxdask.store import bundles

from support.scenes import assert_same


def only(drawn, names, rows):
    specs = [spec for spec in drawn.specs if spec.name in names]
    return InMemory(
        drawn.scenes[rows].with_classes([spec.name for spec in specs]), drawn.pictures[rows]
    ), specs


def test_each_kind_finds_its_objects_in_new_pictures(detected):
    published = detected.candidates.rows.family >= 0
    ours = measure(match(detected.keep_candidates(~published))).by_class
    theirs = measure(match(detected.keep_candidates(published))).by_class
    for name in ("screen", "keyboard", "car", "person", "wall", "sky", "building", "road"):
        assert ours[name].ap > 0.4, name
    for name in ("sky", "tree", "road"):
        assert theirs[name].recall > 0.3, name


def test_scores_are_probabilities_that_come_true(detected):
    candidates = detected.detections.rows.candidates
    assert candidates.rows.score.min() >= 0
    assert np.bincount(candidates.owner, candidates.rows.score).max() <= 1 + 1e-6
    calibrated = detected.keep_candidates(candidates.rows.family < 0)
    assert calibrated.candidates.rows.score.sum() == pytest.approx(
        measure(match(calibrated)).overall.correct, rel=0.25
    )


def test_the_scene_type_is_told_from_the_photograph(detected):
    rows, indoor = (
        detected.candidates.rows,
        (detected.images.scene_type == "indoor")[detected.candidates.owner],
    )
    np.testing.assert_allclose(rows.data["scene_indoor"] + rows.data["scene_outdoor"], 1, rtol=1e-5)
    assert np.mean((rows.data["scene_indoor"] > 0.5) == indoor) > 0.9


def test_horizontality_tells_floors_from_walls(detected):
    objects = detected.annotations.rows
    mean = {
        name: objects.horizontality[objects.label == label].mean()
        for label, name in enumerate(detected.classes)
    }
    assert mean["road"] > 0.7 > 0.2 > max(mean["sky"], mean["building"])
    assert np.isfinite(detected.detections.rows.horizontality).all()


def test_a_saved_suite_gives_each_image_the_same_result_alone(suite, drawn, detected):
    loaded = bundles.loads(bundles.dumps(suite), DetectorSuite)
    for place in (3, 12):
        rows = slice(40 + place, 41 + place)
        assert_same(
            detect_scenes(loaded, drawn.scenes[rows], drawn.pictures[rows]), detected[place : place + 1]
        )


def test_a_layout_alone_keeps_imported_detections(suite, drawn, detected):
    imported = replace(
        detected,
        detections=detected.detections.with_columns(
            horizontality=detected.detections.rows.horizontality * np.nan
        ),
    )
    assert_same(detect_scenes(suite.layout_only(), imported, drawn.pictures[40:]), detected)


@pytest.mark.parametrize("shape", [(1, 1), (3, 700), (900, 20), (1200, 1600)])
@pytest.mark.parametrize("blank", [False, True])
def test_any_picture_gives_objects_inside_it(suite, drawn, shape, blank):
    found = suite(grid.resized(drawn.pictures[1], shape[1], shape[0]) * np.uint8(not blank))
    assert np.all((found.xyxy >= 0) & (found.xyxy <= shape[::-1] * 2))
    assert np.all(found.xyxy[:, 2:] > found.xyxy[:, :2])
    assert np.isfinite(found.candidates.rows.score).all()


def test_the_fit_does_not_depend_on_shards_workers_or_order(drawn):
    images, specs = only(drawn, ("screen", "car", "sky", "road", "wall"), slice(17, None, -1))
    with open_run(workers=2) as run:
        data = Reader(run, False, 5).read(drawn.folder, "thesis")
        first = data.where(
            [np.isin(shard.load().images.name, images.scenes.images.name) for shard in data.shards]
        )
        sharded = fit_detectors(run, first.shards, specs, "classic")
    assert all([sharded.boosting, sharded.hog, sharded.pixel, sharded.surface, sharded.regions])
    assert_same(sharded, fit_suite(images, specs))


def test_plain_classes_get_hog_and_rare_ones_are_skipped(drawn):
    scenes = drawn.scenes[:20].with_classes(["car", "yeti", "mouse"])
    suite = fit_suite(InMemory(scenes, drawn.pictures[:20]), [ClassSpec(name) for name in scenes.classes])
    assert [detector.name for detector in suite.hog] == ["car"]
    assert "yeti: it has 0 examples" in suite.notes[0]
    assert "mouse: too few of its objects are large enough" in suite.notes[1]
    assert suite.layout_only() is None
    assert np.isnan(detect_scenes(suite, scenes[:2], drawn.pictures[:2]).annotations.rows.horizontality).all()


def test_a_layout_needs_support_surfaces(drawn):
    assert fit_suite(*only(drawn, ("wall", "sky"), slice(10)), "layout").layout_only() is None


@pytest.mark.parametrize(
    ("rows", "kind", "message"), [(0, "classic", "no detector could be"), (9, "best", "unknown")]
)
def test_impossible_fits_are_refused(drawn, rows, kind, message):
    with pytest.raises(InputError, match=message):
        fit_suite(drawn.part(slice(rows)), drawn.specs, kind)


class Own:
    classes = ("unicorn", "car")

    def __init__(self, answer):
        self.answer = answer

    def __call__(self, picture):
        return self.answer


def test_a_users_detector_is_joined_by_class_name(drawn):
    shapes = masks.stack([np.empty((0, 3), np.int32), masks.encode(np.ones((2, 3), bool), 5, 6)])
    own = Own(Detections.of([[0, 0, 9, 9], [0, 0, 0, 0]], Candidates.of([0, 1], [0.9, 0.8]), masks=shapes))
    found = detect_scenes(own, drawn.scenes[:2], drawn.pictures[:2])
    assert found.detections.rows.xyxy.tolist() == [[5, 6, 8, 8]] * 2
    assert [found.classes[label] for label in found.candidates.rows.label] == ["car", "car"]
    renamed = detect_scenes(own, drawn.scenes[:1], drawn.pictures[:1], {"unicorn": "person"})
    assert [found.classes[label] for label in renamed.candidates.rows.label] == ["person", "car"]


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ([[0, 0, 9, 9]], "must return Detections"),
        (Detections.of([[0, 0, 9, 9]], Candidates.of(2, [0.5])), "does not index"),
        (Detections.of([[0, 0, 9, np.nan]], Candidates.of(1, [0.5])), "not a finite number"),
        (Detections.of([[0, 0, 9, 9]], Candidates.of(1, [0.5, 0.5])), "1 boxes but 2 scores"),
    ],
)
def test_a_users_mistakes_are_named(drawn, answer, message):
    with pytest.raises(InputError, match=message):
        detect_scenes(Own(answer), drawn.scenes[:1], drawn.pictures[:1])


def test_a_trained_model_labels_bare_photographs(drawn, tmp_path):
    classes = tmp_path / "classes.yaml"
    classes.write_text("classes:\n  - {name: car, detector: hog}\n  - {name: sky, detector: pixel}\n")
    ctxdask.train(drawn.folder, tmp_path / "model", detectors="classic", classes=classes, workers=1)
    bare = shutil.copytree(drawn.folder / "Images", tmp_path / "bare")
    ctxdask.relabel(bare, tmp_path / "model", tmp_path / "out.json", workers=1)
    kept = [row for row in json.loads((tmp_path / "out.json").read_text()) if row["kept"]]
    marked = len(drawn.scenes.with_classes(["car", "sky"]).annotations.rows)
    assert len({row["category_id"] for row in kept}) == 2
    assert 0.5 * marked < len(kept) < 2 * marked


def test_importing_a_suite_loads_no_heavy_library():
    heavy = {"sklearn", "skimage", "torch", "transformers", "scipy.ndimage", "scipy.optimize"}
    code = f"import sys, ctxdask.detectors.suite; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
