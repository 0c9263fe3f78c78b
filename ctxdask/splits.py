"""Splits that depend only on an image's name, so they survive reordering, sharding and a growing dataset."""

from collections.abc import Iterable
from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray

from ctxdask.arrays import Ints
from ctxdask.errors import InputError


def stable_hash(names: Iterable[str], salt: str = "") -> NDArray[np.uint64]:
    """The same on every machine. Different salts give independent hashes."""
    digests = (
        blake2b(f"{salt}\0{name}".encode(errors="surrogatepass"), digest_size=8).digest() for name in names
    )
    return np.frombuffer(b"".join(digests), "<u8").astype(np.uint64)


def fold_of(names: Iterable[str], folds: int, salt: str = "fold") -> Ints:
    if folds < 1:
        raise InputError(f"the number of folds must be positive, not {folds}")
    return (stable_hash(names, salt) % np.uint64(folds)).astype(np.int64)
