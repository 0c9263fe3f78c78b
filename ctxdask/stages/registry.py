"""The folder that `retrain` keeps: every model, the current one, and how they compared."""

import logging
from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from ctxdask import files
from ctxdask.errors import InputError, StoreError
from ctxdask.evaluation.matching import Matches, match_labelling
from ctxdask.evaluation.measures import RESAMPLES, Totals, f_beta, intervals, resampling
from ctxdask.files import Location
from ctxdask.model.trained import Model, load_model
from ctxdask.ownership.target import CURRENT, HISTORY, MODELS
from ctxdask.runtime.run import Run
from ctxdask.stages import rank
from ctxdask.stages.choose_detectors import run_detectors
from ctxdask.stages.ingest import Reader
from ctxdask.stages.shards import Dataset, Shard
from ctxdask.store import bundles

log = logging.getLogger(__name__)

COLLAPSE = 0.5
"""A night on which no model reaches this share of the last held-out F-beta has broken input."""


def current_model(registry: Location) -> Model | None:
    return load_model(registry) if files.exists(files.join(registry, CURRENT)) else None


def check_detected(data: Dataset) -> None:
    if not data.summary.candidates:
        raise InputError("there are no detections to learn from, so nothing is promoted")


def compare(
    reader: Reader,
    registry: Location,
    model: Model,
    current: Model | None,
    held_out: Dataset,
    detected: Dataset,
    fair: bool,
) -> dict[str, Any]:
    """Score both models on the held-out images. `detected` is those, with the new model's detections.

    `fair` says that they are new to the current model too. Raises if the night's input seems broken.
    """
    run, beta, entries = reader.run, model.training.beta, history(registry)
    # Both models' groups are numbered alike, and so resampled in pairs, if `rank` is told the same size.
    sizes = rank.rows_of(detected), RESAMPLES if current and fair else 0
    ours, rival, gain = run.stage("evaluate", _totals, run, model, detected, *sizes), None, None
    version = _current_version(registry, current, entries) if current else None
    if current is not None and not fair:
        log.warning("The current model has seen the held-out images, or their copies, so it is not scored")
    elif current is not None:
        if current.detectors and bundles.digest(current.detectors) != bundles.digest(model.detectors):
            detected = run_detectors(reader, held_out, current.detectors, must_score=False).dataset
        theirs = run.stage("evaluate", _totals, run, current, detected, *sizes)
        rival, gains = _scores(theirs, beta), intervals(ours.values() - theirs.values(), paired=True)
        gain = {name: asdict(one) for name, one in gains.items()}
    own = _scores(ours, beta)
    best, before = max(one["f_beta"] for one in (own, rival) if one), _last_score(entries, version)
    if best <= (COLLAPSE * before if fair else 0):
        raise InputError(
            f"the held-out F-beta is {best:.4f}{f', where it was {before:.4f}' * (before > 0)}, so the "
            "detections seem to be broken or of other images. Nothing is promoted; if the change is meant, "
            "start a new registry"
        )
    return {
        "version": _version(model),
        "held_out": own,
        "current": version,
        "current_held_out": rival,
        "gain": gain,
        "promoted": rival is None or own["f_beta"] >= rival["f_beta"],
    }


def restored_since(registry: Location, entry: dict[str, Any]) -> bool:
    """Whether the current model was restored after a run on this very data, which it is then preferred to."""
    entries = history(registry)
    last = max((place for place, one in enumerate(entries) if one["promoted"]), default=None)
    if last is None or entries[last]["action"] != "restore" or entries[last]["version"] == entry["version"]:
        return False
    # Histories of format 1 have only the number of images to go by.
    keys = ((one, "data" if "data" in one else "images") for one in entries[:last])
    return any(one.get(key) == entry[key] for one, key in keys)


def _last_score(entries: Sequence[dict[str, Any]], version: str | None) -> float:
    scores = (
        one[scored]["f_beta"]
        for one in reversed(entries)
        for name, scored in (("version", "held_out"), ("current", "current_held_out"))
        if one.get(name) == version and one.get(scored)
    )
    return next(scores, 0.0)


def _current_version(registry: Location, current: Model, entries: Sequence[dict[str, Any]]) -> str:
    """Its name in the history. A model of an older format has another digest once it is loaded."""
    content = files.read(files.join(registry, CURRENT))
    for version in dict.fromkeys(one["version"] for one in reversed(entries) if one["promoted"]):
        if files.exists(file := _model_file(registry, version)) and files.read(file) == content:
            return str(version)
    return _version(current)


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
    files.publish(files.join(registry, HISTORY), files.indented_json([*history(registry), entry]))
    return entry


def _model_file(registry: Location, version: str) -> str:
    return files.join(registry, MODELS, f"{version}.ctx")


def _make_current(registry: Location, version: str) -> None:
    files.publish(files.join(registry, CURRENT), files.read(_model_file(registry, version)))


def _version(model: Model) -> str:
    return bundles.digest(model)[:12]


def _totals(run: Run, model: Model, held_out: Dataset, rows: int, resamples: int) -> Totals:
    found = rank.rank(run, _match, held_out.shards, rows, 1, model)
    return Totals.of(found.sides[0], resampling(len(found.fold), resamples))


def _scores(totals: Totals, beta: float) -> dict[str, Any]:
    scores = totals.overall()
    f_score = float(f_beta(scores.correct, scores.kept, scores.truths, beta))
    return {"f_beta": f_score, "precision": scores.precision, "recall": scores.recall, "ap": scores.ap}


def _match(shard: Shard, model: Model) -> tuple[list[Matches], int]:
    scenes = shard.load()
    scenes = scenes[~scenes.images.set_aside]
    return [match_labelling(scenes, model.label(scenes), most=None)], len(scenes)
