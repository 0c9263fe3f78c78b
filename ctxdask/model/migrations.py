"""From each released version of the model format to the next, on the stored JSON."""

from collections.abc import Callable
from importlib.resources import files
from typing import Any

import numpy as np
import yaml


def _from_1(model: dict[str, Any]) -> None:
    learned, model["labeller"]["fusion"] = model["labeller"]["learned"], None
    features = files("ctxdask.storage_schemas").joinpath("model-v1-features.yaml").read_bytes()
    learned["evidence"] = yaml.safe_load(features)
    learned["refiner"] = learned["scene"] = learned["resolution"] = model["inputs"] = None
    model["unlisted"] = False
    learned["rule"] = None if learned["check"] else {"slope": 1.0, "strength": 1.0, "intercept": 0.0}
    if learned["scorer"]:
        learned["scorer"] |= {"shares": np.ones(3), "tightness": 0.35}
    learned["anchors"], learned["reclassifier"] = learned.pop("habits"), None
    if (model["training"]["detections"] or "").lower().endswith(".json"):
        model["training"]["detector_ids"] = model["class_ids"]
    if model["detectors"]:
        suite = model["detectors"]["suite"]
        suite["scene"] = None
        if suite["layout"]:
            suite["layout"] = {"networks": [suite["layout"]["network"]]}
        if suite["regions"]:
            suite["regions"]["segmented"] = False
    counts, classes = model["counts"], len(model["class_file"]["specs"])
    counts["by_pair"]["learned/layout/pairs"] = _no_counts(classes**2, 15)
    counts["by_class"]["learned/layout/own"] = _no_counts(classes, 45)
    counts["by_class"]["learned/layout/repeats"] = _no_counts(classes, 1)
    counts["overall"]["learned/layout/images"] = _no_counts(1, 1)


def _no_counts(rows: int, columns: int) -> dict[str, Any]:
    nothing = np.zeros(0, np.int64)
    return {
        "shape": [rows, columns],
        "data": nothing,
        "indices": nothing,
        "indptr": np.zeros(rows + 1, np.int64),
    }


MIGRATIONS: dict[int, Callable[[dict[str, Any]], None]] = {1: _from_1}
"""By the version that each starts from. They change the record in place."""
