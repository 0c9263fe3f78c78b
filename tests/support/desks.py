"""Scenes with a known layout: desks indoors and streets outdoors, as boxes in a 200 x 100 frame."""

import json
from dataclasses import replace

import numpy as np

from ctxdask.scenes import Annotations, Candidates, Detections, Images, Scenes
from ctxdask.tables import Ragged

CLASSES = ("keyboard", "screen", "mouse", "car", "sky")
FRAME = (200, 100)


def box(x, y, width, height):
    return np.array([x - width / 2, y - height / 2, x + width / 2, y + height / 2]) * np.tile(FRAME, 2)


def desks(images, seed=0):
    """Even images hold a keyboard, a screen 0.3 above and as wide, and a mouse; odd ones, cars and sky."""
    rng = np.random.default_rng(seed)
    labels, boxes = [], []
    for image in range(images):
        x, y, width = rng.uniform(0.2, 0.7), rng.uniform(0.5, 0.9), rng.uniform(0.1, 0.3)
        if image % 2 == 0:
            labels += [0, 1, 2]
            boxes += [
                box(x, y, width, 0.06),
                box(*rng.normal([x, y - 0.3], 0.03), width, 0.25),
                box(*rng.normal([x + 0.2, y], 0.015), 0.04, 0.04),
            ]
        else:
            labels += [3, 3, 4]
            boxes += [box(x - 0.1, y, 0.15, 0.12), box(x + 0.15, y, 0.15, 0.12), box(0.5, 0.2, 1, 0.4)]
    names = [f"{seed}-{image:04}" for image in range(images)]
    return Scenes.of(
        CLASSES,
        Images.of(names, *FRAME, scene_type=np.resize(["indoor", "outdoor"], images)),
        Ragged.from_counts(Annotations.of(labels, boxes), [3] * images),
    )


def relabelled(scenes, rows, labels):
    label = scenes.annotations.rows.label.copy()
    label[rows] = labels
    return replace(scenes, annotations=scenes.annotations.with_columns(label=label))


def detected(scenes):
    """With a detector that sees every annotation as it is."""
    truth = scenes.annotations
    found = Detections.of(
        truth.rows.xyxy + 0.1, Candidates.of(truth.rows.label, np.full(len(truth.rows), 0.9))
    )
    return replace(scenes, detections=Ragged(found, truth.offsets))


def _coco_rows(boxes, labels):
    return [
        {
            "image_id": int(image) + 1,
            "category_id": int(label) + 1,
            "bbox": [*xyxy[:2], *(xyxy[2:] - xyxy[:2])],
        }
        for image, label, xyxy in zip(boxes.owner, labels, boxes.rows.xyxy, strict=True)
    ]


def write_coco(scenes, file):
    """Annotation `row` gets the id `1000 + row`."""
    rows = _coco_rows(scenes.annotations, scenes.annotations.rows.label)
    document = {
        "images": [
            {"id": row + 1, "file_name": f"{name}.jpg", "width": FRAME[0], "height": FRAME[1]}
            for row, name in enumerate(scenes.images.name)
        ],
        "categories": [{"id": label + 1, "name": name} for label, name in enumerate(scenes.classes)],
        "annotations": [row | {"id": 1000 + place} for place, row in enumerate(rows)],
    }
    file.write_text(json.dumps(document))
    return file


def write_results(scenes, file):
    candidates = scenes.candidates.rows
    rows = zip(_coco_rows(scenes.detections, candidates.label), candidates.score, strict=True)
    file.write_text(json.dumps([row | {"score": score} for row, score in rows]))
    return file
