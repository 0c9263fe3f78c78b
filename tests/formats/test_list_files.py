"""A folder that is listed in buckets gives what one process, which sees every name, gives."""

import pytest

from ctxdask.errors import InputError
from ctxdask.formats import browse
from ctxdask.formats.datasets import open_dataset
from ctxdask.runtime.run import open_run
from ctxdask.stages import list_files
from ctxdask.stages.sizing import Sizing

from support.datasets import coco, write

YOLO, VOC = "0 0.5 0.5 0.2 0.2\n", "<annotation><object><name>a</name><bndbox/></object></annotation>"
STEMS = [f"{number:03}" for number in range(40)] + ["frame.7", "frame.8", "e\u0301"]


def each(pattern, content="", stems=STEMS):
    return {pattern.format(stem): content for stem in stems}


PROJECT = (
    each("train/labels/{}.txt", YOLO, STEMS[5:])
    | each("train/images/{}.jpg", "", STEMS[:30])
    | each("valid/labels/{}.jpg.txt", YOLO, ["lone"])
    | each("valid/images/{}.jpg", "", ["lone"])
)
LAYOUTS = {
    "flat": ("", each("{}.txt", YOLO) | each("{}.png") | {"classes.txt": "car", "\u00e9.JPG": ""}),
    "splits by folder": ("", PROJECT | {"runs/a.txt": YOLO, "plot.png": ""}),
    "project": ("", PROJECT | {"data.yaml": "{train: train/images, val: valid/images, names: [car]}"}),
    "project file": ("a.yaml", PROJECT | {"a.yaml": "{train: train/images, val: gone, names: [car]}"}),
    "mirror": ("Annotations", each("Annotations/a/{}.xml", VOC) | each("JPEGImages/a/{}.jpg")),
    "namesakes": ("", each("{}.jpg") | each("{}.png", "", STEMS[::3]) | each("b/{}.jpg") | {".x.jpg": ""}),
    "clips": ("", each("{}/0.txt", YOLO) | each("{}/1.txt", YOLO) | each("{}/2.txt", YOLO, STEMS[:9])),
    "coco": ("", each("train/{}.jpg") | each("{}/a.json", coco({}), ["train", "valid"])),
    "image sets": ("", each("Annotations/{}.xml", VOC) | {"ImageSets/train.txt": "001\n002"}),
}


@pytest.fixture(autouse=True)
def small_buckets(monkeypatch):
    for name, value in {"MOST_NAMES": 20, "NAMES_A_BUCKET": 16, "SAMPLED_NAMES": 0}.items():
        monkeypatch.setattr(list_files, name, value)
    monkeypatch.setattr(list_files, "_SPLITTERS_A_BUCKET", 3)
    monkeypatch.setattr("ctxdask.runtime.run.REMOVALS_A_TASK", 5)


def listed(location):
    with open_run(workers=1) as run:
        format, chunks, warning = list_files.list_files(run, str(location), None, Sizing("annotations", 7))
        return format, [entry for chunk in chunks for entry in chunk.load()], warning


@pytest.mark.parametrize("layout", LAYOUTS)
def test_buckets_give_the_same_images_unless_lists_name_them(tmp_path, monkeypatch, layout):
    named, contents = LAYOUTS[layout]
    for path, content in contents.items():
        write(tmp_path / "data" / path, content)
    whole, listers, children = open_dataset(tmp_path / "data" / named), set(), browse.children

    def counted(folder):
        listers.add(type(browse.lister.get()))
        return children(folder)

    monkeypatch.setattr(browse, "children", counted)
    assert listed(tmp_path / "data" / named) == (whole.format, list(whole.listing), whole.listing.warning)
    assert (browse.Lister in listers) == (layout == "image sets")


def test_a_large_folder_of_two_formats_is_refused(tmp_path):
    for path, content in (each("{}.txt", YOLO) | each("{}.xml", VOC)).items():
        write(tmp_path / path, content)
    with pytest.raises(InputError, match="voc and yolo files; choose with --format"):
        listed(tmp_path)
