from typing import Any

import click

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
ROWS_SHOWN = 40


@click.command()
@click.argument("store")
@click.argument("table", type=click.Choice(TABLES), default="annotations", metavar="[TABLE]")
@click.option("--class", "label", multiple=True, metavar="NAME", help="Only this class; may be repeated.")
@click.option("--reference", multiple=True, metavar="NAME", help="The class that a pair is measured against.")
@click.option(
    "--relation",
    type=click.Choice(["above", "below", "left", "right", "inside", "around"]),
    help="Where the object of a pair lies.",
)
@click.option("--image", metavar="NAME", help="Only this image, by name, id or file name.")
@click.option("--scene-type", metavar="TYPE", help="Only images of this type.")
@click.option("--setting", metavar="NAME", help="Whose scores and labels.  [default: learned]")
@click.option(
    "--against", metavar="NAME", help="The setting that `change` compares with.  [default: threshold]"
)
@click.option("--change", metavar="KIND", help="removed, added, relabelled, replaced, kept or rejected.")
@click.option("--min-score", type=float, metavar="SCORE", help="Only detections with at least this score.")
@click.option("--feature", type=click.Choice(["O", "E0", "E90", "H"]), help="A histogram's.  [default: O]")
@click.option("--where", metavar="FILTER", help='Such as "score > 0.5 and not kept". Never run as code.')
@click.option(
    "--limit",
    type=click.IntRange(0),
    metavar="N",
    help=f"Rows.  [default: {ROWS_SHOWN} printed; all written]",
)
@click.option("--out", metavar="FILE", help="Write a .csv, .json or .parquet file.")
@click.option(
    "--format", type=click.Choice(["csv", "json", "parquet"]), help="Without --out, to standard output."
)
def query(**arguments: Any) -> None:
    """Print or write a table from a store.

    TABLE is images, annotations (the default), detections, pairs, detection-pairs, co-occurrence, histogram
    or map.

    \b
    ctxdask query store.zarr pairs --class screen --reference keyboard --relation above
    ctxdask query store.zarr detections --change removed --out removed.csv
    """
    import ctxdask
    from ctxdask.cli.terminal import print_table

    arguments |= {name: arguments[name] or None for name in ("label", "reference")}
    if arguments["out"] or arguments["format"]:
        arguments["out"] = arguments["out"] or "-"
        ctxdask.query(**arguments)
        if arguments["out"] != "-":
            click.echo(f"Wrote {arguments['out']}")
        return
    shown = ROWS_SHOWN if arguments["limit"] is None else arguments["limit"]
    arguments["limit"] = shown + 1
    rows: Any = ctxdask.query(**arguments)
    print_table(
        list(rows.columns),
        ([_printable(cell) for cell in row] for row in rows[:shown].itertuples(index=False)),
    )
    if len(rows) > shown:
        click.echo(f"These are the first {shown} rows; see --limit and --out.", err=True)


def _printable(cell: object) -> object:
    """A name must not be able to steer the terminal."""
    return repr(cell) if isinstance(cell, str) and not cell.isprintable() else cell
