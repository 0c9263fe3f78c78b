"""Peak memory on the inputs that strain it: `python -m benchmarks.memory [table] [growth] [million]`.

Every command has default options and two workers. Memory is summed over all its processes, ten times a
second. RSS counts the libraries that they share once for each process, and PSS only once.
The inputs are kept in `$CTXDASK_DATA/synthetic`; those of `million` take 5 GB.
"""

import sys
import tempfile
import time
from contextlib import suppress
from itertools import count, takewhile
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.common import DATA, print_table
from benchmarks.memory_inputs import World

MOST_BYTES = 6e9
"""A run is stopped here."""

POLYGONS = World(75_000, polygon_points=32)
DENSE = World(200, 1500, 10, detections=1500, side=4000)
MANY_CLASSES = World(1000, 12, 1200, detections=100)
DETECTED = World(20_500, detections=50)
AERIAL = World(200, 200, 15, side=20_000)


class Usage(NamedTuple):
    seconds: float
    cpu_seconds: float
    rss: float
    """The peak of the sum, in bytes."""
    pss: float
    driver: float
    """The driver's own peak RSS."""

    def cells(self) -> list[object]:
        return [round(self.seconds), round(self.cpu_seconds), *(f"{size / 1e9:.2f}" for size in self[2:])]


HEADER = ["Seconds", "CPU seconds", "RSS (GB)", "PSS (GB)", "Driver's RSS (GB)"]


def watch(*words: object) -> Usage:
    """Run `ctxdask WORDS` on two workers."""
    command = [sys.executable, "-m", "ctxdask", *map(str, words), "--workers", "2"]
    start, cpu, rss, pss, driver = time.perf_counter(), {}, 0, 0, 0
    process = psutil.Popen(command, stdout=sys.stderr)
    for look in takewhile(lambda _: process.poll() is None, count()):
        with suppress(psutil.Error):  # A process ended between two looks.
            if look % 10 == 0:  # Finding them reads every process of the machine.
                members = [process, *process.children(recursive=True)]
            cpu |= {member.pid: sum(member.cpu_times()[:2]) for member in members}
            sizes = [member.memory_info().rss for member in members]
            if sum(sizes) > rss:  # PSS is slow to read.
                pss = max(pss, sum(member.memory_full_info().pss for member in members))
            rss, driver = max(rss, sum(sizes)), max(driver, sizes[0])
            for member in members if rss > MOST_BYTES else ():
                member.kill()
        time.sleep(0.1)
    if process.returncode:
        raise SystemExit(f"{' '.join(command)} failed, at {rss / 1e9:.1f} GB")
    return Usage(time.perf_counter() - start, sum(cpu.values()), rss, pss, driver)


def written(world: World) -> tuple[Path, Path]:
    return world.write(DATA / "synthetic" / "-".join(map(str, vars(world).values())))


def table(folder: Path) -> None:
    def rows():
        def row(about: str, command: str, *words: object) -> list[object]:
            return [about, f"`{command}`", *watch(command, *words).cells()]

        polygons, _ = written(POLYGONS)
        about = f"One COCO file with polygons, {polygons.stat().st_size / 1e6:.0f} MB"
        yield row(about, "train", polygons, "--model", folder / "polygons.ctx")
        for about, world in (
            ("200 images of 1,500 objects", DENSE),
            ("1,000 images, 1,200 classes", MANY_CLASSES),
        ):
            (truth, found), out = written(world), folder / str(world.classes)
            detected, model = (truth, "--detections", found), out / "model.ctx"
            cells = row(about, "ingest", truth, "--store", out / "store")
            stored = sum(file.stat().st_size for file in (out / "store").rglob("*") if file.is_file())
            yield [f"{about}: a store of {stored / 1e6:.0f} MB", *cells[1:]]
            yield row("", "train", *detected, "--model", model)
            yield row("", "relabel", *detected, "--model", model, "--out", out / "relabelled.json")
            yield row("", "crossval", *detected, "--out", out / "crossval")
            yield row("", "audit", truth, "--out", out / "audit")
            yield row("", "maps", truth, "--target", "class0", "--out", out / "maps")
        truth, found = written(DETECTED)
        about, model = f"{found.stat().st_size / 1e6:.0f} MB of detections", folder / "model.ctx"
        yield row(about, "train", truth, "--detections", found, "--model", model)
        yield row("", "relabel", truth, "--detections", found, "--model", model, "--out", folder / "new.json")
        yield row("Frames of 20,000 x 20,000", "ingest", written(AERIAL)[0], "--store", folder / "aerial")

    print_table("Memory", ["Input", "Command", *HEADER], rows())


def growth(folder: Path, sizes: tuple[int, ...] = (10_000, 100_000)) -> None:
    def row(images: int) -> list[object]:
        truth, found = written(World(images, detections=50))
        usage = watch("crossval", truth, "--detections", found, "--out", folder / str(images))
        return [f"{images:,}", *usage.cells()]

    print_table("`crossval`, 50 detections an image", ["Images", *HEADER], map(row, sizes))


def million(folder: Path) -> None:
    growth(folder, (1_000_000,))


if __name__ == "__main__":
    for name in sys.argv[1:] or ["table", "growth"]:
        with tempfile.TemporaryDirectory() as scratch:
            {"table": table, "growth": growth, "million": million}[name](Path(scratch))
