"""Learn how objects sit together, and put that to work on any detector's output.

Each command is a function of the same name. Each is imported on first use, so importing this is quick.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ctxdask.errors import CtxdaskError, InputError, StoreError

if TYPE_CHECKING:
    from ctxdask.commands.apply import apply as apply
    from ctxdask.commands.audit import audit as audit
    from ctxdask.commands.compile import compile as compile
    from ctxdask.commands.crossval import crossval as crossval
    from ctxdask.commands.demo import demo as demo
    from ctxdask.commands.detect import detect as detect
    from ctxdask.commands.evaluate import evaluate as evaluate
    from ctxdask.commands.export import export as export
    from ctxdask.commands.info import info as info
    from ctxdask.commands.ingest import ingest as ingest
    from ctxdask.commands.maps import maps as maps
    from ctxdask.commands.query import query as query
    from ctxdask.commands.relabel import relabel as relabel
    from ctxdask.commands.relations import relations as relations
    from ctxdask.commands.restore import restore as restore
    from ctxdask.commands.retrain import retrain as retrain
    from ctxdask.commands.serve import serve as serve
    from ctxdask.commands.train import train as train
    from ctxdask.model.trained import Model as Model
    from ctxdask.model.trained import load_model as load_model
    from ctxdask.solver.exact import solve as solve
    from ctxdask.store.view.view import open_store as open_store

# Each is the function of that name in ctxdask/commands/NAME.py. `ctxdask --help` lists them in this order.
COMMAND_NAMES = (
    "demo",
    "crossval",
    "train",
    "relabel",
    "evaluate",
    "ingest",
    "detect",
    "maps",
    "audit",
    "apply",
    "relations",
    "export",
    "query",
    "info",
    "retrain",
    "restore",
    "serve",
    "compile",
)

_LAZY = {name: f"commands.{name}" for name in COMMAND_NAMES} | {
    "Model": "model.trained",
    "load_model": "model.trained",
    "open_store": "store.view.view",
    "solve": "solver.exact",
}

__all__ = ["CtxdaskError", "InputError", "StoreError"]
__all__ += list(_LAZY)


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'ctxdask' has no attribute {name!r}")
    return getattr(import_module(f"ctxdask.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return __all__


class _Package(ModuleType):
    def __setattr__(self, name: str, value: Any) -> None:
        """Importing the package `maps` or `audit` hides the command of that name, so it becomes callable."""
        if name in COMMAND_NAMES and isinstance(value, ModuleType):
            function = __getattr__(name)
            members = {"__call__": staticmethod(function), "__signature__": function.__signature__}
            value.__class__ = type("CallablePackage", (ModuleType,), members)
            value.__doc__ = f"{value.__doc__}\n\nCalled, it runs the command: {function.__doc__}"
        super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
