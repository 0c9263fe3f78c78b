from typing import Annotated

from ctxdask.commands import Job, command
from ctxdask.options import Location, Option, Output


@command(lambda _, arguments: iter([f"{arguments['version']} is the current model."]))
def restore(
    job: Job,
    registry: Annotated[
        Location, Output("The folder that retrain writes.", kind="registry", folder=True, given_as="argument")
    ],
    version: Annotated[str, Option("A version in its history.", given_as="argument")],
) -> None:
    """Make an earlier model of a registry current. `ctxdask info REGISTRY` lists them."""
    from ctxdask.stages.registry import restore

    with job.claim():
        restore(registry, version)
