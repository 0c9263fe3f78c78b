"""How one object lies against another: the thesis's spatial relationship features (section 3.1).

Pairs are ordered and listed by image, then by object, then by reference; an object is not paired with
itself. An object's pixel profiles are cumulated once, so a pair costs the same for masks as for boxes.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ctxdask.arrays import Floats, Ints, kernel
from ctxdask.errors import InputError
from ctxdask.masks import bounding_boxes
from ctxdask.scenes import Annotations, Detections
from ctxdask.solver.compiled import inlined
from ctxdask.tables import Ragged, Table, offsets_of

ObjectRows = Ragged[Annotations] | Ragged[Detections]

MOST_OBJECTS = 10_000
"""In one image, which then has 100 million pairs."""

BINS = 20
"""Along each axis of a histogram (Table 3.1)."""

FEATURES = {"O": 2, "E0": 2, "E90": 2, "H": 1}
"""Each feature's number of axes, in the order of `pair_cells`."""

END_POINT_RANGE = 50.0

# A value on a bin's lower edge, such as 7 pixels of 20, must land in that bin despite rounding.
_NUDGE = 1e-9


@dataclass(frozen=True, eq=False)
class Pairs(Table):
    """Features are float32. Orientation 0 is along x, and 90 is down y."""

    object: Ints
    """The object's place within its image."""
    reference: Ints
    overlap_0: Floats
    """The share of the object that lies within the reference's span (3.6)."""
    overlap_90: Floats
    low_0: Floats
    """The object's end points, where the reference spans -1 to 1 (3.9). They are not clipped."""
    high_0: Floats
    low_90: Floats
    high_90: Floats
    horizontality: Floats
    """The object's less the reference's (3.10); NaN without a photograph."""


class Shapes(NamedTuple):
    """What the kernels need of each object."""

    span: Floats
    """(objects, 2, 3): along x and along y, the low end, the high end, and one over the length."""
    horizontality: Floats
    profile: Floats
    """For each mask and axis, the share of its pixels that lie before each pixel edge."""
    profile_start: Ints
    """(2, objects); -1 for a box."""


def pair_features(objects: ObjectRows) -> Ragged[Pairs]:
    offsets = pair_offsets(objects)
    places, features = np.empty((2, offsets[-1]), np.int32), np.empty((7, offsets[-1]), np.float32)
    _fill_features(*shapes_of(objects), objects.offsets, places, features)
    return Ragged(Pairs(*places, *features), offsets)


def features_between(shapes: Shapes, first: Ints, reference: Ints) -> Floats:
    """(7, pairs): the features of `Pairs`, for only these rows of `shapes`."""
    features = np.empty((7, len(first)), np.float32)
    _fill_chosen(*shapes, first, reference, features)
    return features


def pair_cells(objects: ObjectRows) -> Ints:
    """(4, pairs) int16: each pair's cell in the histogram of each of `FEATURES`; -1 without horizontality."""
    cells = np.empty((len(FEATURES), pair_offsets(objects)[-1]), np.int16)
    _fill_cells(*shapes_of(objects), objects.offsets, cells)
    return cells


def pair_offsets(objects: ObjectRows) -> Ints:
    check_crowding(objects.counts)
    return offsets_of(objects.counts * (objects.counts - 1))


def pair_row(objects: ObjectRows, first: Ints, reference: Ints) -> Ints:
    """Where the pair of two rows of `objects`, which share an image, lies among all pairs."""
    image = objects.owner[first]
    start, others = objects.offsets[image], objects.counts[image] - 1
    row: Ints = pair_offsets(objects)[image] + (first - start) * others + reference - start
    return row - (reference > first)


def check_crowding(counts: Ints) -> None:
    if counts.max(initial=0) > MOST_OBJECTS:
        raise InputError(
            f"an image has {counts.max():,} objects, and pairs are formed of at most {MOST_OBJECTS:,}; "
            "tile the image, or drop the lowest-scored detections"
        )


def runs_of_images(counts: Ints, pairs: int) -> Iterator[slice]:
    """Split images with these counts of objects into runs of at most so many pairs, or of one image.

    No images give one empty run.
    """
    check_crowding(counts)
    if not len(counts):
        yield slice(0, 0)
    before, start = offsets_of(counts**2), 0
    while start < len(counts):
        stop = max(start + 1, int(np.searchsorted(before, before[start] + pairs, "right")) - 1)
        yield slice(start, stop)
        start = stop


def shapes_of(objects: ObjectRows) -> Shapes:
    masks, xyxy = objects.rows.masks, objects.rows.xyxy
    profile, start = np.empty(0), np.full((2, len(xyxy)), -1)
    if len(masks.rows):
        masked = masks.counts > 0
        xyxy = np.where(masked[:, None], bounding_boxes(masks), xyxy)
        corner = xyxy[masks.owner, :2].astype(np.int64)
        edges = np.where(masked, (xyxy[:, 2:] - xyxy[:, :2]).T + 1, 0).astype(np.int64).ravel()
        offsets = offsets_of(edges)
        start = np.where(masked, offsets[:-1].reshape(2, -1), -1)
        y, x0, x1 = masks.rows.T
        x_zero, y_zero = start[:, masks.owner] - corner.T + 1
        # Every run ends within its own profile, so one running sum serves all the masks' columns.
        steps = np.bincount(x_zero + x0, minlength=offsets[-1] + 1)
        steps -= np.bincount(x_zero + x1, minlength=offsets[-1] + 1)
        before = np.cumsum(np.cumsum(steps[:-1]) + np.bincount(y_zero + y, x1 - x0, offsets[-1]))
        first, last = (np.repeat(at, edges) for at in (offsets[:-1], offsets[1:] - 1))
        profile = (before - before[first]) / (before[last] - before[first])
    span = np.empty((len(xyxy), 2, 3))
    _fill_spans(np.require(xyxy, np.float64, ["C", "W"]), span)
    return Shapes(span, objects.rows.horizontality.astype(np.float64), profile, start)


