"""Learn how objects sit together, and put that to work on any detector's output.

Each command is a function of the same name. They are imported on first use, so importing this is instant.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ctxdask.errors import CtxdaskError, InputError, StoreError

if TYPE_CHECKING:
    from ctxdask.pipeline.export import export
    from ctxdask.pipeline.ingest import ingest
    from ctxdask.pipeline.query import query
    from ctxdask.solver.exact import solve
    from ctxdask.store.view.view import open_store

_HOMES = {
    "export": "pipeline.export",
    "ingest": "pipeline.ingest",
    "open_store": "store.view.view",
    "query": "pipeline.query",
    "solve": "solver.exact",
}

__all__ = ["CtxdaskError", "InputError", "StoreError", "export", "ingest", "open_store", "query", "solve"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ctxdask' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"ctxdask.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
