"""What a file calls its images, and what a dataset does, as arrays that stay small for millions of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ctxdask.arrays import TEXT, Bools, Ints, Strings, strings
from ctxdask.formats.vocabulary import Id
from ctxdask.scenes import Images
from ctxdask.splits import stable_hash
from ctxdask.tables import Table, concat

AMBIGUOUS = -2


def hashes_of(texts: Strings) -> Ints:
    """Most ids are digits, and stand for themselves with their length, which is far quicker."""
    length, hashes = np.strings.str_len(texts), np.zeros(len(texts), np.uint64)
    digits = np.strings.isdecimal(texts) & (length < 18)
    hashes[digits] = texts[digits].astype(np.int64) * 18 + length[digits]
    hashes[~digits] = stable_hash(texts[~digits])
    return hashes


@dataclass(frozen=True, eq=False)
class ImageKeys(Table):
    """The images that some rows of a file name, in order of first mention."""

    kind: str
    """As that of `FileKeys`."""
    id: Strings
    numeric_id: Bools
    name: Strings
    """What the file says beside the id; empty where it does not."""
    hash: Ints
    rows: Ints
    runs: Ints
    """About how many runs of pixels the masks of those rows have."""

    @staticmethod
    def of(ids: Sequence[Id], names: Sequence[str] = (), kind: str = "id") -> ImageKeys:
        """Ids are compared as text, since files mix 7 and "7"."""
        texts, none = strings(list(map(str, ids))), np.zeros(len(ids), np.int64)
        return ImageKeys(
            kind,
            texts,
            np.array([isinstance(id, int) for id in ids], np.bool_),
            strings(names) if names else np.zeros(len(ids), TEXT),
            stable_hash(map("\0".join, zip(texts, names, strict=True))) if names else hashes_of(texts),
            none,
            none,
        )

    def counting(self, image: Ints, runs: Ints) -> ImageKeys:
        """With the work of some rows, given each one's key and runs."""
        by_image = np.bincount(image, runs, len(self)).astype(np.int64)
        return replace(self, rows=np.bincount(image, minlength=len(self)), runs=by_image)

    @staticmethod
    def join(parts: Sequence[ImageKeys]) -> ImageKeys:
        keys = concat(parts)
        _, first, same = np.unique(keys.hash, return_index=True, return_inverse=True)
        order = np.argsort(first)
        rows, runs = (np.bincount(same, one).astype(np.int64)[order] for one in (keys.rows, keys.runs))
        return replace(keys[first[order]], rows=rows, runs=runs)


@dataclass(frozen=True, eq=False)
class ImageIndex(Table):
    """The columns of `Images` that a detector's output is matched by, and written back with."""

    name: Strings
    id: Strings
    numeric_id: Bools
    keyed: Bools
    file_name: Strings
    split: Strings
    width: Ints
    height: Ints

    @staticmethod
    def of(images: Images) -> ImageIndex:
        return ImageIndex(*(getattr(images, name) for name in ImageIndex.__dataclass_fields__))


@dataclass(frozen=True, eq=False)
class Directory:
    """Places by hash."""

    hashes: Ints
    places: Ints

    @staticmethod
    def of(hashes: Ints, places: Ints | None = None) -> Directory:
        """By default, the places are those of the hashes, and one that is there twice is `AMBIGUOUS`."""
        distinct, first, times = np.unique(hashes, return_index=True, return_counts=True)
        return Directory(distinct, np.where(times > 1, AMBIGUOUS, first) if places is None else places[first])

    def find(self, hashes: Ints) -> Ints:
        """-1 for none."""
        if not len(self.hashes):
            return np.full(len(hashes), -1)
        at = np.searchsorted(self.hashes, hashes).clip(max=len(self.hashes) - 1)
        return np.where(self.hashes[at] == hashes, self.places[at], -1)
