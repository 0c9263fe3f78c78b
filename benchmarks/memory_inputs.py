"""Synthetic COCO files of any size, written a batch of images at a time."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

ROWS_A_BATCH = 200_000
TOPICS = 20


@dataclass(frozen=True)
class World:
    """Each image has a topic, which favours some classes, and each class has a usual place and size."""

    images: int
    objects: int = 7
    """In an image: on average, or exactly if there are over 100."""
    classes: int = 80
    detections: int = 0
    polygon_points: int = 0
    side: int = 640

    def write(self, folder: Path) -> tuple[Path, Path]:
        """The annotations, and the detections as COCO results. Files that are there already are kept."""
        paths = folder / "truth.json", folder / "found.json"
        if paths[0].exists():
            return paths
        folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            truth, found = (stack.enter_context(path.open("wb")) for path in paths)
            categories = [{"id": label + 1, "name": f"class{label}"} for label in range(self.classes)]
            images = [
                {"id": image, "file_name": f"{image:012}.jpg", "width": self.side, "height": self.side}
                for image in range(1, self.images + 1)
            ]
            truth.write(msgspec.json.encode({"categories": categories, "images": images})[:-1])
            truth.write(b',"annotations":')
            for number, batch in enumerate(self._batches()):
                for file, rows in zip((truth, found), batch, strict=True):
                    file.write((b"," if number else b"[") + msgspec.json.encode(rows)[1:-1])
            truth.write(b"]}")
            found.write(b"]")
        return paths

    def _batches(self) -> Iterator[tuple[list, list]]:
        rng, written = np.random.default_rng(0), 0
        share = rng.gamma(0.5, size=(TOPICS, self.classes)) / np.arange(5, self.classes + 5)
        share = np.cumsum(share / share.sum(axis=1, keepdims=True), axis=1)
        height, size = rng.uniform(0.2, 0.8, self.classes), rng.uniform(0.2, 0.7, self.classes)
        size /= np.sqrt(self.objects)

        def draw(topic: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            label = np.searchsorted(
                (share + np.arange(TOPICS)[:, None]).ravel(), topic + rng.random(len(topic))
            )
            label %= self.classes
            extent = np.minimum(size[label, None] * rng.lognormal(0, 0.4, (len(label), 2)), 0.9)
            place = np.column_stack([rng.random(len(label)), rng.normal(height[label], 0.15).clip(0, 1)])
            return label, np.hstack([place * (1 - extent), extent]) * self.side

        step = ROWS_A_BATCH // (self.objects * (1 + self.polygon_points // 4) + self.detections)
        for first in range(0, self.images, step):
            count = min(step, self.images - first)
            counts = (
                np.full(count, self.objects) if self.objects > 100 else rng.geometric(1 / self.objects, count)
            )
            topic, image = rng.integers(TOPICS, size=count), np.repeat(np.arange(count), counts)
            label, box = draw(topic[image])
            more = {"id": written + 1 + np.arange(len(label)), "area": (box[:, 2] * box[:, 3]).round(1)}
            written += len(label)
            if self.polygon_points:
                turn = np.linspace(0, 2 * np.pi, self.polygon_points, endpoint=False)
                reach = rng.uniform(0.8, 1, (len(box), len(turn), 1))
                ring = (1 + np.column_stack([np.cos(turn), np.sin(turn)]) * reach) / 2
                more["segmentation"] = (
                    (box[:, None, :2] + box[:, None, 2:] * ring).round(2).reshape(len(box), 1, -1)
                )
            truth = _rows(first + image, label, box, **more)

            # The detector finds most objects, some of them twice or as another class, and much clutter.
            owner = np.repeat(np.arange(count), self.detections)
            turn = np.tile(np.arange(self.detections), count)
            guess, place = draw(topic[owner])
            source = (np.cumsum(counts) - counts)[owner] + turn % counts[owner]
            first_look = turn < counts[owner]
            on_object = (turn < 3 * counts[owner]) & (
                rng.random(len(owner)) < np.where(first_look, 0.85, 0.5)
            )
            jitter = rng.normal(0, 1, place.shape) * np.where(first_look, 0.04, 0.12)[:, None]
            place[on_object] = np.abs(box[source] + jitter * np.tile(box[source, 2:], 2))[on_object]
            right = on_object & (rng.random(len(owner)) < np.where(first_look, 0.9, 0.4))
            guess[right] = label[source[right]]
            score = 1 / (1 + np.exp(-rng.normal(np.where(on_object & first_look, 0.5, -3), 1.2)))
            yield truth, _rows(first + owner, guess, place, score=score.round(4))


def _rows(image: np.ndarray, label: np.ndarray, box: np.ndarray, **more: np.ndarray) -> list:
    columns = {"image_id": image + 1, "category_id": label + 1, "bbox": box.round(2), **more}
    lists = [zip(*own.T.tolist(), strict=True) if own.ndim == 2 else own.tolist() for own in columns.values()]
    return list(map(msgspec.defstruct("Row", list(columns), gc=False), *lists))
