from typing import Any

import click

from ctxdask.cli import options


@click.command()
@options.dataset
@options.store
@options.detections
@options.detection_pairs
@options.reading
@options.sharding
def ingest(**arguments: Any) -> None:
    """Read annotations into a Zarr store.

    The store holds images, objects, masks, pair features and counts. Plain xarray opens it, and every
    command takes it as DATASET.
    """
    import ctxdask

    ctxdask.ingest(**arguments)
    click.echo(f"Wrote {arguments['store']}")
