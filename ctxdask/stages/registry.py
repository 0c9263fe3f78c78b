"""The folder that `retrain` keeps: every model, the current one, and how they compared."""

from datetime import UTC, datetime
from typing import Any

import msgspec

from ctxdask import files
from ctxdask.arrays import Ints
from ctxdask.errors import StoreError
from ctxdask.evaluation.matching import Matches, match_labelling
from ctxdask.evaluation.measures import f_beta, measure
from ctxdask.files import Location
from ctxdask.model.trained import Model, load_model
from ctxdask.ownership.target import CURRENT, HISTORY, MODELS
from ctxdask.runtime.run import Run
from ctxdask.splits import sorted_union
from ctxdask.stages.choose_detectors import run_detectors
from ctxdask.stages.ingest import Reader
from ctxdask.stages.shards import Dataset, Shard
from ctxdask.store import bundles
from ctxdask.tables import concat


def current_model(registry: Location) -> Model | None:
    return load_model(registry) if files.exists(files.join(registry, CURRENT)) else None


def seen_by(model: Model | None) -> Ints:
    return sorted_union([]) if model is None else model.seen


def compare(
    reader: Reader, model: Model, current: Model | None, held_out: Dataset, detected: Dataset, beta: float
) -> dict[str, Any]:
    """Score both models on the held-out images. `detected` is those, with the new model's detections."""
    run = reader.run
    own = run.stage("evaluate", _score, run, model, detected, beta)
    entry = {"version": _version(model), "held_out": own}
    if current is None:
        return entry | {"current": None, "current_held_out": None, "promoted": True}
    if current.detectors is not None and bundles.digest(current.detectors) != bundles.digest(model.detectors):
        detected = run_detectors(reader, held_out, current.detectors, must_score=False).dataset
    rival = run.stage("evaluate", _score, run, current, detected, beta)
    promoted = own["f_beta"] >= rival["f_beta"]
    return entry | {"current": _version(current), "current_held_out": rival, "promoted": promoted}


def publish(run: Run, registry: Location, model: Model, entry: dict[str, Any]) -> dict[str, Any]:
    run.check_claim()
    if not files.exists(file := _model_file(registry, entry["version"])):
        model.save(file)
    if entry["promoted"]:
        _make_current(registry, entry["version"])
    return _record(registry, {"action": "retrain"} | entry)


def restore(registry: Location, version: str) -> None:
    """Make an earlier model of the registry the current one."""
    versions = [name.removesuffix(".ctx") for name in files.names_in(files.join(registry, MODELS))]
    if version not in versions:
        raise StoreError(f"{registry} has no model {version}; it has {', '.join(versions) or 'none'}")
    load_model(_model_file(registry, version))
    _make_current(registry, version)
    _record(registry, {"action": "restore", "version": version, "promoted": True})


def history(registry: Location) -> list[dict[str, Any]]:
    file = files.join(registry, HISTORY)
    with files.naming(file):
        return files.parse_json(files.read_text(file), list[dict[str, Any]]) if files.exists(file) else []


def _record(registry: Location, entry: dict[str, Any]) -> dict[str, Any]:
    entry = {"time": datetime.now(UTC).isoformat(timespec="seconds")} | entry
    content = msgspec.json.format(msgspec.json.encode([*history(registry), entry]))
    files.publish(files.join(registry, HISTORY), content + b"\n")
    return entry


def _model_file(registry: Location, version: str) -> str:
    return files.join(registry, MODELS, f"{version}.ctx")


def _make_current(registry: Location, version: str) -> None:
    files.publish(files.join(registry, CURRENT), files.read(_model_file(registry, version)))


def _version(model: Model) -> str:
    return bundles.digest(model)[:12]


def _score(run: Run, model: Model, held_out: Dataset, beta: float) -> dict[str, Any]:
    scores = measure(concat(run.map("score", _match, held_out.shards, model))).overall
    f_score = float(f_beta(scores.correct, scores.kept, scores.truths, beta))
    return {"f_beta": f_score, "precision": scores.precision, "recall": scores.recall, "ap": scores.ap}


def _match(shard: Shard, model: Model) -> Matches:
    scenes = shard.load()
    scenes = scenes[~scenes.images.set_aside]
    return match_labelling(scenes, model.label(scenes))
