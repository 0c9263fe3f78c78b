"""What a store says about itself, in the attributes of its root group."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import msgspec

from ctxdask import files
from ctxdask.classes import ClassSpec
from ctxdask.errors import StoreError
from ctxdask.files import Location
from ctxdask.store.schema import STORE_VERSION, Variable, check_version, store_schema

ROOT = "zarr.json"
FORMAT = "ctxdask-store"
STAGED = "staged-"
COLUMN_PREFIXES = ("candidate_data_", "label_data_")
ColumnVariable = Annotated[str, msgspec.Meta(pattern=rf"^({'|'.join(COLUMN_PREFIXES)})[A-Za-z0-9_]+\Z")]


@dataclass(frozen=True)
class StoredColumn:
    """A further named column, with a row for each candidate."""

    name: str
    dtype: Literal["bool", "int64", "float32", "float64", "str"]
    width: int | None = None
    """The length of a row, if it is a vector."""
    setting: str | None = None
    """The setting whose result it is; None for a column of the detections."""


class ArrayMetadata(msgspec.Struct):
    """What the reader needs of an array's Zarr metadata."""

    shape: tuple[int, ...]
    chunk_grid: dict[str, Any]
    chunk_shape: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        self.chunk_shape = tuple(self.chunk_grid["configuration"]["chunk_shape"])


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
    staged: Annotated[str, msgspec.Meta(pattern=rf"^({STAGED}\w+)?\Z")] = ""
    """While new arrays take the place of the old: the folder, within `.ctxdask`, that holds them all."""
    columns: dict[ColumnVariable, StoredColumn] = field(default_factory=dict)
    """By the name of the variable that holds each."""
    keypoints: Annotated[int, msgspec.Meta(ge=0, le=1 << 20)] = 0
    """Numbers after the box in a row of YOLO detections, if the source was a pose dataset."""
    format: str = FORMAT
    version: int = STORE_VERSION

    def variables(self) -> dict[str, Variable]:
        """Those of the schema, and one for each further column."""
        declared = store_schema().variables.items()
        variables = {name: one for name, one in declared if self.version > 1 or one.default is None}
        for name, column in self.columns.items():
            dims = ("candidate", f"{name}_element") if column.width else ("candidate",)
            variables[name] = Variable(dims, column.dtype, column.name)
        return variables

    def shapes(self) -> dict[str, tuple[int, ...]]:
        sizes = {name: dim.size or self.sizes.get(name, 0) for name, dim in store_schema().dimensions.items()}
        sizes |= {f"{name}_element": column.width or 0 for name, column in self.columns.items()}
        return {name: tuple(sizes[dim] for dim in one.dims) for name, one in self.variables().items()}


def chunk_key(array: str, number: int, dimensions: int) -> str:
    """Only the first dimension is divided."""
    return f"{array}/c/{number}" + "/0" * (dimensions - 1)


def is_store(location: Location) -> bool:
    return files.is_file(files.join(location, ROOT))


def root_bytes(location: Location) -> bytes:
    if not is_store(location):
        raise StoreError(f"there is no store at {location}; `ctxdask ingest` makes one")
    return files.read(files.join(location, ROOT))


def parse_root(location: Location, content: bytes) -> tuple[Manifest, dict[str, ArrayMetadata]]:
    try:
        root = msgspec.json.decode(content, type=dict[str, Any])
        attributes = root.get("attributes", {})
        if attributes.get("format") != FORMAT:
            raise StoreError(f"{location} is a Zarr group, but not a ctxdask store")
        check_version(location, attributes.get("version"), STORE_VERSION)
        manifest = msgspec.convert(attributes, Manifest)
        described = attributes["arrays"] if manifest.staged else root["consolidated_metadata"]["metadata"]
        arrays = msgspec.convert(described, dict[str, ArrayMetadata])
        for name, shape in manifest.shapes().items() if manifest.complete else ():
            if arrays[name].shape != shape or min(arrays[name].chunk_shape) < 1:
                raise ValueError(f"{name} has the shape {arrays[name].shape}, and should have {shape}")
        return manifest, arrays
    except (msgspec.DecodeError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise StoreError(f"the manifest of {location} is damaged: {error}") from error
