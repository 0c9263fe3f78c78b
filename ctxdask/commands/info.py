from typing import Annotated, Any

from ctxdask.commands import Arguments, Job, Lines, command
from ctxdask.options import Input, Location, Option


def _show(about: dict[str, Any], _: Arguments) -> Lines:
    import yaml

    yield yaml.safe_dump(
        about, sort_keys=False, default_flow_style=None, allow_unicode=True, width=100
    ).rstrip()


@command(_show, json=True)
def info(
    job: Job,
    location: Annotated[
        Location, Input("A store, a model or a registry.", "STORE|MODEL", given_as="argument")
    ],
    *,
    verify: Annotated[bool, Option("Read and check every chunk.")] = True,
    cut: Annotated[
        float | None, Option("For a model: a cut on the detector's scores, to convert at equal recall.")
    ] = None,
) -> dict[str, Any]:
    """Describe and verify a store, a model or a registry.

    Returns:
        A description. Anything missing or damaged raises `StoreError` instead.
    """
    from ctxdask.stages.describe import describe

    return describe(location, verify, cut)
