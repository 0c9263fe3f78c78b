"""Polygons to run-length masks, a batch at a time. A pixel is inside when its centre is."""

from collections.abc import Iterator, Sequence
from itertools import chain, pairwise

import numpy as np

from ctxdask.arrays import Floats, Ints
from ctxdask.errors import InputError
from ctxdask.formats import limits
from ctxdask.scenes import Masks, Outlines, no_masks
from ctxdask.tables import Ragged, concat, counting_up, offsets_of

Ring = Sequence[float]
"""x0, y0, x1, y1, ..."""

_CROSSINGS_A_BATCH = 1 << 16


def outlines_of(objects: Sequence[Sequence[Ring]]) -> Outlines:
    rings = [ring for rings in objects for ring in rings]
    lengths = np.fromiter(map(len, rings), np.int64, len(rings))
    if (lengths % 2).any():
        raise InputError("a polygon has an odd number of coordinates")
    limits.check(lengths.max(initial=0) // 2, limits.POINTS_A_POLYGON, "points in a polygon")
    by_object = Ragged.from_counts(lengths // 2, [len(rings) for rings in objects])
    ring_number = np.arange(len(rings)) - by_object.offsets[by_object.owner]
    points = np.fromiter(chain.from_iterable(rings), np.float64, lengths.sum()).reshape(-1, 2)
    check_coordinates(points)
    rows = np.column_stack([points, np.repeat(ring_number, by_object.rows)])
    return Ragged(rows, offsets_of(by_object.rows)[by_object.offsets])


def check_coordinates(values: Floats) -> None:
    usable = np.abs(values) < 1e9
    if not usable.all():
        raise InputError(f"{values[~usable][0]} is not a coordinate")


def rings_of(outline: Floats) -> list[Floats]:
    """One object's rings, each (points, 2), but for those with too few points to hold anything."""
    several = len(outline) and outline[0, 2] != outline[-1, 2]
    rings = (
        np.split(outline[:, :2], np.flatnonzero(np.diff(outline[:, 2])) + 1) if several else [outline[:, :2]]
    )
    return [ring for ring in rings if len(ring) > 2]


def extents(outlines: Outlines) -> Floats:
    """The `xyxy` of each object's points; zeros for an object without any."""
    xyxy = np.zeros((len(outlines), 4))
    filled = outlines.counts > 0
    first = outlines.offsets[:-1][filled]
    xyxy[filled, :2] = np.minimum.reduceat(outlines.rows[:, :2], first)
    xyxy[filled, 2:] = np.maximum.reduceat(outlines.rows[:, :2], first)
    return xyxy


def fill(outlines: Outlines, image: Ints, width: Ints, height: Ints) -> Masks:
    """Each object's mask, cut to its picture: the union of its rings, each filled by the even-odd rule."""
    if not len(outlines.rows):
        return no_masks(len(outlines))
    x, y, ring_number = outlines.rows.T
    owner = outlines.owner
    starts_ring = np.r_[True, (np.diff(owner) != 0) | (np.diff(ring_number) != 0)]
    ring, ring_start = np.cumsum(starts_ring) - 1, np.flatnonzero(starts_ring)
    following = np.arange(1, len(x) + 1)
    following[np.r_[ring_start[1:], len(x)] - 1] = ring_start

    # Taking each edge from its upper end makes a shared edge cross a row at the very same x both times.
    here = np.arange(len(x))
    upper, lower = np.where(y <= y[following], [here, following], [following, here])
    row = np.clip(np.ceil(y - 0.5), 0, height[owner]).astype(np.int64)
    crossed = row[lower] - row[upper]
    slope = (x[lower] - x[upper]) / np.where(crossed > 0, y[lower] - y[upper], 1)
    crossings = np.diff(offsets_of(crossed)[outlines.offsets])
    limits.check_runs(np.bincount(image, crossings).max() // 2)

    pieces = []
    for start, stop in _batches(crossings):
        edges = np.arange(outlines.offsets[start], outlines.offsets[stop])
        edge = np.repeat(edges, crossed[edges])
        top, rows = upper[edge], counting_up(row[upper[edges]], crossed[edges])
        columns = np.ceil(x[top] + (rows + 0.5 - y[top]) * slope[edge] - 0.5)
        columns = np.clip(columns, 0, width[owner[edge]]).astype(np.int64)
        frame = (int(rows.max(initial=0)) + 1, int(columns.max(initial=0)) + 1)
        keys = np.sort((ring[edge] * frame[0] + rows) * frame[1] + columns)
        of_ring, begin = np.divmod(keys[::2], frame[0] * frame[1])
        begin += (owner[ring_start[of_ring]] - start) * (frame[0] * frame[1])
        pieces.append(_joined(begin, begin + keys[1::2] - keys[::2], frame, stop - start))
    return concat(pieces)


def _batches(work: Ints) -> Iterator[tuple[int, int]]:
    """Ranges of objects small enough for their crossings to stay in the processor's cache."""
    cuts = np.flatnonzero(np.diff(np.cumsum(work) // _CROSSINGS_A_BATCH)) + 1
    return pairwise([0, *cuts.tolist(), len(work)])


def union(runs: Sequence[Ints]) -> Ints:
    """One mask from several."""
    joined = np.concatenate(runs)
    return united(Ragged.from_counts(joined, [len(joined)]), no_masks(1)).rows


def united(first: Masks, second: Masks) -> Masks:
    """The union of each object's two masks."""
    y, left, right = np.concatenate([first.rows, second.rows]).astype(np.int64).T
    frame = (int(y.max(initial=0)) + 1, int(right.max(initial=0)) + 1)
    line = (np.concatenate([first.owner, second.owner]) * frame[0] + y) * frame[1]
    return _joined(line + left, line + right, frame, len(first))


def expected_runs(given: Masks, outlines: Outlines) -> Ints:
    """About how large each object's mask and outline will be, before the outline is filled."""
    if not len(outlines.rows):
        return given.counts
    _, top, _, bottom = extents(outlines).T
    rows: Ints = np.minimum(bottom - top, limits.PIXELS_A_SIDE).astype(np.int64)
    return given.counts + outlines.counts + rows


def _joined(begin: Ints, end: Ints, frame: tuple[int, int], objects: int) -> Masks:
    """Masks from stretches of a flat (object, y, x) array, which may overlap, touch or be empty."""
    filled = end > begin
    begin, end = np.sort(begin[filled]), np.sort(end[filled])
    apart = np.ones(len(begin) + 1, np.bool_)
    apart[1:-1] = begin[1:] > end[:-1]
    begin, end = begin[apart[:-1]], end[apart[1:]]
    line, left = np.divmod(begin, frame[1])
    owner, y = np.divmod(line, frame[0])
    runs = np.stack([y, left, left + end - begin], axis=1).astype(np.int32)
    return Ragged.from_counts(runs, np.bincount(owner, minlength=objects))
