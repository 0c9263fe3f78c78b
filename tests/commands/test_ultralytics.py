"""From an Ultralytics project and back: by the commands, and in a service."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import yaml

import ctxdask
from ctxdask.errors import InputError
from ctxdask.formats.datasets import read_dataset
from ctxdask.formats.detections import read_scenes
from ctxdask.model import containers
from ctxdask.synthetic import lockers
from ctxdask.synthetic.offices_and_streets import HEIGHT, WIDTH, box_of

from support.datasets import photograph, write

SIZE = WIDTH, HEIGHT
# The detector's order is not the alphabet's, and it knows a class that the model is not taught.
NAMES = ["knob", *reversed(lockers.CLASSES)]
PREDICTIONS, PREDICT = "runs/detect/val/predictions.json", "runs/detect/predict"


def found_in(number):
    """Misread numbers, in boxes that lie too far right."""
    found = lockers.misread(lockers.draw_lockers(number))
    shifted = [(name, box + np.array([1.5, 0, 1.5, 0]), score) for name, box, score in found]
    return [
        (name, box.round(2), round(score, 4))
        for name, box, score in [*shifted, ("knob", np.array([1.0, 1, 9, 9]), 0.5)]
    ]


def row(name, box, *more):
    values = np.r_[(box[:2] + box[2:]) / 2, box[2:] - box[:2]] / np.tile(SIZE, 2)
    return " ".join(map(str, [NAMES.index(name), *values.tolist(), *more])) + "\n"


def as_json(numbers, but=()):
    return [
        {"image_id": number, "category_id": NAMES.index(name) + 1, "score": score}
        | {"bbox": [*box[:2], *(box[2:] - box[:2])]}
        for number in numbers
        for name, box, score in found_in(number)
        if name not in but
    ]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    for number in range(100):
        split = "train" if number < 30 else "valid" if number < 95 else "new"
        photograph(folder / (f"{split}/images/{number}.jpg" if number < 95 else f"new/{number}.jpg"), *SIZE)
        truth = (row(name, box_of(outline)) for name, outline in lockers.draw_lockers(number).objects)
        found = (row(*one, 7) for one in found_in(number))
        path = f"{split}/labels/{number}.txt" if number < 95 else f"{PREDICT}/labels/{number}.txt"
        write(folder / path, "".join(truth if number < 95 else found))
    write(
        folder / "data.yaml",
        yaml.safe_dump({"train": "../train/images", "val": "../valid/images", "names": NAMES}),
    )
    classes = write(folder / "taught.txt", "\n".join(lockers.CLASSES))
    write(folder / PREDICTIONS, as_json(range(30, 95)))
    return folder, ctxdask.train(
        folder / "data.yaml", folder / "model.ctx", detections=folder / PREDICTIONS, classes=classes
    )


@pytest.fixture
def model(trained, monkeypatch):
    monkeypatch.chdir(trained[0])
    return trained[1]


def in_memory(model, number):
    names, boxes, scores = zip(*found_in(number), strict=True)
    return model.relabel(boxes, names, scores, size=SIZE)


def objects(xyxy, names, scores):
    return sorted(zip(names, np.round(xyxy).tolist(), np.round(scores, 3).tolist(), strict=True))


def test_the_validation_split_is_fitted_on_and_the_training_split_is_context(model, tmp_path):
    assert model.training.images == 65
    everything = ctxdask.train("data.yaml", tmp_path / "all.ctx", classes="taught.txt")
    assert (model.counts.by_pair["co"] != everything.counts.by_pair["co"]).nnz == 0
    both = write(tmp_path / "both.json", as_json(range(95)))
    with pytest.raises(InputError, match="30 of the images with detections are in the training split"):
        ctxdask.train("data.yaml", tmp_path / "model.ctx", detections=both)
    truths = [ctxdask.evaluate("data.yaml", both, split=split)["truths"] for split in ("train", "val", None)]
    assert truths[0] + truths[1] == truths[2] == len(read_dataset("data.yaml").annotations.rows)


@pytest.mark.parametrize("to", ["yolo", "voc", "csv", "coco"])
@pytest.mark.parametrize("given", ["text", "json"])
def test_every_format_holds_the_proposed_classes_and_moved_boxes(model, tmp_path, to, given):
    detections = PREDICT if given == "text" else write(tmp_path / "found.json", as_json(range(95, 100)))
    out = tmp_path / {"csv": "better.csv", "coco": "better.json"}.get(to, "better")
    tally = ctxdask.relabel("new", "model.ctx", out, detections=detections, to=to)
    expected = [in_memory(model, number) for number in range(95, 100)]
    assert any(one.proposed.kept.any() for one in expected)
    assert (expected[0].xyxy[0] != found_in(95)[0][1]).any()
    assert tally["kept"] == sum(len(one.best()[1]) for one in expected)
    if to == "coco":
        first = int(given == "json")
        names = [NAMES[one["category_id"] - first] for one in json.loads(out.read_text()) if one["kept"]]
        assert sorted(names) == sorted(name for one in expected for name in one.best()[1])
        return
    back = read_scenes("new", out, write(tmp_path / "names.txt", "\n".join(NAMES)))
    for image, one in enumerate(expected):
        own = back[image : image + 1]
        labels, scores = own.candidates.rows.label, own.candidates.rows.score
        found = objects(own.detections.rows.xyxy, [NAMES[label] for label in labels], scores)
        assert found == objects(*(one.all()[:3] if to == "csv" else one.best()))
    if to == "csv":
        assert (pd.read_csv(out)["kept"].sum(), "source_row" in pd.read_csv(out)) == (tally["kept"], True)
    if to == "yolo":
        rows = np.loadtxt(out / "labels/95.txt")
        assert sorted(rows[:, 0]) == sorted(map(NAMES.index, expected[0].best()[1]))
        assert rows[:, 6:].tolist() == [[7] * (given == "text")] * len(rows)


@pytest.mark.parametrize("to", ["yolo", "voc"])
def test_without_scores_it_is_a_dataset(model, tmp_path, to):
    tally = ctxdask.relabel("new", model, tmp_path / "out", detections=PREDICT, to=to, without_scores=True)
    shutil.copytree("new", tmp_path / "out/images")
    assert len(read_dataset(tmp_path / "out").annotations.rows) == tally["kept"]
    assert {len(line.split()) for path in tmp_path.glob("out/labels/*") for line in path.open()} <= {5}


def test_the_model_remembers_how_its_detector_counts(model, tmp_path):
    """Without the last class, these ids would also fit if they counted from 0."""
    rows = as_json([95], but=[NAMES[-1]])
    ctxdask.relabel(
        "new", model, tmp_path / "out.csv", detections=write(tmp_path / "in.json", rows), to="csv"
    )
    names = pd.read_csv(tmp_path / "out.csv")["name"].tolist()[: len(rows)]
    assert names == [NAMES[one["category_id"] - 1] for one in rows]


class Tensor:
    """Like one on a GPU, it cannot be read as an array."""

    def __init__(self, values):
        self.tolist = np.asarray(values).tolist


def outputs(number):
    names, boxes, scores = zip(*found_in(number), strict=True)
    numbers = list(map(NAMES.index, names))
    found = SimpleNamespace(xyxy=Tensor(boxes), conf=Tensor(scores), cls=Tensor(np.array(numbers, float)))
    about = {"names": dict(enumerate(NAMES)), "orig_shape": SIZE[::-1], "masks": None}
    sides = ("xmin", "ymin", "xmax", "ymax")
    return [
        (SimpleNamespace(boxes=found, **about), {}),
        (SimpleNamespace(boxes=None, obb=found, **about), {}),
        (
            {"boxes": Tensor(boxes), "labels": Tensor(numbers), "scores": Tensor(scores)},
            {"size": SIZE, "class_names": NAMES},
        ),
        (
            [
                {"score": s, "label": n, "box": dict(zip(sides, b, strict=True))}
                for n, b, s in found_in(number)
            ],
            {"size": SIZE},
        ),
    ]


@pytest.mark.parametrize("kind", range(4))
def test_what_other_libraries_return_alone_and_in_batches(model, kind):
    (first, options), (second, _) = outputs(95)[kind], outputs(96)[kind]
    expected = [objects(*in_memory(model, number).best()) for number in (95, 96)]
    assert objects(*model.relabel(first, **options).best()) == expected[0]
    assert [objects(*one.best()) for one in model.relabel([first, second], **options)] == expected
    [alone] = model.relabel([second], **options | {"size": [SIZE]})
    rows = alone.as_array(NAMES)
    assert objects(rows[:, :4], [NAMES[int(number)] for number in rows[:, 5]], rows[:, 4]) == expected[1]


def test_mistakes_in_memory_are_named(model):
    (results, _), _, (output, options), _ = outputs(95)
    for given, how, cause in [
        (results, {"size": SIZE[::-1]}, "the results are of"),
        (output, {"class_names": NAMES}, "size="),
        (output, {"size": SIZE}, "class_names"),
        ([output] * 3, options | {"size": [SIZE] * 2}, "one for each"),
        ({"boxes": [[0.1, 0.1, 0.5, 0.5]], "labels": [1], "scores": [0.5]}, options, "target_sizes"),
    ]:
        with pytest.raises(InputError, match=cause):
            model.relabel(given, **how)
    assert len(model.relabel([], size=SIZE).score) == 0


def test_masks_of_ultralytics_and_torchvision():
    expected = np.zeros((1, 6, 8), bool)
    expected[0, 1:3, 2:5] = True
    boxes = SimpleNamespace(xyxy=[[2, 1, 5, 3]], conf=[0.5], cls=[0])
    outline = SimpleNamespace(xy=[np.array([[2, 1], [5, 1], [5, 3], [2, 3]], np.float32)])
    for output in (
        SimpleNamespace(boxes=boxes, masks=outline, names=["a"], orig_shape=(6, 8)),
        {"boxes": boxes.xyxy, "scores": [0.5], "labels": ["a"], "masks": 0.2 + 0.6 * expected[:, None]},
    ):
        assert (containers.unpack(output, None, (8, 6)).masks == expected).all()


def test_threads_may_share_a_model(model):
    """A model just loaded, so that the threads also race to fill what it caches."""
    given = [outputs(number)[0][0] for number in range(20)] * 10
    expected, shared = ctxdask.load_model("model.ctx").relabel(given), ctxdask.load_model("model.ctx")
    with ThreadPoolExecutor(8) as pool:
        for found, alone in zip(pool.map(shared.relabel, given), expected, strict=True):
            np.testing.assert_equal(found.all()[1::2], alone.all()[1::2])
            # Even on one thread, a repeated call may differ in the last bit.
            np.testing.assert_allclose(np.c_[found.all()[::2]], np.c_[alone.all()[::2]], rtol=1e-12)


def test_a_model_of_a_pose_dataset_reads_pose_rows_on_bare_photographs(model, tmp_path):
    posed = replace(model, training=replace(model.training, keypoints=6))
    name, box, score = found_in(95)[0]
    write(tmp_path / "found/95.txt", row(name, box, 0.1, 0.1, 1, 0.9, 0.9, 1, score))
    ctxdask.relabel("new", posed, tmp_path / "out.json", detections=tmp_path / "found")
    first = json.loads((tmp_path / "out.json").read_text())[0]
    assert first.get("detector_bbox", first["bbox"]) == pytest.approx([*box[:2], *(box[2:] - box[:2])])


def test_a_tables_further_columns_come_back_as_they_were(model, tmp_path):
    text = "image,name,x1,y1,x2,y2,score,code,tiny,seen,step\n95,knob,-1,0,9,9,0.5,007,1e-05,True,-3"
    ctxdask.relabel(
        "new", model, tmp_path / "once.csv", detections=write(tmp_path / "in.csv", text), to="csv"
    )
    ctxdask.relabel("new", model, tmp_path / "twice.json", detections=tmp_path / "once.csv")
    [found] = json.loads((tmp_path / "twice.json").read_text())
    assert [found[key] for key in ("code", "tiny", "seen", "step")] == ["007", 1e-5, True, -3]
