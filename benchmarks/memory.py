"""Peak memory on the inputs that strain it: `python -m benchmarks.memory [NAME...]`.

Every command has default options and two workers. Memory is summed over all its processes, ten times a
second. RSS counts the libraries that they share once for each process, and PSS only once.
The names are those of `INPUTS`; by default all but `million`, which takes half an hour.
The inputs are kept in `$CTXDASK_DATA/synthetic`; those of `million` take 5 GB.
"""

import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import count, takewhile
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.common import DATA, print_table
from benchmarks.memory_inputs import World

MOST_BYTES = 6e9
"""A run is stopped here."""


class Usage(NamedTuple):
    seconds: float
    cpu_seconds: float
    rss: float
    """The peak of the sum, in bytes."""
    pss: float
    driver: float
    """The driver's own peak RSS."""
    driver_seconds: float
    """Its CPU time, with the scheduler's."""

    def cells(self) -> list[object]:
        sizes = (f"{size / 1e9:.2f}" for size in (self.rss, self.pss, self.driver))
        return [round(self.seconds), round(self.cpu_seconds), *sizes, round(self.driver_seconds)]


HEADER = ["Seconds", "CPU seconds", "RSS (GB)", "PSS (GB)", "Driver's RSS (GB)", "Its CPU seconds"]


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
    return Usage(time.perf_counter() - start, sum(cpu.values()), rss, pss, driver, cpu[process.pid])


def written(world: World) -> tuple[Path, Path]:
    return world.write(DATA / "synthetic" / "-".join(map(str, vars(world).values())))


def measured(about: str, command: str, *words: object) -> list[object]:
    return [about, f"`{command}`", *watch(command, *words).cells()]


def megabytes(path: Path) -> str:
    return f"{sum(file.stat().st_size for file in [path, *path.rglob('*')]) / 1e6:.0f} MB"


def polygons(out: Path) -> Iterator[list]:
    truth, _ = written(World(75_000, polygon_points=32))
    yield measured(
        f"One COCO file with polygons, {megabytes(truth)}", "train", truth, "--model", out / "m.ctx"
    )


def every_command(about: str, world: World, out: Path) -> Iterator[list]:
    (truth, found), model = written(world), out / "m.ctx"
    detected = truth, "--detections", found
    _, *cells = measured(about, "ingest", truth, "--store", out / "store")
    yield [f"{about}: a store of {megabytes(out / 'store')}", *cells]
    yield measured("", "train", *detected, "--model", model)
    yield measured("", "relabel", *detected, "--model", model, "--out", out / "new.json")
    yield measured("", "audit", truth, "--out", out / "audit")
    yield measured("", "maps", truth, "--target", "class0", "--out", out / "maps")
    yield measured("", "crossval", *detected, "--out", out / "crossval")


def relabel(out: Path) -> Iterator[list]:
    truth, found = written(World(20_500, detections=50))
    inputs = truth, "--detections", found, "--model", out / "m.ctx"
    yield measured(f"{megabytes(found)} of detections", "train", *inputs)
    yield measured("", "relabel", *inputs, "--out", out / "new.json")


def aerial(out: Path) -> Iterator[list]:
    truth, _ = written(World(200, 200, 15, side=20_000))
    yield measured("200 frames of 20,000 x 20,000, boxes alone", "ingest", truth, "--store", out / "store")


def growth(sizes: tuple[int, ...], out: Path) -> Iterator[list]:
    for images in sizes:
        truth, found = written(World(images, detections=50))
        about = f"{images:,} images of 50 detections"
        yield measured(about, "crossval", truth, "--detections", found, "--out", out / str(images))


INPUTS = {
    "polygons": polygons,
    "dense": partial(every_command, "200 images of 1,500 objects", World(200, 1500, 10, 1500, side=4000)),
    "classes": partial(every_command, "1,000 images of 1,200 classes", World(1000, 12, 1200, 100)),
    "relabel": relabel,
    "aerial": aerial,
    "growth": partial(growth, (10_000, 100_000)),
    "million": partial(growth, (1_000_000,)),
}


def rows(names: list[str]) -> Iterator[list]:
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            yield from INPUTS[name](Path(scratch))


if __name__ == "__main__":
    print_table("Memory", ["Input", "Command", *HEADER], rows(sys.argv[1:] or list(INPUTS)[:-1]))
