"""The maps of every class and class pair, as a model stores them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ctxdask.arrays import Floats, Ints
from ctxdask.context.counts import Counts
from ctxdask.errors import InputError
from ctxdask.learning.calibration import logit, sigmoid
from ctxdask.learning.mixture import MOST_COMPONENTS, VARIANCE_FLOOR, fit_mixture
from ctxdask.maps import statistics
from ctxdask.maps.conditional import PairMaps, box_gaussians, gaussian_of, moments_of
from ctxdask.maps.frame import cell_centres, source_terms, target_terms, unit_boxes
from ctxdask.maps.probability import BoxGaussian, ProbabilityMap, draw_boxes, draw_mixture
from ctxdask.tables import concat

FEWEST_PAIR_IMAGES = 5
MOST_SOURCE_CLASSES = 4
OVERLAP = 0.9
"""Cues to a target's presence are correlated, so k of them count as k ** (1 - OVERLAP)."""
SCENE_TYPE_IMAGES = 20
"""A class's boxes in one scene type are shrunk toward all its boxes, with this weight in images."""
STORED_RESTARTS = 20
PAIRS_AT_ONCE = 2048


class KnownObject(NamedTuple):
    """An object already known to be there. A plain tuple does as well."""

    name: str
    xyxy: ArrayLike
    probability: float = 1.0


SourceLike = KnownObject | tuple[str, ArrayLike] | tuple[str, ArrayLike, float]


