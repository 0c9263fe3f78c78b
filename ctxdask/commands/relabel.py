from typing import TYPE_CHECKING, Annotated, Any, Unpack

from ctxdask.commands import Arguments, Job, Lines, command, optimality
from ctxdask.errors import InputError
from ctxdask.options import (
    DatasetIn,
    FusedIn,
    Guided,
    Input,
    Location,
    Option,
    Output,
    ReadOptions,
    SolverName,
)

if TYPE_CHECKING:
    from ctxdask.detectors.protocol import Detector
    from ctxdask.model.trained import Model

_FORMATS = ("coco", "yolo", "voc", "csv")


def _show(tally: dict[str, Any], arguments: Arguments) -> Lines:
    proposed = f" and {tally['proposed']:,} proposed classes" if tally["proposed"] else ""
    rows = f"{tally['detections']:,} detections{proposed}"
    yield f"Kept {tally['kept']:,} of {rows} in {tally['images']:,} images."
    yield optimality(tally)
    yield f"Wrote {arguments['out']}"


@command(_show, flow=True)
def relabel(
    job: Job,
    dataset: DatasetIn,
    model: Annotated["Location | Model", Input("A model, or a registry.", "MODEL")],
    out: Annotated[Location, Output("The file to write; for yolo and voc, a folder.", "PATH", folder=None)],
    *,
    detections: FusedIn = None,
    to: Annotated[str, Option("The format to write.", choices=_FORMATS)] = "coco",
    without_scores: Annotated[bool, Option("With yolo or voc: write labels to train on.")] = False,
    detectors: Annotated["Detector | None", Option("Your own detector, to run.", given_as="python")] = None,
    guided: Guided = None,
    explain: Annotated[bool, Option("Add each decision's reasons. This is much slower.")] = False,
    setting: Annotated[str | None, Option("Another setting than the model's own.")] = None,
    solver: SolverName = "exact",
    **options: Unpack[ReadOptions],
) -> dict[str, Any]:
    """Correct a detector's output with a model.

    coco and csv hold every detection with its new score, detector_score and kept. yolo and voc hold the kept
    objects. DATASET gives only the images and classes. Without --detections, the model's own detectors run
    on the photographs.

    Returns:
        The counts of images, detections, proposed classes and kept rows, the share proved optimal and the
        worst gap.
    """
    from ctxdask.model.labeller import check_settings
    from ctxdask.model.trained import Model, load_model
    from ctxdask.stages import choose_detectors, fuse, inputs, relabel

    choose_detectors.check_choice(detections, detectors, ())
    if guided is not None and (detections is not None or detectors is not None):
        raise InputError("--guided runs the model's own detectors, so it takes no others and no --detections")
    loaded = model if isinstance(model, Model) else load_model(model)
    setting = setting or loaded.setting
    check_settings([setting])
    if explain and setting != "learned":
        raise InputError("only the setting `learned` has explanations")
    if to not in _FORMATS:
        raise InputError(f"cannot write `{to}`; choose from {', '.join(_FORMATS)}")
    if (to in relabel.FOLDERS and explain) or (to not in relabel.FOLDERS and without_scores):
        raise InputError("--explain needs --to coco or csv, and --without-scores needs --to yolo or voc")
    with job.open(folder=to in relabel.FOLDERS) as reader:
        run, file = reader.run, None
        data = inputs.read(
            reader, dataset, options, None, loaded.class_file, work=inputs.work_for(detections)
        )
        trained = loaded.training
        data = data.or_ids(
            trained.dataset_ids or loaded.class_ids,
            detector_ids=trained.detector_ids,
            keypoints=trained.keypoints,
        )
        if detections is not None and not isinstance(detections, Location):
            data = run.stage("ingest", fuse.read_several, reader, data, detections, loaded)
        elif detections is not None:
            relabel.warn_of_own_detectors(loaded, detections)
            data, file = run.stage("ingest", reader.with_detections, data, detections, keep_file=True)
        elif detectors is not None or guided is not None or not data.detected:
            choice = detectors or choose_detectors.detectors_of(loaded, str(model), guided)
            data = choose_detectors.run_detectors(reader, data, choice, must_score=False).dataset
        loaded = fuse.check_detectors(run, data, loaded)
        if data.fused:
            data, loaded = run.stage("fuse", fuse.fuse, run, data, loaded, setting), loaded.after_fusion
        labelled = run.stage("solve", relabel.label, run, data, loaded, (setting, solver, explain))
        return run.stage("write", relabel.write, run, data, labelled, file, to, not without_scores)
