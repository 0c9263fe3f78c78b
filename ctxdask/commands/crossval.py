from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, Unpack

from ctxdask.commands import Arguments, Job, Lines, TextTable, command
from ctxdask.errors import InputError
from ctxdask.options import (
    DatasetIn,
    DetectionPairs,
    FitOptions,
    Input,
    Location,
    Option,
    Several,
    SolverName,
    out_folder,
)

STORE, METRICS, REPORT = "store.zarr", "metrics.json", "report.html"
OUTPUT = out_folder(STORE, METRICS, REPORT, kind="crossval", keep_parts=True)
MOST_FOLDS = 100

_TEST = Input("Score on this dataset instead, on the classes that it annotates.", "DATASET")
_SETTINGS = Option(
    "Some of O, E0, E90, H, OE0 ... OE0E90H, co, max, max/u and learned; threshold always runs.  "
    "[default: all]",
    "A,B",
    given_as="commas",
)


def show(metrics: dict[str, Any], arguments: Arguments) -> Lines:
    yield f"{metrics['verdict']}."
    results = metrics["results"]
    baselines = [row for row in results if row["setting"] == "threshold"]
    if ours := [row for row in results if "gain" in row]:
        yield from _show_gain(baselines, ours, metrics["steps"])
    theirs = [
        row for row in results if row["setting"] not in ("threshold", "learned") and row["f2"] is not None
    ]
    if not ours or (theirs and arguments.get("settings")):
        yield from _show_settings(results)
    elif best := max(
        (row for row in theirs if not row["scene_type"]), key=lambda row: row["f2"], default=None
    ):
        yield f"Of the thesis's settings, {best['setting']} has the best F2: {100 * best['f2']:.1f}."
    yield f"Open {arguments['out'].rstrip('/')}/{REPORT}"


def _show_gain(baselines: list[dict[str, Any]], ours: list[dict[str, Any]], steps: dict[str, Any]) -> Lines:
    from ctxdask.report.wording import GAINS, KINDS, STEPS, changes, main_step, with_interval

    for before, after in zip(baselines, ours, strict=True):
        rows = [
            [
                GAINS[key],
                *(f"{100 * side[key]:.1f}" for side in (before, after)),
                with_interval(after["gain"][key]),
            ]
            for key in GAINS
            if key in after["gain"]
        ]
        title = "With the scene type known" if after["scene_type"] else None
        yield TextTable(["measure", "detector", "ctxdask", "gain [95% interval]"], rows, title)
    yield TextTable(
        ["step", "AP50", "COCO AP"],
        [
            [STEPS[one["step"]].title, *map(with_interval, one["gain"].values())]
            for one in steps["gains"]
            if one["gain"]
        ],
        main_step(steps),
    )
    sides = ours[0]["mended"], ours[0]["caused"], ours[0]["error_counts"]
    counts = [[words.title, *(side[kind] for side in sides)] for kind, words in KINDS.items()]
    yield TextTable(["kind of error", "mended", "caused", "left"], counts, changes(ours[0]))


def _show_settings(results: list[dict[str, Any]]) -> Lines:
    results = sorted(results, key=lambda row: -(row["f2"] or 0))
    keys = ("setting", "f2", "precision", "recall", "ap", "coco_ap")
    for known in sorted({row["scene_type"] for row in results}):
        yield TextTable(
            ["setting", "F2", "precision", "recall", "AP", "AP .5-.95"],
            [[row[key] for key in keys] for row in results if row["scene_type"] == known],
            "Scene type known" if known else None,
        )
    solved = [row for row in results if row["f2"] is not None]
    proved, gap = min(row["proved_optimal"] for row in solved), max(row["worst_gap"] for row in solved)
    yield f"Proved optimal: {proved:.2%} of scenes or more in every setting; worst gap {gap:.3g}."