@dataclass(frozen=True, eq=False)
class MapSet:
    classes: tuple[str, ...]
    scene_types: tuple[str, ...]
    """The first is empty, and stands for every image."""
    images: Ints
    """By scene type."""
    images_with: Ints
    """By scene type and class."""
    boxes: Floats
    """By scene type and class, a `BoxGaussian`'s mean above its covariance."""
    mixtures: Floats
    """By class, the components of its object map, padded with zeros."""
    together: Ints
    """Rows (target * len(classes) + source, images with both, row in `pairs` or -1), sorted."""
    pairs: PairMaps

    @staticmethod
    def fit(counts: Counts) -> MapSet:
        """From counts that include the tables of `count_maps`."""
        prefix, classes = statistics.BOXES, len(counts.classes)
        typed = {name.removeprefix(prefix) for name in counts.by_class if name.startswith(prefix)}
        scene_types = ("", *sorted(typed - {""}))
        sums = np.zeros((len(scene_types), classes, 1 + statistics.MOMENTS), np.int64)
        images = np.zeros(len(scene_types), np.int64)
        for scene_type in typed:
            sums[scene_types.index(scene_type)] = counts.by_class[prefix + scene_type].toarray()
            images[scene_types.index(scene_type)] = counts.overall[statistics.IMAGES + scene_type].sum()
        sums[0], images[0] = sums.sum(axis=0), images.sum()
        moments = statistics.unpack_moments(sums[..., 1:])
        moments[0] += _any_box()
        moments[1:] += SCENE_TYPE_IMAGES * moments[0] / moments[0, :, :1, :1]

        table = counts.by_pair[statistics.PAIRS].tocsr()
        both = table[:, [0]].toarray()[:, 0]
        keys = np.flatnonzero(both)
        fitted = (both[keys] >= FEWEST_PAIR_IMAGES) & (np.diff(table.indptr)[keys] > 1)
        pairs = []
        for batch in np.array_split(keys[fitted], len(keys) // PAIRS_AT_ONCE + 1):
            sides = table[batch].toarray()[:, 1:].reshape(-1, 2, statistics.MOMENTS)
            target, source = np.divmod(batch, max(classes, 1))
            pairs.append(
                PairMaps.fit(statistics.unpack_moments(sides), moments[0, target], moments[0, source])
            )
        return MapSet(
            counts.classes,
            scene_types,
            images,
            np.ascontiguousarray(sums[..., 0]),
            box_gaussians(moments),
            _object_mixtures(counts.by_class[statistics.CENTRES].toarray()),
            np.column_stack([keys, both[keys], np.where(fitted, np.cumsum(fitted) - 1, -1)]),
            concat(pairs),
        )

    def has_map(self, target: str) -> bool:
        """Whether the maps were fitted on any object of this class."""
        return bool(self.images_with[0, self._label(target)])

    def where(
        self,
        target: str,
        sources: Iterable[SourceLike] = (),
        *,
        frame: tuple[float, float] = (1.0, 1.0),
        scene_type: str | None = None,
    ) -> ProbabilityMap:
        """Where to look for an object, given others.

        Args:
            target: The class to look for.
            sources: Known objects, as (class, xyxy) or (class, xyxy, probability). With none (default),
                the result is the class's object map.
            frame: The picture's (width, height), in the boxes' units. By default boxes are fractions.
            scene_type: The picture's type, if the training images had types (default: unknown).
        """
        wanted = self._label(target)
        if not self.has_map(target):
            raise InputError(f"the maps were fitted on no object of class {target!r}")
        if scene_type and scene_type not in self.scene_types:
            raise InputError(f"the maps know no scene type {scene_type!r}, only {list(self.scene_types[1:])}")
        kind = self.scene_types.index(scene_type or "")
        label, boxes, confidence = self._read(sources, frame)

        seen = np.unique(label)
        certainty = np.array([confidence[label == one].max() for one in seen])
        both, pair = self._look_up(wanted, seen)
        presence = self._presence(wanted, kind, seen, both, certainty)

        information = np.zeros(len(seen))
        information[pair >= 0] = self.pairs.information[pair[pair >= 0]].clip(1e-3)
        best = np.argsort(-information * certainty, kind="stable")[:MOST_SOURCE_CLASSES]
        best = best[pair[best] >= 0]
        if len(best):
            member = label == seen[best, None]
            member &= member.cumsum(axis=1) <= statistics.MOST_OF_A_CLASS
            group, rows = np.nonzero(member)
            class_maps = self._class_maps(
                wanted, pair[best][group], boxes[rows], member[:, rows] * confidence[rows]
            )
            grid, box = _pool(*class_maps, (information * certainty)[best])
        else:
            grid, box = self._object_map(wanted), self._box(wanted, kind)
        if kind:
            # The sources already imply much of the scene type.
            grid = grid * (self._box(wanted, kind).draw() / self._box(wanted).draw()) ** (1 / (1 + len(best)))
        return ProbabilityMap(grid / grid.sum(), box, presence, frame)

    @cached_property
    def _labels(self) -> dict[str, int]:
        return {name: label for label, name in enumerate(self.classes)}

    @cached_property
    def _keys(self) -> Ints:
        return np.ascontiguousarray(self.together[:, 0])

    def _label(self, name: str) -> int:
        if name not in self._labels:
            raise unknown_class(name, self.classes)
        return self._labels[name]

    def _read(self, sources: Iterable[SourceLike], frame: tuple[float, float]) -> tuple[Ints, Floats, Floats]:
        """Labels, unit boxes and probabilities, surest first."""
        if len(frame) != 2 or not min(frame) > 0:
            raise InputError(f"frame must be a positive (width, height), not {frame}")
        listed = [KnownObject(*source) for source in sources]
        if any(np.shape(source.xyxy) != (4,) for source in listed):
            raise InputError("a source's box must be four numbers: left, top, right, bottom")
        xyxy = np.array([source.xyxy for source in listed], np.float64).reshape(-1, 4)
        confidence = np.array([source.probability for source in listed], np.float64)
        if not np.isfinite(xyxy).all() or not ((confidence >= 0) & (confidence <= 1)).all():
            raise InputError("a source needs a finite box, and a probability from 0 to 1")
        if frame == (1, 1) and (xyxy > 2).any():
            raise InputError("a source's box is in pixels: give the picture's size as frame=(width, height)")
        label = np.array([self._label(source.name) for source in listed], np.int64)
        order = np.lexsort([*xyxy.T, -confidence])[: np.count_nonzero(confidence)]
        return label[order], unit_boxes(xyxy[order], frame), confidence[order]

    def _look_up(self, target: int, sources: Ints) -> tuple[Ints, Ints]:
        """For each source class, the images that hold the target too, and the pair's row or -1."""
        keys = target * len(self.classes) + sources
        place = np.searchsorted(self._keys, keys)
        found = np.searchsorted(self._keys, keys, side="right") > place
        both, pair = np.zeros(len(keys), np.int64), np.full(len(keys), -1)
        both[found], pair[found] = self.together[place[found], 1:].T
        return both, pair

    def _presence(self, target: int, kind: int, sources: Ints, both: Ints, certainty: Floats) -> float:
        """Naive Bayes over the source classes and the scene type, damped by `OVERLAP`."""
        usual = (self.images_with[0, target] + 0.5) / (self.images[0] + 1)
        trials = self.images_with[0, sources]
        if kind:
            both, trials = (
                np.append(both, self.images_with[kind, target]),
                np.append(trials, self.images[kind]),
            )
            certainty = np.append(certainty, 1)
        given = (both + 2 * usual) / (trials + 2)
        shift = logit(certainty * given + (1 - certainty) * usual) - logit(usual)
        repeats = np.abs(shift).sum() / np.abs(shift).max(initial=1e-9)
        return float(sigmoid(logit(usual) + shift.sum() / max(repeats, 1) ** OVERLAP))

    def _box(self, target: int, kind: int = 0) -> BoxGaussian:
        return BoxGaussian(self.boxes[kind, target, 0], self.boxes[kind, target, 1:])

    def _object_map(self, target: int) -> Floats:
        components = self.mixtures[target]
        return draw_mixture(components[components[:, 0] > 0])

    def _class_maps(
        self, target: int, pair: Ints, boxes: Floats, confidence: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """For each class of source, a row of `confidence`: its map, and its box's mean and covariance.

        The maps of one class's sources add. If even the best is uncertain, the object map is mixed in.
        """
        side, means, noise = self.pairs.given(pair, boxes)
        weight = ((confidence / confidence.sum(axis=1, keepdims=True))[..., None] * side).reshape(
            len(confidence), -1
        )
        means, noise = means.reshape(side.size, -1), noise.reshape(side.size, *noise.shape[2:])
        grids = draw_boxes(weight, means, noise)
        moments = np.einsum("gk,kij->gij", weight, moments_of(means, noise))
        if (sure := confidence.max(axis=1)[:, None, None]).min() < 1:
            usual = self._box(target)
            grids += (1 - sure) * (self._object_map(target) - grids)
            moments += (1 - sure) * (moments_of(usual.mean, usual.covariance) - moments)
        return grids, *gaussian_of(moments)


def _pool(grids: Floats, means: Floats, covariances: Floats, weight: Floats) -> tuple[Floats, BoxGaussian]:
    """The weighted geometric mean of several maps. A plain product would count what they share twice."""
    if len(grids) == 1:
        return grids[0], BoxGaussian(means[0], covariances[0])
    power = weight / weight.sum()
    grid = np.exp(np.einsum("k,kij->ij", power.astype(np.float32), np.log(grids)))
    precision = np.linalg.inv(covariances) * power[:, None, None]
    covariance = np.linalg.inv(precision.sum(axis=0))
    return grid, BoxGaussian(covariance @ np.matvec(precision, means).sum(axis=0), covariance)


def unknown_class(name: str, classes: Iterable[str]) -> InputError:
    close = get_close_matches(name, list(classes), cutoff=0.5)
    return InputError(f"there is no class {name!r}" + (f"; the nearest are {close}" if close else ""))


def _any_box() -> Floats:
    """The prior for every class: the moments of a box that may be anywhere, weighing one image."""
    boxes = np.array([[*centre, *sides] for centre in cell_centres(4) for sides in cell_centres(3) ** 2])
    terms = np.hstack([target_terms(boxes), source_terms(boxes)])
    return moments_of(terms.mean(axis=0), np.cov(terms.T))


def _object_mixtures(histograms: Ints) -> Floats:
    mixtures = np.zeros((len(histograms), MOST_COMPONENTS, 6))
    cells = cell_centres(statistics.HISTOGRAM_CELLS)
    for label in np.flatnonzero(histograms.any(axis=1)):
        counts = histograms[label]
        # The variance of half a histogram cell, and much more for a class seen only a few times.
        floor = VARIANCE_FLOOR + (0.5 / statistics.HISTOGRAM_CELLS) ** 2 + 1 / 12 / counts.sum()
        fitted = fit_mixture(
            cells[counts > 0],
            counts[counts > 0].astype(float),
            restarts=STORED_RESTARTS,
            variance_floor=floor,
        )
        mixtures[label, : len(fitted.components)] = fitted.components
    return mixtures
