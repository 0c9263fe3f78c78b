"""Learn how objects sit together, and put that to work on any detector's output.

Each command is a function of the same name. They are imported on first use, so importing this is instant.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ctxdask.errors import CtxdaskError, InputError, StoreError

if TYPE_CHECKING:
    from ctxdask.flows.serving import serve as serve
    from ctxdask.model import Model as Model
    from ctxdask.model import load_model as load_model
    from ctxdask.pipeline.audit import audit as audit
    from ctxdask.pipeline.crossval import crossval as crossval
    from ctxdask.pipeline.demo import demo as demo
    from ctxdask.pipeline.evaluate import evaluate as evaluate
    from ctxdask.pipeline.export import export as export
    from ctxdask.pipeline.info import info as info
    from ctxdask.pipeline.ingest import detect as detect
    from ctxdask.pipeline.ingest import ingest as ingest
    from ctxdask.pipeline.query import query as query
    from ctxdask.pipeline.relabel import relabel as relabel
    from ctxdask.pipeline.relations import relations as relations
    from ctxdask.pipeline.retrain import restore as restore
    from ctxdask.pipeline.retrain import retrain as retrain
    from ctxdask.pipeline.train import train as train
    from ctxdask.solver.exact import solve as solve
    from ctxdask.store.view.view import open_store as open_store

_HOMES = {
    "Model": "model",
    "audit": "pipeline.audit",
    "crossval": "pipeline.crossval",
    "demo": "pipeline.demo",
    "detect": "pipeline.ingest",
    "evaluate": "pipeline.evaluate",
    "export": "pipeline.export",
    "info": "pipeline.info",
    "ingest": "pipeline.ingest",
    "load_model": "model",
    "maps": "pipeline.maps",
    "open_store": "store.view.view",
    "query": "pipeline.query",
    "relabel": "pipeline.relabel",
    "relations": "pipeline.relations",
    "restore": "pipeline.retrain",
    "retrain": "pipeline.retrain",
    "serve": "flows.serving",
    "solve": "solver.exact",
    "train": "pipeline.train",
}

__all__ = ["CtxdaskError", "InputError", "StoreError"]
__all__ += _HOMES


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ctxdask' has no attribute {name!r}")
    return getattr(import_module(f"ctxdask.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
