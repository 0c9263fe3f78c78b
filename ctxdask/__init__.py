"""Learn how objects sit together, and put that to work on any detector's output.

Each command is a function of the same name. They are imported on first use, so importing this is instant.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ctxdask.errors import CtxdaskError, InputError, StoreError

if TYPE_CHECKING:
    from ctxdask.commands.crossval import crossval as crossval
    from ctxdask.commands.demo import demo as demo
    from ctxdask.commands.evaluate import evaluate as evaluate
    from ctxdask.commands.export import export as export
    from ctxdask.commands.info import info as info
    from ctxdask.commands.ingest import detect as detect
    from ctxdask.commands.ingest import ingest as ingest
    from ctxdask.commands.query import query as query
    from ctxdask.commands.relabel import relabel as relabel
    from ctxdask.commands.relations import relations as relations
    from ctxdask.commands.retrain import restore as restore
    from ctxdask.commands.retrain import retrain as retrain
    from ctxdask.commands.train import train as train
    from ctxdask.flows.serving import serve as serve
    from ctxdask.model.trained import Model as Model
    from ctxdask.model.trained import load_model as load_model
    from ctxdask.solver.exact import solve as solve
    from ctxdask.store.view.view import open_store as open_store

_HOMES = {
    "Model": "model.trained",
    "audit": "commands.audit",
    "crossval": "commands.crossval",
    "demo": "commands.demo",
    "detect": "commands.ingest",
    "evaluate": "commands.evaluate",
    "export": "commands.export",
    "info": "commands.info",
    "ingest": "commands.ingest",
    "load_model": "model.trained",
    "maps": "commands.maps",
    "open_store": "store.view.view",
    "query": "commands.query",
    "relabel": "commands.relabel",
    "relations": "commands.relations",
    "restore": "commands.retrain",
    "retrain": "commands.retrain",
    "serve": "flows.serving",
    "solve": "solver.exact",
    "train": "commands.train",
}

__all__ = ["CtxdaskError", "InputError", "StoreError"]
__all__ += _HOMES


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ctxdask' has no attribute {name!r}")
    return getattr(import_module(f"ctxdask.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


class _CallablePackage(ModuleType):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return __getattr__(self.__name__.rpartition(".")[2])(*args, **kwargs)


def _make_callable(package: str) -> None:
    """`ctxdask.maps` and `ctxdask.audit` each name a package and a command, so calling one runs the other."""
    sys.modules[package].__class__ = _CallablePackage
