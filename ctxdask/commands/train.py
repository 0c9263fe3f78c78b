"""`train`: a model from annotations, and from a detector's output if there is any."""

from collections.abc import Sequence
from importlib.metadata import version

from ctxdask import files
from ctxdask.context.published import SPATIAL
from ctxdask.detectors.protocol import Detector
from ctxdask.errors import InputError
from ctxdask.files import Location
from ctxdask.maps.map_set import MapSet
from ctxdask.model.labeller import check_settings
from ctxdask.model.trained import FittedDetectors, Model, Training, check_replaceable, load_model
from ctxdask.runtime.run import open_run_for
from ctxdask.stages.choose_detectors import Choice, check_choice, detectors_of, run_detectors
from ctxdask.stages.count import count
from ctxdask.stages.fit import Fit, check_beta, fit_labellers, read_context
from ctxdask.stages.ingest import Reader, Work, check_annotated
from ctxdask.stages.shards import Dataset, sorted_union


def train(
    dataset: Location,
    model: Location,
    *,
    detections: Location | None = None,
    detectors: str | Detector | None = None,
    fit_on: Sequence[Location] = (),
    detectors_from: Location | None = None,
    context_from: Location | None = None,
    setting: str = "learned",
    beta: float = 2.0,
    classes: Location | None = None,
    format: str | None = None,
    skip_bad: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    shard_size: int | None = None,
) -> Model:
    """Train a model, write it to the file `model` and return it."""
    check_choice(detections, detectors, fit_on)
    check_settings([setting])
    check_beta(beta)
    check_replaceable(model)
    choice: Choice | None = detectors
    if detectors_from is not None:
        if detections is not None or detectors is not None:
            raise InputError("--detectors-from takes the place of --detections and --detectors")
        choice = detectors_of(load_model(detectors_from), detectors_from)
    with open_run_for(model, workers, scheduler) as run:
        reader = Reader(run, skip_bad, shard_size)
        work: Work = "annotations" if choice is None else "photographs"
        data = run.stage("ingest", reader.read, dataset, classes, detections, format=format, work=work)
        check_annotated(data)
        fitted = None
        if choice is not None:
            found = run_detectors(reader, data, choice, fit_on)
            data, fitted = found.dataset, found.detectors
        trained = fit_model(reader, data, fitted, detections, context_from, setting, beta)
        run.check_claim()
        run.stage("save", trained.save, model)
    return trained


def fit_model(
    reader: Reader,
    data: Dataset,
    detectors: FittedDetectors | None,
    detections: Location | None,
    context_from: Location | None,
    setting: str,
    beta: float,
) -> Model:
    """The stages from count to fit."""
    run, summary = reader.run, data.summary
    if "H" in SPATIAL.get(setting, ()) and not summary.horizontal:
        raise InputError(f"the setting {setting} needs horizontality, which ctxdask's own detectors measure")
    counts = run.stage("count", count, run, data.shards)
    seen = sorted_union(run.stage("count", data.fingerprints, run))
    if context_from is not None:
        context = read_context(reader, context_from, data, seen)
        counts, seen = counts + context.counts, sorted_union([seen, context.seen])
    fit = Fit(counts.named("learned/"), beta, use_scene_type=bool(summary.scene_types))
    [labeller] = run.stage("fit", fit_labellers, run, data, [fit])
    training = Training(
        dataset=data.location,
        images=len(data),
        annotations=summary.annotations.total(),
        candidates=summary.candidates.total(),
        detections=files.absolute(detections) if detections else None,
        context_from=files.absolute(context_from) if context_from else None,
        beta=float(beta),
        ctxdask=version("ctxdask"),
    )
    maps = run.stage("fit", MapSet.fit, counts)
    return Model(data.class_file, data.class_ids, setting, counts, labeller, maps, detectors, training, seen)
