from typing import Any

import click

from ctxdask.cli import options


@click.command()
@options.dataset
@options.out_folder
@options.detections
@options.context_from
@click.option(
    "--top", type=click.IntRange(1), default=250_000, show_default=True, help="The most rows to write."
)
@options.reading
@options.sharding
def audit(**arguments: Any) -> None:
    """Rank the annotations that are probably wrong.

    Writes issues.csv, worst first, and the gallery audit.html. It needs no detector and no photographs.
    With --detections it does better, and missed.csv lists objects that probably lack an annotation.
    """
    import ctxdask
    from ctxdask.cli.terminal import print_table

    result = ctxdask.audit(**arguments)
    shown = ["image", "annotation_id", "suspicion", "label", "suggested", "reason"]
    print_table(shown, [[row[name] for name in shown] for row in result.worst])
    missed = "" if result.missed is None else f"; {result.missed:,} objects were probably missed"
    click.echo(f"{result.suspects:,} of {result.annotations:,} labels look wrong{missed}")
    click.echo(f"Wrote {arguments['out']}")
