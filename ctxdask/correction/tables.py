"""What annotations alone teach: integer counts, and the log ratios made from them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from ctxdask.arrays import Floats, Ints, kernel
from ctxdask.context.counts import Counts
from ctxdask.correction.layout.counts import count_layout
from ctxdask.correction.shapes import (
    PAIR_GRIDS,
    PAIR_STARTS,
    PRIOR_GRIDS,
    PRIOR_STARTS,
    Objects,
    grid_starts,
    pair_bins,
    prior_bins,
)
from ctxdask.scenes import Scenes
from ctxdask.tables import offsets_of

_PAIRS, _PRIORS, _TOGETHER, _IMAGES = (
    f"learned/{name}" for name in ("pairs", "priors", "together", "images")
)
_SCENE = "learned/scene/"
_PAIR_BINS, _PRIOR_BINS = PAIR_STARTS[-1], PRIOR_STARTS[-1]

VOTE = 12
"""An object splits this weight among the references of one class, so crowds do not drown the rest."""
MOST_PAIRS = 20_000
"""Only the commonest class pairs get histograms; the others are neutral."""
PAIR_STEP = 1 / 16
"""Pair log ratios are bytes in this unit, which keeps 80 classes in the processor's cache."""
_LEAST_AT_HOME = 0.2
"""A class at least this share as common in every scene type as overall, like a person, has no type."""

# The layers of `ContextTables.together`.
LIFT = 0
"""The log of how much likelier u is in an image with v. On the diagonal, the log-odds of a second u."""
REGRESSION = 1
"""The weight of v in a regression for the presence of u. On the diagonal, the intercept less u's share."""
COINCIDING = 2
"""How often u and v have one box, as a bed and its cover may, for each image of the rarer class."""


def count_context(scenes: Scenes) -> Counts:
    scenes = scenes.keep_annotations(~scenes.annotations.rows.crowd)
    annotations, size = scenes.annotations, len(scenes.classes)
    label = annotations.rows.label
    objects = Objects.of_annotations(scenes)
    instances = csr_array((np.ones(len(label), np.int64), (annotations.owner, label)), (len(scenes), size))
    present = instances.sign()
    # On the diagonal, a class keeps company with itself where an image has two.
    alone = np.bincount(instances.indices[instances.data == 1], minlength=size)
    together = present.T @ present - csr_array((alone, (np.arange(size),) * 2), (size, size))
    most_cells = min(int(np.square(annotations.counts).sum()) * len(PAIR_GRIDS), size * size * _PAIR_BINS)
    priors, *pairs = _count(
        objects,
        annotations.owner,
        np.argsort(label, kind="stable"),
        offsets_of(np.bincount(label, minlength=size)),
        most_cells,
    )
    groups = {_IMAGES: np.ones(len(scenes), np.bool_)} | {
        _SCENE + kind: scenes.images.scene_type == kind
        for kind in np.unique(scenes.images.scene_type)
        if kind
    }
    return count_layout(objects, scenes.classes) + Counts(
        scenes.classes,
        {
            _PAIRS: csr_array(tuple(pairs), (size * size, _PAIR_BINS)).copy(),
            _TOGETHER: csr_array(together.reshape((size * size, 1))),
        },
        {_PRIORS: csr_array(priors)}
        | {name: csr_array((present.T @ group.astype(np.int64))[:, None]) for name, group in groups.items()},
        {name: csr_array(np.array([[group.sum()]])) for name, group in groups.items()},
    )


def only_context(counts: Counts, classes: tuple[str, ...]) -> Counts:
    """The tables of `count_context` among `counts`, numbered by `classes`."""
    return counts.named("learned/").with_classes(classes)


