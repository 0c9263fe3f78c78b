"""What a file calls its images, and what a dataset does, as arrays that tasks can exchange."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ctxdask.arrays import TEXT, Bools, Ints, Strings, strings
from ctxdask.formats.vocabulary import Id
from ctxdask.scenes import Images
from ctxdask.splits import stable_hash
from ctxdask.tables import Table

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

    def distinct(self) -> tuple[ImageKeys, Ints]:
        """Each key once, with all its work, and the place of each of these among those."""
        _, first, same = np.unique(self.hash, return_index=True, return_inverse=True)
        if len(first) == len(self):
            return self, np.arange(len(self))
        same = np.argsort(np.argsort(first))[same]
        rows, runs = (np.bincount(same, one).astype(np.int64) for one in (self.rows, self.runs))
        return replace(self[np.sort(first)], rows=rows, runs=runs), same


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


def find(wanted: Ints, hashes: Ints) -> Ints:
    """The place of each among the `hashes`; -1 for none, and `AMBIGUOUS` for several."""
    order = np.argsort(hashes)
    first, last = np.searchsorted(hashes[order], wanted), np.searchsorted(hashes[order], wanted, "right")
    return np.where(last - first == 1, np.append(order, -1)[first], np.where(last == first, -1, AMBIGUOUS))


def repeated(texts: Strings) -> list[str]:
    hashes = hashes_of(texts)
    return list(dict.fromkeys(texts[find(hashes, hashes) == AMBIGUOUS].tolist()))
