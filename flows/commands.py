"""The flows. Each takes its command's parameters, typed so that the dashboard can show a form for them."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from prefect import Flow, flow

from ctxdask.commands.crossval import crossval
from ctxdask.commands.ingest import detect, ingest
from ctxdask.commands.relabel import relabel
from ctxdask.commands.retrain import retrain
from ctxdask.commands.train import train
from ctxdask.files import Location

from . import artifacts
from .watcher import on_dashboard

FLOWS: dict[str, Flow[..., Any]] = {}
"""By command."""

# Parameters travel as JSON, so the objects that Python callers may pass are left out.
_AS_JSON: dict[Any, Any] = {
    "detectors": str | None,
    Sequence[Location]: tuple[Location, ...],
    Sequence[str] | None: list[str] | None,
}


def _plain(parameter: inspect.Parameter) -> inspect.Parameter:
    if parameter.name == "model" and parameter.default is parameter.empty:
        return parameter.replace(annotation=Location)
    return parameter.replace(
        annotation=_AS_JSON.get(parameter.name) or _AS_JSON.get(parameter.annotation, parameter.annotation)
    )


def _flow_of(
    command: Callable[..., Any], show: Callable[[Any], None] | None = None, without: str = ""
) -> Flow[..., Any]:
    def run(*args: Any, **kwargs: Any) -> Any:
        with on_dashboard():
            result = command(*args, **kwargs)
        if show is not None:
            show(result)
        return result

    parameters = [
        _plain(one) for one in inspect.signature(command).parameters.values() if one.name != without
    ]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {one.name: one.annotation for one in parameters}
    # A deployment finds its flow by this name.
    run.__name__ = run.__qualname__ = f"{command.__name__}_flow"
    name = command.__name__
    FLOWS[name] = flow(name=f"ctxdask-{name}", description=inspect.getdoc(command), persist_result=False)(run)
    return FLOWS[name]


ingest_flow = _flow_of(ingest)
detect_flow = _flow_of(detect)
train_flow = _flow_of(train, artifacts.show_model)
retrain_flow = _flow_of(retrain, artifacts.show_retrain)
crossval_flow = _flow_of(crossval, artifacts.show_crossval)
relabel_flow = _flow_of(relabel, artifacts.show_relabel, without="detectors")
