"""Evidence of where an annotation's box belongs: from its class, its neighbours and a detector."""

import numpy as np

from ctxdask.arrays import Floats, Ints
from ctxdask.audit.overlaps import best_by, most_by, overlapping
from ctxdask.correction.features.edges import edge_votes
from ctxdask.correction.layout.measures import NEIGHBOURS, measure_layout
from ctxdask.correction.layout.terms import DEGREES_OF_FREEDOM, LayoutTerms
from ctxdask.correction.shapes import LOG_HEIGHT, LOG_WIDTH, Objects
from ctxdask.geometry import paired_iou

_SIDES = slice(LOG_WIDTH, LOG_HEIGHT + 1)
_LEAST_IOU = 0.2
_IOU_BANDS, _BAND_WIDTH = (0.3, 0.5, 0.7, 0.9), 0.13


def _side_by_side(*columns: Floats) -> Floats:
    flat = [one.reshape(len(one), np.prod(one.shape[1:], dtype=int)) for one in columns]
    return np.concatenate(flat, axis=1, dtype=np.float32)


def from_shape(objects: Objects) -> Floats:
    """By annotation: its size, its aspect, and how far it reaches beyond the frame."""
    shape, sides = objects.shape, objects.shape[:, _SIDES]
    outside = np.maximum(-shape[:, :2], shape[:, 2:4] - 1) / np.exp(sides)
    return _side_by_side(sides, sides[:, 0] - sides[:, 1], outside.max(axis=1).clip(-0.3, 0.3))


def from_context(objects: Objects, terms: list[LayoutTerms], fold: Ints) -> Floats:
    """By annotation: how far the layout terms of its `fold` would move it, and the refiner's edge votes."""
    label, count = objects.label, len(objects.label)
    measures = measure_layout(objects.offsets, objects.shape, np.ones(count, np.bool_))
    own = np.empty((count, *terms[0].own.shape[1:]))
    pairs = np.empty((count, NEIGHBOURS, *terms[0].pairs.shape[1:]))
    for held, one in enumerate(terms):
        rows = fold == held
        own[rows] = one.own[label[rows]]
        pairs[rows] = one.pairs[one.pair_row[label[rows, None], label[measures.nearest[rows]]]]
    linked = measures.nearest >= 0
    own_distance, *absolute_and_relative = _misfit(own, measures.own)
    own_slope, own_precision = (part[:, :4] + part[:, 4:] for part in absolute_and_relative)
    distance, slope, precision = (part * linked[..., None] for part in _misfit(pairs, measures.pair))
    slope, precision = slope.sum(axis=1), precision.sum(axis=1) + 1
    tightness = np.log(pairs.diagonal(0, 2, 3)[..., :-1]).sum(axis=2) * linked
    odd_aspect = (measures.own[:, 2:4] - own[:, -1, 2:4]) @ [1, -1]
    return _side_by_side(
        *(odd_aspect, np.abs(odd_aspect), own_distance, own_slope / np.sqrt(own_precision)),
        *(distance, distance.sum(axis=1), tightness, np.log(precision)),
        *(slope / precision, np.abs(slope) / np.sqrt(precision), (slope**2 / precision).sum(axis=1)),
        *(measures.pair[:, :2], np.abs(measures.pair[:, :2]), *edge_votes(objects, np.ones(count))),
    )


def _misfit(density: Floats, values: Floats) -> tuple[Floats, Floats, Floats]:
    """Under a Student-t density: the log distance from its mean, and each measure's slope and precision."""
    whiten = density[..., :-1, :-1]
    white = np.einsum("...ij,...j", whiten, values - density[..., -1, :-1])
    distance = (white**2).sum(axis=-1, keepdims=True)
    trust = (DEGREES_OF_FREEDOM + values.shape[-1]) / (DEGREES_OF_FREEDOM + distance)
    slope, precision = np.einsum("...ij,...i", whiten, white), np.einsum("...ij,...ij->...j", whiten, whiten)
    return np.log1p(distance), trust * slope, trust * precision


