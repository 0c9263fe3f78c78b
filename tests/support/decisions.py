"""Decisions files, and a small project to apply them to."""

import csv

from ctxdask.formats.datasets import read_dataset
from ctxdask.formats.decisions import image_key

from support.datasets import photograph, write

HEADER = "decision,action,image,annotation_id,label,new_label,left,top,right,bottom,key".split(",")  # noqa: SIM905
BOX = (4, 6, 24, 18)


def rows_for(dataset, *decisions):
    """Each is (action, image, place, new label, box), as far as it goes."""
    scenes, rows = read_dataset(dataset), []
    for action, image, place, label, box in ((*one, None, None, None)[:5] for one in decisions):
        row = scenes.images.name.tolist().index(image)
        key, id = image_key(scenes, row), ""
        if place is not None:
            key, id = f"{key}-{place}", scenes.annotations.at(row).id[place]
        rows.append(["accept", action, image, id, "", label or "", *(box or [""] * 4), key])
    return rows


def saved(rows, **dialect):
    with open("decisions.csv", "w", newline="", encoding="utf-8-sig") as stream:
        csv.writer(stream, **dialect).writerows([HEADER, *rows])
    return "decisions.csv"


def contents(folder):
    found = (path for path in folder.rglob("*") if path.is_file() and ".ctxdask" not in path.parts)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


def yolo_project(root, legend="names: [car, bus]\n", splits="train: images/train\nval: images/val\n"):
    for name in ("train/a", "train/b", "val/a", "val/bare"):
        photograph(root / f"images/{name}.jpg")
        if "bare" not in name:
            write(
                root / f"labels/{name}.txt", "0 0.50 0.50 0.2 0.2\r\n\r\n1  .1 .1 .1 .1\r\n0 0.3 0.3 0.1 0.1"
            )
    write(root / ".hidden", "mine")
    return write(root / "data.yaml", splits + legend)
