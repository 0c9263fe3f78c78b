"""The flows, generated from the commands' declarations and typed so that the dashboard shows a form."""

import inspect
from typing import Any

from prefect import Flow, flow
from prefect.context import FlowRunContext
from prefect.states import Cancelled

from ctxdask.commands import COMMANDS, Command

from . import forms
from .artifacts import summarise
from .heartbeat import beating
from .watcher import Busy, on_dashboard


def flow_of(command: Command) -> Flow[..., Any]:
    fields = {one.name: one for one in command.parameters if one.option.given_as != "python"}
    types = {name: forms.field_type(one) for name, one in fields.items()}
    declared = inspect.signature(command.function).parameters
    parameters = [declared[name].replace(annotation=kind) for name, kind in types.items()]
    # Most runs need `detections`, so the form shows it before the other options.
    signature = inspect.Signature(
        sorted(
            parameters, key=lambda one: (one.kind, one.kind is one.KEYWORD_ONLY and one.name != "detections")
        )
    )

    def run(*args: Any, **kwargs: Any) -> Any:
        context: Any = FlowRunContext.get()
        given = signature.bind(*args, **kwargs).arguments
        arguments = {name: forms.entered(one, given.get(name, one.default)) for name, one in fields.items()}
        # The next scheduled run catches up on the work of one that is dropped.
        may_wait = not (command.name == "retrain" and context.flow_run.auto_scheduled)
        try:
            with (
                beating(context.client, context.flow_run.id),
                on_dashboard(context.client, context.flow_run.id, may_wait),
            ):
                result = command.function(**arguments)
        except Busy:
            return Cancelled(message="Another run was still writing to the registry.")
        if command.show:
            whole = {name: forms.located(fields[name], value) for name, value in arguments.items()}
            summarise(command.name, command.show(result, whole))
        return result

    run.__signature__ = signature  # type: ignore[attr-defined]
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