@kernel()
def _count(
    objects: Objects, image: Ints, by_class: Ints, class_offsets: Ints, most_cells: int
) -> tuple[Ints, Ints, Ints, Ints]:
    """Priors, then the pair table in CSR form. One class at a time, so that scratch space stays small."""
    size, shape, labels = len(class_offsets) - 1, objects.shape, objects.label
    priors = np.zeros((size, _PRIOR_BINS), np.int64)
    values, columns = np.empty(most_cells, np.int64), np.empty(most_cells, np.int64)
    row_offsets = np.zeros(size * size + 1, np.int64)
    scratch = np.zeros((size, _PAIR_BINS), np.int64)
    references, last_met = np.zeros(size, np.int64), np.zeros(size, np.int64)
    cells = 0
    for label in range(size):
        for place in range(class_offsets[label], class_offsets[label + 1]):
            one = by_class[place]
            for cell in prior_bins(shape, one):
                if cell >= 0:
                    priors[label, cell] += 1
            first, last = objects.offsets[image[one]], objects.offsets[image[one] + 1]
            for other in range(first, last):
                references[labels[other]] = 0
            for other in range(first, last):
                references[labels[other]] += other != one
            for other in range(first, last):
                if other != one:
                    last_met[labels[other]] = label + 1
                    for cell in pair_bins(shape, one, other):
                        scratch[labels[other], cell] += max(VOTE // references[labels[other]], 1)
        for reference in range(size):
            if last_met[reference] == label + 1:
                for cell in range(_PAIR_BINS):
                    if scratch[reference, cell]:
                        values[cells], columns[cells] = scratch[reference, cell], cell
                        scratch[reference, cell] = 0
                        cells += 1
            row_offsets[label * size + reference + 1] = cells
    return priors, values[:cells], columns[:cells], row_offsets


@dataclass(frozen=True, eq=False)
class ContextTables:
    """Log ratios against the pooled background: 0 is neutral, and all that unseen classes get."""

    images: int
    priors: Floats
    """By class and bin of `PRIOR_GRIDS`."""
    background: Floats
    """The pooled log probability of each bin of `PRIOR_GRIDS`."""
    frequency: Floats
    """The share of images that hold each class."""
    together: Floats
    """By layer and classes u and v."""
    pair_row: Ints
    """The row of `pairs` for objects of class u against references of class v."""
    pairs: Ints
    scene_types: tuple[str, ...]
    scene_ratio: Floats
    """By scene type and class. The last row is for an unknown type."""

    @staticmethod
    def fit(counts: Counts, use_scene_type: bool = True) -> ContextTables:
        """`counts` must hold the tables of `count_context`."""
        size, images = len(counts.classes), int(counts.overall[_IMAGES].sum())
        holding = counts.by_class[_IMAGES].toarray().ravel()
        frequency = (holding + 0.5) / (images + 1)
        priors, background = _log_ratios(counts.by_class[_PRIORS].toarray(), PRIOR_GRIDS, 20)

        support = counts.by_pair[_PAIRS].sum(axis=1)
        common = np.flatnonzero(support)
        common = common[np.argsort(-support[common], kind="stable")[:MOST_PAIRS]]
        pair_row = np.zeros(size * size, np.int32)
        pair_row[common] = np.arange(1, len(common) + 1)
        ratios, _ = _log_ratios(
            counts.by_pair[_PAIRS][common].astype(np.float32).toarray(), PAIR_GRIDS, 20 * VOTE
        )
        pairs = np.zeros((len(common) + 1, _PAIR_BINS), np.int8)
        pairs[1:] = np.rint(ratios / PAIR_STEP).clip(-127, 127)
        del ratios

        names = sorted(name for name in counts.overall if use_scene_type and name.startswith(_SCENE))
        scene_ratio = np.zeros((len(names) + 1, size), np.float32)
        for row, name in enumerate(names):
            expected = frequency * counts.overall[name].sum()
            scene_ratio[row] = np.log((counts.by_class[name].toarray().ravel() + 2) / (expected + 2))
        scene_ratio[:, scene_ratio.min(axis=0) > np.log(_LEAST_AT_HOME)] = 0
        layers = np.empty((3, size, size), np.float32)
        together = counts.by_pair[_TOGETHER].toarray().reshape(size, size)
        layers[LIFT], layers[REGRESSION] = _co_occurrence(together, holding, images)
        same_box = counts.by_pair[_PAIRS][:, [_PAIR_BINS - 1]].toarray().reshape(size, size) / VOTE
        layers[COINCIDING] = np.maximum(same_box, same_box.T) / (np.minimum.outer(holding, holding) + 20)
        return ContextTables(
            images,
            priors,
            background,
            frequency.astype(np.float32),
            layers,
            pair_row.reshape(size, size),
            pairs,
            tuple(name.removeprefix(_SCENE) for name in names),
            scene_ratio,
        )


def _log_ratios(
    counts: Ints | Floats, grids: tuple[tuple[int, int], ...], smoothing: float
) -> tuple[Floats, Floats]:
    """Each row's blurred histograms against the pooled ones, which lend it `smoothing` observations."""
    ratios = np.empty(counts.shape, np.float32)
    background = np.empty(counts.shape[1], np.float32)
    for (rows, columns), start in zip(grids, grid_starts(grids), strict=False):
        cells = slice(start, start + rows * columns)
        blurred = counts[:, cells].astype(np.float32) @ np.kron(_blur(rows), _blur(columns))
        pooled = blurred.sum(axis=0) + 1
        pooled /= pooled.sum()
        ratios[:, cells] = np.log(
            (blurred / pooled + smoothing) / (blurred.sum(axis=1, keepdims=True) + smoothing)
        )
        background[cells] = np.log(pooled)
    return ratios, background


def _blur(bins: int) -> Floats:
    weights = np.eye(bins) + 0.12 * (np.eye(bins, k=1) + np.eye(bins, k=-1))
    blur: Floats = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
    return blur


def _co_occurrence(together: Ints, holding: Ints, images: int) -> tuple[Floats, Floats]:
    expected = np.outer(holding, holding) / max(images, 1)
    lift = np.log((together + 2) / (expected + 2))
    np.fill_diagonal(lift, np.log((together.diagonal() + 1) / (holding - together.diagonal() + 1)))
    # One inverse gives the ridge regression of every class's presence on that of all the others.
    covariance = together - expected
    np.fill_diagonal(covariance, holding - expected.diagonal() + 20)
    precision = np.linalg.inv(covariance)
    weights = np.eye(len(holding)) - precision / precision.diagonal()[:, None]
    np.fill_diagonal(weights, -weights @ holding / max(images, 1))
    return lift, weights
