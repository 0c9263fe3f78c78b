"""Which pairs of images are near-copies, and why.

Two images are alike only in comparison: their distance is divided by the distance at which each has a quarter
of the dataset. X-rays, or the pictures of one fixed camera, are all close, and so none of them stands out.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ctxdask.arrays import Bools, Floats, Ints
from ctxdask.grouping import layouts
from ctxdask.grouping.signatures import Placed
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
_IMAGES_AT_ONCE = 8192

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
        return Links(*pairs, np.full(count, reason, np.int8), np.full(count, distance))


CERTAIN, BY_PICTURE, NEAREST, IN_TURN, FRAMES = range(5)
"""How a link was come by. What the whole dataset shows decides on all but the first."""


@dataclass(frozen=True, eq=False)
class Offers(Table):
    """Links that a search proposes, between places in the dataset."""

    links: Links
    test: Ints
    sure: Bools
    """Chance would not give it once in the whole dataset. For `FRAMES`: it is a sign of video."""
    key: Ints
    """Orders the links, whatever the order of the images."""


class Judge:
    """Weighs pairs of some `images` of a dataset of `count`, whose `lowest` are the `references`."""

    def __init__(self, images: Placed, references: Placed, count: int) -> None:
        images = images.ordered()
        self.images, self.count, self._both = images.images, count, concat([images, references])
        self.in_turn = 0
        """How many pairs with consecutive names it has seen."""
        both, is_reference = self._both.images, np.arange(len(self._both)) >= len(images)
        self.information = layouts.information(both.boxes)
        self.layout = _Relative(
            partial(layouts.distances, layouts.padded(both.boxes)),
            is_reference & (both.boxes.counts > 0),
            self._both.place,
        )
        self.picture = _Relative(
            partial(bits_apart, both.picture), is_reference & both.picture.any(axis=1), self._both.place
        )

    def offer(self, links: Links, test: int = CERTAIN, sure: Bools | bool = True) -> Offers:
        place, key = self._both.place, self._both.images.key
        placed = Links(place[links.first], place[links.second], links.reason, links.distance)
        mixed = key[links.first] + (key[links.second] >> 1)
        return Offers(placed, np.full(len(links), test, np.int8), np.full(len(links), sure), mixed)

    def alike(self, pairs: Pairs, test: int, rivals: int = 1) -> Offers:
        """Pairs whose layouts no unrelated image among so many rivals would match."""
        reason = SEQUENCE if test == IN_TURN else LAYOUT
        links = self.layout.links(pairs, reason, self._bound(pairs, CHANCE / rivals))
        strict = self._bound((links.first, links.second), CHANCE / rivals / self.count)
        return self.offer(links, test, links.distance < strict)

    def _bound(self, pairs: Pairs, chance: float) -> Floats:
        """The chance of a relative distance falls as a power of it, which grows with the number of boxes."""
        fewer = np.minimum(self.information[pairs[0]], self.information[pairs[1]])
        most = min(1.2 * self.layout.power, MOST_POWER) if fewer.any() else 1
        return np.minimum(chance ** (1 / np.clip(POWER_A_BOX * fewer, 1e-3, most)), LOOSEST)


def accept(found: Sequence[tuple[Offers, int]], count: int) -> Links:
    """Enough links to connect each set of near-copies, from all searches' offers and judges' `in_turn`."""
    offers = concat([own for own, _ in found])
    names = offers.links.second, offers.links.first, offers.links.reason, offers.test
    order = np.lexsort((*names[:2], offers.key, *names[2:]))
    offers = offers[order[np.any([np.diff(own[order], prepend=-1) != 0 for own in names], axis=0)]]
    video = np.count_nonzero(offers.sure[offers.test == FRAMES]) > VIDEO * sum(n for _, n in found) + 2
    # Where chance may explain all the links of a test, only the sure ones stay.
    many = np.bincount(offers.test)[offers.test] > 2 + 3 * CHANCE * count
    kept = (offers.sure | many | (offers.test == FRAMES)) & (offers.test != (IN_TURN if video else FRAMES))
    return offers.links[kept]


class _Relative:
    """A distance, divided by the lower quartile of each image's distances to a sample of the others."""

    def __init__(self, distance: Distance, is_reference: Bools, place: Ints) -> None:
        self._distance, self._place = distance, place
        self._references = np.flatnonzero(is_reference)[:REFERENCES]
        self._typical = np.full(len(place), np.nan)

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
        for start in range(0, len(new), _IMAGES_AT_ONCE):
            some = new[start : start + _IMAGES_AT_ONCE]
            self._typical[some] = self._nearest_quarter(some)[:, -1]
        return self._typical[images]

    def _nearest_quarter(self, images: Ints) -> Floats:
        count = len(self._references)
        own, other = np.repeat(images, count), np.tile(self._references, len(images))
        distance = np.where(self._place[own] == self._place[other], 1, self._distance(own, other)).reshape(
            -1, count
        )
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


def bits_apart(hashes: Ints, first: Ints, second: Ints) -> Floats:
    """About 1 for unrelated pictures. Two bits are added, so that a match among few bits means little."""
    apart: Floats = (np.bitwise_count(hashes[first] ^ hashes[second]).sum(axis=1) + 2) / 128
    return apart
