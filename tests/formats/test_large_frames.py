"""Aerial frames are far over the limit on pictures, which holds only where pixels are decoded."""

import struct
import zlib

import numpy as np
import pytest

import ctxdask
from ctxdask.errors import InputError
from ctxdask.formats.datasets import read_dataset
from ctxdask.formats.photographs import load_photograph

from support.datasets import coco, write

SIDE = 20_000


def test_the_size_of_a_photograph_that_is_too_large_to_decode(tmp_path):
    header = b"IHDR" + struct.pack(">IIBBBBB", SIDE, SIDE + 1, 8, 0, 0, 0, 0)
    start = b"\x89PNG\r\n\x1a\n\0\0\0\r" + header + struct.pack(">I", zlib.crc32(header))
    photograph = write(tmp_path / "images/a.png", start + b"\0\0\0\0IDAT")
    write(tmp_path / "labels/a.txt", "0 0.5 0.5 0.01 0.01")
    images = read_dataset(tmp_path).images
    assert (images.width[0], images.height[0]) == (SIDE, SIDE + 1)
    with pytest.raises(InputError, match="over the limit"):
        load_photograph(photograph)


@pytest.mark.parametrize("format", ["coco", "labelme"])
def test_masks_survive_without_a_frame_of_pixels(tmp_path, format):
    rings = [[19_000, 1, 19_040, 1, 19_040, 30], [19_100, 50, 19_140, 50, 19_140, 90]]
    counts = [SIDE * 19_990 + 7, 5, SIDE * 10 - 12]
    document = coco({"segmentation": rings}, {"segmentation": {"size": [SIDE, SIDE], "counts": counts}})
    document["images"][0] |= {"width": SIDE, "height": SIDE}
    given = read_dataset(source := write(tmp_path / "in/a.json", document)).annotations.rows.masks
    assert given.at(1).tolist() == [[y, 19_990, 19_991] for y in range(7, 12)]
    ctxdask.ingest(source, tmp_path / "store", workers=1)
    ctxdask.export(tmp_path / "store", format, tmp_path / "out.json")
    back = read_dataset(tmp_path / "out.json").annotations.rows.masks
    np.testing.assert_array_equal(back.rows, given.rows)
