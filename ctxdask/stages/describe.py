"""Describes and verifies a store, a model or a registry."""

from dataclasses import asdict
from typing import Any

from ctxdask import files
from ctxdask.errors import StoreError
from ctxdask.files import Location
from ctxdask.store.manifest import is_store


def describe(location: Location, verify: bool, cut: float | None = None) -> dict[str, Any]:
    """Raises `StoreError` if anything is missing or damaged. `verify` reads every chunk of a store."""
    if is_store(location):
        return _of_store(location, verify)
    if is_store(inside := files.join(location, "store.zarr")):
        return _of_store(inside, verify)
    from ctxdask.model.file import CURRENT

    if not (files.is_file(location) or files.is_file(files.join(location, CURRENT))):
        raise StoreError(f"there is no store or model at {location}")
    return _of_model(location, cut)


def _of_store(location: Location, verify: bool) -> dict[str, Any]:
    from ctxdask.store.reader import Store
    from ctxdask.store.verify import problems

    store = Store(location)
    if verify and (found := problems(store)):
        raise StoreError("\n  ".join([f"{location} is damaged; run the command that made it again:", *found]))
    manifest = store.manifest
    rows = ("image", "annotation", "detection", "candidate", "annotation_pair", "detection_pair")
    return {
        "format": f"{manifest.format} {manifest.version}",
        "content": manifest.content,
        **{f"{name}s": manifest.sizes[name] for name in rows},
        "classes": list(store.classes),
        "settings": list(store.settings),
        "columns": [
            column.name + (f" ({column.setting})" if column.setting else "")
            for column in manifest.columns.values()
        ],
        "made_by": manifest.made_by,
        "verified": verify,
    }


def _of_model(location: Location, cut: float | None) -> dict[str, Any]:
    from ctxdask.model.file import FORMAT, stored_version
    from ctxdask.model.trained import load_model
    from ctxdask.stages.registry import history

    model = load_model(location)
    check = model.learned.check
    return {
        "format": f"{FORMAT} {stored_version(location)}",
        "setting": model.setting,
        "classes": list(model.classes),
        "detectors": list(model.detectors.suite.classes) if model.detectors else [],
        "trained_on": asdict(model.training),
        **({"fusion": model.labeller.fusion.summary()} if model.labeller.fusion else {}),
        "self_check": check and str(check),
        "operating_point": model.learned.operating_point,
        "cuts": model.operating_summary(None if cut is None else [cut]),
        **({} if cut is None else {"new_cut": model.cut_for(cut)}),
        **({} if files.is_file(location) else {"history": history(location)}),
        "verified": True,
    }
