"""A model's record of the images that it has seen, so that it is never scored on them.

The record has a bound. Beyond it, every image counts as seen but for those that are listed as held out.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ctxdask.arrays import Bools, Ints
from ctxdask.grouping.signatures import Signatures, name_keys
from ctxdask.model.trained import Model
from ctxdask.runtime.run import Run
from ctxdask.scenes import Scenes
from ctxdask.splits import among, image_keys, sorted_union
from ctxdask.stages.shards import Dataset
from ctxdask.stages.signed import Grouping, each_signed

MOST_LISTED = 5_000_000
"""Images, at up to 48 bytes each."""


@dataclass(frozen=True, eq=False)
class Seen:
    """As `Model.seen` and `Model.unlisted`. A held-out image is listed by the complement of its key."""

    hashes: Ints = field(default_factory=lambda: sorted_union([]))
    unlisted: bool = False

    @staticmethod
    def by(model: Model | None) -> "Seen":
        return Seen() if model is None else Seen(model.seen, model.unlisted)

    @staticmethod
    def of(run: Run, data: Dataset, counted: Sequence[Grouping | Ints], held_out: Dataset | None) -> "Seen":
        """`counted` has `data` and its context: their images, or the fingerprints of those."""
        unlisted = sum(one.members.size for one in counted if isinstance(one, Grouping)) > MOST_LISTED
        hashes = []
        if held_out is not None:
            hashes += held_out.each_image(run, "list images", _held_out, MOST_LISTED / len(held_out))
        if not unlisted:
            # `retrain` knows by these which images are new, however their annotations have been revised.
            hashes += each_signed(run, data.grouped, lambda own: own.key)
            for one in counted:
                hashes += each_signed(run, one, _fingerprints) if isinstance(one, Grouping) else [one]
        return Seen(sorted_union(hashes), unlisted)

    def trained_on(self, images: Signatures) -> Bools:
        if self.unlisted:
            return ~among(~images.key, self.hashes)
        return among(images.key, self.hashes) | among(images.fingerprints, self.hashes)

    def met(self, scenes: Scenes) -> Bools:
        """Which images it was trained or scored on, by their names."""
        key = name_keys(scenes.images)
        return np.asarray(among(key, self.hashes) | among(~key, self.hashes) | self.unlisted)


def _fingerprints(images: Signatures) -> Ints:
    return sorted_union([images.fingerprints])


def _held_out(scenes: Scenes, share: float) -> Ints:
    """Whole groups, since one with an image that counts as seen is trained on."""
    keys: Ints = ~name_keys(scenes.images)[image_keys(scenes.images, "listed") / 2**64 < share]
    return keys
