"""Which pairs of images are near-copies, and why.

Two images are alike only in comparison: their distance is divided by the distance at which each has a quarter
of the dataset. X-rays, or the pictures of one fixed camera, are all close, and so none of them stands out.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ctxdask.arrays import Bools, Floats, Ints
from ctxdask.grouping import layouts
from ctxdask.grouping.signatures import Signatures
from ctxdask.tables import Table, concat

REASONS = ("chosen", "source", "photograph", "layout", "sequence")
"""--group-by, a Roboflow name, a perceptual hash, like boxes, and like boxes under consecutive names."""
CHOSEN, SOURCE, PHOTOGRAPH, LAYOUT, SEQUENCE = range(len(REASONS))

REFERENCES = 64
CHANCE = 0.003
"""About the share of unrelated images that each test of layouts may link."""
POWER_A_BOX, MOST_POWER = 2.3, 14
"""Just under what the unrelated images of VOC, COCO and LabelMe show."""
LOOSEST = 0.5
TIGHT = 0.12
"""Relative distances: no layouts further apart are linked, and those this close differ by jitter."""
VIDEO = 0.2
"""If this share of consecutive images are alike, the dataset is video, and none is so by chance."""
SAME_PICTURE, LIKE_PICTURE = 0.15, 0.4
MOST_VERSIONS = 100
"""Roboflow makes up to 50 versions of a picture. A source's name with many more is a generic one."""

Pairs = tuple[Ints, Ints]
Distance = Callable[[Ints, Ints], Floats]


@dataclass(frozen=True, eq=False)
class Links(Table):
    first: Ints
    second: Ints
    reason: Ints
    """Indexes `REASONS`."""
    distance: Floats
    """Relative to that of unrelated images; 0 for a link by name."""

    @staticmethod
    def of(pairs: Pairs, reason: int, distance: Floats | float = 0.0) -> "Links":
        count = len(pairs[0])
        return Links(*pairs, np.full(count, reason), np.full(count, distance))


def find_links(images: Signatures) -> Links:
    """Enough links to connect each set of near-copies. `images` must be in order of `key`."""
    boxes, counts = layouts.padded(images.boxes), images.boxes.counts
    layout = _Relative(partial(layouts.distances, boxes), counts > 0)
    information = layouts.information(images.boxes)

    def bound(pairs: Pairs, chance: float) -> Floats:
        """The chance of a relative distance falls as a power of it, which grows with the number of boxes."""
        fewer = np.minimum(information[pairs[0]], information[pairs[1]])
        power = np.clip(POWER_A_BOX * fewer, 1e-3, min(1.2 * layout.power, MOST_POWER))
        return np.minimum(chance ** (1 / power), LOOSEST)

    def alike(pairs: Pairs, reason: int, rivals: int) -> Links:
        """Links where no unrelated image among so many rivals would come as close."""
        links = layout.links(pairs, reason, bound(pairs, CHANCE / rivals))
        if len(links) > 2 + 3 * CHANCE * len(images):
            return links
        # Chance may explain them all. Those stay that it would not give once in the whole dataset.
        return links[links.distance < bound((links.first, links.second), CHANCE / rivals / len(images))]

    found = [
        Links.of(_sharing(images.chosen, len(images)), CHOSEN),
        Links.of(_sharing(images.source, MOST_VERSIONS), SOURCE),
    ]
    if (has_picture := np.asarray(images.picture.any(axis=1))).any():
        picture = _Relative(partial(_bits_apart, images.picture), has_picture)
        like = picture.links(_like_hashes(images.picture, has_picture), PHOTOGRAPH, LIKE_PICTURE)
        found.append(like[like.distance < SAME_PICTURE])
        if counts.any():
            found.append(alike((like.first, like.second), LAYOUT, 1))
    if counts.any():
        nearest = layouts.nearest_layouts(images.boxes)
        consecutive = _consecutive(images)
        frames = layout.links(consecutive, SEQUENCE, LOOSEST)
        # An image that two datasets share follows itself, which is no sign of video.
        alike_in_turn, in_turn = (
            np.count_nonzero(images.stem[first] != images.stem[second])
            for first, second in ((frames.first, frames.second), consecutive)
        )
        tight = layout.links(nearest, LAYOUT, TIGHT)
        found += [
            alike(_distinct([nearest, layouts.nearest_boxes(images.boxes)]), LAYOUT, len(images)),
            _clumps(tight[information[tight.first] >= 0.75], len(images)),
            frames if alike_in_turn > VIDEO * in_turn + 2 else alike(consecutive, SEQUENCE, 1),
        ]
    return concat(found)