@kernel()
def _fill_spans(xyxy: Floats, span: Floats) -> None:
    for row in range(len(xyxy)):
        for axis in range(2):
            low, high = xyxy[row, axis], xyxy[row, axis + 2]
            if high <= low:
                # A box with no width counts as a sliver, so that nothing divides by zero.
                sliver = 1e-9 * max(abs(low), 1.0)
                low, high = low - sliver, low + sliver
            span[row, axis, 0], span[row, axis, 1], span[row, axis, 2] = low, high, 1 / (high - low)


@inlined
def _clamp(value: float, low: float, high: float) -> float:
    """Two instructions, where `min` and `max` take eight to mind NaN."""
    value = value if value > low else low
    return value if value < high else high


@inlined
def _share_before(at: float, profile: Floats, start: int) -> float:
    edge = int(at)
    share: float = profile[start + edge]
    if at > edge:
        share += (at - edge) * (profile[start + edge + 1] - share)
    return share


@inlined
def _along(own: Floats, reference: Floats, profile: Floats, start: int) -> tuple[float, float, float]:
    """The overlap (3.6) and both end points (3.8) along one axis, from the two objects' spans."""
    low, high, left, right = own[0], own[1], reference[0], reference[1]
    begin, end = _clamp(left, low, high) - low, _clamp(right, low, high) - low
    if start < 0:
        overlap = (end - begin) * own[2]
    else:
        overlap = _share_before(end, profile, start) - _share_before(begin, profile, start)
    return overlap, (2 * low - left - right) * reference[2], (2 * high - left - right) * reference[2]


@inlined
def _bin(value: float, low: float, high: float) -> int:
    scale = BINS / (high - low)
    return int(_clamp(value * scale + (_NUDGE - low * scale), 0.0, BINS - 1.0))


@inlined
def cells_of(
    span: Floats, horizontality: Floats, profile: Floats, profile_start: Ints, one: int, other: int
) -> tuple[int, int, int, int]:
    """One pair's column of `pair_cells`, for kernels."""
    across, left, right = _along(span[one, 0], span[other, 0], profile, profile_start[0, one])
    down, top, bottom = _along(span[one, 1], span[other, 1], profile, profile_start[1, one])
    difference, far = horizontality[one] - horizontality[other], END_POINT_RANGE
    return (
        _bin(across, 0.0, 1.0) * BINS + _bin(down, 0.0, 1.0),
        _bin(left, -far, far) * BINS + _bin(right, -far, far),
        _bin(top, -far, far) * BINS + _bin(bottom, -far, far),
        -1 if math.isnan(difference) else _bin(difference, -1.0, 1.0),
    )


@inlined
def _measure(
    span: Floats,
    horizontality: Floats,
    profile: Floats,
    profile_start: Ints,
    one: Any,
    other: Any,
    out: Floats,
) -> None:
    for axis in range(2):
        found = _along(span[one, axis], span[other, axis], profile, profile_start[axis, one])
        out[axis], out[2 + 2 * axis], out[3 + 2 * axis] = found
    out[6] = horizontality[one] - horizontality[other]


@kernel()
def _fill_chosen(
    span: Floats,
    horizontality: Floats,
    profile: Floats,
    profile_start: Ints,
    first: Ints,
    reference: Ints,
    features: Floats,
) -> None:
    for pair in range(len(first)):
        _measure(span, horizontality, profile, profile_start, first[pair], reference[pair], features[:, pair])


# The kernels index with unsigned numbers, which Numba does not check for wrapping around.


@kernel()
def _fill_features(
    span: Floats,
    horizontality: Floats,
    profile: Floats,
    profile_start: Ints,
    offsets: Ints,
    places: Ints,
    features: Floats,
) -> None:
    pair = np.uintp(0)
    for image in range(len(offsets) - 1):
        first, stop = np.uintp(offsets[image]), np.uintp(offsets[image + 1])
        for one in range(first, stop):
            for other in range(first, stop):
                if other != one:
                    places[0, pair], places[1, pair] = one - first, other - first
                    _measure(span, horizontality, profile, profile_start, one, other, features[:, pair])
                    pair += np.uintp(1)


@kernel()
def _fill_cells(
    span: Floats, horizontality: Floats, profile: Floats, profile_start: Ints, offsets: Ints, cells: Ints
) -> None:
    pair = np.uintp(0)
    for image in range(len(offsets) - 1):
        first, stop = np.uintp(offsets[image]), np.uintp(offsets[image + 1])
        for one in range(first, stop):
            for other in range(first, stop):
                if other != one:
                    found = cells_of(span, horizontality, profile, profile_start, one, other)
                    cells[0, pair], cells[1, pair], cells[2, pair], cells[3, pair] = found
                    pair += np.uintp(1)
