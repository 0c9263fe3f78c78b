"""How many false positives on `bilkent-cs484` are objects that the set leaves unmarked.

    python -m benchmarks.unmarked PRETRAINED_RUN [OTHER_RUN...]

The runs are the output folders of the Bilkent protocol. An object is taken to be unmarked if the first run's
DETR is sure of it, and it overlaps no marked object of its class.
"""

import sys

import numpy as np
import pandas as pd

import ctxdask
from benchmarks.common import print_table
from ctxdask.evaluation.measures import f_beta
from ctxdask.geometry import pairwise_iou

SURE, APART, SAME = 0.9, 0.1, 0.5
BOX = ["x0", "y0", "x1", "y1"]


def best_overlap(rows: pd.DataFrame, others: pd.DataFrame) -> np.ndarray:
    """Of each row, with the others of its image and class."""
    keys = [(one.image.astype(str) + "/" + one.label.astype(str)).to_numpy() for one in (rows, others)]
    overlap = pairwise_iou(rows[BOX].to_numpy(float), others[BOX].to_numpy(float))
    return (overlap * (keys[0][:, None] == keys[1])).max(axis=1, initial=0)


def unmarked_objects(run: str) -> pd.DataFrame:
    view = ctxdask.open_store(f"{run}/store.zarr")
    sure = view.detections(where=f"detector_score >= {SURE} and not has_mask and not proposed")
    return sure[best_overlap(sure, view.annotations()) < APART]


def counts(run: str, unmarked: pd.DataFrame) -> list[object]:
    view = ctxdask.open_store(f"{run}/store.zarr")
    marked, kept = view.annotations(), view.detections(where="kept")
    kept = kept[kept.label.isin(marked.label)]
    wrong, correct = kept[~kept.correct], int(kept.correct.sum())
    real = wrong[(best_overlap(wrong, unmarked) >= SAME) & (best_overlap(wrong, marked) < APART)]
    by_class = ", ".join(f"{count} {name}" for name, count in real.label.value_counts().items() if count)
    scores = (float(f_beta(correct, len(kept) - left, len(marked), 2)) for left in (0, len(real)))
    return [run, len(kept), correct, len(real), by_class, *scores]


if __name__ == "__main__":
    found = unmarked_objects(sys.argv[1])
    header = ["run", "kept", "correct", "on unmarked objects", "by class", "F2", "F2 without those"]
    print_table("`learned`", header, (counts(run, found) for run in sys.argv[1:]))
