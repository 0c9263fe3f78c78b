"""What the benchmarks share: the real data, a timer and a table."""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from pathlib import Path

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"
DATA = Path(os.environ.get("CTXDASK_DATA", Path(tempfile.gettempdir()) / "ctxdask-data"))
"""Where sets are, or are to be, unpacked."""


def real_data(name: str) -> Path:
    """The folder of a real set."""
    if not (DATA / name).exists():
        DATA.mkdir(parents=True, exist_ok=True)
        subprocess.run([SHARED_DATA / "unpack", DATA, name], check=True)
    return DATA / name


def best_seconds(
    job: Callable[[], object], repeats: int = 3, clock: Callable[[], float] = time.perf_counter
) -> float:
    def seconds() -> float:
        start = clock()
        job()
        return clock() - start

    return min(seconds() for _ in range(repeats))


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n## {title}\n")
    for row in chain([header, ["---"] * len(header)], rows):
        cells = (f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in row)
        print("| " + " | ".join(cells) + " |", flush=True)
