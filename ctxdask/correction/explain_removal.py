"""What other boxes do to a candidate's score, measured by running the model with and without them."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ctxdask.arrays import Floats, Ints
from ctxdask.correction.features.evidence import DetectorOutput
from ctxdask.correction.group import SAME_OBJECT, find_leaders
from ctxdask.correction.model import LearnedModel
from ctxdask.learning.calibration import logit
from ctxdask.tables import offsets_of

MOST_REMOVED = 48
"""In a crowded image, only this many of the best-scored objects are taken away in turn."""
_ROWS_AT_ONCE = 25_000
"""A row's features take a few kilobytes."""


class Removals:
    """For the candidates `wanted` of one image. An object is the boxes of one class in one place, since
    those would cover for each other if they were taken away one at a time."""

    def __init__(self, model: LearnedModel, found: DetectorOutput, log_odds: Floats, wanted: Ints) -> None:
        self._model, self._found = model, found
        inputs, objects = model.inputs(found), found.objects
        owner, rank = objects.owner, np.maximum(log_odds, inputs.log_odds)
        # A detection goes by the name of its best reading.
        best_first = np.argsort(-log_odds, kind="stable")
        readings = best_first[np.unique(owner[best_first], return_index=True)[1]]
        leaders = find_leaders(
            np.array([0, len(readings)]),
            objects.shape[readings],
            objects.label[readings],
            log_odds[readings],
            np.eye(len(model.classes), dtype=np.bool_),
            SAME_OBJECT,
        )
        self.leader: Ints = readings[leaders][owner]
        """For each candidate, the best-scored one of its object."""
        self.named: Ints = best_first[self.leader[best_first] == best_first][:MOST_REMOVED]
        """The leaders of the objects that are taken away."""
        self._usual = inputs.neighbours[0][inputs.neighbours[0] >= 0]
        stays = self.leader != self.named[:, None]
        without = np.full(stays.shape, np.nan)
        without[stays] = self._log_odds([np.flatnonzero(row) for row in stays])
        self.effects: Floats = np.nan_to_num(log_odds - without)
        """By object of `named` and candidate: the log-odds with it, less those without."""
        ranked = np.argsort(-rank, kind="stable")
        repeated = ranked[np.bincount(leaders)[leaders][owner[ranked]] > 1]
        repeated = np.intersect1d(repeated[:MOST_REMOVED], wanted).tolist()
        everything = np.arange(len(owner))
        self.own_effect = np.zeros(len(owner))
        """The same for the other boxes of a candidate's own object."""
        self.own_effect[repeated] = log_odds[repeated] - self._first(
            repeated, [np.delete(everything, self.duplicates(one)) for one in repeated]
        )
        self.alone = np.full(len(owner), np.nan)
        """The log-odds with no other detection in the image."""
        self.alone[wanted] = self._first(
            wanted.tolist(), [np.flatnonzero(owner == owner[one]) for one in wanted]
        )

    def duplicates(self, one: int) -> Ints:
        """The candidates of its object, but for those of its own detection."""
        owner = self._found.objects.owner
        return np.flatnonzero((self.leader == self.leader[one]) & (owner != owner[one]))

    def supporters(self, wanted: Sequence[int], sign: Floats, least: float) -> dict[int, list[int]]:
        """For each, the objects that would move it by `least` toward its `sign` on their own, most first."""
        owner, usual = self._found.objects.owner, np.unique(self.leader[self._usual])
        partners = [np.union1d(usual, self.leader[one]) for one in wanted]
        partners = [some[owner[some] != owner[one]] for one, some in zip(wanted, partners, strict=True)]
        ones = np.repeat(np.array(wanted, np.int64), list(map(len, partners)))
        pairs = np.column_stack([ones, np.concatenate([ones[:0], *partners])])
        added = sign[ones] * (self._log_odds(list(pairs))[::2] - self.alone[ones])
        found: dict[int, list[int]] = {one: [] for one in wanted}
        for one, other in pairs[np.argsort(-added, kind="stable")[: (added >= least).sum()]].tolist():
            found[one].append(other)
        return found

    def _first(self, ones: Sequence[int], images: Sequence[Ints]) -> Floats:
        """The log-odds of one candidate in each image."""
        places = [rows.searchsorted(one) for one, rows in zip(ones, images, strict=True)]
        return self._log_odds(images)[offsets_of(list(map(len, images)))[:-1] + np.array(places, np.int64)]

    def _log_odds(self, images: Sequence[Ints]) -> Floats:
        """For images that each hold some of the candidates, end to end."""
        batch = offsets_of(list(map(len, images)))[:-1] // _ROWS_AT_ONCE
        starts = np.flatnonzero(np.diff(batch, prepend=-1)).tolist() or [0]
        return np.concatenate([self._scored(images[start:stop]) for start, stop in pairwise([*starts, None])])

    def _scored(self, images: Sequence[Ints]) -> Floats:
        found, objects, rows = (
            self._found,
            self._found.objects,
            np.concatenate([np.zeros(0, np.int64), *images]),
        )
        objects = objects._replace(
            offsets=offsets_of(list(map(len, images))),
            label=objects.label[rows],
            owner=objects.owner[rows],
            shape=objects.shape[rows],
        )
        columns = found.score[rows], found.family[rows], found.proposed[rows]
        return logit(self._model.scores(DetectorOutput(objects, *columns, found.images * len(images))))
