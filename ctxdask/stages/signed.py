"""A dataset's groups as the driver holds them: references to signatures, and the images that have links."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ctxdask.arrays import Bools, Ints
from ctxdask.grouping.groups import Members
from ctxdask.grouping.links import Links
from ctxdask.grouping.signatures import Signatures
from ctxdask.runtime.parts import Part
from ctxdask.runtime.run import Run
from ctxdask.tables import concat, offsets_of

BYTES_AN_IMAGE, BYTES_A_BOX = 160, 16


@dataclass(frozen=True, eq=False)
class Signed:
    """The signatures of one shard."""

    part: Part[Signatures]
    rows: Ints | range
    boxes: int
    photographs: bool
    """Some image's was hashed."""

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def size(self) -> int:
        return BYTES_AN_IMAGE * len(self) + BYTES_A_BOX * self.boxes

    def load(self) -> Signatures:
        return self.part.load() if isinstance(self.rows, range) else self.part.load()[self.rows]

    def where(self, keep: Bools) -> Signed:
        if keep.all():
            return self
        boxes = int(self.load().boxes.counts[keep].sum())
        return replace(self, rows=np.asarray(self.rows, np.int32)[keep], boxes=boxes)


def signatures_of(signed: Sequence[Signed]) -> Signatures:
    return concat([one.load() for one in signed])


@dataclass(frozen=True, eq=False)
class Grouping:
    """A dataset's images as they were when `stages.groups` looked at them."""

    signed: Sequence[Signed]
    members: Members
    pattern: re.Pattern[str] | None
    links: Links | None = None
    """Pairs of images, each with the reason that joined them. None once some images are left out."""

    @property
    def count(self) -> int:
        return self.members.groups

    def only(self, keep: Bools) -> Grouping:
        masks = np.split(keep, offsets_of([len(one) for one in self.signed])[1:-1])
        signed = [one.where(own) for one, own in zip(self.signed, masks, strict=True) if own.any()]
        return Grouping(signed, self.members.only(keep), self.pattern)


def each_signed(run: Run, grouping: Grouping, function: Callable[[Signatures], Any]) -> list[Any]:
    return run.map("look at signatures", _on_signatures, grouping.signed, function)


def _on_signatures(signed: Signed, function: Callable[[Signatures], Any]) -> Any:
    return function(signed.load())