@command(show, flow=True)
def crossval(
    job: Job,
    dataset: DatasetIn,
    out: Annotated[Location, OUTPUT],
    *,
    test: Annotated[Location | None, _TEST] = None,
    test_detections: Annotated[
        Several, Input("The detector's output on the test dataset; repeated as --detections is.", "DETS")
    ] = None,
    folds: Annotated[int, Option(f"From 2 to {MOST_FOLDS}.")] = 5,
    settings: Annotated[Sequence[str] | None, _SETTINGS] = None,
    solver: SolverName = "exact",
    detection_pairs: DetectionPairs = False,
    **options: Unpack[FitOptions],
) -> dict[str, Any]:
    """Measure what context gains, by cross-validation.

    Without --detections, detectors (classic by default) are fitted and run on the photographs. Writes
    report.html, metrics.json and store.zarr. Given again after an interruption, it resumes.

    Returns:
        The content of metrics.json.
    """
    from ctxdask import files
    from ctxdask.runtime import locks
    from ctxdask.stages import (
        choose_detectors,
        evaluate,
        fit,
        fuse,
        groups,
        inputs,
        pictures,
        report,
        solve,
        steps,
        store,
    )

    chosen = solve.checked_settings(settings, solver)
    detections, context_from = options["detections"], options["context_from"]
    fit.check_options(options | {"detections": detections or test_detections})
    if not 2 <= folds <= MOST_FOLDS:
        raise InputError(f"the number of folds must be from 2 to {MOST_FOLDS}, not {folds}")
    if test is None and test_detections is not None:
        raise InputError("--test-detections needs --test")
    with job.open() as reader, locks.lock(location := files.join(out, STORE)):
        run, tested = reader.run, None
        work = inputs.work_for(detections)
        training = inputs.read(reader, dataset, options, detections, work=work, annotated=True)
        if test is not None:
            tested = inputs.read(
                reader, test, {}, test_detections, training.class_file, work=work, annotated=True
            )
            training, tested = run.stage("group", groups.apart_from_test, run, training, tested)
        if choice := choose_detectors.for_crossval(training, tested, options["detectors"]):
            training, tested, _ = choose_detectors.run_detectors(
                reader, training, choice, options["fit_on"], tested
            )
        scored, folds = (training, folds) if tested is None else (tested, 1)
        fitted = fit.fit_for_scoring(reader, training, tested, options, folds, "learned" in chosen)
        if tested is not None and tested.fused:
            fitted = fuse.for_test(run, fitted, tested)
        plan = solve.Plan.of(fitted, scored, folds, chosen, solver)
        labels = run.stage("solve", solve.solve_folds, run, scored, plan)
        classes = None if tested is None else set(tested.summary.annotations)
        results = run.stage(
            "evaluate", evaluate.score_folds, run, scored, labels, plan.columns, folds, classes
        )
        about = {
            "command": "crossval",
            "dataset": training.location,
            "test": tested and tested.location,
            "detections": inputs.located(detections),
            "fused": list(scored.fused),
            "detectors": choice if choice is None or isinstance(choice, str) else type(choice).__name__,
            "context_from": context_from and files.absolute(context_from),
            "folds": folds,
            "solver": solver,
            "beta": options["beta"],
            "images": len(scored),
            "groups": scored.grouped.count,
            "self_checks": plan.modes,
            "set_aside": scored.summary.set_aside,
            "annotations": scored.summary.annotations.total(),
            "candidates": scored.summary.candidates.total(),
        }
        write = partial(store.write_store, labels=labels, settings=plan.column_names)
        run.stage(
            "store", write, run, location, scored, fitted.counts, about, detection_pairs=detection_pairs
        )
        by_step = run.stage("evaluate", steps.gain_by_step, run, scored, plan, classes)
        draw = partial(pictures.changed_errors, run, scored.shards, labels, plan)
        return run.stage("report", report.of_crossval, run, about, results, by_step, fitted.counts, draw)
