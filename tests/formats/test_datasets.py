import json
import pickle
import struct
import zlib

import fsspec
import pytest

from ctxdask.errors import InputError
from ctxdask.formats import limits
from ctxdask.formats.datasets import open_dataset, read_dataset
from ctxdask.formats.reading import ParsedScenes

from support.datasets import (
    SIZE,
    annotation,
    bndbox,
    boxes,
    coco,
    labelme_object,
    names,
    photograph,
    polygon,
    voc,
    write,
)
from support.scenes import assert_same

DRAWN = {"label": "café", "points": [[2, 3], [12, 9]], "shape_type": "rectangle"}
SAMPLES = {
    "labelme": {"a.xml": annotation("\n", SIZE, "\n", labelme_object("café"))},
    "voc": {"a.xml": voc(f"\n<name>café</name>\n{bndbox()}")},
    "coco": {
        "a.json": json.dumps(coco({}, categories=[(1, "café")]), indent=1, ensure_ascii=False).replace(
            "p1", "a"
        )
    },
    "labelme-json": {
        "a.json": json.dumps({"shapes": [DRAWN], "imagePath": "a.jpg"}, indent=1, ensure_ascii=False)
    },
    "yolo": {"a.txt": "0 0.175 0.2 0.25 0.2\n", "classes.txt": "café\n"},
}
SAVED = {
    "plainly": str.encode,
    "by Notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "by PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "with blank lines": lambda text: (text + "\n\n").encode(),
}


def sample(folder, format, save=str.encode):
    for name, text in SAMPLES[format].items():
        write(folder / name, save(text))
        write(folder / f"._{name}", b"\0\5\26\7")
    photograph(folder / "a.jpg")
    return folder


@pytest.mark.parametrize("format", SAMPLES)
@pytest.mark.parametrize("how", SAVED)
def test_each_format_is_recognised_and_read_however_it_was_saved(tmp_path, format, how):
    folder = sample(tmp_path / "my [data]*", format, SAVED[how])
    for location in (folder, folder / next(iter(SAMPLES[format]))):
        assert open_dataset(location).format.name == format
        scenes = read_dataset(location)
        assert (names(scenes), boxes(scenes)) == (["café"], [[2, 3, 12, 9]])
        assert (scenes.images.name.tolist(), scenes.images.photograph.tolist()) == (
            ["a"],
            [f"{folder}/a.jpg"],
        )


@pytest.mark.parametrize("format", SAMPLES)
def test_a_url_reads_as_a_path_does(tmp_path, format):
    url = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").put(str(sample(tmp_path, format)), url, recursive=True)
    scenes = read_dataset(url)
    assert_same(scenes.annotations, read_dataset(tmp_path).annotations)
    assert scenes.images.photograph.tolist() == [f"{url}/a.jpg"]


def test_xml_in_its_declared_encoding(tmp_path):
    text = '<?xml version="1.0" encoding="windows-1252"?><!-- note -->' + SAMPLES["voc"]["a.xml"]
    assert names(read_dataset(write(tmp_path / "a.xml", text.encode("cp1252")))) == ["café"]


def test_two_formats_in_one_folder_need_a_choice(tmp_path):
    sample(sample(tmp_path, "voc"), "yolo")
    with pytest.raises(InputError, match="voc and yolo files; choose with --format"):
        open_dataset(tmp_path)
    for format in ("voc", "yolo", "photographs"):
        assert open_dataset(tmp_path, format=format).format.name == format
    with pytest.raises(InputError, match="found no coco files"):
        open_dataset(tmp_path, format="coco")


@pytest.mark.parametrize("format", SAMPLES)
def test_results_and_stores_in_the_folder_are_passed_over(tmp_path, format):
    write(tmp_path / "detections.json", [{"image_id": "a"}])
    write(tmp_path / "run/store.zarr/zarr.json", {"images": []})
    write(tmp_path / "run/metrics.json", {"results": [], "images": 3})
    assert len(read_dataset(sample(tmp_path, format))) == 1


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("nothing", "no such file or folder"),
        (".", "found no files of a known format"),
        ("set.zip", "unpacked"),
    ],
)
def test_what_is_no_dataset(tmp_path, name, cause):
    write(tmp_path / "set.zip", b"PK\3\4")
    with pytest.raises(InputError, match=cause):
        open_dataset(tmp_path / name)


