"""Writing YOLO labels, and a `data.yaml` that Ultralytics can train from."""

import posixpath

import numpy as np
import yaml

from ctxdask import masks, splits
from ctxdask.arrays import Floats, Ints
from ctxdask.errors import InputError
from ctxdask.formats import polygons
from ctxdask.formats.named_splits import TRAINING
from ctxdask.formats.vocabulary import id_order
from ctxdask.formats.writing import ExportBatch, ExportJob, decimal_rows, photograph_suffix
from ctxdask.formats.yolo_project import MADE_UP

_PLACES = 9
BOX_AS_RING = [0, 1, 0, 1, 2, 1, 2, 3, 0, 3]
"""How we write an `xyxy` among polygons. The doubled first corner tells it from a rectangular mask."""


def write_yolo(job: ExportJob) -> None:
    """Classes are numbered from 0 in the order of their ids, so YOLO's own numbers survive."""
    names = sorted(job.class_ids, key=lambda name: id_order(job.class_ids[name]))
    number = {name: str(index) for index, name in enumerate(names)}
    numbers = [number[name] for name in job.class_ids]
    listed: dict[str, tuple[list[str], bool]] = {}
    (job.folder / "labels").mkdir()
    for batch in job.batches():
        images, lines, held_out = batch.images, _lines(batch, numbers), splits.held_out(batch.images)
        job.notes["crowd regions were left out: YOLO would take each for one object"] += int(
            batch.objects.rows.crowd.sum()
        )
        edges = batch.objects.offsets.tolist()
        for image, name in enumerate(images.name.tolist()):
            path = job.path_for(name)
            job.photograph_name(images, image, path, "images")
            job.write(f"labels/{path}.txt", "".join(lines[edges[image] : edges[image + 1]]).encode())
            # Ultralytics does not train on rows with a confidence.
            if batch.scores is None:
                photograph = f"images/{path}{photograph_suffix(images, image)}"
                listed[photograph] = images.split[image].split(","), bool(held_out[image])
    legend = _split_keys(job, listed) | {"nc": len(names), "names": names}
    job.write("data.yaml", yaml.safe_dump(legend, encoding="utf-8", allow_unicode=True, sort_keys=False))


def _split_keys(job: ExportJob, listed: dict[str, tuple[list[str], bool]]) -> dict[str, object]:
    """`listed` has each photograph's splits, and whether it is of the fifth to validate on if none is."""
    if not listed:
        return {}
    val, test = ([path for path, (own, _) in listed.items() if name in own] for name in ("val", "test"))
    train = [path for path, (own, _) in listed.items() if TRAINING in own or {"val", "test"}.isdisjoint(own)]
    keys: dict[str, object] = {}
    if not (val or test):
        val = [path for path in train if listed[path][1]]
        val = val if 0 < len(val) < len(train) else train[-1:]
        train, keys = sorted(set(train).difference(val)) or train, {MADE_UP: True}
    members = {TRAINING: train, "val": val or test} | ({"test": test} if test else {})
    return {name: _source(job, name, paths, listed) for name, paths in members.items()} | keys


def _source(
    job: ExportJob, name: str, paths: list[str], every: dict[str, tuple[list[str], bool]]
) -> str | None:
    """The folder that holds just these photographs, or else a list of them."""
    if not paths:
        return None
    folder = posixpath.commonprefix(paths).rpartition("/")[0]
    if sum(path.startswith(f"{folder}/") for path in every) == len(paths):
        return folder
    job.write(f"{name}.txt", "".join(f"./{path}\n" for path in paths).encode())
    return f"{name}.txt"


def _lines(batch: ExportBatch, numbers: list[str]) -> list[str]:
    images, objects, owner = batch.images, batch.objects.rows, batch.objects.owner
    if (unscalable := (~images.sized & ~images.in_fractions)[owner]).any():
        raise InputError(
            f"the size of image {images.name[owner[unscalable][0]]} is unknown, so its pixels cannot become "
            "fractions; ingest the annotations together with their photographs"
        )
    size = np.stack([images.width, images.height], axis=1)[owner]
    # Ultralytics drops a whole image for one number outside the picture.
    low, high = np.clip(objects.xyxy[:, :2] / size, 0, 1), np.clip(objects.xyxy[:, 2:] / size, 0, 1)
    rows = decimal_rows(np.hstack([(low + high) / 2, high - low]), _PLACES)
    drawn = (objects.masks.counts > 0) | (
        (objects.outlines.counts > 2) & (~images.sized[owner] | (batch.scores is not None))
    )
    drawn &= ~objects.crowd
    # Ultralytics takes every row of a file for a polygon if one is.
    for row in np.flatnonzero(~drawn & (np.bincount(owner, drawn)[owner] > 0)).tolist():
        rows[row] = decimal_rows(np.r_[low[row], high[row]][None, BOX_AS_RING], _PLACES)[0]
    for row in np.flatnonzero(drawn).tolist():
        ring = _one_ring(objects.outlines.at(row), objects.masks.at(row), size[row])
        rows[row] = decimal_rows(np.clip(ring / size[row], 0, 1).reshape(1, -1), _PLACES)[0]
    ends = ["\n"] * len(rows)
    if batch.scores is not None:
        tracks = batch.data.get("track_id", np.empty(0))
        tracks = tracks if tracks.dtype.kind == "i" and tracks.ndim == 1 else np.full(len(rows), -1)
        pairs = zip(batch.scores.tolist(), tracks.tolist(), strict=True)
        ends = [f" {score}\n" if track < 0 else f" {score} {track}\n" for score, track in pairs]
    return [
        "" if crowd else f"{numbers[label]} {values}{end}"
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
