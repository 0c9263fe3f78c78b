"""Freeze a new format version from the demo: `python tests/frozen/freeze.py`. Released files never change."""

import json
import zipfile
from pathlib import Path

import fsspec

import ctxdask
from ctxdask.formats.detections import read_scenes
from ctxdask.model import file as model
from ctxdask.stages.warm_up import write_second_detector
from ctxdask.store.reader import Store
from ctxdask.store.schema import STORE_VERSION

HERE = Path(__file__).parent


def answers(store, model_file):
    """What later versions must still get from the two files."""
    scenes, loaded = Store(store).scenes(), ctxdask.load_model(model_file)
    return {
        "boxes": scenes.annotations.rows.xyxy.sum(axis=0).tolist(),
        "runs": scenes.detections.rows.masks.rows.sum(axis=0).tolist(),
        "kept": Store(store).read("label_kept").sum(axis=0).tolist(),
        "scores": loaded.label(scenes[:2]).score.tolist(),
        "published": [int(loaded.label(scenes, "OE0E90H").kept.sum())],
        "map": list(
            map(
                float, loaded.maps.where("keyboard", [("screen", (70, 60, 110, 90))], frame=(192, 144)).centre
            )
        ),
    }


def relabelled(model_file, outputs, size):
    """The boxes, classes and scores that a model makes of one image, with an output for each detector."""
    loaded, outputs = ctxdask.load_model(model_file), list(map(tuple, outputs))
    result = loaded.relabel(outputs, size=size) if outputs[1:] else loaded.relabel(*outputs[0], size=size)
    xyxy, classes, score, kept = result.all()
    return {"xyxy": xyxy.tolist(), "classes": classes, "score": score.tolist(), "kept": kept.tolist()}


def freeze_steps(name, dataset, *detections):
    """A model with steps that the classic detectors' lacks, and its answer for the first image."""
    trained = ctxdask.train(dataset, f"memory://{name}.ctx", detections=list(detections), workers=1)
    trained.save(model_file := HERE / f"model-v{model.VERSION}-{name}.ctx")
    outputs = []
    for image in (read_scenes(dataset, one)[:1] for one in detections):
        rows, xyxy = image.candidates.rows, image.detections.rows.xyxy[image.detections.rows.candidates.owner]
        outputs.append([xyxy.tolist(), [image.classes[label] for label in rows.label], rows.score.tolist()])
    given = {"outputs": outputs, "size": [int(image.images.width[0]), int(image.images.height[0])]}
    model_file.with_suffix(".json").write_text(json.dumps([given, relabelled(model_file, **given)]) + "\n")


def freeze():
    # In memory, so that the files name no folder of anyone's machine.
    ctxdask.demo("memory://demo", images=60, workers=1)
    trained = ctxdask.train(
        "memory://demo/data", "memory://model.ctx", detectors="classic", classes="thesis", workers=1
    )
    trained.save(model_file := HERE / f"model-v{model.VERSION}.ctx")
    memory = fsspec.filesystem("memory")
    with zipfile.ZipFile(HERE / f"store-v{STORE_VERSION}.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for path in memory.find("/demo/store.zarr"):
            if ".ctxdask" not in path:
                archive.writestr(path.removeprefix("/demo/store.zarr/"), memory.cat_file(path))
    (HERE / f"photograph-v{model.VERSION}.jpg").write_bytes(
        memory.cat_file("/demo/data/Images/scene0000.jpg")
    )
    found = answers("memory://demo/store.zarr", model_file)
    (HERE / f"answers-v{model.VERSION}.json").write_text(json.dumps(found) + "\n")
    first, second = "memory://demo/detections.json", "memory://second.json"
    write_second_detector(first, second)
    freeze_steps("fused", "memory://demo/data", first, second)
    lockers = "memory://demo/lockers"
    freeze_steps("lockers", f"{lockers}/data/annotations.json", f"{lockers}/detections.json")


if __name__ == "__main__":
    freeze()
