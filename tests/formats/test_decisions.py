"""The decisions that `apply` takes as people save them, and what it refuses."""

import os

import pytest

import ctxdask
from ctxdask.formats.datasets import read_dataset

from support.datasets import coco, names, write
from support.decisions import BOX, HEADER, contents, rows_for, saved, yolo_project
from support.runs import cli


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def numbered(tmp_path):
    """Names and ids that a spreadsheet changes."""
    classes = tuple(enumerate(["007", "1.10", "1-2", "=sum", "tv"], 1))
    document = coco({"id": 123456789012345678}, {"id": 123456789012345679}, images=(1, 2), categories=classes)
    document["images"][0]["file_name"], document["images"][1]["file_name"] = "000012.jpg", "12.jpg"
    return write(tmp_path / "set.json", document)


def test_decisions_survive_a_spreadsheet(numbered, tmp_path):
    decided = [("relabel", "000012", 1, "1.10"), ("move", "000012", 0, "=sum", (4.5, 6, 24, 18))]
    rows = rows_for(numbered, *decided, ("add", "000012", None, "007", BOX))
    ctxdask.apply(numbered, saved(rows), "clean.json")
    assert names(read_dataset("clean.json")) == ["=sum", "1.10", "007"]
    changed = {"000012": "12", "1.10": "1,1", "007": "7", "=sum": "'=sum", 4.5: "4,5", "accept": "Yes"}
    changed |= dict.fromkeys(["123456789012345678", "123456789012345679"], "1,23457E+17")
    rows = [[changed.get(cell, cell) for cell in row] for row in reversed(rows)]
    rows += [["reject", "delete", "gone"], [], ["", "add", "undecided"]]
    said = cli("apply", numbered, "--decisions", saved(rows, delimiter=";"), "--out", "again.json")
    assert (tmp_path / "again.json").read_bytes() == (tmp_path / "clean.json").read_bytes()
    assert "Classes changed: 2" in said
    assert (tmp_path / "again.changes.csv").read_text().count("\n") == 5


@pytest.mark.parametrize(
    ("name", "cell"),
    [("2024-01-05", "45296"), ("2024-01-05", "1/5/2024"), ("é", "e\u0301"), ("1e5", "1.00E+05")],
)
def test_an_image_is_found_under_a_name_that_was_saved_differently(tmp_path, name, cell):
    source = write(tmp_path / "set.json", coco({}) | {"images": [{"id": 1, "file_name": f"{name}.jpg"}]})
    [row] = rows_for(source, ("delete", name, 0))
    assert ctxdask.apply(source, saved([[*row[:2], cell, *row[3:]]]), "fixed").counts == {"delete": 1}


def test_a_row_typed_in_may_use_the_names_of_a_class_file(numbered, tmp_path):
    write(tmp_path / "classes.yaml", "screen: [tv]\nagent: ['007']")
    row = ["x", "relabel", "000012", "123456789012345679", "agent", "screen"]
    assert ctxdask.apply(numbered, saved([row]), "a.json", classes="classes.yaml").new_classes == []
    assert names(read_dataset("a.json")) == ["007", "tv"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"decision": "maybe"}, "`maybe` is no decision"),
        ({"action": "paint"}, "`paint` is no action"),
        ({"action": "delete", "new_label": ""}, "conflicts with row 2"),
        ({"new_label": "1.10"}, "conflicts with row 2"),
        ({"new_label": "02-Jan"}, "may be a spreadsheet's version of"),
        ({"new_label": ""}, "needs a new_label"),
        ({"label": "tv"}, "is a `007`, not a `tv`"),
        ({"image": "13"}, "no image `13` with this key"),
        ({"annotation_id": "99"}, "no annotation"),
        ({"annotation_id": "5", "label": "007", "key": ""}, "no annotation `5`"),
        ({"key": ""}, "needs the annotation_id and the label"),
        ({"key": "1.2E+11"}, "is no key"),
        ({"left": 1, "top": 1, "right": 5}, "needs left < right"),
        ({"left": 1, "top": 1, "right": 1234, "bottom": 5}, "outside the image"),
    ],
)
def test_a_faulty_row_is_named_and_nothing_is_written(numbered, change, message):
    [row] = rows_for(numbered, ("relabel", "000012", 0, "tv"))
    rows = [row, (dict(zip(HEADER, row, strict=True)) | change).values()]
    with pytest.raises(ctxdask.InputError, match=f"decisions.csv: row 3: .*{message}"):
        ctxdask.apply(numbered, saved(rows), "fixed.json")
    assert sorted(os.listdir()) == ["decisions.csv", "set.json"]


def test_decisions_on_other_annotations_are_refused(tmp_path):
    source = yolo_project(tmp_path / "set")
    for out, decision in (("once", ("delete", "val/a", 0)), ("twice", ("drop_image", "val/a"))):
        ctxdask.apply(source, saved(rows_for(source, decision)), out)
        # The same labels are still in `train/a`, and must not be taken for those of `val/a`.
        with pytest.raises(ctxdask.InputError, match=r"row 2: .* made on other annotations"):
            ctxdask.apply(f"{out}/data.yaml", "decisions.csv", "again")


def test_the_input_is_never_written_over(numbered, tmp_path):
    yolo_project(tmp_path / "set")
    write(tmp_path / "table.csv", "image,name,xmin,ymin,xmax,ymax\na.jpg,car,1,2,30,40\n")
    before, decisions = contents(tmp_path), saved([])
    for dataset, out in (
        ("set.json", "set.json"),
        ("set", "set/fixed"),
        ("set/data.yaml", "set"),
        ("set", "."),
    ):
        with pytest.raises(ctxdask.StoreError):
            ctxdask.apply(dataset, decisions, out)
    with pytest.raises(ctxdask.InputError, match="only these can be corrected"):
        ctxdask.apply("table.csv", decisions, "fixed")
    os.unlink(decisions)
    assert contents(tmp_path) == before
