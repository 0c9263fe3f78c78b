from typing import Annotated, Unpack

from ctxdask.commands import Job, command
from ctxdask.errors import InputError
from ctxdask.options import DATASET, REGISTRY, Location, Option, TrainOptions


@command()
def serve(
    job: Job,
    dataset: Annotated[Location | None, DATASET] = None,
    registry: Annotated[Location | None, REGISTRY] = None,
    *,
    cron: Annotated[
        str | None, Option("When to retrain on DATASET, in UTC, such as '0 2 * * *'.", "SCHEDULE")
    ] = None,
    host: Annotated[str, Option("Any other needs PREFECT_SERVER_API_AUTH_STRING.")] = "127.0.0.1",
    port: Annotated[int, Option("The dashboard's port.", least=1, most=65535)] = 4200,
    refit_detectors: Annotated[bool, Option("As for retrain.", given_as="python")] = False,
    **options: Unpack[TrainOptions],
) -> None:
    """Start the Prefect dashboard, and serve the flows.

    Joins the configured Prefect server if there is one. With DATASET, --registry and --cron, it runs retrain
    on that schedule.
    """
    if (dataset is None) != (registry is None) or (cron is not None and dataset is None):
        raise InputError("scheduled training needs both a DATASET and --registry")
    if target := job.target():
        target.check()
    from ctxdask.flows.serving import serve_flows

    serve_flows(job.arguments if dataset is not None else None, cron, host, port)
