"""`retrain` and `restore`: training again as a dataset grows, in a folder that keeps every model."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import reduce
from operator import add
from typing import Any

import msgspec

from ctxdask import files
from ctxdask.arrays import Bools
from ctxdask.commands.train import fit_model
from ctxdask.errors import InputError, StoreError
from ctxdask.evaluation.matching import Matches, match
from ctxdask.evaluation.measures import f_beta, measure
from ctxdask.files import Location
from ctxdask.model.trained import CURRENT, FittedDetectors, Model, load_model
from ctxdask.runtime import locks
from ctxdask.runtime.run import open_run
from ctxdask.scenes import Scenes
from ctxdask.splits import fold_of
from ctxdask.stages.choose_detectors import check_choice, run_detectors
from ctxdask.stages.fit import check_beta
from ctxdask.stages.ingest import Reader, Work, check_annotated
from ctxdask.stages.shards import Dataset, Shard, Summary
from ctxdask.store import bundles
from ctxdask.tables import concat

log = logging.getLogger(__name__)

HELD_OUT_ONE_IN = 5
HISTORY = "history.json"
MODELS = "models"


def retrain(
    dataset: Location,
    registry: Location,
    *,
    detections: Location | None = None,
    detectors: str | None = None,
    fit_on: Sequence[Location] = (),
    refit_detectors: bool = False,
    detectors_from: Location | None = None,
    context_from: Location | None = None,
    beta: float = 2.0,
    classes: Location | None = None,
    format: str | None = None,
    skip_bad: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    shard_size: int | None = None,
) -> dict[str, Any]:
    """Train on all but a stable fifth of the images, and promote the model if it is no worse on that fifth.

    Detectors are fitted on the first run, and again only with `refit_detectors`. Returns this run's entry
    in the registry's `history.json`.
    """
    check_choice(detections, detectors, fit_on)
    check_beta(beta)
    if detectors_from is not None and (detections is not None or refit_detectors):
        raise InputError("--detectors-from takes the place of --detections and --refit-detectors")
    with open_run(registry, keep_parts=True, workers=workers, scheduler=scheduler) as run:
        reader = Reader(run, skip_bad, shard_size)
        current = load_model(registry) if files.exists(files.join(registry, CURRENT)) else None
        work: Work = "photographs" if detections is None else "detections"
        data = run.stage("ingest", reader.read, dataset, classes, detections, format=format, work=work)
        check_annotated(data)
        training, held_out = run.stage("ingest", _split, reader, data)
        fitted, scored = None, held_out
        if detectors is not None or detectors_from is not None or not data.detected:
            pinned = load_model(detectors_from) if detectors_from else None if refit_detectors else current
            choice = (pinned and pinned.detectors) or detectors or "classic"
            if not isinstance(choice, str) and detectors_from is None:
                log.info("Keeping the current model's detectors; --refit-detectors fits new ones")
            found = run_detectors(reader, training, choice, fit_on, held_out)
            training, scored, fitted = found.dataset, found.test or held_out, found.detectors
        model = fit_model(reader, training, fitted, detections, context_from, "learned", beta)
        version = bundles.digest(model)[:12]
        entry: dict[str, Any] = {
            "version": version,
            "held_out": run.stage("evaluate", _score, reader, model, scored, beta),
        }
        entry |= {"current": None, "current_held_out": None, "promoted": True}
        if current is not None:
            if current.detectors is not None and not _same(current.detectors, fitted):
                scored = run_detectors(reader, held_out, current.detectors, must_score=False).dataset
            rival = run.stage("evaluate", _score, reader, current, scored, beta)
            entry |= {"current": bundles.digest(current)[:12], "current_held_out": rival}
            entry["promoted"] = entry["held_out"]["f_beta"] >= rival["f_beta"]

        def publish() -> dict[str, Any]:
            run.check_claim()
            model.save(_model_file(registry, version))
            if entry["promoted"]:
                _make_current(registry, version)
            return _record(registry, {"action": "retrain", "images": len(data)} | entry)

        return run.stage("promote", publish)


def restore(registry: Location, version: str) -> None:
    """Make an earlier model of the registry the current one."""
    versions = [name.removesuffix(".ctx") for name in files.names_in(files.join(registry, MODELS))]
    if version not in versions:
        raise StoreError(f"{registry} has no model {version}; it has {', '.join(versions) or 'none'}")
    with locks.claim(registry):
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


def _same(one: FittedDetectors, other: FittedDetectors | None) -> bool:
    return bundles.digest(one) == bundles.digest(other)


def _held_out(scenes: Scenes) -> tuple[Bools, Summary]:
    held = fold_of(scenes.images.name, HELD_OUT_ONE_IN, "held out") == 0
    return held, Summary.of(scenes[~held])


def _split(reader: Reader, data: Dataset) -> tuple[Dataset, Dataset]:
    held, summaries = zip(*data.each_image(reader.run, "hold images out", _held_out), strict=True)
    training, held_out = data.where([~own for own in held]), data.where(held)
    if not len(training) or not len(held_out):
        raise InputError(f"{data.location} has too few images to hold a fifth of them out")
    return replace(training, summary=reduce(add, summaries)), held_out


def _score(reader: Reader, model: Model, held_out: Dataset, beta: float) -> dict[str, Any]:
    scores = measure(concat(reader.run.map("score", _match, held_out.shards, model))).overall
    f_score = float(f_beta(scores.correct, scores.kept, scores.truths, beta))
    return {"f_beta": f_score, "precision": scores.precision, "recall": scores.recall, "ap": scores.ap}


def _match(shard: Shard, model: Model) -> Matches:
    scenes = shard.load()
    scenes = scenes[~scenes.images.set_aside]
    labelling = model.label(scenes)
    return match(scenes, labelling.score, labelling.kept, rank_all=True)
