"""The labelling problem: which of an image's scored candidates can stand together."""

import numpy as np

from ctxdask.arrays import Floats, Ints, kernel
from ctxdask.correction.features.duplicates import SAME_BOX
from ctxdask.correction.shapes import PIXELS, Objects, mask_shares
from ctxdask.correction.tables import COINCIDING, ContextTables
from ctxdask.geometry import box_shares, iou_of
from ctxdask.solver.exact import solve_batch
from ctxdask.solver.problems import Links, Problems, Solutions
from ctxdask.solver.small import solve_small_first
from ctxdask.tables import Ragged

_CLASH_FROM, _CLASH = 0.8, 3.0
"""Two readings pay a price that grows from this IoU, to this many log-odds where they coincide."""
_OFTEN = 0.05
"""Classes that share a box this often in the annotations are no rivals."""


def labelling_problems(objects: Objects, unary: Floats, tables: ContextTables) -> Problems:
    links = Links(*_clashes(objects, unary, tables.together[COINCIDING]))
    return Problems(Ragged(unary, objects.offsets), links, objects.owner)


def choose(problems: Problems) -> Solutions:
    """Solve `labelling_problems`."""
    assert isinstance(problems.pairwise, Links)
    return solve_small_first(problems, problems.pairwise, solve_batch)


@kernel()
def _clashes(objects: Objects, unary: Floats, coinciding: Floats) -> tuple[Ints, Ints, Floats]:
    """No term is positive, so only candidates that would be kept alone need any."""
    shape, label = objects.shape, objects.label
    ones, others, terms = [0][:0], [0][:0], [0.0][:0]
    for image in range(len(objects.offsets) - 1):
        for one in range(objects.offsets[image], objects.offsets[image + 1]):
            if unary[one] <= 0:
                continue
            for other in range(one + 1, objects.offsets[image + 1]):
                if unary[other] <= 0 or objects.owner[other] == objects.owner[one]:
                    continue
                inside, covered = box_shares(shape, one, other)
                if inside and shape[one, PIXELS] and shape[other, PIXELS]:
                    inside, covered = mask_shares(objects, one, other)
                iou = iou_of(inside, covered)
                if iou <= _CLASH_FROM or (
                    label[one] != label[other] and coinciding[label[one], label[other]] > _OFTEN
                ):
                    continue
                ones.append(one)
                others.append(other)
                terms.append(-np.inf if iou > SAME_BOX else -_CLASH * (iou - _CLASH_FROM) / (1 - _CLASH_FROM))
    return np.array(ones), np.array(others), np.array(terms)
