import pytest

from ctxdask.errors import InputError
from ctxdask.formats.datasets import open_dataset, read_dataset

from support.datasets import annotation, bndbox, boxes, names, photograph, voc, write

CAR = "<name>car</name>"


@pytest.fixture
def read(tmp_path):
    def written(text):
        write(tmp_path / "Annotations/a.xml", text)
        assert open_dataset(tmp_path).format.name == "voc"
        return read_dataset(tmp_path)

    return written


def test_pixels_count_from_one_and_boxes_include_their_last(read):
    assert boxes(read(voc(CAR + bndbox(1, 1, 40, 30), CAR + bndbox(5, 6, 5, 6)))) == [
        [0, 0, 40, 30],
        [4, 5, 5, 6],
    ]


def test_decimal_coordinates(read):
    assert boxes(read(voc(CAR + bndbox(" 3.5 ", "4.0", "1.25e1", 9)))) == [[2.5, 3, 12.5, 9]]


def test_corners_the_wrong_way_round(read):
    assert boxes(read(voc(CAR + bndbox(12, 9, 3, 4)))) == [[2, 3, 12, 9]]


def test_size_zero(read, tmp_path):
    text = voc(CAR + bndbox(), size=(0, 0))
    assert not read(text).images.sized[0]
    photograph(tmp_path / "JPEGImages/a.jpg", 64, 48)
    images = read(text).images
    assert (images.width[0], images.height[0], images.sized[0]) == (64, 48, True)


def test_tags_in_any_order(read):
    box = "<bndbox><ymax>9</ymax><xmax>12</xmax><ymin>4</ymin><xmin>3</xmin></bndbox>"
    scenes = read(
        annotation(f"<object>{box}{CAR}</object>", "<size><height>30</height><width>40</width></size>")
    )
    assert (boxes(scenes), scenes.images.width[0]) == ([[2, 3, 12, 9]], 40)


def test_a_part_is_not_the_object(read):
    scenes = read(voc(f"<part><name>head</name>{bndbox(1, 1, 2, 2)}</part><name>person</name>{bndbox()}"))
    assert (names(scenes), boxes(scenes)) == (["person"], [[2, 3, 12, 9]])


def test_difficult_may_be_missing_and_is_not_a_crowd(read):
    flags = ["", "<difficult>1</difficult>", "<difficult/>", "<difficult>Unspecified</difficult>"]
    objects = read(voc(*(CAR + flag + bndbox() for flag in flags))).annotations.rows
    assert objects.difficult.tolist() == [False, True, False, False]
    assert not objects.crowd.any()


@pytest.mark.parametrize("lines", ["c\na\n", "a\r\n\r\nc", "a -1\nc  1\n", "a.jpg\nc.jpg\n"])
def test_an_image_set_names_a_split(tmp_path, lines):
    for name in "abc":
        write(tmp_path / f"Annotations/{name}.xml", voc(CAR + bndbox()))
    found = photograph(tmp_path / "JPEGImages/c.jpg")
    images = read_dataset(write(tmp_path / "ImageSets/Main/val.txt", lines)).images
    assert (images.name.tolist(), images.photograph.tolist()) == (["a", "c"], ["", str(found)])
    assert len(read_dataset(tmp_path)) == 3


def test_a_listed_image_without_annotations_is_a_bad_file(tmp_path):
    write(tmp_path / "Annotations/a.xml", voc())
    with pytest.raises(InputError, match=r"b\.xml: No such file"):
        read_dataset(write(tmp_path / "ImageSets/Main/val.txt", "a\nb\n"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (voc(CAR), "needs a <name> and a <bndbox>"),
        (voc(CAR + bndbox("3,5")), "<xmin> holds '3,5'"),
        (voc(CAR + bndbox("nan")), "nan is not"),
    ],
)
def test_faults_are_named(read, text, cause):
    with pytest.raises(InputError, match=f"a.xml: .*{cause}"):
        read(text)


def test_voc_2007_has_its_published_counts(real_data):
    objects = read_dataset(real_data("voc2007") / "ImageSets/Main/test.txt").annotations
    assert (len(objects), (~objects.rows.difficult).sum()) == (4952, 12032)
