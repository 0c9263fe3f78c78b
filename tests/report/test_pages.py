import json
import shutil

import pytest

import ctxdask

from support.browser import opened

NAME = "<script>alert(1)</script>"


def copy_with_a_script_for_a_name(drawn, data, photographs):
    shutil.copytree(drawn / "data", data)
    if not photographs:
        shutil.rmtree(data / "Images")
    for file in (data / "Annotations").iterdir():
        # It takes the first class's place in the alphabet, which the detections' ids follow.
        file.write_text(file.read_text().replace(">building<", ">&lt;script&gt;alert(1)&lt;/script&gt;<"))
    return data


def check_page(page, photographs):
    """It stands alone, shows names as text, fits a phone, and no tag lies on a picture."""
    page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
    assert NAME in page.inner_text("main")
    assert page.locator("script").count() == 0
    assert page.locator(".tag").count() > 0
    assert bool(page.locator(".view image").count()) == photographs
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    hiding = """[...document.querySelectorAll('.tag rect')].filter(tag => {
        const own = tag.getBoundingClientRect()
        const picture = tag.closest('.view').querySelector('image, .ground').getBoundingClientRect()
        return own.bottom > picture.top && own.top < picture.bottom
    }).length"""
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(hiding) == 0


def table_after(page, heading):
    rows = page.locator(f"{heading} ~ table").first.locator("tbody tr").all()
    return {
        cells[0].split("\n")[0]: cells[1:] for row in rows if (cells := row.locator("td").all_inner_texts())
    }


@pytest.mark.parametrize(("photographs", "settings"), [(True, None), (False, ["learned"])])
def test_crossval_leads_with_the_gain_its_steps_and_the_errors(drawn, tmp_path, photographs, settings):
    data = copy_with_a_script_for_a_name(drawn, tmp_path / "data", photographs)
    options = {"detections": drawn / "detections.json", "folds": 2, "settings": settings, "workers": 1}
    metrics = ctxdask.crossval(data, tmp_path / "run", **options)
    learned = next(row for row in metrics["results"] if row["setting"] == "learned")
    for key in ("ap", "coco_ap"):
        steps = [one["gain"][key]["value"] for one in metrics["steps"]["gains"] if one["folds"]]
        assert sum(steps) == pytest.approx(learned["gain"][key]["value"], abs=1e-6)
    with opened(tmp_path / "run/report.html") as page:
        assert page.inner_text("h1") == metrics["verdict"]
        assert page.locator(".big").first.inner_text() == f"{100 * learned['gain']['ap']['value']:+.1f}"
        counts = [str(learned[side]["background"]) for side in ("mended", "caused")]
        assert table_after(page, "#errors")["Background"][:2] == counts
        assert "Proved optimal" not in page.inner_text("main")
        check_page(page, photographs)
        assert ("Proved optimal" in page.inner_text("main")) == (settings is None)
        for card in page.locator(".change").all():
            tagged = {text[0] for text in card.locator(".tag.accent text").all_text_contents()}
            assert tagged == set(card.locator("kbd").all_inner_texts())
        assert page.locator("kbd").count() > 0
        before, after = (one.bounding_box() for one in page.locator(".change figure").all()[:2])
        assert after["y"] >= before["y"] + before["height"], "on a phone, the pictures stack"


def test_evaluate_shows_each_kind_of_error_and_compares(drawn, tmp_path):
    data = copy_with_a_script_for_a_name(drawn, tmp_path / "data", photographs=True)
    result = ctxdask.evaluate(data, drawn / "detections.json", out=tmp_path / "one", workers=1)
    with opened(tmp_path / "one/report.html") as page:
        shown = [f"{100 * result['errors']['background']:+.1f}", str(result["error_counts"]["background"])]
        assert table_after(page, "#errors")["Background"] == shown
        check_page(page, photographs=True)
        cells = page.locator(".matrix tbody td").all_inner_texts()
        assert sum(int(cell or 0) for cell in cells) == sum(one["count"] for one in result["confusion"])
        for kind, count in result["error_counts"].items():
            assert page.locator(f"h3#{kind}").count() == bool(count)

    rows = json.loads((drawn / "detections.json").read_text())
    (half := tmp_path / "half.json").write_text(json.dumps(rows[::2]))
    whole = shutil.copy(drawn / "detections.json", tmp_path / "whole.json")
    ctxdask.evaluate(data, [half, whole], out=tmp_path / "two", workers=1)
    with opened(tmp_path / "two/report.html") as page:
        assert page.inner_text("h1") == "whole is better than half"
        check_page(page, photographs=True)
