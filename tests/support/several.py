"""Unlike detectors on the same images, for testing fusion."""

import json
from dataclasses import replace

import numpy as np

from ctxdask.scenes import Annotations, Candidates, Detections, Images, Scenes
from ctxdask.tables import Ragged

CLASSES = ("car", "person", "dog")
SIZE = (400, 300)
NAMES = ("steady", "margins", "shifted")


def annotated(seed, images):
    rng, count = np.random.default_rng(seed), 3 * images
    corner = rng.uniform(10, 40, (count, 2)) + np.tile([[0, 0], [130, 120], [260, 0]], (images, 1))
    objects = Annotations.of(
        rng.integers(3, size=count), np.hstack([corner, corner + rng.uniform(50, 85, (count, 2))])
    )
    names = [f"{seed}-{image}" for image in range(images)]
    return Scenes.of(CLASSES, Images.of(names, *SIZE), Ragged.from_counts(objects, [3] * images))


def detected(
    scenes, seed, *, noise=3.0, recall=0.8, strays=2, shift=0.0, classes=3, scale=lambda score: score
):
    """A detector that finds `recall` of the objects of the first `classes`, and as many strays an image."""
    rng, truth = np.random.default_rng(seed), scenes.annotations
    found = np.flatnonzero((rng.random(len(truth.rows)) < recall) & (truth.rows.label < classes))
    count = strays * len(scenes)
    corner = rng.uniform(0, 220, (count, 2))
    hits = truth.rows.xyxy[found] + rng.normal(shift, noise, (len(found), 4))
    rows = Candidates.of(
        np.concatenate([truth.rows.label[found], rng.integers(classes, size=count)]),
        scale(np.concatenate([rng.beta(4, 2, len(found)), rng.beta(2, 4, count)])),
    )
    image = np.concatenate([truth.owner[found], np.arange(count) % len(scenes)])
    listed = Ragged.from_owners(
        Detections.of(np.vstack([hits, np.hstack([corner, corner + 60])]), rows), image, len(scenes)
    )
    return replace(scenes, detections=listed.with_columns(source_row=np.arange(len(rows))))


def outputs(seed, images):
    """By `NAMES`. The second knows only cars and gives raw margins; the third's boxes lie 5 pixels off."""
    scenes = annotated(seed, images)
    return [
        detected(scenes, [seed, 1]),
        detected(scenes, [seed, 2], noise=2.0, strays=1, classes=1, scale=lambda score: 30 * score - 12),
        detected(scenes, [seed, 3], strays=6, shift=5.0, scale=lambda score: score**3),
    ]


def as_arrays(scenes, image):
    found = scenes.detections.at(image)
    return found.xyxy, [CLASSES[label] for label in found.candidates.rows.label], found.candidates.rows.score


def _rows(listed, label, **columns):
    xywh = np.hstack([listed.rows.xyxy[:, :2], listed.rows.xyxy[:, 2:] - listed.rows.xyxy[:, :2]])
    columns |= {"image_id": listed.owner + 100, "category_id": 10 * label + 10, "bbox": xywh}
    return [
        dict(zip(columns, row, strict=True))
        for row in zip(*(one.tolist() for one in columns.values()), strict=True)
    ]


def write(folder, split, each):
    """COCO annotations, and a file of results for each detector. Class ids are 10, 20 and 30."""
    truth = each[0].annotations
    dataset = {
        "images": [
            {"id": place + 100, "file_name": f"{name}.jpg", "width": SIZE[0], "height": SIZE[1]}
            for place, name in enumerate(each[0].images.name.tolist())
        ],
        "categories": [{"id": 10 * label + 10, "name": name} for label, name in enumerate(CLASSES)],
        "annotations": _rows(truth, truth.rows.label, id=np.arange(len(truth.rows)) + 1),
    }
    (folder / f"{split}.json").write_text(json.dumps(dataset))
    for name, one in zip(NAMES, each, strict=True):
        rows = _rows(one.detections, one.candidates.rows.label, score=one.candidates.rows.score)
        (folder / f"{split}-{name}.json").write_text(json.dumps(rows))
    return folder / f"{split}.json", [folder / f"{split}-{name}.json" for name in NAMES]
