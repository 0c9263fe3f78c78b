"""A dataclass of arrays as one file: a zipped Zarr group, with checksums and no pickles.

Loading is led by the type that the caller expects, so a file cannot choose what gets built.
"""

import hashlib
import io
import json
import re
import zipfile
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np
from numcodecs import CRC32C, VLenUTF8, Zstd
from scipy.sparse import csc_array, issparse

from ctxdask.arrays import TEXT

Value = TypeVar("Value")
Array = np.ndarray[Any, Any]

DAMAGE = (zipfile.BadZipFile, KeyError, ValueError, RuntimeError, EOFError, NotImplementedError, OSError)
"""What `loads` and `header` raise on bytes that are not a whole bundle."""


class _Metadata(msgspec.Struct):
    shape: tuple[int, ...]
    data_type: Annotated[str, msgspec.Meta(pattern="^(string|bool|u?int(8|16|32|64)|float(16|32|64))$")]


def _split(value: Any, arrays: dict[str, Array], path: str = "") -> Any:
    """The value as plain JSON, with each array moved to `arrays` and named in its place."""
    if isinstance(value, np.ndarray):
        if value.size == 0:
            return {"shape": value.shape, "dtype": "T" if value.dtype == TEXT else value.dtype.str}
        name = f"{len(arrays)}{re.sub(r'[^A-Za-z0-9_.]', '_', path)}"
        arrays[name] = value
        return {"array": name}
    if issparse(value):
        # One matrix has many spellings in memory; this picks one, so that digests agree.
        matrix = value.sorted_indices()
        matrix.eliminate_zeros()
        value = {"shape": matrix.shape, "data": matrix.data, "indices": matrix.indices.astype(np.int32)}
        value["indptr"] = matrix.indptr.astype(np.int64)
    elif is_dataclass(value):
        # A field marked `compare=False` says where a value is, not what it is.
        value = {field.name: getattr(value, field.name) for field in fields(value) if field.compare}
    if isinstance(value, dict):
        return {key: _split(item, arrays, f"{path}.{key}") for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_split(item, arrays, path) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def digest(*values: Any) -> str:
    """A name for the content of dataclasses, arrays, bytes and plain values."""
    arrays: dict[str, Array] = {}
    hashed = hashlib.sha256(msgspec.msgpack.encode(_split(values, arrays)))
    for array in arrays.values():
        hashed.update(f"{array.dtype}{array.shape}".encode())
        hashed.update(msgspec.msgpack.encode(array.tolist()) if array.dtype == TEXT else array.tobytes())
    return hashed.hexdigest()[:32]


def size_of(value: Any) -> int:
    """About how many bytes its arrays take in memory."""
    if isinstance(value, np.ndarray):
        return value.nbytes
    if isinstance(value, csc_array):
        return size_of([value.data, value.indices, value.indptr])
    if names := getattr(value, "__dataclass_fields__", None):
        value = [getattr(value, name) for name in names]
    items = value.values() if isinstance(value, dict) else value if isinstance(value, tuple | list) else ()
    return sum(size_of(item) for item in items if type(item) is not str)


def _chunk_key(dimensions: int) -> str:
    return "/".join(["c", *"0" * dimensions])


def _as_zarr(array: Array) -> dict[str, bytes]:
    """An array of one chunk. Zarr's own writer takes 2 ms for each, and a shard has thirty."""
    text, fill = array.dtype == TEXT, np.zeros((), array.dtype).item()
    encoding = ("vlen-utf8", {}) if text else ("bytes", {"endian": "little"})
    steps: Any = encoding, ("zstd", {"level": 1, "checksum": False}), ("crc32c", {})
    metadata = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": array.shape,
        "data_type": "string" if text else array.dtype.name,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": array.shape}},
        "chunk_key_encoding": {"name": "default"},
        "fill_value": fill,
        "codecs": [{"name": name, "configuration": settings} for name, settings in steps],
    }
    return {"zarr.json": msgspec.json.encode(metadata), _chunk_key(array.ndim): encode_chunk(array)}


def encode_chunk(array: Array) -> bytes:
    """With the codecs of every array in a bundle or a store."""
    flat = array.ravel()
    if flat.dtype == TEXT:
        content = VLenUTF8().encode(flat.astype(object))
    else:
        content = flat.astype(flat.dtype.newbyteorder("<"), copy=False)
    return bytes(CRC32C().encode(Zstd(level=1).encode(content)))


def dumps(value: Any, **header: Any) -> bytes:
    arrays: dict[str, Array] = {}
    attributes = {**header, "value": _split(value, arrays)}
    group = {"attributes": attributes, "zarr_format": 3, "node_type": "group"}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in arrays.items():
            for key, content in _as_zarr(array).items():
                archive.writestr(zipfile.ZipInfo(f"{name}/{key}"), content)
        archive.writestr(zipfile.ZipInfo("zarr.json"), json.dumps(group))
    return buffer.getvalue()


def header(content: bytes) -> dict[str, Any]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        attributes: dict[str, Any] = msgspec.json.decode(archive.read("zarr.json"))["attributes"]
    return attributes


def array_reader(content: bytes) -> Callable[[dict[str, Any]], Array]:
    """A function that loads the array which a reference in the header names."""
    archive = zipfile.ZipFile(io.BytesIO(content))

    def array(reference: dict[str, Any] | Array) -> Array:
        if isinstance(reference, np.ndarray):
            return reference
        if "array" not in reference:
            return np.zeros(0, reference["dtype"]).reshape(reference["shape"])
        name = reference["array"]
        about = msgspec.json.decode(archive.read(f"{name}/zarr.json"), type=_Metadata)
        chunk = Zstd().decode(CRC32C().decode(archive.read(f"{name}/{_chunk_key(len(about.shape))}")))
        if about.data_type == "string":
            return np.array(VLenUTF8().decode(chunk), TEXT).reshape(about.shape)
        stored = np.frombuffer(chunk, np.dtype(about.data_type).newbyteorder("<"))
        return stored.astype(about.data_type).reshape(about.shape)

    return array


def loads(content: bytes, kind: type[Value]) -> Value:
    array = array_reader(content)

    def build(expected: type, plain: dict[str, Any]) -> Any:
        if expected is csc_array:
            pieces = tuple(array(plain[name]) for name in ("data", "indices", "indptr"))
            return csc_array(pieces, shape=tuple(plain["shape"]))
        return array(plain)

    return msgspec.convert(header(content)["value"], kind, dec_hook=build)
