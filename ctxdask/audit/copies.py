"""Repeated images, from the links that the grouping found."""

from dataclasses import replace
from typing import Any

import numpy as np

from ctxdask.arrays import TEXT, Bools, Floats, Ints, Strings
from ctxdask.audit.findings import Copies
from ctxdask.audit.overlaps import one_original_each
from ctxdask.grouping import layouts
from ctxdask.grouping.links import (
    CHOSEN,
    LIKE_PICTURE,
    PHOTOGRAPH,
    SAME_PICTURE,
    SOURCE,
    Links,
    bits_apart,
    components,
)
from ctxdask.grouping.signatures import Signatures

IDENTICAL = 0.035
"""The difference that saving a picture again, or resizing it, can make."""
SPLITS = ("train", "val", "test")
"""Of two copies, the one in the earlier split is the original."""


def find_copies(images: Signatures, links: Links, split: Strings) -> Copies:
    """Each image that repeats another, with one original that is not itself listed.

    Args:
        images: At least those that have links.
        links: Between rows of `images`.
        split: Each image's.
    """
    order = np.argsort(images.name, kind="stable")
    seniority = np.select([split == name for name in SPLITS], range(len(SPLITS)), len(SPLITS))
    order = order[np.argsort(seniority[order], kind="stable")]
    images, split, links = images[order], split[order], links[links.reason != CHOSEN]
    first, second = np.argsort(order)[np.stack([links.first, links.second])]
    original, link = _originals(images, replace(links, first=first, second=second), split)

    image = np.flatnonzero(original != np.arange(len(images)))
    original, link, apart = original[image], link[image], _difference(images, image, original[image])
    pictures = _have_pictures(images, image, original)
    reasons = {
        "the same photograph": pictures & (apart < IDENTICAL),
        "nearly the same photograph": pictures & (apart < SAME_PICTURE),
        "made from one source file, by their Roboflow names": link == SOURCE,
        "a similar photograph, with similar boxes": pictures,
        "the same boxes": apart < IDENTICAL,
    }
    reason: Any = np.select(list(reasons.values()), list(reasons), "similar boxes").astype(TEXT)
    found = Copies(images.name[image], split[image], images.name[original], split[original], reason, apart)
    return found[np.lexsort((apart, found.split == found.original_split, ~found.probable))]


def _originals(images: Signatures, links: Links, split: Strings) -> tuple[Ints, Ints]:
    """For each image, an earlier one that it repeats, or itself; and the reason of the link between them."""
    every = np.arange(len(images))
    same = components(links[_difference(images, links.first, links.second) < IDENTICAL], len(images))
    head = np.unique(same, return_index=True)[1][same]
    head = np.where(_difference(images, every, head) < SAME_PICTURE, head, every)

    # The first of each set of identical images stands for it, and is listed only across splits.
    earlier, later = np.sort(head[np.stack([links.first, links.second])], axis=0)
    apart, across = _difference(images, later, earlier), split[later] != split[earlier]
    free = (np.bincount(head)[later] == 1) | (across & (apart < SAME_PICTURE))
    alike = (apart < LIKE_PICTURE) | (links.reason == SOURCE)
    pairs = np.lexsort((links.reason, earlier, later, apart, ~across, apart >= SAME_PICTURE))
    pairs = pairs[(free & alike & (earlier < later))[pairs]]
    pairs = pairs[one_original_each(later[pairs], earlier[pairs])]
    original, reason = every.copy(), np.full(len(images), PHOTOGRAPH)
    original[later[pairs]], reason[later[pairs]] = earlier[pairs], links.reason[pairs]
    return original[head], reason[head]


def _have_pictures(images: Signatures, first: Ints, second: Ints) -> Bools:
    return np.asarray(images.picture[first].any(axis=1) & images.picture[second].any(axis=1))


def _difference(images: Signatures, first: Ints, second: Ints) -> Floats:
    of_boxes = layouts.distances(layouts.padded(images.boxes), first, second)
    of_pictures = bits_apart(images.picture, first, second)
    return np.where(_have_pictures(images, first, second), of_pictures, of_boxes).round(3)
