from typing import Any

import click

from ctxdask.cli import options


@click.command()
@options.dataset
@click.option("--target", required=True, metavar="CLASS", help="The class to look for.")
@click.option(
    "--source",
    metavar="CLASS",
    help="The class already found. Only images with one of each are used.  [default: all other classes]",
)
@options.out_folder
@click.option("--splits", type=click.IntRange(1), default=5, show_default=True, help="Random half splits.")
@click.option("--seed", type=int, default=0, show_default=True, help="The first split's seed.")
@click.option(
    "--restarts",
    type=click.IntRange(1),
    default=1000,
    show_default=True,
    help="Of EM, for each mixture size.",
)
@click.option(
    "--max-images", type=int, default=2000, show_default=True, help="Sample this many if more qualify."
)
@options.reading
@options.sharding
def maps(**arguments: Any) -> None:
    """Measure and draw maps of where to look for a class.

    Writes metrics.json, efficacy.png and maps.png. To use maps rather than measure them, train a model.
    """
    from ctxdask.cli.terminal import print_table
    from ctxdask.commands.maps import maps

    result = maps(**arguments)
    print_table(
        ["map", "error (px^2)", "90% region", "coverage"],
        [
            (row.map, None if row.error is None else round(row.error), row.size, row.coverage)
            for row in result.results
        ],
        f"{result.images:,} images, scaled to 100 x 100",
    )
    print_table(
        ["targets found", *result.efficacy[0].searched],
        [(f"{row.found:.0%}", *row.searched.values()) for row in result.efficacy],
        "Share of the image searched",
    )
    click.echo(f"Wrote {arguments['out']}")
