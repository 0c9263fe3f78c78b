"""Plain words for where one box lies against another."""

from ctxdask.arrays import Floats
from ctxdask.correction.shapes import BOTTOM, LEFT, RIGHT, TOP
from ctxdask.geometry import box_shares, iou_of


def relation(shape: Floats, one: int, other: int) -> str:
    """Completes "`one` is ... `other`"."""
    inside, covered = box_shares(shape, one, other)
    if iou_of(inside, covered) > 0.6:
        return "in the same place as"
    if max(inside, covered) > 0.8:
        return "inside" if inside > covered else "around"
    if max(inside, covered) > 0.4:
        return "overlapping"
    first, second = shape[one], shape[other]
    across, down = (
        (first[low] + first[high] - second[low] - second[high])
        / max(first[high] - first[low] + second[high] - second[low], 1e-9)
        for low, high in ((LEFT, RIGHT), (TOP, BOTTOM))
    )
    if max(abs(across), abs(down)) > 3:
        return "in a scene with"
    return "beside" if abs(across) >= abs(down) else "below" if down > 0 else "above"
