from typing import TYPE_CHECKING, Annotated, Any, Unpack

from ctxdask.commands import Arguments, Job, Lines, command, optimality
from ctxdask.errors import InputError
from ctxdask.options import DatasetIn, DetectionsIn, Input, Location, Option, Output, ReadOptions, SolverName

if TYPE_CHECKING:
    from ctxdask.detectors.protocol import Detector
    from ctxdask.model.trained import Model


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
    out: Annotated[Location, Output("The COCO results to write.", "FILE.json")],
    *,
    detections: DetectionsIn = None,
    detectors: Annotated["Detector | None", Option("Your own detector, to run.", given_as="python")] = None,
    explain: Annotated[bool, Option("Add each decision's reasons. This is much slower.")] = False,
    setting: Annotated[str | None, Option("Another setting than the model's own.")] = None,
    solver: SolverName = "exact",
    **options: Unpack[ReadOptions],
) -> dict[str, Any]:
    """Correct a detector's output with a model.

    Writes every detection with its new score, detector_score and kept. DATASET gives only the images and
    classes. Without --detections, the model's own detectors run on the photographs.

    Returns:
        The counts of images, detections, proposed classes and kept rows, the share proved optimal and the
        worst gap.
    """
    from ctxdask.model.labeller import check_settings
    from ctxdask.model.trained import Model, load_model
    from ctxdask.stages import choose_detectors, inputs, relabel

    choose_detectors.check_choice(detections, detectors, ())
    loaded = model if isinstance(model, Model) else load_model(model)
    setting = setting or loaded.setting
    check_settings([setting])
    if explain and setting != "learned":
        raise InputError("only the setting `learned` has explanations")
    with job.open() as reader:
        run, file = reader.run, None
        data = inputs.read(
            reader, dataset, options, None, loaded.class_file, work=inputs.work_for(detections)
        )
        data = data.or_ids(loaded.training.dataset_ids or loaded.class_ids, loaded.training.detector_ids)
        if detections is not None:
            relabel.warn_of_own_detectors(loaded, detections)
            data, file = run.stage("ingest", reader.with_detections, data, detections, keep_file=True)
        elif detectors is not None or not data.detected:
            choice = detectors or choose_detectors.detectors_of(loaded, str(model))
            data = choose_detectors.run_detectors(reader, data, choice, must_score=False).dataset
        labelled = run.stage("solve", relabel.label, run, data, loaded, (setting, solver, explain))
        return run.stage("write", run.map, "write", relabel.write, [run.draft], data, labelled, file)[0]
