import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, TypedDict, Unpack

from ctxdask.commands import Arguments, Job, Lines, TextTable, command
from ctxdask.options import (
    Location,
    Option,
    Output,
    StoreIn,
)

if TYPE_CHECKING:
    import pandas as pd

TABLES = (
    "images",
    "annotations",
    "detections",
    "pairs",
    "detection-pairs",
    "co-occurrence",
    "histogram",
    "map",
)
RELATIONS = ("above", "below", "left", "right", "inside", "around")
ROWS_SHOWN = 40

Names = str | Sequence[str] | None
Text = str | None


class Filters(TypedDict, total=False):
    label: Annotated[Names, Option("Only this class; may be repeated.", "NAME", flag="class")]
    reference: Annotated[Names, Option("The class that a pair is measured against.", "NAME")]
    relation: Annotated[Text, Option("Where the object of a pair lies.", choices=RELATIONS)]
    image: Annotated[Text | int, Option("Only this image, by name, id or file name.", "NAME")]
    scene_type: Annotated[Text, Option("Only images of this type.", "TYPE")]
    setting: Annotated[Text, Option("Whose scores, labels and outcomes.  [default: learned]", "NAME")]
    against: Annotated[Text, Option("The setting that `change` compares with.  [default: threshold]", "NAME")]
    change: Annotated[Text, Option("removed, added, relabelled, replaced, kept or rejected.", "KIND")]
    min_score: Annotated[float | None, Option("Only detections with at least this score.", "SCORE")]
    feature: Annotated[Text, Option("A histogram's.  [default: O]", choices=("O", "E0", "E90", "H"))]
    where: Annotated[Text, Option('Such as "score > 0.5 and not kept". Never run as code.', "FILTER")]
    limit: Annotated[int | None, Option(f"Rows.  [default: {ROWS_SHOWN} printed; all written]", "N", least=0)]
    out: Annotated[Location | None, Output("Write a .csv, .json or .parquet file.", "FILE")]
    format: Annotated[Text, Option("Without --out, to standard output.", choices=("csv", "json", "parquet"))]


def _shown(arguments: Arguments) -> int:
    return ROWS_SHOWN if arguments["limit"] is None else int(arguments["limit"])


def _prepare(arguments: Arguments) -> tuple[str, Arguments]:
    if arguments["out"] or arguments["format"]:
        return "query", arguments | {"out": arguments["out"] or "-"}
    return "query", arguments | {"limit": _shown(arguments) + 1}


def _show(rows: "pd.DataFrame | None", arguments: Arguments) -> Lines:
    if rows is not None:
        shown = _shown(arguments)
        yield TextTable(list(rows.columns), rows[:shown].to_numpy(object, na_value=None))
        if len(rows) > shown:
            print(f"These are the first {shown} rows; see --limit and --out.", file=sys.stderr)
    elif (arguments["out"] or "-") != "-":
        yield f"Wrote {arguments['out']}"


@command(_show, prepare=_prepare)
def query(
    job: Job,
    store: StoreIn,
    table: Annotated[
        str, Option("The table.", "[TABLE]", choices=TABLES, given_as="argument")
    ] = "annotations",
    **filters: Unpack[Filters],
) -> "pd.DataFrame | None":
    """Print or write a table from a store.

    TABLE is images, annotations (the default), detections, pairs, detection-pairs, co-occurrence, histogram
    or map.

    \b
    ctxdask query store.zarr pairs --class screen --reference keyboard --relation above
    ctxdask query store.zarr detections --where "not correct and score > 0.8"
    ctxdask query store.zarr annotations --where "not found"
    ctxdask query store.zarr detections --change removed --out removed.csv

    Returns:
        The rows, or None if they were written to `out`: a file, or `-` for standard output.
    """
    from ctxdask.files import suffix
    from ctxdask.stages.query import query

    if filters["out"] in (None, "-"):
        return query(store, table, **filters)
    with job.claim() as held:
        filters["format"] = filters["format"] or suffix(str(filters["out"]))[1:]
        filters["out"] = held.draft
        return query(store, table, **filters)
