from typing import TYPE_CHECKING, Annotated, Unpack

from ctxdask.commands import Arguments, Job, Lines, command
from ctxdask.errors import InputError
from ctxdask.options import MODEL, DatasetIn, Location, Option, TrainOptions

if TYPE_CHECKING:
    from ctxdask.model.trained import Model


def _show(model: "Model", arguments: Arguments) -> Lines:
    trained = model.training
    yield (
        f"Trained on {trained.images:,} images, {trained.annotations:,} objects "
        f"and {trained.candidates:,} detections."
    )
    if model.labeller.fusion is not None:
        yield model.labeller.fusion.summary()
    yield model.learned.summary()
    yield from model.operating_summary()
    yield f"Wrote {arguments['model']}"


@command(_show, flow=True)
def train(
    job: Job,
    dataset: DatasetIn,
    model: Annotated[Location, MODEL],
    *,
    setting: Annotated[str, Option("What relabel is to use by default.")] = "learned",
    **options: Unpack[TrainOptions],
) -> "Model":
    """Learn context from annotations, and write a model.

    With --detections, it also learns how to correct that detector, or to fuse several. The detections should
    be of images that the detector was not trained on. With --detectors, the model holds them, and relabel
    needs only photographs.

    Returns:
        The model.
    """
    from ctxdask.model.labeller import check_settings
    from ctxdask.model.trained import load_model
    from ctxdask.stages import choose_detectors, fit, inputs

    fit.check_options(options)
    check_settings([setting])
    choice: choose_detectors.DetectorChoice | None = options["detectors"]
    if (pinned := options["detectors_from"]) is not None:
        if options["detections"] is not None or choice is not None:
            raise InputError("--detectors-from takes the place of --detections and --detectors")
        choice = choose_detectors.detectors_of(load_model(pinned), pinned)
    with job.open() as reader:
        work: inputs.Work = "annotations" if choice is None else "photographs"
        data = inputs.read(reader, dataset, options, options["detections"], work=work, annotated=True)
        detectors = None
        if choice is not None:
            data, _, detectors = choose_detectors.run_detectors(reader, data, choice, options["fit_on"])
        trained = fit.fit_model(reader, data, detectors, options, setting)
        reader.run.stage("save", trained.save, reader.run.draft)
    return trained
