"""`crossval`: the main job, from annotations and photographs or detections to a report."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec

from ctxdask import files
from ctxdask.context.counts import Counts
from ctxdask.context.published import PublishedModel, Solver
from ctxdask.detectors.protocol import Detector
from ctxdask.errors import InputError
from ctxdask.files import Location
from ctxdask.model.labeller import SETTINGS, check_settings
from ctxdask.report.crossval_page import Findings, crossval_page
from ctxdask.runtime import locks
from ctxdask.runtime.run import Run, open_run
from ctxdask.stages.choose_detectors import Choice, check_choice, run_detectors
from ctxdask.stages.count import count, count_by_fold, total
from ctxdask.stages.evaluate import score_folds
from ctxdask.stages.fit import Fit, check_beta, fit_labellers, read_context
from ctxdask.stages.gallery import changed_scenes
from ctxdask.stages.ingest import Reader, Work, check_annotated
from ctxdask.stages.shards import Dataset, sorted_union
from ctxdask.stages.solve import FoldModel, Plan, column_names, solve_folds
from ctxdask.stages.store import write_store
from ctxdask.stages.warm_up import warm_up

log = logging.getLogger(__name__)

STORE, METRICS, REPORT = "store.zarr", "metrics.json", "report.html"

MOST_FOLDS = 100

MANY_CANDIDATES = 20_000
"""From here on, the fits alone pay for a cluster."""


def crossval(
    dataset: Location,
    out: Location,
    *,
    detections: Location | None = None,
    detectors: str | Detector | None = None,
    fit_on: Sequence[Location] = (),
    context_from: Location | None = None,
    test: Location | None = None,
    test_detections: Location | None = None,
    folds: int = 5,
    settings: Sequence[str] | None = None,
    solver: Solver = "exact",
    beta: float = 2.0,
    detection_pairs: bool = False,
    classes: Location | None = None,
    format: str | None = None,
    skip_bad: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    shard_size: int | None = None,
) -> dict[str, Any]:
    """Cross-validate the settings, or with `test` learn on one dataset and score on another.

    Writes `store.zarr`, `report.html` and `metrics.json` to `out`, and returns the last.
    """
    chosen = _checked_settings(settings, solver)
    check_choice(detections or test_detections, detectors, fit_on)
    check_beta(beta)
    if not 2 <= folds <= MOST_FOLDS:
        raise InputError(f"the number of folds must be from 2 to {MOST_FOLDS}, not {folds}")
    if test is None and test_detections is not None:
        raise InputError("--test-detections needs --test")
    store = files.join(out, STORE)
    with (
        open_run(
            out, writes=[STORE, METRICS, REPORT], keep_parts=True, workers=workers, scheduler=scheduler
        ) as run,
        locks.claim(store),
    ):
        reader = Reader(run, skip_bad, shard_size)
        work: Work = "photographs" if detections is None else "detections"
        source = training = run.stage(
            "ingest", reader.read, dataset, classes, detections, format=format, work=work
        )
        tested = None
        if test is not None:
            tested = run.stage("ingest", reader.read, test, training.class_file, test_detections, work=work)
            check_annotated(tested)
        check_annotated(training)
        if choice := _detectors_to_run(training, tested, detectors):
            found = run_detectors(reader, training, choice, fit_on, tested)
            training, tested = found.dataset, found.test
        scored = tested or training
        if tested is not None:
            training = run.stage("count", _without_test_images, run, training, tested)
            folds = 1
        elif len(scored) - scored.summary.set_aside < 2:
            raise InputError(f"{scored.location} has too few images to cross-validate")

        if "learned" in chosen and scored.summary.candidates.total() > MANY_CANDIDATES:
            run.use_cluster()
        if run.on_cluster:
            run.stage("warm up", warm_up, run, scored)
        counts, held_out = _count(reader, training, tested, folds, context_from)
        scene_types = (False, True) if scored.summary.scene_types else (False,)
        models = run.stage(
            "fit", _fit, run, training, counts, held_out, folds, scene_types, beta, "learned" in chosen
        )
        plan = Plan(folds, models, chosen, scene_types, solver, scored.summary.horizontal > 0)
        labels = run.stage("solve", solve_folds, run, scored, plan)
        scored_classes = None if tested is None else set(tested.summary.annotations)
        evaluation = run.stage(
            "evaluate", score_folds, run, scored.shards, labels, plan.columns, scored_classes
        )

        about = {
            "command": "crossval",
            "dataset": training.location,
            "test": tested and tested.location,
            "detections": detections and files.absolute(detections),
            "detectors": choice if choice is None or isinstance(choice, str) else type(choice).__name__,
            "context_from": context_from and files.absolute(context_from),
            "folds": folds,
            "solver": solver,
            "beta": beta,
            "images": len(scored),
            "set_aside": scored.summary.set_aside,
            "annotations": scored.summary.annotations.total(),
            "candidates": scored.summary.candidates.total(),
        }
        run.stage(
            "store",
            write_store,
            run,
            store,
            scored,
            counts,
            about,
            labels=labels,
            settings=column_names(plan.columns),
            detection_pairs=detection_pairs,
            source=source,
        )

        def report() -> dict[str, Any]:
            gallery = changed_scenes(run, scored.shards, labels, plan, evaluation.changed, scored_classes)
            page = crossval_page(Findings(about, evaluation.results, counts, gallery, run.seconds))
            metrics = {
                "results": [result.as_row() for result in evaluation.results],
                "run": about,
                "seconds": dict(run.seconds),
            }
            run.check_claim()
            files.publish(files.join(out, REPORT), page)
            files.publish(files.join(out, METRICS), msgspec.json.format(msgspec.json.encode(metrics)) + b"\n")
            return metrics

        return run.stage("report", report)


def _checked_settings(settings: Sequence[str] | None, solver: Solver) -> tuple[str, ...]:
    """`threshold` is always there: it is what the others have to beat."""
    if solver not in ("exact", "lp"):
        raise InputError(f"the solver is exact or lp, not {solver!r}")
    names = [settings] if isinstance(settings, str) else settings or SETTINGS
    check_settings(names)
    return tuple(setting for setting in SETTINGS if setting in names or setting == "threshold")


def _detectors_to_run(
    training: Dataset, tested: Dataset | None, given: str | Detector | None
) -> Choice | None:
    scored = tested or training
    if given is not None:
        return given
    if not scored.detected:
        if training.detected:
            raise InputError("the dataset comes with detections, so --test needs --test-detections")
        return "classic"
    has_geometry = any(spec.geometry for spec in training.class_file.specs)
    has_photographs = training.detected and training.summary.photographs and scored.summary.photographs
    return "layout" if has_geometry and has_photographs and not scored.summary.horizontal else None


def _without_test_images(run: Run, training: Dataset, tested: Dataset) -> Dataset:
    rest = training.without(run, sorted_union(tested.fingerprints(run)))
    if not len(rest):
        raise InputError("every training image is in the test set too")
    if shared := len(training) - len(rest):
        log.warning("%s images are in the test set too, and are left out of training", f"{shared:,}")
    return rest


def _count(
    reader: Reader, training: Dataset, tested: Dataset | None, folds: int, context_from: Location | None
) -> tuple[Counts, dict[int, Counts | None]]:
    """All the counts, and for each scored fold those that it must not see."""
    run = reader.run
    held_out: dict[int, Counts | None]
    if tested is None:
        by_fold = run.stage("count", count_by_fold, run, training.shards, folds)
        counts, held_out = total(list(by_fold.values())), dict(sorted(by_fold.items()))
    else:
        counts, held_out = run.stage("count", count, run, training.shards), {0: None}
    if context_from is not None:
        prints = [
            own
            for one in (training, tested)
            if one is not None
            for own in run.stage("count", one.fingerprints, run)
        ]
        counts += read_context(reader, context_from, training, sorted_union(prints)).counts
    return counts, held_out


def _fit(
    run: Run,
    training: Dataset,
    counts: Counts,
    held_out: dict[int, Counts | None],
    folds: int,
    scene_types: Sequence[bool],
    beta: float,
    learn: bool,
) -> dict[int, FoldModel]:
    seen = {fold: counts if own is None else counts - own for fold, own in held_out.items()}
    fits = []
    for fold, own in seen.items():
        fit = Fit(own.named("learned/"), beta, learn, left_out=(fold, folds) if folds > 1 else None)
        fits += [replace(fit, use_scene_type=known, restricted=known) for known in scene_types]
    labellers = iter(fit_labellers(run, training, fits))
    return {
        fold: FoldModel(PublishedModel.fit(own), tuple(next(labellers) for _ in scene_types))
        for fold, own in seen.items()
    }
