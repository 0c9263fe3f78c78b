from typing import TYPE_CHECKING, Annotated

from ctxdask.commands import Arguments, Job, Lines, command
from ctxdask.options import Input, Location, Option, Output

if TYPE_CHECKING:
    from ctxdask.stages.apply import ApplyResult

_DONE = {
    "relabel": "Classes changed",
    "move": "Boxes moved",
    "delete": "Annotations deleted",
    "add": "Annotations added",
    "drop_image": "Images dropped",
}


def _show(result: "ApplyResult", arguments: Arguments) -> Lines:
    yield from (f"{done}: {result.counts[one]:,}" for one, done in _DONE.items() if one in result.counts)
    if not result.counts:
        yield "No accepted decision changes anything"
    yield f"Wrote {arguments['out']}" + (
        f"; the changes are listed in {result.changes}" * bool(result.changes)
    )


@command(_show)
def apply(
    job: Job,
    dataset: Annotated[Location, Input("The annotations that were audited.", given_as="argument")],
    decisions: Annotated[Location, Input("The file that audit.html saved.", "FILE")],
    out: Annotated[Location, Output("A folder; for a dataset of one file, a file too.", "PATH", folder=None)],
    *,
    classes: Annotated[
        Location | None, Input("The audit's class file, if you typed its names as new labels.", "thesis|FILE")
    ] = None,
    format: Annotated[
        str | None, Option("DATASET's format, where its content leaves a doubt.", "NAME")
    ] = None,
) -> "ApplyResult":
    """Write a corrected copy of a dataset, from the decisions of a review.

    The copy has the dataset's own format and layout, and comes with a list of the changes. All else is kept.
    Decisions that were made on other annotations are refused.

    Returns:
        The number of changes of each kind, any new classes, and the place of the list.
    """
    from ctxdask.stages.apply import apply

    return apply(**job.arguments)
