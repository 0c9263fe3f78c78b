from dataclasses import dataclass
from pathlib import Path

import pytest

from ctxdask.detectors.fitting import fit_suite
from ctxdask.detectors.suite import detect_scenes
from ctxdask.detectors.training import InMemory
from ctxdask.scenes import Scenes


@dataclass
class Drawn:
    folder: Path
    specs: tuple
    scenes: Scenes
    pictures: list

    def part(self, rows):
        return InMemory(self.scenes[rows], self.pictures[rows])


@pytest.fixture(scope="session")
def drawn(tmp_path_factory):
    """Sixty of the demo's scenes: forty to fit on, and twenty to score."""
    # Imported here, so that the tests of the networks also run on a GPU machine that has little else.
    from ctxdask.formats.class_file import load_classes
    from ctxdask.formats.datasets import read_dataset
    from ctxdask.formats.photographs import load_photograph
    from ctxdask.stages.demo import draw_dataset

    draw_dataset(drawn := tmp_path_factory.mktemp("drawn"), 60)
    folder = drawn / "data"
    scenes = read_dataset(folder, "thesis")
    return Drawn(
        folder,
        load_classes("thesis").specs,
        scenes,
        [load_photograph(one) for one in scenes.images.photograph],
    )


@pytest.fixture(scope="session")
def suite(drawn):
    return fit_suite(drawn.part(slice(40)), drawn.specs)


@pytest.fixture(scope="session")
def detected(drawn, suite):
    return detect_scenes(suite, drawn.scenes[40:], drawn.pictures[40:])
