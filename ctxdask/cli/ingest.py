import json
from typing import Any

import click

from ctxdask.cli import options
from ctxdask.cli.running import run_command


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
    run_command("ingest", arguments)
    click.echo(f"Wrote {arguments['store']}")


@click.command()
@options.dataset
@options.store
@click.option("--model", metavar="MODEL", help="Run the detectors that this model holds.")
@options.detectors
@options.detection_pairs
@options.reading
@options.sharding
def detect(**arguments: Any) -> None:
    """Run detectors on photographs, into a store.

    Given the same store again, it looks only at new and changed images.
    """
    run_command("detect", arguments)
    click.echo(f"Wrote {arguments['store']}")


@click.command()
@click.argument("location", metavar="STORE|MODEL")
@click.option("--verify/--no-verify", default=True, show_default=True, help="Read and check every chunk.")
@options.as_json
def info(location: str, verify: bool, as_json: bool) -> None:
    """Describe and verify a store, a model or a registry."""
    import yaml

    import ctxdask

    about = ctxdask.info(location, verify=verify)
    plain = yaml.safe_dump(about, sort_keys=False, default_flow_style=None, allow_unicode=True, width=100)
    click.echo(json.dumps(about, indent=2) if as_json else plain.rstrip())
