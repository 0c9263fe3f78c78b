from typing import TYPE_CHECKING, Annotated, Unpack

from ctxdask.commands import Arguments, Job, Lines, TextTable, command
from ctxdask.errors import InputError
from ctxdask.options import ContextFrom, DatasetIn, DetectionsIn, GroupOptions, Location, Option, out_folder

if TYPE_CHECKING:
    from ctxdask.stages.audit import AuditResult


def _show(result: "AuditResult", arguments: Arguments) -> Lines:
    shown = ["image", "annotation_id", "suspicion", "label", "suggested", "reason"]
    yield TextTable(shown, [[row[name] for name in shown] for row in result.worst])
    missed = "" if result.missed is None else f"; {result.missed:,} objects were probably missed"
    yield f"{result.suspects:,} of {result.annotations:,} labels look wrong{missed}"
    yield f"{result.boxes:,} boxes look loose or misplaced, and {result.duplicates:,} repeat another"
    across = f", {result.copies_across_splits:,} of them across splits" if result.copies_across_splits else ""
    yield f"{result.copies:,} images repeat another{across}"
    yield f"Wrote {arguments['out']}; review the findings in its audit.html, then run ctxdask apply"


@command(_show)
def audit(
    job: Job,
    dataset: DatasetIn,
    out: Annotated[
        Location,
        out_folder("issues.csv", "boxes.csv", "duplicates.csv", "copies.csv", "missed.csv", "audit.html"),
    ],
    *,
    detections: DetectionsIn = None,
    context_from: ContextFrom = None,
    top: Annotated[int, Option("The most rows of each ranking.", least=1)] = 250_000,
    **options: Unpack[GroupOptions],
) -> "AuditResult":
    """Find wrong labels, loose boxes, duplicates and repeated images.

    Writes a ranking of each, worst first, and audit.html to review them in. It needs no detector and no
    photographs. With --detections it does better, and missed.csv ranks the objects that lack an annotation.

    Returns:
        The counts of annotations and of each kind of probable fault, and the first rows of issues.csv.
    """
    from ctxdask.stages import audit, inputs

    if top < 1:
        raise InputError(f"top must be 1 or more, not {top}")
    with job.open() as reader:
        data = inputs.read(reader, dataset, options, detections, whole=True, photographs=True)
        data.check_one_detector()
        examiner = audit.fit_examiner(reader, data, context_from)
        run = reader.run
        found = run.stage("audit", audit.rank, run, data, examiner, top)
        copies = run.stage("find copies", audit.copies, run, data)
        return run.stage("report", audit.write, run, data, found, copies, bool(examiner.missed))
