import numpy as np
import pytest

from ctxdask.errors import InputError
from ctxdask.formats.datasets import open_dataset, read_dataset

from support.datasets import boxes, names, photograph, pixels, write

ROW = "1 0.5 0.5 0.25 0.2"


@pytest.fixture
def read(tmp_path):
    def written(text):
        write(tmp_path / "classes.txt", "car\ntraffic light\n")
        write(tmp_path / "labels/a.txt", text)
        photograph(tmp_path / "images/a.jpg")
        return read_dataset(tmp_path)

    return written


@pytest.mark.parametrize(
    "text",
    [ROW, f"\n {ROW} \r\n\r\n", ROW.replace(" ", "\t"), "1.0 5e-1 5.0E-01 .25 2e-1\r", f"{ROW} 0.9"]
    + [ROW.replace(" ", mark) for mark in (",", ", ", ";", " ; ")]
    + [ROW.replace(".", ","), ROW.replace(".", ",").replace(" ", ";")],
)
def test_rows_however_they_are_spelled(read, text):
    scenes = read(text)
    assert (names(scenes), boxes(scenes)) == (["traffic light"], [[15, 12, 25, 18]])


def test_an_empty_or_absent_file_means_no_objects(read, tmp_path):
    write(tmp_path / "labels/empty.txt", "")
    photograph(tmp_path / "images/absent.png")
    photograph(tmp_path / "runs/plot.png")
    scenes = read(f"{ROW}\n{ROW}")
    assert dict(zip(scenes.images.name, scenes.annotations.counts, strict=True)) == {
        "a": 2,
        "absent": 0,
        "empty": 0,
    }


def test_polygon_rows_among_boxes_and_confidences(read, tmp_path):
    square = "0 0.25 0.2 0.5 0.2 0.5 0.6 0.25 0.6"
    scenes = read(f"{square}\n{ROW} 0.25\n{square} 0.75")
    assert boxes(scenes) == [[10, 6, 20, 18], [15, 12, 25, 18], [10, 6, 20, 18]]
    assert [pixels(scenes, row).sum() for row in range(3)] == [120, 0, 120]
    np.testing.assert_array_equal(open_dataset(tmp_path).read().scores, [np.nan, 0.25, 0.75])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("data.yaml", "nc: 2\nnames: ['no', 007]"),
        ("data.yaml", "names:\n  1: 007\n  0: no"),
        ("my-set.yml", "names: [no, 007]"),
        ("classes.txt", "\ufeffno\r\n007\r\n\r\n"),
        ("train/labels/classes.txt", "no\n007"),
        ("obj.names", "no\n007"),
    ],
)
@pytest.mark.parametrize("opened", [".", "train", "train/labels"])
def test_where_names_come_from(tmp_path, name, text, opened):
    write(tmp_path / name, text)
    write(tmp_path / "train/labels/a.txt", ROW)
    write(tmp_path / "README.roboflow.txt", "Exported on a Tuesday")
    scenes = read_dataset(tmp_path / opened)
    assert (len(scenes), scenes.classes, names(scenes)) == (1, ("no", "007"), ["007"])


def test_a_yaml_file_names_its_dataset(tmp_path):
    write(tmp_path / "sets/cars/labels/train/a.txt", ROW)
    near = write(tmp_path / "sets/cars/data.yaml", "path: /their/machine\ntrain: images/train\nnames: [a, b]")
    far = write(tmp_path / "configs/cars.yaml", "path: ../sets/cars\ntrain: images/train\nnames: [c, d]")
    assert (names(read_dataset(near)), names(read_dataset(far))) == (["b"], ["d"])


@pytest.mark.parametrize("line", ["./images/val/b.jpg", "C:\\work\\set\\images\\val\\b.jpg"])
def test_a_list_of_photographs_names_a_split(tmp_path, line):
    for name in ("train/b", "val/b", "val/c"):
        write(tmp_path / f"labels/{name}.txt", ROW)
    assert read_dataset(write(tmp_path / "val.txt", line)).images.name.tolist() == ["val/b"]


def test_labels_without_photographs_or_names_are_fractions_with_numbered_classes(tmp_path):
    write(tmp_path / "a.txt", "10 0.5 0.5 0.25 0.2")
    write(tmp_path / "b.txt", "2 0.5 0.5 1 1")
    scenes = open_dataset(tmp_path).read_all().scenes
    assert (scenes.classes, names(scenes)) == (("2", "10"), ["10", "2"])
    assert boxes(scenes) == [[0.375, 0.4, 0.625, 0.6], [0, 0, 1, 1]]
    assert not scenes.images.sized.any()


def test_labels_without_photographs_give_the_same_pair_features(read, tmp_path):
    from ctxdask.context.pairs import pair_features

    with_photograph = pair_features(read(f"{ROW}\n0 0.3 0.45 0.4 0.5").annotations).rows
    (tmp_path / "images/a.jpg").unlink()
    for name, values in pair_features(read_dataset(tmp_path).annotations).rows.columns().items():
        np.testing.assert_allclose(values, getattr(with_photograph, name), atol=1e-6)


def test_keypoints_are_not_polygons(tmp_path):
    write(tmp_path / "data.yaml", "names: [a, b]\nkpt_shape: [2, 3]")
    write(tmp_path / "labels/a.txt", f"{ROW} 0.1 0.1 2 0.9 0.9 1")
    assert boxes(read_dataset(tmp_path)) == [[0.375, 0.4, 0.625, 0.6]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("2 0.5 0.5 0.1 0.1", "class 2 has no name"),
        ("0.5 0.5 0.5 0.1 0.1", "not a class number"),
        (f"{ROW}\n1 0.5 0.5", "3 numbers"),
        ("car 0.5 0.5 0.1 0.1", "'car' is not a number"),
        ("0 0,5,1 0,5 0,1 0,1", "is not a number"),
        ("0 20 15 10 6", "not in pixels"),
        ("0 nan 0.5 0.1 0.1", "nan"),
    ],
)
def test_faults_are_named(read, text, cause):
    with pytest.raises(InputError, match=f"a.txt: .*{cause}"):
        read(text)


def test_a_label_file_may_be_named_like_a_list(tmp_path):
    write(tmp_path / "train.txt", ROW)
    write(tmp_path / "val.txt", "images/train.jpg")
    assert read_dataset(tmp_path).images.name.tolist() == ["train"]
