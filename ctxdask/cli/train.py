from typing import Any

import click

from ctxdask.cli import options
from ctxdask.cli.running import run_command

_REGISTRY = "The folder that keeps every model, and the current one."

_retraining = options.together(
    options.detections,
    options.detectors,
    options.detectors_from,
    options.context_from,
    options.beta,
    options.reading,
    options.sharding,
)


@click.command()
@options.dataset
@click.option("--model", required=True, metavar="MODEL", help="The file to write, such as model.ctx.")
@click.option("--setting", default="learned", show_default=True, help="What relabel is to use by default.")
@_retraining
def train(**arguments: Any) -> None:
    """Learn context from annotations, and write a model.

    With --detections, it also learns how to correct that detector. The detections should be of images that
    the detector was not trained on. With --detectors, the model holds them, and relabel needs only
    photographs.
    """
    model = run_command("train", arguments)
    trained = model.training
    click.echo(
        f"Trained on {trained.images:,} images, {trained.annotations:,} objects "
        f"and {trained.candidates:,} detections."
    )
    click.echo(
        model.learned.check or "With no detections to learn from, relabel will change scores cautiously."
    )
    click.echo(f"Wrote {arguments['model']}")


@click.command()
@options.dataset
@click.option("--registry", required=True, metavar="DIR", help=_REGISTRY)
@click.option(
    "--refit-detectors", is_flag=True, help="Fit the detectors again, instead of keeping the current ones."
)
@_retraining
def retrain(**arguments: Any) -> None:
    """Train again, and promote the model if it is no worse.

    Only new and changed photographs are looked at. Give the registry as MODEL to use its current model.
    """
    entry = run_command("retrain", arguments)
    click.echo(f"Model {entry['version']}: held-out F-beta {entry['held_out']['f_beta']:.4f}")
    if entry["current"]:
        click.echo(f"Model {entry['current']}, which was current: {entry['current_held_out']['f_beta']:.4f}")
    click.echo("Promoted." if entry["promoted"] else "Not promoted.")


@click.command()
@click.argument("registry")
@click.argument("version")
def restore(registry: str, version: str) -> None:
    """Make an earlier model of a registry current. `ctxdask info REGISTRY` lists them."""
    import ctxdask

    ctxdask.restore(registry, version)
    click.echo(f"{version} is the current model.")


@click.command()
@click.argument("dataset", required=False)
@click.option("--registry", metavar="DIR", help=_REGISTRY)
@click.option("--cron", metavar="SCHEDULE", help="When to retrain on DATASET, in UTC, such as '0 2 * * *'.")
@click.option(
    "--host", default="127.0.0.1", show_default=True, help="Any other needs PREFECT_SERVER_API_AUTH_STRING."
)
@click.option("--port", type=click.IntRange(1, 65535), default=4200, show_default=True)
@_retraining
def serve(**arguments: Any) -> None:
    """Start the Prefect dashboard, and serve the flows.

    Joins the configured Prefect server if there is one. With DATASET, --registry and --cron, it runs retrain
    on that schedule.
    """
    import ctxdask

    ctxdask.serve(**arguments)
