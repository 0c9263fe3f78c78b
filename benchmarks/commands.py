"""Every command on a small and a large input: from the shell, from Python, and as a flow.

    python -m benchmarks.commands [small] [large] [cpu] [COMMAND...]

The plain baseline does the least that any tool must: it parses the same files with the standard library, or
decodes the same photographs. For `evaluate` it is pycocotools. With `cpu`, times are the CPU seconds of all
processes but the Prefect server.
"""

import contextlib
import io
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from xml.etree import ElementTree

from PIL import Image

import ctxdask
from benchmarks.common import best_seconds, print_table, real_data
from ctxdask.flows import FLOWS
from ctxdask.flows.server import local_server

COMMAND = [str(Path(sys.executable).with_name("ctxdask"))]
PORT = 4299
CLOCK = (lambda: sum(os.times()[:4])) if "cpu" in sys.argv else time.perf_counter


def parse_plainly(*locations: Path) -> None:
    for location in locations:
        if location.parent.name == "Main":
            listed = [
                location.parents[2] / f"Annotations/{name}.xml" for name in location.read_text().split()
            ]
        else:
            listed = [location] if location.is_file() else list(location.rglob("*.*"))
        for file in listed:
            if file.suffix == ".json":
                json.loads(file.read_bytes())
            elif file.suffix == ".xml":
                ElementTree.parse(file)
            elif file.suffix == ".jpg":
                Image.open(file).convert("RGB")
            elif file.suffix == ".txt" and file.name != "classes.txt":
                [float(word) for word in file.read_text().split()]


def pycocotools(dataset: Path, detections: Path) -> None:
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(dataset)
        scoring = COCOeval(truth, truth.loadRes(str(detections)), "bbox")
        scoring.evaluate()
        scoring.accumulate()


def first_of_coco(folder: Path, images: int) -> tuple[Path, Path]:
    dataset, found = (
        json.loads((real_data("coco") / name).read_bytes()) for name in ("val.json", "val-detr.json")
    )
    dataset["images"] = dataset["images"][:images]
    ids = {image["id"] for image in dataset["images"]}
    dataset["annotations"] = [row for row in dataset["annotations"] if row["image_id"] in ids]
    (folder / "small.json").write_text(json.dumps(dataset))
    (folder / "small-detr.json").write_text(json.dumps([row for row in found if row["image_id"] in ids]))
    return folder / "small.json", folder / "small-detr.json"


def reviewed(folder: Path, coco: Path) -> tuple[Path, Path]:
    """Decisions that delete every 50th annotation, and relations between those listed one after the other."""
    dataset = json.loads(coco.read_bytes())
    names, rows = (
        {image["id"]: Path(image["file_name"]).stem for image in dataset["images"]},
        dataset["annotations"],
    )
    labels = {one["id"]: one["name"] for one in dataset["categories"]}
    decisions = [
        f"accept,delete,{names[row['image_id']]},{row['id']},{labels[row['category_id']]}"
        for row in rows[::50]
    ]
    relations = [
        f"{names[one['image_id']]},{one['id']},{other['id']},"
        + ("above" if one["bbox"][1] < other["bbox"][1] else "below")
        for one, other in pairwise(sorted(rows, key=lambda row: row["image_id"]))
        if one["image_id"] == other["image_id"]
    ]
    (folder / "decisions.csv").write_text(
        "\n".join(["decision,action,image,annotation_id,label", *decisions])
    )
    (folder / "relations.csv").write_text("\n".join(["image,subject,object,relation", *relations]))
    return folder / "decisions.csv", folder / "relations.csv"


def cases(folder: Path, size: str) -> list[tuple[str, str, Path | None, dict]]:
    """Command, what its input is, DATASET and options. Later cases use what earlier ones wrote."""
    out, store, model = folder / "out", folder / f"{size}.zarr", folder / f"{size}.ctx"
    if size == "small":
        coco, detr = first_of_coco(folder, 100)
        detected = labels = tested = ("100 COCO images", coco)
        photographs, found = ("188 photographs", real_data("bilkent-cs484")), detr
    else:
        coco, detr = real_data("coco") / "val.json", real_data("coco") / "val-detr.json"
        detected, labels = ("coco, DETR", coco), ("coco-train", real_data("coco-train"))
        tested = ("VOC 2007, tiny-yolo", real_data("voc2007") / "ImageSets/Main/test.txt")
        photographs, found = (
            ("labelme-scenes", real_data("labelme-scenes")),
            real_data("voc2007") / "detections/tiny-yolo",
        )
    decisions, relations = reviewed(folder, coco)
    return [
        ("crossval", *tested, {"detections": found, "out": out}),
        ("train", *labels, {"model": out}),
        ("train", f"{detected[0]}, with detections", coco, {"detections": detr, "model": model}),
        ("relabel", *detected, {"detections": detr, "model": model, "out": out}),
        ("retrain", *detected, {"detections": detr, "registry": out}),
        ("evaluate", *detected, {"detections": detr}),
        ("evaluate", f"{detected[0]}, with --out", coco, {"detections": detr, "out": out}),
        ("ingest", *labels, {"store": store}),
        ("export", labels[0], store, {"format": "yolo", "out": out}),
        ("query", labels[0], store, {}),
        ("info", labels[0], store, {}),
        ("detect", *photographs, {"classes": "thesis", "store": out}),
        ("maps", *labels, {"target": "person", "out": out}),
        ("audit", *detected, {"out": out}),
        ("apply", *detected, {"decisions": decisions, "out": out}),
        ("relations", *detected, {"relations": relations, "out": out}),
    ]


def time_case(command: str, dataset: Path, options: dict) -> list[float | str]:
    def fresh(job) -> float:
        for name in ("out", "store", "registry", *(["model"] if command == "train" else [])):
            if (output := options.get(name)) and output.exists():
                shutil.rmtree(output) if output.is_dir() else output.unlink()
        return round(best_seconds(job, 1, CLOCK), 2)

    def shell(**environment: str) -> None:
        words = [word for name, value in options.items() for word in (f"--{name}", value)]
        subprocess.run(
            [*COMMAND, command, dataset, *words],
            check=True,
            capture_output=True,
            env=os.environ | environment,
        )

    inputs = [dataset, *filter(None, [options.get("detections")])]
    baseline = pycocotools if command == "evaluate" else parse_plainly
    return [
        fresh(shell),
        fresh(lambda: getattr(ctxdask, command)(dataset, **options)),
        fresh(lambda: shell(PREFECT_API_URL=f"http://127.0.0.1:{PORT}/api")) if command in FLOWS else "",
        "" if dataset.suffix == ".zarr" else round(best_seconds(lambda: baseline(*inputs), 1, CLOCK), 3),
    ]


def main() -> None:
    sizes = [size for size in ("small", "large") if size in sys.argv] or ["small", "large"]
    wanted = set(sys.argv[1:]) - {*sizes, "cpu"}
    help_seconds = best_seconds(
        lambda: subprocess.run([*COMMAND, "--help"], check=True, capture_output=True), 5, CLOCK
    )
    print(f"ctxdask --help: {help_seconds:.2f} s")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["PREFECT_HOME"] = f"{scratch}/prefect"
        with local_server("127.0.0.1", PORT):
            for size in sizes:
                rows = (
                    [command, about, *time_case(command, dataset, options)]
                    for command, about, dataset, options in cases(Path(scratch), size)
                    if not wanted or command in wanted
                )
                header = ["Command", "Input", "Shell", "Python", "Flow", "Plain baseline"]
                print_table(f"Seconds on {size} inputs", header, rows)


if __name__ == "__main__":
    main()
