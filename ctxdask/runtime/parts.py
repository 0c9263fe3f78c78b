"""Immutable results, named by a hash and published whole, so that tasks can repeat and runs resume."""

import hashlib
import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

from cachetools import LRUCache

from ctxdask import files
from ctxdask.errors import StoreError
from ctxdask.store import bundles

Value = TypeVar("Value")

RECENT_BYTES = 24 << 20
"""How much, in stored bytes, each process remembers of the parts that it has used."""

_recent: LRUCache[str, tuple[Any, int]] = LRUCache(
    RECENT_BYTES, getsizeof=lambda entry: min(entry[1], RECENT_BYTES)
)
_recent_lock = threading.Lock()


def _remember(url: str, value: Any, size: int) -> None:
    with _recent_lock:
        _recent[url] = (value, size)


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


@dataclass(frozen=True)
class Parts:
    folder: str

    def put(self, prefix: str, value: Value) -> Part[Value]:
        """Store a value under the hash of its content."""
        return self._ensure(f"{prefix}-{bundles.digest(value)}", type(value), lambda: value)

    def cached(
        self, prefix: str, inputs: Any, kind: type[Value], compute: Callable[[], Value]
    ) -> Part[Value]:
        """Compute a value unless it is stored already. `inputs` must hold all that it depends on."""
        return self._ensure(f"{prefix}-{bundles.digest(code_digest(), inputs)}", kind, compute)

    def _ensure(self, stem: str, kind: type[Value], compute: Callable[[], Value]) -> Part[Value]:
        part = Part(self.folder, f"{stem}.zarr.zip", kind)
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

    def keep_only(self, names: Collection[str]) -> None:
        unused = [f"{self.folder}/{name}" for name in files.names_in(self.folder) if name not in names]
        files.map_near(files.remove_file, unused, self.folder)
