"""The ways of finding pairs of images that may be near-copies.

Each gives an image some points, at which its copies lie close. So a large set is searched a cell at a time.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ctxdask.arrays import Floats, Ints
from ctxdask.grouping import layouts, links
from ctxdask.grouping.links import Judge, Links, Offers, Pairs
from ctxdask.grouping.signatures import HASH_WORDS, Placed, Signatures
from ctxdask.tables import concat

Points = tuple[Ints, Any]
"""Each point's image, and its coordinates."""


class Search(NamedTuple):
    points: Callable[[Signatures], Points]
    offers: Callable[[Judge], list[Offers]]
    divide: Callable[[Any, Any, int], Pairs]
    """`cells` or `stretches`, which give places among the points, and a bucket for each."""


def search(images: Placed, searches: Iterable[Search], references: Placed, count: int) -> tuple[Offers, int]:
    """What `links.accept` takes. The arguments are those of `Judge`."""
    judge = Judge(images, references, count)
    return concat([offers for one in searches for offers in one.offers(judge)]), judge.in_turn


def cells(sample: Floats, points: Floats, most: int) -> Pairs:
    """Each point's cell, of those that halving the `sample` gives until none has over `most` of it."""
    cell, count, todo = np.zeros(len(points), np.int64), 0, [(sample, np.arange(len(points)))]
    while todo:
        own, rows = todo.pop()
        if len(own) <= most or not (spread := np.ptp(own, axis=0)).any():
            cell[rows], count = count, count + 1
            continue
        values = np.sort(own[:, axis := spread.argmax()])
        cut = max(values[len(values) // 2], values[values > values[0]][0])
        todo += [
            (own[side(own[:, axis], cut)], rows[side(points[rows, axis], cut)])
            for side in (np.less, np.greater_equal)
        ]
    return np.arange(len(points)), cell


def stretches(sample: Any, points: Any, most: int) -> Pairs:
    """Stretches of the points' order, each with `most` of the `sample`, which must be of real images.

    Each goes on for two more of the sample, so that every image meets the two that follow it.
    """
    stretch, place = np.divmod(np.searchsorted(np.unique(sample), points, "right"), most)
    again = np.flatnonzero((place < 2) & (stretch > 0))
    return np.r_[np.arange(len(points)), again], np.r_[stretch, stretch[again] - 1]


def _in_order(images: Signatures, image: Ints, *columns: Ints) -> Points:
    """As bytes, which sort by the columns and then by key."""
    words = np.column_stack([column.astype(np.uint64) for column in (*columns, images.key[image])])
    return image, words.astype(">u8").view(f"S{8 * words.shape[1]}").ravel()


def _apart(images: Signatures, image: Ints, *coordinates: Floats | Ints) -> Points:
    """With a last, tiny coordinate by which equal points can be divided."""
    return image, np.column_stack([*coordinates, images.key[image] * 2.0**-100])


def _hash_points(name: str, images: Signatures) -> Points:
    image = np.flatnonzero(hashes := getattr(images, name))
    return image, hashes[image, None].astype(np.float64)


def _sharing(name: str, reason: int, most: float, judge: Judge) -> list[Offers]:
    """Each image with the first that has its hash, unless over `most` have it."""
    images = np.flatnonzero(hashes := getattr(judge.images, name))
    _, first, own, counts = np.unique(hashes[images], True, True, True)
    keep = (images[first[own]] != images) & (counts[own] <= most)
    return [judge.offer(Links.of((images[first[own]][keep], images[keep]), reason))]


def _turned(word: int, turn: int, images: Signatures) -> tuple[Ints, Ints]:
    """Hashes that differ in few bits begin alike at one of their words and turns."""
    image = np.flatnonzero(images.picture.any(axis=1))
    return image, images.picture[image, word] << turn | images.picture[image, word] >> (64 - turn)


def _picture_points(word: int, turn: int, images: Signatures) -> Points:
    return _in_order(images, *_turned(word, turn, images))


def _like_pictures(word: int, turn: int, judge: Judge) -> list[Offers]:
    image, bits = _turned(word, turn, judge.images)
    pairs = _following(image[np.argsort(bits, kind="stable")])
    like = judge.picture.links(_distinct(pairs), links.PHOTOGRAPH, links.LIKE_PICTURE)
    same = judge.offer(like[like.distance < links.SAME_PICTURE])
    return [same, judge.alike((like.first, like.second), links.BY_PICTURE)]


def _box_points(of: Callable[..., Points], images: Signatures) -> Points:
    return _apart(images, *of(images.boxes))


def _like_layouts(judge: Judge) -> list[Offers]:
    pairs = layouts.nearest(*layouts.moments(judge.images.boxes), layouts.NEIGHBOURS)
    tight = judge.layout.links(pairs, links.LAYOUT, links.TIGHT)
    clumps = _clumps(tight[judge.information[tight.first] >= 0.75], len(judge.images))
    return [judge.alike(_distinct(pairs), links.NEAREST, judge.count), judge.offer(clumps)]


def _clumps(tight: Links, count: int) -> Links:
    """One or two boxes may agree by chance, but not in a set of images that have only each other nearby."""
    label = links.components(tight, count)
    has_other_neighbours = np.bincount(tight.first, minlength=count) < layouts.NEIGHBOURS
    return tight[(np.bincount(label, has_other_neighbours) == 0)[label[tight.first]]]


def _like_boxes(judge: Judge) -> list[Offers]:
    pairs = layouts.nearest(*layouts.largest(judge.images.boxes), 2)
    return [judge.alike(_distinct(pairs), links.NEAREST, judge.count)]


def _name_points(column: int, images: Signatures) -> Points:
    return _in_order(images, np.arange(len(images)), images.series[:, column], images.number)


def _consecutive(column: int, judge: Judge) -> list[Offers]:
    images, series = judge.images, judge.images.series
    first, second = _following(np.lexsort((images.number, series[:, column])))
    same = series[first] == series[second]
    # The search within folders has already tried a pair that shares one.
    wanted = same[:, column] & ~same[:, :column].any(axis=1)
    pairs = _distinct((first[wanted], second[wanted]))
    frames = judge.layout.links(pairs, links.SEQUENCE, links.LOOSEST)
    # An image that two datasets share follows itself, which is no sign of video.
    judge.in_turn += int(np.count_nonzero(images.stem[pairs[0]] != images.stem[pairs[1]]))
    differ = images.stem[frames.first] != images.stem[frames.second]
    return [judge.offer(frames, links.FRAMES, differ), judge.alike(pairs, links.IN_TURN)]


def _following(order: Ints) -> Pairs:
    """Each image of a list with the next two."""
    return np.concatenate([order[:-1], order[:-2]]), np.concatenate([order[1:], order[2:]])


def _distinct(pairs: Pairs) -> Pairs:
    first, second = (side.astype(np.int64) for side in pairs)
    packed = np.sort(np.minimum(first, second) << 32 | np.maximum(first, second))
    return np.divmod(packed[np.diff(packed, prepend=-1) > 0], 1 << 32)


SEARCHES = (
    Search(partial(_hash_points, "chosen"), partial(_sharing, "chosen", links.CHOSEN, np.inf), cells),
    Search(
        partial(_hash_points, "source"), partial(_sharing, "source", links.SOURCE, links.MOST_VERSIONS), cells
    ),
    *(
        Search(partial(_picture_points, word, turn), partial(_like_pictures, word, turn), stretches)
        for word in range(HASH_WORDS)
        for turn in (0, 16, 32, 48)
    ),
    Search(partial(_box_points, layouts.moments), _like_layouts, cells),
    Search(partial(_box_points, layouts.largest), _like_boxes, cells),
    *(Search(partial(_name_points, column), partial(_consecutive, column), stretches) for column in range(2)),
)
