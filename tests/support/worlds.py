"""Small COCO datasets as plain lists, to copy, revise and spoil."""

import json
from typing import NamedTuple

import numpy as np

WIDTH, HEIGHT = 640, 480
CLASSES = ("person", "car", "dog", "bus")


class Picture(NamedTuple):
    name: str
    truth: np.ndarray
    """Rows of class, left, top, width and height."""
    found: np.ndarray
    """The same, and the score."""


def _objects(rng, count):
    return np.column_stack(
        [rng.integers(0, 4, count), rng.uniform(0, [480, 320], (count, 2)), rng.uniform(30, 150, (count, 2))]
    )


def world(seed, images, objects=(3, 8)):
    """Objects lie anywhere, and a score is its detection's chance: context has nothing to add."""
    rng, pictures = np.random.default_rng(seed), []
    for number in range(images):
        truth = _objects(rng, count := rng.integers(*objects))
        seen = truth + np.column_stack([np.zeros(count), rng.normal(0, 1.5, (count, 4))])
        score = np.concatenate([rng.beta(2, 1, count), rng.beta(1, 2, count)])
        found = np.column_stack([np.vstack([seen, _objects(rng, count)]), score])
        pictures.append(Picture(f"w{seed}-{number}", truth, found))
    return pictures


def jittered(pictures, copies, seed=0, pixels=0.5):
    """Each picture several times, under names that say nothing."""
    rng = np.random.default_rng(seed)

    def moved(rows):
        rows = rows.copy()
        rows[:, 1:5] += rng.uniform(-pixels, pixels, (len(rows), 4))
        return rows

    return [
        Picture(rng.bytes(6).hex(), moved(one.truth), moved(one.found))
        for one in pictures
        for _ in range(copies)
    ]


def save(folder, name, pictures, sized=True):
    """Writes the dataset and its detections, and returns their paths."""

    def rows(kind):
        return [
            {"image_id": one.name, "category_id": int(row[0]) + 1, "bbox": row[1:5]}
            | ({"score": row[5]} if len(row) > 5 else {})
            for one in pictures
            for row in getattr(one, kind).tolist()
        ]

    size = {"width": WIDTH, "height": HEIGHT} if sized else {}
    content = {
        "images": [{"id": one.name, "file_name": f"{one.name}.jpg"} | size for one in pictures],
        "annotations": [row | {"id": id} for id, row in enumerate(rows("truth"), 1)],
        "categories": [{"id": id, "name": name} for id, name in enumerate(CLASSES, 1)],
    }
    paths = folder / f"{name}.json", folder / f"{name}-found.json"
    for path, value in zip(paths, (content, rows("found")), strict=True):
        path.write_text(json.dumps(value))
    return paths
