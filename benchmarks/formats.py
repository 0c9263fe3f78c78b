"""Reading datasets beside supervision's loaders, and querying a store beside plain xarray."""

import os
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import supervision as sv
import xarray as xr
from PIL import Image

import ctxdask
from benchmarks.common import best_seconds, print_table, real_data
from ctxdask.formats.datasets import read_dataset

YOLO_IMAGES = 20_000


def with_photographs(annotations: list[Path], folder: Path, names: tuple[str, str]) -> list[str]:
    """supervision needs a photograph for each file. A tiny one keeps its decoding out of the comparison."""
    for name in names:
        (folder / name).mkdir(parents=True)
    Image.new("RGB", (8, 8)).save(tiny := folder / ".tiny.jpg")
    for path in annotations:
        os.link(tiny, folder / names[0] / f"{path.stem}.jpg")
        (folder / names[1] / path.name).write_bytes(path.read_bytes())
    return [str(folder / name) for name in names]


def reading(scratch: Path) -> None:
    load = sv.DetectionDataset
    voc = sorted((real_data("voc2007") / "Annotations").iterdir())
    voc_paths = with_photographs(voc, scratch / "voc", ("JPEGImages", "Annotations"))
    labels = sorted((real_data("coco-train") / "labels").iterdir())[:YOLO_IMAGES]
    yolo_paths = with_photographs(labels, scratch / "yolo", ("images", "labels"))
    names = (real_data("coco-train") / "classes.txt").read_text().splitlines()
    (legend := scratch / "yolo" / "data.yaml").write_text(f"names: {names}")
    boxes, polygons = real_data("coco") / "val.json", scratch / "polygons.json"
    ctxdask.ingest(real_data("labelme-scenes"), scratch / "scenes.zarr", workers=1)
    ctxdask.export(scratch / "scenes.zarr", "coco", polygons)

    cases = {
        "VOC: voc2007": (scratch / "voc", partial(load.from_pascal_voc, *voc_paths)),
        "YOLO: part of coco-train": (scratch / "yolo", partial(load.from_yolo, *yolo_paths, str(legend))),
        "COCO boxes: coco": (boxes, partial(load.from_coco, str(scratch), str(boxes))),
        "COCO polygons: labelme-scenes": (polygons, partial(load.from_coco, str(scratch), str(polygons))),
    }
    rows = []
    for name, (location, theirs) in cases.items():
        objects = len(read_dataset(location).annotations.rows)
        ours = best_seconds(partial(read_dataset, location), 2, time.process_time)
        peer = best_seconds(theirs, 2, time.process_time)
        rows.append([name, f"{objects:,}", f"{ours:.2f}", f"{peer:.2f}", f"{peer / ours:.1f}x"])
    print_table("Reading, CPU seconds", ["Data", "Objects", "ctxdask", "supervision", "Ratio"], rows)


def image_by_xarray(store: Path, name: str) -> xr.Dataset:
    data = xr.open_zarr(store, chunks=None)
    image = data.isel(image=int(np.flatnonzero(data["image_name"].values == name)[0]))
    start = int(image["image_annotation_start"])
    rows = image.isel(annotation=slice(start, start + int(image["image_annotation_count"])))
    return rows[[name for name, array in rows.items() if array.dims[:1] in [(), ("annotation",)]]].load()


def pairs_by_xarray(store: Path, one: str, other: str) -> xr.Dataset:
    data = xr.open_zarr(store, chunks=None)
    label, classes = data["annotation_label"].values, data["class"].values.tolist()
    first = np.repeat(data["image_annotation_start"].values, data["image_annotation_pair_count"].values)
    wanted = label[first + data["annotation_pair_object"].values] == classes.index(one)
    wanted &= label[first + data["annotation_pair_reference"].values] == classes.index(other)
    features = data[[name for name, array in data.items() if array.dims == ("annotation_pair",)]]
    return features.load().isel(annotation_pair=wanted)


def querying(scratch: Path) -> None:
    """Each query opens the store anew, so nothing is cached but by the operating system."""
    ctxdask.ingest(real_data("coco-train"), store := scratch / "train.zarr")
    names = ctxdask.open_store(store).images()["image"].sample(25, random_state=0).tolist()

    def milliseconds(fetch: Callable[[Any], object], keys: Sequence[Any]) -> int:
        return round(1000 * np.median([best_seconds(partial(fetch, key), 1) for key in keys]))

    def image(name: str) -> Any:
        return ctxdask.open_store(store).image(name)

    def pairs(classes: tuple[str, str]) -> Any:
        return ctxdask.open_store(store).pairs(*classes)

    plain = milliseconds(partial(image_by_xarray, store), names[:5])
    rows = [
        ["One image by name", milliseconds(image, names), plain],
        ["The same, as a DataFrame", milliseconds(lambda name: image(name).annotations, names), plain],
    ]
    for pair in [("tv", "keyboard"), ("person", "chair"), ("person", "person")]:
        plain = milliseconds(lambda classes: pairs_by_xarray(store, *classes), [pair])
        rows.append(
            [
                f"{pair[0]} against {pair[1]}: {len(pairs(pair)):,} pairs",
                milliseconds(pairs, [pair] * 3),
                plain,
            ]
        )
    header = ["Query", "View", "Plain xarray"]
    print_table("The coco-train store, milliseconds", header, rows)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Loading COCO polygon")
    with tempfile.TemporaryDirectory() as folder:
        reading(Path(folder))
        querying(Path(folder))
