"""The flows, generated from the commands' declarations and typed so that the dashboard shows a form."""

import inspect
from typing import Any, Literal

from prefect import Flow, flow
from prefect.context import FlowRunContext
from prefect.states import Cancelled

from ctxdask.commands import COMMANDS, Command, Parameter
from ctxdask.options import Input, Location, Output

from . import artifacts
from .heartbeat import beating
from .watcher import Busy, on_dashboard


def _json_type(one: Parameter) -> Any:
    """Parameters travel as JSON, so the objects that Python callers may pass are left out."""
    kind: Any = Location if isinstance(one.option, Input | Output) else one.scalar
    if one.option.choices:
        kind = Literal[tuple(one.option.choices)]
    if one.is_list:
        several: Any = list[kind] if one.default is None else tuple[kind, ...]
        kind = kind | several if one.takes_one_path else several
    return kind | None if one.default is None else kind


def flow_of(command: Command) -> Flow[..., Any]:
    def run(*args: Any, **kwargs: Any) -> Any:
        context: Any = FlowRunContext.get()
        # The next scheduled run catches up on the work of one that is dropped.
        may_wait = not (command.name == "retrain" and context.flow_run.auto_scheduled)
        try:
            with beating(context.client, context.flow_run.id), on_dashboard(may_wait):
                result = command.function(*args, **kwargs)
        except Busy:
            return Cancelled(message="Another run was still writing to the registry.")
        if show := artifacts.BY_COMMAND.get(command.name):
            show(result)
        return result

    types = {one.name: _json_type(one) for one in command.parameters if one.option.given_as != "python"}
    declared = inspect.signature(command.function).parameters
    parameters = [declared[name].replace(annotation=kind) for name, kind in types.items()]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    # The form takes its help from the docstring, and a deployment finds its flow by name.
    run.__annotations__, run.__doc__ = types, command.function.__doc__
    run.__name__ = run.__qualname__ = f"{command.name}_flow"
    return flow(name=f"ctxdask-{command.name}", description=command.help, persist_result=False)(run)


FLOWS = {name: flow_of(command) for name, command in COMMANDS.items() if command.flow}
"""By command. Each is also an attribute of this module and of its package, such as `train_flow`."""


def __getattr__(name: str) -> Flow[..., Any]:
    if not name.endswith("_flow") or name.removesuffix("_flow") not in FLOWS:
        raise AttributeError(f"ctxdask.flows has no attribute {name!r}")
    return FLOWS[name.removesuffix("_flow")]
