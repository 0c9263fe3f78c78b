"""What a store says about itself, in the attributes of its root group."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from ctxdask import files
from ctxdask.classes import ClassSpec
from ctxdask.errors import StoreError
from ctxdask.files import Location
from ctxdask.store.schema import STORE_VERSION, check_version

ROOT = "zarr.json"
FORMAT = "ctxdask-store"


@dataclass(frozen=True)
class Manifest:
    complete: bool
    content: str
    """A hash of all that went into the store."""
    sizes: dict[str, int]
    """Rows along each dimension."""
    classes: tuple[ClassSpec, ...] = ()
    detected: bool = False
    """A detector has run on the images, even if it found nothing."""
    class_ids: dict[str, int | str] = field(default_factory=dict)
    """The source's own category ids, by class name."""
    made_by: dict[str, Any] = field(default_factory=dict)
    """The command and its inputs."""
    pending: list[str] = field(default_factory=list)
    """While a store is rewritten from itself: the parts that hold what it held."""
    format: str = FORMAT
    version: int = STORE_VERSION


def is_store(location: Location) -> bool:
    return files.is_file(files.join(location, ROOT))


def read_root(location: Location) -> tuple[Manifest, dict[str, Any]]:
    """The manifest, and each array's Zarr metadata."""
    if not is_store(location):
        raise StoreError(f"there is no store at {location}; `ctxdask ingest` makes one")
    try:
        root = msgspec.json.decode(files.read(files.join(location, ROOT)), type=dict[str, Any])
        attributes = root.get("attributes", {})
        if attributes.get("format") != FORMAT:
            raise StoreError(f"{location} is a Zarr group, but not a ctxdask store")
        check_version(location, attributes["version"], STORE_VERSION)
        return msgspec.convert(attributes, Manifest), root["consolidated_metadata"]["metadata"]
    except (msgspec.DecodeError, KeyError, TypeError) as error:
        raise StoreError(f"the manifest of {location} is damaged: {error}") from error
