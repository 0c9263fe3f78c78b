"""The review page in Chromium: from an audit, by way of keys and a saved file, to a corrected copy."""

import csv
import shutil

import numpy as np
import pytest
from PIL import Image

import ctxdask
from ctxdask.formats.datasets import read_dataset
from ctxdask.report import audit_page

from support import datasets
from support.browser import chromium, opened
from support.datasets import write
from support.desks import FRAME, desks
from support.runs import made_once

SCRIPT, FORMULA = "</script><script>alert(1)</script>", "=1+1"
CLASSES = ("keyboard", "screen", FORMULA, "car", SCRIPT)
IMAGES = 100


def truth():
    """Each image's objects, as (class, box)."""
    objects = desks(IMAGES).annotations
    boxes = np.clip(objects.rows.xyxy.round(), 0, FRAME * 2).astype(int).tolist()
    listed = [(CLASSES[label], box) for label, box in zip(objects.rows.label, boxes, strict=True)]
    return {f"{image:03}": listed[3 * image : 3 * image + 3] for image in range(IMAGES)} | {
        "100": listed[-3:]
    }


def faulty():
    scenes = truth()
    for image in ("002", "004", "006"):
        scenes[image][0] = ("car", scenes[image][0][1])
    left, top, right, bottom = scenes["008"][1][1]
    scenes["008"][1] = ("screen", [left + (right - left) // 3, top, right + (right - left) // 3, bottom])
    scenes["011"].append(scenes["011"][0])
    del scenes["012"][1]
    return scenes


def write_dataset(folder, format, scenes):
    rows = []
    for number, (image, objects) in enumerate(scenes.items()):
        noise = np.random.default_rng(min(number, IMAGES - 1)).integers(0, 255, (5, 10), np.uint8)
        folder.mkdir(exist_ok=True)
        Image.fromarray(noise).resize(FRAME).save(folder / f"{image}.jpg")
        parts = []
        for name, (x, y, right, bottom) in objects:
            label, text, size = (
                CLASSES.index(name),
                name.replace("<", "&lt;"),
                np.array([right - x, bottom - y]),
            )
            rows.append({"image_id": number, "category_id": label, "bbox": [x, y, *size.tolist()]})
            ring = datasets.polygon((x, y), (right, y), (right, bottom), (x, bottom))
            written = {
                "yolo": " ".join(map(str, [label, *(((x, y) + size / 2) / FRAME), *(size / FRAME)])) + "\n",
                "voc": f"<name>{text}</name>{datasets.bndbox(x + 1, y + 1, right, bottom)}",
                "labelme": datasets.labelme_object(text, ring),
                "labelme-json": {
                    "label": name,
                    "points": [[x, y], [right, bottom]],
                    "shape_type": "rectangle",
                },
            }
            parts.append(written.get(format))
        if format == "yolo":
            write(folder / f"{image}.txt", "".join(parts))
        elif format == "labelme-json":
            write(folder / f"{image}.json", {"shapes": parts})
        elif format != "coco":
            text = datasets.voc(*parts, size=FRAME) if format == "voc" else datasets.annotation(*parts)
            write(folder / f"{image}.xml", text)
    if format == "yolo":
        write(folder / "classes.txt", "\n".join(CLASSES))
    elif format == "coco":
        images = [{"id": number, "file_name": f"{image}.jpg"} for number, image in enumerate(scenes)]
        write(
            folder / "a.json", datasets.coco(*rows, categories=list(enumerate(CLASSES))) | {"images": images}
        )
    return folder


def audit(folder, format, **options):
    folder.mkdir(exist_ok=True)
    rng = np.random.default_rng(0)
    with open(folder / "found.csv", "w", newline="") as stream:
        table = csv.writer(stream)
        table.writerow(["image", "name", "xmin", "ymin", "xmax", "ymax", "score"])
        for image, objects in truth().items():
            table.writerows([f"{image}.jpg", name, *rng.normal(box, 0.1), 0.9] for name, box in objects)
    data = write_dataset(folder / "data", format, faulty())
    ctxdask.audit(data, folder / "audit", detections=folder / "found.csv", workers=1, **options)
    return folder / "audit/audit.html"


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    return made_once(tmp_path_factory, "reviewed", lambda folder: audit(folder, "coco"))


def go_to(page, kind, image):
    page.click(f"[data-kind={kind}]")
    for row in page.locator("#list li").all():
        row.dispatch_event("click")
        if image in page.inner_text("#views figure:last-child figcaption"):
            return
    pytest.fail(f"{image} is not among the findings of kind {kind}")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key) if len(key) == 1 or key[0].isupper() else page.keyboard.insert_text(key)


def save(page, file):
    with page.expect_download() as download:
        press(page, "Control+s")
    download.value.save_as(file)
    return file


def assert_holds(folder, expected):
    found = read_dataset(folder)
    assert found.images.name.tolist() == list(expected)
    assert datasets.names(found) == [name for objects in expected.values() for name, _ in objects]
    boxes = [box for objects in expected.values() for _, box in objects]
    assert np.abs(found.annotations.rows.xyxy - boxes).max() < 1.5


@pytest.mark.parametrize("format", ["coco", "yolo", "voc", "labelme", "labelme-json"])
def test_a_review_changes_exactly_what_was_decided(browser, audited, tmp_path, format):
    folder = audited if format == "coco" else audit(tmp_path, format).parents[1]
    with opened(folder / "audit/audit.html", browser) as page:
        for kind, image, keys in [
            ("class", "002", "a"),
            ("class", "004", ["c", "trackball", "Enter"]),
            ("class", "006", "azr"),
            ("box", "008", "a"),
            ("duplicate", "011", "a"),
            ("missed", "012", "a"),
            ("copy", "099", "a"),
        ]:
            go_to(page, kind, image)
            press(page, *keys)
            page.evaluate("document.querySelector('#help').close()")
        page.reload()
        decisions = save(page, tmp_path / "decisions.csv")
    result = ctxdask.apply(folder / "data", decisions, tmp_path / "fixed")
    assert result.counts == {"relabel": 2, "move": 1, "delete": 1, "add": 1, "drop_image": 1}

    expected = truth()
    expected["004"][0] = ("trackball", expected["004"][0][1])
    expected["006"] = faulty()["006"]
    expected["012"].append(expected["012"].pop(1))
    del expected["100"]
    assert_holds(tmp_path / "fixed", expected)
    edited = {"a", "classes", "002", "004", "008", "011", "012", "100"}
    for file in (file for file in (folder / "data").iterdir() if file.stem not in edited):
        assert (tmp_path / "fixed" / file.name).read_bytes() == file.read_bytes()


def test_decisions_stay_with_their_page_and_come_back_from_a_spreadsheet(browser, audited, tmp_path):
    page_file = shutil.copyfile(audited / "audit/audit.html", tmp_path / "audit.html")
    with opened(page_file, browser) as page:
        go_to(page, "duplicate", "011")
        press(page, "s", "a")
        go_to(page, "class", "002")
        press(page, "c", "=1", "Enter")
        go_to(page, "missed", "012")
        handle = page.locator(".handle").first.bounding_box()
        page.mouse.move(handle["x"] + handle["width"] / 2, handle["y"] + handle["height"] / 2)
        page.mouse.down()
        page.mouse.move(handle["x"] + 80, handle["y"])
        page.mouse.up()
        press(page, "a")
        saved = save(page, tmp_path / "decisions.csv").read_text("utf-8-sig")
        header, *rows = csv.reader(saved.splitlines())
        accepted = {row[1]: dict(zip(header, row, strict=True)) for row in rows if row[0] == "accept"}
        assert (accepted["relabel"]["new_label"], accepted["delete"]["key"][-2:]) == (f"'{FORMULA}", "-0")
        assert float(accepted["add"]["left"]) > truth()["012"][1][1][0] + 2

        # Another audit, written to the same place.
        text = page_file.read_text()
        page_file.write_text(text.replace('{"id":"', '{"id":"other', 1))
        page.reload()
        assert page.locator("#list .accept").count() == 0
        with open(tmp_path / "edited.csv", "w", newline="") as stream:
            numbers = (
                [
                    *row[:2],
                    row[2].lstrip("0"),
                    *row[3:6],
                    *(one.replace(".", ",") for one in row[6:11]),
                    *row[11:],
                ]
                for row in rows
            )
            csv.writer(stream, delimiter=";").writerows(
                [header, *sorted(numbers), ["accept", "delete", "other"]]
            )
        page.set_input_files("#file", tmp_path / "edited.csv")
        page.wait_for_selector("#toast:has-text('Loaded 3 decisions. 1 ')")
        assert save(page, tmp_path / "again.csv").read_text("utf-8-sig") == saved


def test_the_page_shows_names_as_text_and_fits_a_phone(browser, audited):
    with opened(audited / "audit/audit.html", browser) as page:
        go_to(page, "duplicate", "011")
        assert page.locator("script").count() == 2
        assert SCRIPT[:30] in page.locator("#scene").text_content()
        page.click("[data-kind=class]")
        page.select_option("#class", "keyboard")
        assert page.locator("#list li").all_inner_texts() == ["car → keyboard\n99%"] * 3
        page.set_viewport_size({"width": 360, "height": 740})
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        page.click("[data-act=acceptAll]")
        assert page.locator("#list .accept").count() == 3


def test_the_saved_file_never_conflicts_with_itself(browser, audited, tmp_path):
    """The page gets a second finding on the duplicate."""
    text = (audited / "audit/audit.html").read_text()
    more = '{"kind":"class","image":"011","likely":true,"place":3,"label":"screen","window":[0,0,200,100]},'
    with opened(
        write(tmp_path / "audit.html", text.replace('"findings":[', f'"findings":[{more}')), browser
    ) as page:
        for kind, action in (("class", "relabel"), ("duplicate", "delete"), ("class", "relabel")):
            go_to(page, kind, "011")
            press(page, "a")
            decisions = save(page, tmp_path / "decisions.csv")
            assert ctxdask.apply(audited / "data", decisions, tmp_path / "fixed").counts == {action: 1}


def test_a_class_file_and_the_limit(browser, tmp_path, monkeypatch):
    monkeypatch.setattr(audit_page, "MOST_FINDINGS", 6)
    # Without the keyboards, the audit counts places differently from the files.
    classes = write(tmp_path / "classes.json", {"display": ["screen"], "car": [], FORMULA: [], SCRIPT: []})
    with opened(audit(tmp_path, "voc", classes=classes), browser) as page:
        assert page.locator("#list li").count() <= 6
        go_to(page, "box", "008")
        press(page, "a")
        go_to(page, "missed", "012")
        assert "display" in page.inner_text("#question")
        press(page, "a")
        decisions = save(page, tmp_path / "decisions.csv")
    ctxdask.apply(tmp_path / "data", decisions, tmp_path / "fixed")
    assert_holds(
        tmp_path / "fixed", faulty() | {"008": truth()["008"], "012": [*faulty()["012"], truth()["012"][1]]}
    )


def test_right_labels_are_not_shown_as_suspects(browser, tmp_path):
    scenes = truth()
    del scenes["100"]
    ctxdask.audit(write_dataset(tmp_path / "data", "coco", scenes), tmp_path / "audit", workers=1)
    with opened(tmp_path / "audit/audit.html", browser) as page:
        assert "0 of 300 labels look wrong" in page.inner_text("header")
        assert (page.inner_text("#nothing h2"), page.locator("#list li").count()) == (
            "Nothing looks wrong",
            0,
        )
