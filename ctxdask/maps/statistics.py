"""Everything that maps are fitted from, as integer sums that merge exactly in any order."""

from typing import cast

import numpy as np
from scipy.sparse import csr_array

from ctxdask.arrays import Bools, Floats, Ints, kernel
from ctxdask.context.counts import Counts
from ctxdask.maps.frame import (
    SOURCE_TERMS,
    TARGET_TERMS,
    annotated_boxes,
    cell_of,
    source_terms,
    target_terms,
)
from ctxdask.scenes import Scenes
from ctxdask.tables import Ragged, offsets_of

PAIRS = "maps/pairs"
"""By (target, source): the images with both, then the moments of near pairs, then those of far pairs."""
CENTRES = "maps/centres"
BOXES = "maps/boxes/"
"""Followed by a scene type, empty where unknown. By class: the images with it, then its boxes' moments."""
IMAGES = "maps/images/"

HISTOGRAM_CELLS = 25
NEAR = 0.3
MOST_OF_A_CLASS = 8
"""More objects of one class in one image add little, and their pairs grow as the square."""
UNIT = 1024
"""Terms and weights are rounded to this many steps a unit. int64 then holds 100 million images."""

TERMS = 1 + TARGET_TERMS + SOURCE_TERMS
MOMENTS = TERMS * (TERMS + 1) // 2


def count_maps(scenes: Scenes, mapped: Bools | None = None) -> Counts:
    """An image weighs the same for a class, or a pair of classes, however many such objects it holds.

    `mapped` marks the rows of `PAIRS` that get moments, by default all. The others get only their images.
    """
    classes = len(scenes.classes)
    single = ~scenes.annotations.rows.crowd
    boxes = annotated_boxes(scenes)[single]
    label, image = scenes.annotations.rows.label[single].astype(np.int64), scenes.annotations.owner[single]
    centres = csr_array(
        (np.ones(len(label), np.int64), (label, cell_of(boxes, HISTOGRAM_CELLS))),
        shape=(classes, HISTOGRAM_CELLS**2),
    )

    key = image * classes + label
    order = np.argsort(key, kind="stable")
    group_key, sizes = np.unique(key, return_counts=True)
    group_image, group_label = np.divmod(group_key, max(classes, 1))
    members = offsets_of(sizes)
    boxes = boxes[order]
    terms = np.hstack([np.ones((len(boxes), 1)), target_terms(boxes), source_terms(boxes)])
    terms = np.rint(terms * UNIT).astype(np.int64)

    def summed(first: Ints, second: Ints, row: Ints, rows: int, paired: bool) -> csr_array:
        used, slot = np.unique(row, return_inverse=True)
        sums = np.zeros((len(used), 1 + MOMENTS * (2 if paired else 1)), np.int64)
        _add_moments(sums, slot, first, second, members, terms, boxes, paired)
        packed = csr_array(sums)
        filled = np.zeros(rows, np.int64)
        filled[used] = np.diff(packed.indptr)
        return csr_array((packed.data, packed.indices, offsets_of(filled)), shape=(rows, sums.shape[1]))

    groups = Ragged.from_owners(np.arange(len(group_key)), group_image, len(scenes))
    first, second = np.repeat(groups.rows, groups.counts[group_image]), groups.row_index(group_image)
    pair = group_label[first] * classes + group_label[second]
    wanted = np.ones(len(pair), np.bool_) if mapped is None else mapped[pair]
    by_pair = summed(first[wanted], second[wanted], pair[wanted], classes**2, True)
    if len(bare := pair[~wanted & ((first != second) | (sizes[first] > 1))]):
        by_pair += csr_array((np.ones(len(bare), np.int64), (bare, 0 * bare)), by_pair.shape)

    by_class, overall = {CENTRES: centres}, {}
    scene_types, type_of, images = np.unique(
        scenes.images.scene_type, return_inverse=True, return_counts=True
    )
    for index, scene_type in enumerate(scene_types):
        chosen = np.flatnonzero(type_of[group_image] == index)
        by_class[BOXES + scene_type] = summed(chosen, chosen, group_label[chosen], classes, False)
        overall[IMAGES + scene_type] = csr_array(images[None, [index]].astype(np.int64))
    return Counts(scenes.classes, {PAIRS: by_pair}, by_class, overall)


def unpack_moments(sums: Ints) -> Floats:
    """Square matrices of the summed products of (1, target terms, source terms), with images as weights."""
    place = np.zeros((TERMS, TERMS), np.int64)
    place[np.tril_indices(TERMS)] = np.arange(MOMENTS)
    return cast(Floats, sums[..., np.maximum(place, place.T)] / float(UNIT) ** 3)


@kernel()
def _add_moments(
    sums: Ints, slot: Ints, first: Ints, second: Ints, members: Ints, terms: Ints, boxes: Floats, paired: bool
) -> None:
    """Add each (target group, source group) to its slot. Unless `paired`, an object is its own source."""
    joint = np.empty(TERMS, np.int64)
    for pair in range(len(slot)):
        target_start, source_start = members[first[pair]], members[second[pair]]
        all_targets = members[first[pair] + 1] - target_start
        all_sources = members[second[pair] + 1] - source_start
        targets, sources = min(all_targets, MOST_OF_A_CLASS), min(all_sources, MOST_OF_A_CLASS)
        products = targets * (sources - (first[pair] == second[pair])) if paired else targets
        if products == 0:
            continue
        row = sums[slot[pair]]
        row[0] += 1
        weight = (UNIT + products // 2) // products
        for one in range(targets):
            target = target_start + one * all_targets // targets
            for other in range(sources):
                source = source_start + other * all_sources // sources
                if (target != source) != paired:
                    continue
                for term in range(TERMS):
                    joint[term] = terms[target if term <= TARGET_TERMS else source, term]
                apart = (boxes[target, 0] - boxes[source, 0]) ** 2 + (
                    boxes[target, 1] - boxes[source, 1]
                ) ** 2
                column = 1 + MOMENTS * (apart > NEAR**2)
                for term in range(TERMS):
                    weighted = weight * joint[term]
                    for earlier in range(term + 1):
                        row[np.uint64(column + earlier)] += weighted * joint[earlier]
                    column += term + 1
