from typing import Annotated, Any, Literal, Unpack

from ctxdask.commands import Arguments, Job, Lines, TextTable, command
from ctxdask.options import DatasetIn, GroupOptions, Input, Location, Option, Several, out_folder

METRICS, REPORT = "metrics.json", "report.html"

_DETECTIONS = Input("A detector's output, in any supported format. Repeat it to compare several.", "DETS")
_MIN_SCORE = Option("Count only scores that reach this in precision, recall and F2.  [default: the best cut]")
_OVERLAP = Option(
    "What IoU is taken of; auto takes masks where both sides have one.", choices=("auto", "box", "mask")
)

_MEASURES = {
    "precision": "precision",
    "recall": "recall",
    "f2": "F2",
    "ap": "AP",
    "coco_ap": "AP .5-.95",
    "voc_ap": "VOC AP",
}
_OVERLAPS = {"box": "boxes", "mask": "masks", "mixed": "masks where both sides have one, and else of boxes"}


def _show(result: dict[str, Any], arguments: Arguments) -> Lines:
    yield from _show_several(result["runs"]) if "runs" in result else _show_one(result)
    if arguments["out"]:
        yield f"Open {str(arguments['out']).rstrip('/')}/{REPORT}"


def _show_one(scores: dict[str, Any]) -> Lines:
    rows = [*scores["by_class"].items(), ("(all)", scores)]
    yield TextTable(
        ["class", "objects", *_MEASURES.values()],
        [[name, row["truths"], *(row[key] for key in _MEASURES)] for name, row in rows],
    )
    coco = [None if value < 0 else value for value in scores["coco"]]
    yield TextTable(
        ["COCO", "all", "IoU .5", "IoU .75", "best 1", "best 10", "small", "medium", "large"],
        [["AP", *coco[:3], None, None, *coco[3:6]], ["AR", coco[8], None, None, *coco[6:8], *coco[9:]]],
    )
    yield TextTable(
        ["error", *scores["errors"]],
        [
            ["AP if mended", *(f"{gain:+.3f}" for gain in scores["errors"].values())],
            ["count", *map("{:,}".format, scores["error_counts"].values())],
        ],
    )
    yield f"Precision, recall, F2 and the counts of errors count {_counted(scores)}."
    yield f"IoU is of {_OVERLAPS[scores['overlap']]}."


def _show_several(runs: list[dict[str, Any]]) -> Lines:
    yield TextTable(
        ["detections", *_MEASURES.values(), "counts", "IoU of"],
        [[run["name"], *(run[key] for key in _MEASURES), _counted(run), run["overlap"]] for run in runs],
    )
    yield TextTable(
        ["detections", *runs[0]["errors"]],
        [[run["name"], *run["errors"].values()] for run in runs],
        "AP if an error is mended",
    )
    keys = ("f2", "ap", "coco_ap")
    for run in runs[1:]:
        rows = [(name, row) for name, row in [*run["by_class"].items(), ("(all)", run)] if "gain" in row]
        yield TextTable(
            ["class", "objects", *(_MEASURES[key] for key in keys)],
            [[name, row["truths"], *(_gain(row["gain"].get(key)) for key in keys)] for name, row in rows],
            f"{run['name']} less {runs[0]['name']}, with 95% intervals",
        )
    yield "* The interval leaves out zero."


def _counted(scores: dict[str, Any]) -> str:
    cut = scores["min_score"]
    return "the detections that were kept" if cut is None else f"scores of {cut:.4g} or more"


def _gain(gain: dict[str, float] | None) -> str | None:
    if gain is None:
        return None
    return "{value:+.3f} [{low:+.3f}, {high:+.3f}]".format(**gain) + " *" * (gain["low"] * gain["high"] > 0)


@command(_show, json=True)
def evaluate(
    job: Job,
    dataset: DatasetIn,
    detections: Annotated[Several, _DETECTIONS] = None,
    *,
    min_score: Annotated[float | None, _MIN_SCORE] = None,
    overlap: Annotated[Literal["auto", "box", "mask"], _OVERLAP] = "auto",
    out: Annotated[Location | None, out_folder(METRICS, REPORT)] = None,
    **options: Unpack[GroupOptions],
) -> dict[str, Any]:
    """Score detections against annotations, and say what is wrong with them.

    AP ranks every detection. Precision, recall and F2 count those that relabel kept, or else those above
    the cut with the best F2, so that the figures from before and after relabel can be compared. Several
    files are each compared with the first. With --out, writes metrics.json and report.html.

    Returns:
        The measures, overall and under `by_class`; `coco`, COCO's twelve numbers; `errors`, the AP that
        mending each kind would add; and more. For several files, one of these for each under `runs`.
    """
    from ctxdask.stages import measure

    with job.open() as reader:
        run = reader.run
        given = measure.read(reader, dataset, detections, options, overlap)
        found = run.stage("evaluate", measure.of_detections, run, given, min_score, overlap, out is not None)
        runs = [one.as_dict() for one in found]
        result = {"runs": runs} if len(runs) > 1 else runs[0]
        if out is not None:
            from ctxdask.stages import report

            run.stage("report", report.of_evaluation, run, found, result)
        return result
