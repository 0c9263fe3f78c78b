from typing import TYPE_CHECKING, Annotated, Any, Unpack

from ctxdask.commands import Arguments, Job, Lines, TextTable, command, optimality
from ctxdask.errors import InputError
from ctxdask.options import DatasetIn, DetectionsIn, Input, Location, Output, ReadOptions

if TYPE_CHECKING:
    from ctxdask.model.trained import Model

_RELATIONS = Input(
    "Rows of image, subject, object and relation to learn from.  [default: LabelMe parts]", "FILE.csv"
)
_LEARN_FROM = Input("The annotations that teach.  [default: DATASET]", "DATASET")
_MODEL = Input("Label the detections with this model first.", "MODEL")


def _show(tally: dict[str, Any], arguments: Arguments) -> Lines:
    yield TextTable(["relation", "pairs"], tally["relations"].items())
    yield f"{tally['objects']:,} objects in {tally['images']:,} images."
    yield optimality(tally)
    yield f"Wrote {arguments['out']}"


@command(_show)
def relations(
    job: Job,
    dataset: DatasetIn,
    out: Annotated[Location, Output("The scene graphs to write.", "FILE.json")],
    *,
    relations: Annotated[Location | None, _RELATIONS] = None,
    learn_from: Annotated[Location | None, _LEARN_FROM] = None,
    detections: DetectionsIn = None,
    model: Annotated["Location | Model | None", _MODEL] = None,
    **options: Unpack[ReadOptions],
) -> dict[str, Any]:
    """Name the relations between objects, as scene graphs.

    Learns relations such as "on" from labelled pairs. It then finds them among the detections or, with
    none, among DATASET's annotations.

    Returns:
        The counts of images, objects and relations written, the share proved optimal and the worst gap.
    """
    from ctxdask.model.trained import Model, load_model
    from ctxdask.stages import inputs
    from ctxdask.stages.ingest import check_annotated
    from ctxdask.stages.relations import graph, learn, write

    labeller = model if model is None or isinstance(model, Model) else load_model(model)
    with job.open() as reader:
        run, class_file = reader.run, labeller.class_file if labeller else None
        data = taught = inputs.read(
            reader, dataset, options, detections, class_file, annotated=learn_from is None
        )
        data.check_one_detector()
        if learn_from is not None:
            taught = inputs.read(reader, learn_from, {}, None, data.class_file, annotated=True, whole=True)
        if not data.detected:
            check_annotated(data)
            if labeller is not None:
                raise InputError("a model labels detections; give --detections too")
        elif labeller is None and data.summary.margins:
            raise InputError("some scores lie outside [0, 1]; give a --model that was trained on them")
        learned = run.stage("count", learn, run, taught, relations, reader.skip_bad)
        parts = run.stage(
            "solve", run.map, "solve", graph, data.shards, learned, data.detected, labeller, run.parts
        )
        return run.stage("write", write, run.draft, parts)
