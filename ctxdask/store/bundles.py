"""A dataclass of arrays as one file: a zipped Zarr group, with checksums and no pickles.

Loading is led by the type that the caller expects, so a file cannot choose what gets built.
"""

import hashlib
import io
import re
import zipfile
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

import msgspec
import numpy as np
from scipy.sparse import csr_array

from ctxdask.arrays import TEXT

Value = TypeVar("Value")
Array = np.ndarray[Any, Any]

DAMAGE = (zipfile.BadZipFile, KeyError, ValueError, RuntimeError, EOFError, NotImplementedError, OSError)
"""What `loads` and `header` raise on bytes that are not a whole bundle."""


def codecs() -> list[Any]:
    from zarr.codecs import Crc32cCodec, ZstdCodec

    return [ZstdCodec(level=1), Crc32cCodec()]


def _split(value: Any, arrays: dict[str, Array], path: str = "") -> Any:
    """The value as plain JSON, with each array moved to `arrays` and named in its place."""
    if isinstance(value, np.ndarray):
        if value.size == 0:
            return {"shape": value.shape, "dtype": "T" if value.dtype == TEXT else value.dtype.str}
        name = f"{len(arrays)}{re.sub(r'[^A-Za-z0-9_.]', '_', path)}"
        arrays[name] = value
        return {"array": name}
    if isinstance(value, csr_array):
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


def dumps(value: Any, **header: Any) -> bytes:
    import zarr

    arrays: dict[str, Array] = {}
    entries: dict[str, Any] = {}
    store = zarr.storage.MemoryStore(entries)
    zarr.create_group(store, attributes={**header, "value": _split(value, arrays)})
    for name, array in arrays.items():
        # A store of its own spares each array the look-ups of its parents.
        own: dict[str, Any] = {}
        zarr.create_array(
            zarr.storage.MemoryStore(own),
            data=array,
            chunks=array.shape,
            compressors=codecs(),
            config={"write_empty_chunks": True},
        )
        entries |= {f"{name}/{key}": content for key, content in own.items()}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for key in sorted(entries):
            archive.writestr(zipfile.ZipInfo(key), entries[key].to_bytes())
    return buffer.getvalue()


def header(content: bytes) -> dict[str, Any]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        attributes: dict[str, Any] = msgspec.json.decode(archive.read("zarr.json"))["attributes"]
    return attributes


def array_reader(content: bytes) -> Callable[[dict[str, Any]], Array]:
    """A function that loads the array which a reference in the header names."""
    import zarr

    buffer = zarr.core.buffer.cpu.Buffer
    archive = zipfile.ZipFile(io.BytesIO(content))

    def array(reference: dict[str, Any] | Array) -> Array:
        if isinstance(reference, np.ndarray):
            return reference
        if "array" not in reference:
            return np.zeros(0, reference["dtype"]).reshape(reference["shape"])
        name = reference["array"]
        metadata = msgspec.json.decode(archive.read(f"{name}/zarr.json"))
        # Asking for the one chunk by name fails if it is missing, where Zarr would give zeros.
        key = "/".join(["c", *"0" * len(metadata["shape"])])
        store = zarr.storage.MemoryStore({key: buffer.from_bytes(archive.read(f"{name}/{key}"))})
        return np.asarray(zarr.Array.from_dict(zarr.storage.StorePath(store), metadata)[...])

    return array


def loads(content: bytes, kind: type[Value]) -> Value:
    array = array_reader(content)

    def build(expected: type, plain: dict[str, Any]) -> Any:
        if expected is csr_array:
            pieces = tuple(array(plain[name]) for name in ("data", "indices", "indptr"))
            return csr_array(pieces, shape=tuple(plain["shape"]))
        return array(plain)

    return msgspec.convert(header(content)["value"], kind, dec_hook=build)
