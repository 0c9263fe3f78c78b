"""Immutable results, named by a hash and published whole, so that tasks can repeat and runs resume."""

import hashlib
import threading
import uuid
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

from cachetools import LRUCache

from ctxdask import files
from ctxdask.errors import StoreError
from ctxdask.store import bundles

Value = TypeVar("Value")

RECENT_BYTES = 32 << 20
"""How much each process remembers of the parts that it has used."""

HELD_BYTES = 128 << 20
"""How much of a run's parts the driver may hold in place of storing them."""

_SUFFIX = ".zarr.zip"
_PASSING = "passing"

_recent: LRUCache[str, tuple[Any, int]] = LRUCache(
    RECENT_BYTES, getsizeof=lambda entry: min(entry[1], RECENT_BYTES)
)
_recent_lock = threading.Lock()


def _remember(url: str, value: Any, stored: int) -> None:
    if url.rpartition("/")[2].startswith(_PASSING):
        return
    size = stored + bundles.size_of(value)
    with _recent_lock:
        _recent[url] = (value, size)


def _stem(prefix: str, value: Any) -> str:
    return f"{prefix}-{uuid.uuid4().hex if prefix == _PASSING else bundles.digest(value)}"


def forget_recent() -> None:
    with _recent_lock:
        _recent.clear()


@cache
def code_digest() -> str:
    """Part of every computed part's name: what other code computed is stale."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()


@dataclass(frozen=True)
class Part(Generic[Value]):
    """A small reference to a stored value."""

    folder: str = field(compare=False)
    name: str
    kind: type[Value] = field(compare=False)

    @property
    def url(self) -> str:
        return f"{self.folder}/{self.name}"

    def load(self) -> Value:
        """The value, which other tasks may share: do not write to its arrays."""
        with _recent_lock:
            if self.url in _recent:
                return cast(Value, _recent[self.url][0])
        content = files.read(self.url)
        try:
            value = bundles.loads(content, self.kind)
        except bundles.DAMAGE as error:
            files.remove(self.url)
            raise StoreError(
                f"{self.url} was damaged ({error}). It is removed: run the command again"
            ) from error
        _remember(self.url, value, len(content))
        return value


class HeldPart(Part[Value]):
    """A value on the driver. It is hashed when its name is asked for, and stored when a worker needs it."""

    _prefix: str
    _value: Value

    def __init__(self, folder: str, prefix: str, value: Value) -> None:
        vars(self).update(folder=folder, kind=type(value), _prefix=prefix, _value=value)

    @cached_property
    def name(self) -> str:
        return _stem(self._prefix, self._value) + _SUFFIX

    def load(self) -> Value:
        return self._value

    @cached_property
    def _stored(self) -> Part[Value]:
        return Parts(self.folder)._ensure(self.name.removesuffix(_SUFFIX), self.kind, self.load)

    def __reduce__(self) -> tuple[Any, ...]:
        return Part, (self.folder, self._stored.name, self.kind)


@dataclass
class Parts:
    folder: str
    room: int = 0
    """Bytes that `hold` may still keep in memory. A worker's copy has none."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Parts, (self.folder,)

    def hold(self, prefix: str, value: Value) -> Part[Value]:
        """`put` for a value that no later run looks for. A small job then hashes and writes nothing."""
        if (size := bundles.size_of(value)) >= self.room:
            return self.put(prefix, value)
        part = HeldPart(self.folder, prefix, value)
        self.room -= size
        weakref.finalize(part, self._release, size)
        return part

    def pass_on(self, value: Value) -> Part[Value]:
        """`hold` for the next tasks only. Its name is its own, and no hash, for `Run.discard`."""
        return self.hold(_PASSING, value)

    def _release(self, size: int) -> None:
        self.room += size

    def passed_on(self) -> list[Part[Any]]:
        return self.named(_PASSING, object)

    def put(self, prefix: str, value: Value) -> Part[Value]:
        """Store a value under the hash of its content."""
        return self._ensure(_stem(prefix, value), type(value), lambda: value)

    def cached(
        self, prefix: str, inputs: Any, kind: type[Value], compute: Callable[[], Value]
    ) -> Part[Value]:
        """Compute a value unless it is stored already. `inputs` must hold all that it depends on."""
        return self._ensure(f"{prefix}-{bundles.digest(code_digest(), inputs)}", kind, compute)

    def _ensure(self, stem: str, kind: type[Value], compute: Callable[[], Value]) -> Part[Value]:
        part = Part(self.folder, stem + _SUFFIX, kind)
        if not files.exists(part.url):
            value = compute()
            content = bundles.dumps(value)
            files.publish(part.url, content)
            _remember(part.url, value, len(content))
        return part

    def named(self, prefix: str, kind: type[Value]) -> list[Part[Value]]:
        return [
            Part(self.folder, name, kind)
            for name in files.names_in(self.folder)
            if name.startswith(f"{prefix}-")
        ]