class Sightings:
    """Each annotation paired with the candidates that overlap it."""

    def __init__(self, objects: Objects, found: Objects, score: Floats) -> None:
        self._objects, self._found, self._count = objects, found, len(objects.label)
        self._one, self._other, self._iou = one, other, iou = overlapping(objects, found, _LEAST_IOU)
        self._score, self._rival = score[other], objects.label[one] != found.label[other]
        # A candidate that fits another annotation better says little of this one.
        closest = most_by(other, iou, len(score))[other]
        self._elsewhere = np.where(closest > iou, closest, 0)
        self._free = (1 - self._elsewhere) ** 2 * np.where(self._rival, 0.3, 1)
        self._likeliest = best_by(
            one, self._score * self._free * iou.clip(max=0.6) ** 2 * (1 + iou), self._count
        )

    @property
    def likeliest(self) -> tuple[Ints, Ints]:
        """The annotations that have a candidate, and the one that is likeliest to be each one's object."""
        return self._one[self._likeliest], self._other[self._likeliest]

    @property
    def agreement(self) -> Floats:
        """By annotation, about the best IoU with a candidate."""
        return most_by(self._one, self._iou * self._score**0.1, self._count)

    def features(self) -> Floats:
        iou, score, rival, counts = self._iou, self._score, self._rival, np.diff(self._objects.offsets)
        image, agreement = np.repeat(np.arange(len(counts)), counts), self.agreement
        of_others = (np.bincount(image, agreement)[image] - agreement + 0.7) / counts[image]
        closest = best_by(self._one, (score * self._free) ** 0.15 * iou**2, self._count)
        return _side_by_side(
            *(
                most_by(self._one, iou * score**power * kind, self._count)
                for kind in (~rival, rival)
                for power in (0, 0.1, 0.3)
            ),
            *(self._total(score * kind) for kind in (~rival & (self._elsewhere < 0.5), ~rival, rival)),
            *(of_others, np.log(counts[image]), self._describe(self._likeliest), self._describe(closest)),
            *(self._by_band(score**0.3), self._by_band(score), self._vote()),
        )

    def _total(self, values: Floats) -> Floats:
        return np.bincount(self._one, values, self._count).astype(np.float64)

    def _describe(self, pairs: Ints) -> Floats:
        """Whether the sizes agree is left out. With it, real faults that keep the size pass for usual."""
        box, seen, iou = (
            self._objects.shape[self._one[pairs]],
            self._found.shape[self._other[pairs]],
            self._iou[pairs],
        )
        offset = ((seen[:, :4] - box[:, :4]) / np.tile(np.exp(seen[:, _SIDES]), 2)).clip(-2, 2)
        sure = -np.log(1.00001 - self._score[pairs])
        described = _side_by_side(
            *(iou, sure, sure * (1 - iou), self._elsewhere[pairs], self._rival[pairs]),
            *(seen[:, _SIDES].sum(axis=1), seen[:, _SIDES].min(axis=1), offset, np.sort(np.abs(offset))),
        )
        spread = np.zeros((self._count, described.shape[1]))
        spread[self._one[pairs]] = described
        return spread

    def _by_band(self, weight: Floats) -> Floats:
        """The log weight of the candidates at about each IoU, and of those half off against those on it."""
        bands = (np.exp(-(((self._iou - middle) / _BAND_WIDTH) ** 2)) for middle in _IOU_BANDS)
        mass = [np.log(self._total(self._free * weight * band) + 0.01) for band in bands]
        return _side_by_side(*mass, mass[1] - np.logaddexp(mass[2], mass[3]))

    def _vote(self) -> Floats:
        """The IoU of the candidates' mean box with the annotation, and with themselves."""
        weight = self._score * self._free * self._iou.clip(max=0.6) ** 3
        weight /= self._total(weight)[self._one] + 1e-9
        boxes = self._found.shape[self._other, :4].astype(np.float64)
        mean = np.stack([self._total(weight * edge) for edge in boxes.T], axis=1)
        own = paired_iou(mean, self._objects.shape[:, :4].astype(np.float64))
        among = self._total(weight * paired_iou(mean[self._one], boxes))
        return _side_by_side(own, among, among - own)
