import numpy as np
import pytest
from PIL import Image

from ctxdask.errors import InputError
from ctxdask.formats.datasets import read_dataset
from ctxdask.formats.photographs import load_photograph, photograph_size

from support.datasets import photograph, write


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        ("L", "png"),
        ("LA", "png"),
        ("P", "gif"),
        ("RGBA", "png"),
        ("CMYK", "jpg"),
        ("CMYK", "tif"),
        ("RGB", "webp"),
    ],
)
def test_every_mode_gives_rgb(tmp_path, mode, suffix):
    Image.new("RGB", (8, 6), (102, 102, 102)).convert(mode).save(path := tmp_path / f"a.{suffix}")
    loaded = load_photograph(path)
    assert (loaded.shape, loaded.dtype) == ((6, 8, 3), np.uint8)
    np.testing.assert_allclose(loaded, 102, atol=2)


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
def test_sixteen_bits_are_scaled_not_clipped(tmp_path, suffix):
    Image.fromarray(np.array([[0, 25700, 65535]], np.uint16)).save(path := tmp_path / f"a.{suffix}")
    assert load_photograph(path)[0, :, 1].tolist() == [0, 100, 255]


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize(
    ("orientation", "size", "red_corner"),
    [(3, (40, 24), (-1, -1)), (6, (24, 40), (0, -1)), (8, (24, 40), (-1, 0))],
)
def test_exif_rotation(tmp_path, suffix, orientation, size, red_corner):
    path = photograph(tmp_path / f"a.{suffix}", 40, 24, orientation)
    loaded = load_photograph(path)
    assert photograph_size(str(path)) == loaded.shape[1::-1] == size
    assert loaded[red_corner][0] > 200 > loaded[0, 0, 0]


def test_a_bare_folder_with_litter_is_a_dataset(tmp_path):
    for name in ("a.JPG", "b.jpeg", "trip/c.Png", "d.jpg", "d.png"):
        photograph(tmp_path / name)
    for litter in (
        "Thumbs.db",
        "desktop.ini",
        ".DS_Store",
        "._a.JPG",
        "__MACOSX/._b.jpeg",
        "__MACOSX/b.jpg",
        "todo.txt",
    ):
        write(tmp_path / litter, b"\0\5\26\7")
    images = read_dataset(tmp_path).images
    assert images.name.tolist() == ["a", "b", "d.jpg", "d.png", "trip/c"]
    assert (set(images.width), images.file_name[-1]) == ({40}, "trip/c.Png")


def test_a_scaled_copy_is_brought_to_the_annotated_size_but_a_turned_one_is_refused(tmp_path):
    path = photograph(tmp_path / "a.png", 40, 30)
    assert load_photograph(path, (80, 60)).shape == (60, 80, 3)
    with pytest.raises(InputError, match="40 x 30, but its annotations are for 30 x 40"):
        load_photograph(path, (30, 40))


@pytest.mark.parametrize("kept", [0, 10, 700])
def test_a_damaged_photograph_is_named(tmp_path, kept):
    path = photograph(tmp_path / "a.jpg", 400, 300)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"a\.jpg: "):
        load_photograph(path)
