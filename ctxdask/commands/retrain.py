from typing import Annotated, Any, Unpack

from ctxdask.commands import Arguments, Job, Lines, TextTable, command
from ctxdask.errors import InputError
from ctxdask.options import REGISTRY, DatasetIn, Location, Option, TrainOptions


def _show(entry: dict[str, Any], arguments: Arguments) -> Lines:
    if entry["restored"]:
        yield "Not promoted: the current model was restored, and the data have not changed since."
    else:
        yield "Promoted." if entry["promoted"] else "Not promoted."
    yield f"Model {entry['version']}: held-out F-beta {entry['held_out']['f_beta']:.4f}"
    if entry["current_held_out"]:
        yield f"Model {entry['current']}, which was current: {entry['current_held_out']['f_beta']:.4f}"
    if gain := entry["gain"]:
        from ctxdask.report.wording import GAINS, with_interval

        gains = ", ".join(
            f"{title} {with_interval(gain[key])}" for key, title in GAINS.items() if key in gain
        )
        yield f"The gain over it, in points with 95% intervals: {gains}"
    if moved := entry["drift"]:
        keys = ["images", "of", "measure", "was", "now"]
        yield TextTable(keys, [[one[key] for key in keys] for one in moved], "Drift, in means for an image")
    yield f"The registry is {arguments['registry']}"


@command(_show, flow=True)
def retrain(
    job: Job,
    dataset: DatasetIn,
    registry: Annotated[Location, REGISTRY],
    *,
    refit_detectors: Annotated[
        bool, Option("Fit the detectors again, instead of keeping the current ones.")
    ] = False,
    **options: Unpack[TrainOptions],
) -> dict[str, Any]:
    """Train again, and promote the model if it is no worse.

    Only new and changed photographs are looked at. It says what has drifted since the current model was
    trained, and fails on detections that seem broken. Give the registry as MODEL to use its current model.

    Returns:
        This run's entry in the registry's history.json.
    """
    from ctxdask import files
    from ctxdask.model.trained import load_model
    from ctxdask.stages import choose_detectors, drift, fit, fuse, groups, inputs
    from ctxdask.stages import registry as models
    from ctxdask.stages.seen import Seen
    from ctxdask.store import bundles

    fit.check_options(options)
    detections, detectors_from = options["detections"], options["detectors_from"]
    if detectors_from is not None and (detections is not None or refit_detectors):
        raise InputError("--detectors-from takes the place of --detections and --refit-detectors")
    with job.open() as reader:
        run, current = reader.run, models.current_model(registry)
        data = inputs.read(
            reader, dataset, options, detections, work=inputs.work_for(detections), annotated=True
        )
        seen = Seen.by(current)
        training, held_out, fair = run.stage("group", groups.hold_out, run, data, seen)
        detectors, scored = None, None
        if current is not None and data.detected and options["detectors"] is None:
            with files.naming(str(registry)):
                fuse.check_detectors(run, data, current)
        if options["detectors"] is not None or detectors_from is not None or not data.detected:
            pinned = load_model(detectors_from) if detectors_from else None if refit_detectors else current
            choice = choose_detectors.for_retrain(pinned, options)
            training, scored, detectors = choose_detectors.run_detectors(
                reader, training, choice, options["fit_on"], held_out
            )
        scored = scored or held_out
        models.check_detected(training)
        moved, profile = run.stage("drift", drift.drift, run, [training, scored], current, seen)
        model = fit.fit_model(reader, training, detectors, options, "learned", held_out)
        entry = {
            "images": len(data),
            "groups": data.grouped.count,
            "data": bundles.digest(profile, model.training.beta, model.training.context_from)[:12],
            **models.compare(reader, registry, model, current, held_out, scored, fair),
            "operating_point": model.learned.operating_point,
            "drift": moved,
        }
        restored = models.restored_since(registry, entry)
        entry |= {"restored": restored, "promoted": entry["promoted"] and not restored}
        return run.stage("promote", models.publish, run, registry, model, entry)
