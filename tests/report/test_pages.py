import shutil

import pytest

import ctxdask

from support.browser import opened

NAME = "<script>alert(1)</script>"


@pytest.mark.parametrize("photographs", [True, False])
def test_the_report_stands_alone_and_shows_names_as_text(drawn, tmp_path, photographs):
    shutil.copytree(drawn / "data", data := tmp_path / "data")
    if not photographs:
        shutil.rmtree(data / "Images")
    for file in (data / "Annotations").iterdir():
        # It takes the first class's place in the alphabet, which the detections' ids follow.
        file.write_text(file.read_text().replace(">building<", ">&lt;script&gt;alert(1)&lt;/script&gt;<"))
    ctxdask.crossval(data, tmp_path / "run", detections=drawn / "detections.json", folds=2, workers=1)
    with opened(tmp_path / "run/report.html") as page:
        assert "learned model" in page.inner_text("h1")
        assert NAME in page.inner_text("main")
        assert page.locator("script").count() == 0
        assert page.locator(".scene").count() > 0
        assert bool(page.locator(".scene img").count()) == photographs
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        for width in (1280, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