class _Relative:
    """A distance, divided by the lower quartile of each image's distances to a sample of the others."""

    def __init__(self, distance: Distance, usable: Bools) -> None:
        self._distance = distance
        self._references = np.flatnonzero(usable)[:REFERENCES]
        self._typical = np.full(len(usable), np.nan)

    def links(self, pairs: Pairs, reason: int, bound: Floats | float) -> Links:
        """The pairs whose relative distance is under `bound`."""
        distance = self._distance(*pairs)
        close = distance < bound  # No typical distance is much above 1.
        first, second = pairs[0][close], pairs[1][close]
        typical = np.minimum(self._typical_of(first), self._typical_of(second))
        links = Links.of((first, second), reason, (distance[close] + 1e-4) / (typical + 1e-4))
        return links[links.distance < np.broadcast_to(bound, len(close))[close]]

    def _typical_of(self, images: Ints) -> Floats:
        new = np.unique(images[np.isnan(self._typical[images])])
        if len(new):
            self._typical[new] = self._nearest_quarter(new)[:, -1]
        return self._typical[images]

    def _nearest_quarter(self, images: Ints) -> Floats:
        count = len(self._references)
        own, other = np.repeat(images, count), np.tile(self._references, len(images))
        distance = np.where(own == other, 1, self._distance(own, other)).reshape(-1, count)
        return np.sort(distance)[:, : count // 4 + 1]

    @cached_property
    def power(self) -> float:
        """In how many ways the images vary, by Hill's method: the share within r goes as r ** power."""
        distance = self._nearest_quarter(self._references) + 1e-4
        relative = distance[:, :-1] / distance[:, -1:]
        unrelated = relative[relative > TIGHT]
        return float((len(unrelated) + 1) / (0.1 - np.log(unrelated).sum()))


def components(links: Links, count: int) -> Ints:
    graph = coo_array((np.ones(len(links), np.bool_), (links.first, links.second)), shape=(count, count))
    label: Ints = connected_components(graph, directed=False)[1]
    return label


def _clumps(tight: Links, count: int) -> Links:
    """One or two boxes may agree by chance, but not in a set of images that have only each other nearby."""
    label = components(tight, count)
    has_other_neighbours = np.bincount(tight.first, minlength=count) < layouts.NEIGHBOURS
    return tight[(np.bincount(label, has_other_neighbours) == 0)[label[tight.first]]]


def _sharing(hashes: Ints, most: int) -> Pairs:
    """Each image with the first that has its hash, unless over `most` have it."""
    images = np.flatnonzero(hashes)
    _, first, own, counts = np.unique(hashes[images], True, True, True)
    keep = (images[first[own]] != images) & (counts[own] <= most)
    return images[first[own]][keep], images[keep]


def _following(order: Ints) -> Pairs:
    """Each image of a list with the next two."""
    return np.concatenate([order[:-1], order[:-2]]), np.concatenate([order[1:], order[2:]])


def _distinct(pairs: list[Pairs]) -> Pairs:
    first, second = (np.concatenate(side).astype(np.int64) for side in zip(*pairs, strict=True))
    packed = np.sort(np.minimum(first, second) << 32 | np.maximum(first, second))
    return np.divmod(packed[np.diff(packed, prepend=-1) > 0], 1 << 32)


def _consecutive(images: Signatures) -> Pairs:
    pairs = []
    for series in images.series.T:
        first, second = _following(np.lexsort((images.number, series)))
        pairs.append((first[series[first] == series[second]], second[series[first] == series[second]]))
    return _distinct(pairs)


def _bits_apart(hashes: Ints, first: Ints, second: Ints) -> Floats:
    """About 1 for unrelated pictures. Two bits are added, so that a match among few bits means little."""
    apart: Floats = (np.bitwise_count(hashes[first] ^ hashes[second]).sum(axis=1) + 2) / 128
    return apart


def _like_hashes(hashes: Ints, usable: Bools) -> Pairs:
    """Neighbours in several sortings. Hashes that differ in few bits begin alike in one of them."""
    images = np.flatnonzero(usable)
    turned = (word << turn | word >> (64 - turn) for word in hashes[images].T for turn in (0, 16, 32, 48))
    return _distinct([_following(images[np.argsort(word, kind="stable")]) for word in turned])
