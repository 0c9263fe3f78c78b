"""The real networks, downloaded by name, on a few images."""

import re
from dataclasses import replace

import numpy as np
import pytest
import skimage

from ctxdask.detectors import hub
from ctxdask.detectors.fitting import fit_suite
from ctxdask.detectors.pretrained import HubDetector
from ctxdask.detectors.suite import DetectorSuite, detect_scenes
from ctxdask.detectors.training import InMemory
from ctxdask.errors import InputError
from ctxdask.evaluation.matching import match
from ctxdask.evaluation.measures import measure
from ctxdask.formats.datasets import read_dataset
from ctxdask.formats.photographs import load_photograph
from ctxdask.geometry import pairwise_iou
from ctxdask.store import bundles

torch = pytest.importorskip("torch", reason="needs the extra `pretrained`")
pytest.importorskip("transformers", reason="needs the extra `pretrained`")


def test_detr_finds_cocos_objects(real_data):
    scenes = read_dataset(real_data("coco-photos"))[:2]
    detector = HubDetector.named()
    found = detect_scenes(detector, scenes, [load_photograph(one) for one in scenes.images.photograph])
    assert len(detector.classes) == 80
    assert re.fullmatch("[0-9a-f]{40}", detector.model.revision)
    assert measure(match(found)).overall.ap > 0.5
    assert found.detections.rows.candidates.counts.max() > 2


def test_bfloat16_finds_what_float32_does(monkeypatch):
    from ctxdask.detectors import resnet

    if not resnet.has_bfloat16():
        pytest.skip("this processor has no bfloat16")
    picture, found = skimage.data.astronaut()[::4, ::4], []
    for fast in False, True:
        monkeypatch.setattr(resnet, "has_bfloat16", lambda fast=fast: fast)
        hub._network.cache_clear()
        found.append(HubDetector.named()(picture)[:1])
    exact, rounded = (one.candidates.rows.score.max() for one in found)
    assert 0 < abs(exact - rounded) < 0.01 or torch.cuda.is_available()
    assert pairwise_iou(found[0].xyxy, found[1].xyxy) > 0.97


def test_the_head_learns_the_classes_that_detr_lacks(drawn):
    specs = [spec for spec in drawn.specs if spec.name in ("screen", "desk", "wall", "sky", "road")]
    scenes = drawn.scenes.with_classes([spec.name for spec in specs])
    fitted = fit_suite(InMemory(scenes[:16], drawn.pictures[:16]), specs, "pretrained")
    content = bundles.dumps(fitted)
    suite = bundles.loads(content, DetectorSuite)
    assert len(content) < 4e6
    assert (suite.pretrained.classes, suite.regions.classes) == (("screen",), ("desk", "wall", "sky", "road"))
    found = detect_scenes(replace(suite, pretrained=None), scenes[40:44], drawn.pictures[40:44])
    by_class = measure(match(found)).by_class
    assert min(by_class[name].ap for name in suite.regions.classes) > 0.4
    assert np.isfinite(found.annotations.rows.horizontality).all()


def test_without_the_extra_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setattr(hub, "find_spec", lambda name: None)
    with pytest.raises(InputError, match="extra `pretrained`"):
        HubDetector.named()
