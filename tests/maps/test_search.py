import shutil
from dataclasses import dataclass, field

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ctxdask
from ctxdask.detectors.protocol import Windows
from ctxdask.detectors.sliding import SlidingDetector
from ctxdask.errors import InputError
from ctxdask.formats.datasets import read_dataset
from ctxdask.formats.photographs import load_photograph
from ctxdask.maps.frame import cell_centres
from ctxdask.maps.map_set import MapSet
from ctxdask.maps.search import BATCH, GuidedDetector, Scan, guided_search, likeliest
from ctxdask.maps.statistics import count_maps
from ctxdask.scenes import Candidates, Detections

from support.desks import FRAME, box, desks
from support.scenes import assert_same

KEYBOARD, SCREEN = box(0.31, 0.81, 0.2, 0.06), box(0.31, 0.51, 0.2, 0.25)
SIZES = [(0.04, 0.05), (0.2, 0.06), (0.2, 0.25), (0.6, 0.7)]
XYXY = np.array([box(*centre, *size) for size in SIZES for centre in cell_centres(50)])


@pytest.fixture(scope="module")
def maps():
    return MapSet.fit(count_maps(desks(400)))


def is_at(xyxy, wanted):
    return np.isclose(xyxy, wanted).all(axis=1) * 1.0


@dataclass
class Oracle:
    wanted: np.ndarray
    asked: list = field(default_factory=list)

    def windows(self, width, height):
        return Windows(XYXY, *np.zeros((3, len(XYXY)), int))

    def score(self, picture, windows):
        self.asked.append(len(windows))
        return is_at(windows.xyxy, self.wanted)

    def detections(self, windows, probability):
        return Detections.of(windows.xyxy[probability > 0], Candidates.of(0, probability[probability > 0]))


@given(st.lists(st.integers(1, 6), max_size=30), st.integers(0, 40), st.sampled_from([0.31, 0.83, 1]))
def test_the_chosen_windows_are_the_head_of_a_plain_sort(weights, budget, mass):
    chance = np.array(weights, float) / max(sum(weights), 1)
    order = np.argsort(-chance, kind="stable")
    before = np.cumsum(chance[order]) - chance[order]
    np.testing.assert_array_equal(likeliest(chance, mass, budget), np.sort(order[before < mass][:budget]))


def test_search_goes_likeliest_first_and_stops_when_told(maps):
    found, scan = maps.where("screen", [("keyboard", KEYBOARD)], frame=FRAME), Scan.of(XYXY, FRAME)

    def search(**limits):
        return guided_search(found, scan, lambda xyxy: is_at(xyxy, SCREEN), **limits)

    everything, chance = search(), scan.chances(found)
    assert sorted(everything.index) == list(range(len(XYXY)))
    assert (np.diff(chance[everything.index]) <= 0).all()
    assert everything.score.argmax() < 10
    assert len(search(enough=1).index) == BATCH
    assert len(search(budget=7).index) == 7
    some = search(mass=0.9).index
    assert chance[some[:-1]].sum() < 0.9 <= chance[some].sum()


def test_a_find_guides_the_next_detector(maps):
    picture = np.zeros((100, 200, 3), np.uint8)

    def found(detectors, known=(), **options):
        return GuidedDetector(detectors, maps, **options)(picture, known).candidates.rows.label.tolist()

    assert found({"screen": Oracle(SCREEN)}, share=0.002) == []
    assert found({"screen": Oracle(SCREEN)}, [("keyboard", KEYBOARD)], share=0.002) == [0]
    screen, car = Oracle(SCREEN), Oracle(SCREEN)
    detectors = {"keyboard": (keyboard := Oracle(KEYBOARD)), "screen": screen, "car": car}
    assert found(detectors, mass=0.95, least_presence=0.05) == [0, 1]
    assert screen.asked[0] < keyboard.asked[0] / 3
    assert car.asked == []


def test_with_every_window_the_real_detectors_find_what_a_full_scan_finds(detector_model, drawn):
    model = ctxdask.load_model(detector_model)
    picture = load_photograph(read_dataset(drawn / "data").images.photograph[0])
    detectors = model.detectors.suite.window_detectors
    guided = GuidedDetector(detectors, model.maps, share=1)(picture)
    assert len(guided)
    for label, detector in enumerate(detectors.values()):
        assert_same(guided.xyxy[guided.candidates.rows.label == label], detector(picture).xyxy)


def test_a_class_without_a_map_gets_a_full_scan():
    scenes = desks(20)
    maps, detector = MapSet.fit(count_maps(scenes.with_classes([*scenes.classes, "mug"]))), Oracle(SCREEN)
    GuidedDetector({"mug": detector}, maps, share=0.1)(np.zeros((100, 200, 3), np.uint8))
    assert detector.asked == [len(XYXY)]


def test_commands_score_only_a_share_of_the_windows(detector_model, drawn, tmp_path, monkeypatch):
    (photographs := tmp_path / "photographs").mkdir()
    shutil.copy(min((drawn / "data/Images").iterdir()), photographs)
    asked, score = [], SlidingDetector.score
    monkeypatch.setattr(SlidingDetector, "score", lambda *all: asked.append(len(all[2])) or score(*all))

    def windows(command, **options):
        asked.clear()
        command(photographs, model=detector_model, workers=1, **options)
        return sum(asked)

    store, out = tmp_path / "store", tmp_path / "out.json"
    full = windows(ctxdask.detect, store=store)
    assert windows(ctxdask.detect, store=store, guided=0.25) == pytest.approx(full / 4, rel=0.01)
    assert windows(ctxdask.relabel, out=out, guided=0.1) == pytest.approx(full / 10, rel=0.01)
    assert windows(ctxdask.relabel, out=out, guided=1) == full
    with pytest.raises(InputError, match="above 0 and at most 1"):
        windows(ctxdask.relabel, out=out, guided=30)
    with pytest.raises(InputError, match="no --detections"):
        windows(ctxdask.relabel, out=out, guided=0.1, detections=drawn / "detections.json")
    with pytest.raises(InputError, match="needs --model"):
        ctxdask.detect(photographs, store, guided=0.1)


def test_bad_limits_and_classifiers_are_refused(maps):
    found, scan = maps.where("screen"), Scan.of(XYXY, FRAME)
    for limits in ({"mass": 0}, {"mass": 90}, {"budget": -1}):
        with pytest.raises(InputError, match=next(iter(limits))):
            guided_search(found, scan, np.sum, **limits)
    with pytest.raises(InputError, match="shape"):
        guided_search(found, scan, np.sum)
    with pytest.raises(InputError, match="four finite"):
        Scan.of([[0, 0, 1]], FRAME)
    assert not len(guided_search(found, Scan.of(np.zeros((0, 4)), FRAME), np.sum).index)
