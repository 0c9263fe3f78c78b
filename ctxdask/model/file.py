"""A model's file: writing it, and reading any released version with every value checked."""

from functools import cache
from importlib import resources
from typing import Any, TypeVar

import msgspec
import yaml

from ctxdask import files
from ctxdask.errors import StoreError
from ctxdask.files import Location
from ctxdask.model.migrations import MIGRATIONS
from ctxdask.model.records import Checker, Field, Records, to_plain
from ctxdask.options import MODEL
from ctxdask.ownership.target import CURRENT as CURRENT
from ctxdask.ownership.target import Target
from ctxdask.store import bundles
from ctxdask.store.schema import check_version

FORMAT = "ctxdask-model"
VERSION = 2

Loaded = TypeVar("Loaded")


@cache
def declared_records() -> Records:
    text = resources.files("ctxdask.storage_schemas").joinpath(f"model-v{VERSION}.yaml").read_bytes()
    return msgspec.convert(yaml.load(text, yaml.CSafeLoader)["records"], dict[str, dict[str, Field]])


def write_model(model: object, location: Location) -> None:
    Target(location, MODEL).check()
    content = bundles.dumps(to_plain(model, "Model", declared_records()), format=FORMAT, version=VERSION)
    files.publish(location, content)


def read_model(location: Location, kind: type[Loaded]) -> Loaded:
    file = _file_of(location)
    if not files.is_file(file):
        raise StoreError(f"there is no model at {location}; `ctxdask train` makes one")
    content = files.read(file)
    header = _header(location, content)
    version: Any = header.get("version")
    check_version(location, version, VERSION)
    try:
        stored = header["value"]
        for older in range(version, VERSION):
            MIGRATIONS[older](stored)
        classes = [spec["name"] for spec in stored["class_file"]["specs"]]
        checker = Checker(declared_records(), bundles.array_reader(content), classes)
        checked = checker.read(stored, "Model", {"class": len(classes)})
        return msgspec.convert(checked, kind, dec_hook=lambda _, array: array)
    except (*bundles.DAMAGE, TypeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise StoreError(f"the model {location} is damaged: {cause}") from error


def stored_version(location: Location) -> int:
    return int(_header(location, files.read(_file_of(location)))["version"])


def _file_of(location: Location) -> str:
    return files.absolute(location) if files.is_file(location) else files.join(location, CURRENT)


def is_model(location: Location) -> bool:
    """Models are the only zip archives that ctxdask reads."""
    file = _file_of(location)
    if not files.is_file(file):
        return False
    fs, path = files.filesystem(file)
    return bool(fs.cat_file(path, 0, 4) == b"PK\x03\x04")


def _header(location: Location, content: bytes) -> dict[str, Any]:
    try:
        header = bundles.header(content)
    except bundles.DAMAGE as error:
        raise StoreError(f"{location} is not a ctxdask model, or is damaged") from error
    if header.get("format") != FORMAT:
        raise StoreError(f"{location} is not a ctxdask model")
    return header
