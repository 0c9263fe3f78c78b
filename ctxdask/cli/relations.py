from typing import Any

import click

from ctxdask.cli import options


@click.command()
@options.dataset
@click.option("--out", required=True, metavar="FILE.json", help="The scene graphs to write.")
@click.option(
    "--relations",
    metavar="FILE.csv",
    help="Rows of image, subject, object and relation to learn from.  [default: LabelMe parts]",
)
@click.option("--learn-from", metavar="DATASET", help="The annotations that teach.  [default: DATASET]")
@options.detections
@click.option("--model", metavar="MODEL", help="Label the detections with this model first.")
@options.reading
@options.sharding
def relations(**arguments: Any) -> None:
    """Name the relations between objects, as scene graphs.

    Learns relations such as "on" from labelled pairs. It then finds them among the detections or, with
    none, among DATASET's annotations.
    """
    import ctxdask
    from ctxdask.cli.terminal import print_table

    tally = ctxdask.relations(**arguments)
    print_table(["relation", "pairs"], [list(row) for row in tally["relations"].items()])
    click.echo(f"{tally['objects']:,} objects in {tally['images']:,} images.")
    click.echo(
        f"Proved optimal: {tally['proved_optimal']:.2%} of scenes; worst gap {tally['worst_gap']:.3g}."
    )
    click.echo(f"Wrote {arguments['out']}")
