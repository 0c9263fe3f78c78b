"""From each released version of the model format to the next, on the stored JSON."""

from collections.abc import Callable
from importlib.resources import files
from typing import Any

import yaml


def _from_1(model: dict[str, Any]) -> None:
    learned = model["labeller"]["learned"]
    features = files("ctxdask.storage_schemas").joinpath("model-v1-features.yaml").read_bytes()
    learned["evidence"] = yaml.safe_load(features)
    learned["mode"] = "scorer" if learned["scorer"] else "calibration" if learned["check"] else "rule"
    learned["anchors"] = learned.pop("habits")


MIGRATIONS: dict[int, Callable[[dict[str, Any]], None]] = {1: _from_1}
"""By the version that each starts from. They change the record in place."""
