"""YOLO labels, with their `data.yaml`."""

import numpy as np
import yaml

from ctxdask import masks
from ctxdask.arrays import Floats, Ints
from ctxdask.errors import InputError
from ctxdask.formats import polygons
from ctxdask.formats.reading import in_fractions
from ctxdask.formats.vocabulary import id_order
from ctxdask.formats.writers.base import Batch, Job, decimal
from ctxdask.formats.yolo import BOX_AS_RING

_PLACES = 9


def write_labels(job: Job) -> None:
    """Classes are numbered from 0 in the order of their ids, so YOLO's own numbers survive."""
    names = sorted(job.class_ids, key=lambda name: id_order(job.class_ids[name]))
    number = {name: str(index) for index, name in enumerate(names)}
    numbers = [number[name] for name in job.class_ids]
    legend = {"train": "images", "val": "images", "nc": len(names), "names": names}
    job.write("data.yaml", yaml.safe_dump(legend, encoding="utf-8", allow_unicode=True, sort_keys=False))
    (job.folder / "labels").mkdir()
    for batch in job.batches():
        lines = _lines(batch, numbers)
        job.notes["crowd regions were left out: YOLO would take each for one object"] += int(
            batch.objects.rows.crowd.sum()
        )
        for image, name in enumerate(batch.images.name.tolist()):
            path = job.path_for(name)
            job.photograph_name(batch.images, image, path, "images")
            job.write(f"labels/{path}.txt", "".join(lines[row] for row in batch.rows_of(image)).encode())


def _lines(batch: Batch, numbers: list[str]) -> list[str]:
    images, objects, owner = batch.images, batch.objects.rows, batch.objects.owner
    if (unscalable := (~images.sized & ~in_fractions(images))[owner]).any():
        raise InputError(
            f"the size of image {images.name[owner[unscalable][0]]} is unknown, so its pixels cannot become "
            "fractions; ingest the annotations together with their photographs"
        )
    size = np.stack([images.width, images.height], axis=1)[owner]
    low, high = objects.xyxy[:, :2] / size, objects.xyxy[:, 2:] / size
    rows = np.hstack([(low + high) / 2, high - low]).tolist()
    drawn = np.where(images.sized[owner], objects.masks.counts > 0, objects.outlines.counts > 2)
    drawn &= ~objects.crowd
    # Ultralytics takes every row of a file for a polygon if one is.
    for row in np.flatnonzero(~drawn & (np.bincount(owner, drawn)[owner] > 0)).tolist():
        rows[row] = np.r_[low[row], high[row]][BOX_AS_RING].tolist()
    for row in np.flatnonzero(drawn).tolist():
        ring = _one_ring(objects.outlines.at(row), objects.masks.at(row), size[row])
        rows[row] = (ring / size[row]).ravel().tolist()
    ends = ["\n"] * len(rows) if batch.scores is None else [f" {score}\n" for score in batch.scores.tolist()]
    return [
        "" if crowd else " ".join([numbers[label], *(decimal(value, _PLACES) for value in values)]) + end
        for label, crowd, values, end in zip(
            objects.label.tolist(), objects.crowd.tolist(), rows, ends, strict=True
        )
    ]


def _one_ring(outline: Floats, runs: Ints, size: Ints) -> Floats:
    """A row holds one ring inside the picture. Several are joined by paths walked there and back."""
    rings = polygons.rings_of(outline)
    if len(rings) == 1 and (not len(runs) or ((rings[0] >= 0) & (rings[0] <= size)).all()):
        return rings[0]
    rings = _traced(runs)
    return np.concatenate([*rings, *(ring[:1] for ring in rings[-2:0:-1])])


def _traced(runs: Ints) -> list[Floats]:
    """Closed rings that pass between the mask's pixels and the others, so they fill to the same mask."""
    from skimage.measure import find_contours

    left, top = runs[:, 1].min() - 1, runs[0, 0] - 1
    moved = runs - np.array([top, left, left], np.int32)
    pixels = masks.decode(moved, int(moved[-1, 0]) + 2, int(moved[:, 2].max()) + 1)
    rings = []
    for contour in find_contours(pixels, 0.5):
        turns = np.r_[True, np.diff(contour, 2, axis=0).any(axis=1), True]
        rings.append(contour[turns, ::-1] + (left + 0.5, top + 0.5))
    return rings