@pytest.mark.parametrize("format", ["labelme", "voc", "labelme-json", "yolo"])
@pytest.mark.parametrize("good", ["", "abdefg"])
def test_bad_files_fail_by_name_or_are_skipped_and_listed(tmp_path, format, good):
    name, text = next(iter(SAMPLES[format].items()))
    suffix = name[1:]
    for stem in [*good, "c", "h"]:
        write(tmp_path / f"{stem}{suffix}", text if stem in good else text[: len(text) // 2])
        photograph(tmp_path / f"{stem}.jpg")
    with pytest.raises(InputError, match=f"^{tmp_path}/c{suffix}: .+"):
        read_dataset(tmp_path)
    reading = open_dataset(tmp_path).read(skip_bad=True)
    assert reading.scenes.images.name.tolist() == list(good)
    assert [line.partition(": ")[0] for line in reading.skipped] == [
        f"{tmp_path}/{stem}{suffix}" for stem in "ch"
    ]


@pytest.mark.parametrize("size", [1, 2, 5])
def test_chunks_travel_and_add_up_to_the_whole(tmp_path, size):
    for index, name in enumerate(["tree", "Car", "sky", "car", "bus"]):
        write(tmp_path / f"{index % 2}/{index}.xml", annotation(SIZE, labelme_object(name)))
    source = open_dataset(tmp_path)
    chunks = [pickle.loads(pickle.dumps(chunk)) for chunk in source.chunks(size)]
    assert_same(ParsedScenes.join([chunk.read() for chunk in chunks]), source.read())


def test_a_link_that_loops_is_followed_once(tmp_path):
    (sample(tmp_path, "voc") / "again").symlink_to(tmp_path)
    assert len(read_dataset(tmp_path)) == 1


def test_entities_are_not_expanded(tmp_path):
    secret = write(tmp_path / "secret", "hidden")
    for entity in ('"hidden"', f'SYSTEM "{secret.as_uri()}"'):
        text = f"<!DOCTYPE annotation [<!ENTITY e {entity}>]>" + voc(f"<name>&e;</name>{bndbox()}")
        with pytest.raises(InputError, match="entities") as refusal:
            read_dataset(write(tmp_path / "a.xml", text))
        assert "hidden" not in str(refusal.value)


def png_header(width, height):
    chunk = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n\0\0\0\r" + chunk + struct.pack(">I", zlib.crc32(chunk)) + b"\0\0\0\0IDAT"


TALL = "<imagesize><nrows>1000000</nrows><ncols>9</ncols></imagesize>"
TOO_MUCH = {
    "pixels on a side": ("a.xml", lambda: voc(size=(2_000_000, 100))),
    "side of an image": ("a.png", lambda: png_header(2_000_000, 50_000)),
    "objects in an image": ("a.txt", lambda: "0 .5 .5 .1 .1\n" * (limits.OBJECTS_AN_IMAGE + 1)),
    "points in a polygon": (
        "a.json",
        lambda: coco({"segmentation": [[1, 2] * (limits.POINTS_A_POLYGON + 1)]}),
    ),
    "runs of pixels": (
        "a.xml",
        lambda: annotation(TALL, *[labelme_object(shape=polygon((0, 0), (9, 0), (9, 10**6)))] * 6),
    ),
    "characters in a class name": ("a.xml", lambda: annotation(labelme_object("car side " * 200))),
    "nested too deeply": ("a.json", lambda: '{"images": [], "info": ' + "[" * 100_000 + "]" * 100_000 + "}"),
    "Excessive depth": ("a.xml", lambda: annotation("<a>" * 300, "</a>" * 300)),
}


@pytest.mark.parametrize("cause", TOO_MUCH)
def test_limits(tmp_path, cause):
    name, content = TOO_MUCH[cause]
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        read_dataset(write(tmp_path / name, content()))
