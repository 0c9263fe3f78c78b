from dataclasses import replace
from typing import Annotated, Any, Unpack

from ctxdask.commands import Arguments, Job, Lines, TextTable, command
from ctxdask.errors import InputError
from ctxdask.options import DatasetIn, DetectionsIn, Option, ReadOptions

_MIN_SCORE = Option("Count only scores that reach this in precision, recall and F2.  [default: the best cut]")


def _show(scores: dict[str, Any], _: Arguments) -> Lines:
    keys = ("truths", "precision", "recall", "f2", "ap", "coco_ap", "voc_ap")
    rows = [*scores["by_class"].items(), ("(all)", scores)]
    header = ["class", "objects", "precision", "recall", "F2", "AP", "AP .5-.95", "VOC AP"]
    yield TextTable(header, [[name, *(row[key] for key in keys)] for name, row in rows])
    cut = scores["min_score"]
    counted = "the detections that were kept" if cut is None else f"scores of {cut:.4g} or more"
    yield f"Precision, recall and F2 count {counted}."


@command(_show, json=True)
def evaluate(
    job: Job,
    dataset: DatasetIn,
    detections: DetectionsIn = None,
    *,
    min_score: Annotated[float | None, _MIN_SCORE] = None,
    **options: Unpack[ReadOptions],
) -> dict[str, Any]:
    """Score detections against annotations.

    AP ranks every detection. Precision, recall and F2 count those that relabel kept, or else those above
    the cut with the best F2, so that the figures from before and after relabel can be compared.

    Returns:
        The measures, overall and under `by_class`; and `min_score`, which is None for relabel's output.
    """
    from ctxdask.stages import inputs, measure

    with job.open() as reader:
        run, file = reader.run, None
        data = inputs.read(reader, dataset, options, annotated=True)
        if detections is not None:
            data, file = run.stage(
                "ingest",
                replace(reader, as_written=True).with_detections,
                data,
                detections,
                min_score is None,
            )
        data.check_one_detector()
        if not data.detected:
            raise InputError(f"{dataset} holds no detections; give --detections")
        return run.stage("evaluate", measure.of_detections, run, data, file, min_score)
