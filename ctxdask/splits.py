"""Which fold each image is in, and which a fit must not see.

A fold depends only on the image's group, so it survives reordering, sharding and a growing dataset.
"""

from collections.abc import Iterable, Sequence
from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray

from ctxdask.arrays import Bools, Ints
from ctxdask.errors import InputError
from ctxdask.scenes import Images

HELD_OUT_ONE_IN = 5
SET_ASIDE_ONE_IN = 4


def stable_hash(names: Iterable[str], salt: str = "") -> NDArray[np.uint64]:
    """The same on every machine. Different salts give independent hashes."""
    digests = (
        blake2b(f"{salt}\0{name}".encode(errors="surrogatepass"), digest_size=8).digest() for name in names
    )
    return np.frombuffer(b"".join(digests), "<u8").astype(np.uint64)


def image_keys(images: Images, salt: str) -> NDArray[np.uint64]:
    """A repeatable random key for each image, which its group shares. Folds and hold-outs follow these."""
    return stable_hash(images.unit, salt)


def shuffled(images: Images, salt: str) -> Ints:
    """A repeatable random order of the images, with each group's together."""
    return np.lexsort((stable_hash(images.name, salt), image_keys(images, salt)))


def group_numbers(images: Images) -> Ints:
    """Each image's group, numbered from 0 in a repeatable random order. A single image is a group of one."""
    return np.unique(image_keys(images, "self-check"), return_inverse=True)[1]


def count_groups(images: Images) -> int:
    """How many images' worth of independent evidence these are."""
    return len(set(images.unit.tolist()))


def deal_folds(images: Images, folds: int, useful: Bools | None = None) -> Ints:
    """Folds with equal numbers of groups, for use within one fit.

    Args:
        images: The images to divide.
        folds: How many folds.
        useful: Images with something to learn from. Every fold gets its share of their groups.
    """
    group = group_numbers(images)
    first = np.bincount(group, useful) > 0
    turn: Ints = np.where(first, np.cumsum(first), np.cumsum(~first))[group] % folds
    return turn


def assign_folds(images: Images, folds: int, salt: str = "fold") -> Ints:
    return folds_of(images.unit, folds, salt)


def folds_of(units: Iterable[str], folds: int, salt: str = "fold") -> Ints:
    """Of groups, by name. Those that agree for some number of folds agree for each of its divisors."""
    if folds < 1:
        raise InputError(f"the number of folds must be positive, not {folds}")
    return (stable_hash(units, salt) % np.uint64(folds)).astype(np.int64)


def held_out(images: Images) -> Bools:
    """The images on which `retrain` compares models, unless the current one has seen their group."""
    return np.asarray(assign_folds(images, HELD_OUT_ONE_IN, "held out") == 0)


def for_detectors(images: Images) -> Bools:
    """The images that detectors may be fitted on, when the rest of the dataset is to be scored."""
    return np.asarray(assign_folds(images, SET_ASIDE_ONE_IN, "set aside") == 0)


def sorted_union(hashes: Sequence[Ints]) -> Ints:
    """Without 0, which stands for no hash."""
    joined = np.sort(np.concatenate([np.zeros(1, np.uint64), *(own.ravel() for own in hashes)]))
    distinct: Ints = joined[1:][joined[1:] != joined[:-1]]
    return distinct


def among(hashes: Ints, union: Ints) -> Bools:
    """Whether each image has a hash in a `sorted_union`. `hashes` has a value, or a row, for each image."""
    found = np.searchsorted(union, hashes, "right") > np.searchsorted(union, hashes)
    return np.asarray(found if found.ndim == 1 else found.any(axis=1))
