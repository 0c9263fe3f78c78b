"""Named relations (thesis section 4.3): label the objects with each pair's best relation, then name it.

A pair stands in one relation, in one direction, or in none. The pairs that the training labels leave out
teach what "none" looks like.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, hstack, vstack

from ctxdask.arrays import Bools, Floats, Ints, kernel
from ctxdask.context.counts import Counts
from ctxdask.context.histograms import CELLS, count_cells, log_ratios
from ctxdask.context.pairs import Shapes, cells_of, pair_cells, pair_row, runs_of_images, shapes_of
from ctxdask.context.published import class_pairs_in, unary_terms
from ctxdask.scenes import Candidates, Detections, Labelling, Scenes
from ctxdask.solver.exact import Problems, solve_batch
from ctxdask.tables import Ragged, Table, concat, offsets_of

PART_OF = "part of"

_PAIRS, _UNRELATED, _NAMED = "relations/pairs", "relations/none", "relations/named/"
_FIRST_CELL = offsets_of(list(CELLS.values()))
"""A row holds the four features' histograms end to end."""
_WIDTH = int(_FIRST_CELL[-1])
_PAIRS_AT_ONCE = 2**20


@dataclass(frozen=True, eq=False)
class Triples(Table):
    """`subject` stands in `relation` to `object`. Both are rows of a batch's annotations, or candidates."""

    names: tuple[str, ...]
    subject: Ints
    object: Ints
    relation: Ints
    """A place in `names`."""
    probability: Floats
    """The relation's share of (4.17)'s product, among all that the pair could have; 1 for a given label."""


def parts_of(scenes: Scenes) -> Triples:
    annotations = scenes.annotations
    part = np.flatnonzero(annotations.rows.parent >= 0)
    whole = annotations.offsets[annotations.owner[part]] + annotations.rows.parent[part]
    return Triples((PART_OF,), part, whole, np.zeros(len(part), np.int64), np.ones(len(part)))


def count_relations(scenes: Scenes, triples: Triples) -> Counts:
    """Only images with a triple are counted: the others may simply not have been labelled.

    A relation's row holds the histograms of the subject against the object, then those of the reverse.
    """
    annotations, classes = scenes.annotations, len(scenes.classes)
    crowd = annotations.rows.crowd
    triples = triples[~crowd[triples.subject] & ~crowd[triples.object]]
    counted = np.isin(annotations.owner, annotations.owner[triples.subject]) & ~crowd
    objects, new_row = annotations.where(counted), np.cumsum(counted) - 1
    distinct = np.unique([new_row[triples.subject], new_row[triples.object], triples.relation], axis=1)

    counts = Counts(scenes.classes)
    for run in runs_of_images(objects.counts, _PAIRS_AT_ONCE):
        part, start = objects[run], objects.offsets[run.start]
        own = distinct[:, (start <= distinct[0]) & (distinct[0] < objects.offsets[run.stop])]
        subject, other, relation = own[0] - start, own[1] - start, own[2]
        cells, label = pair_cells(part), part.rows.label.astype(np.int64)
        forth, back = pair_row(part, subject, other), pair_row(part, other, subject)
        row, mirror = label[subject] * classes + label[other], label[other] * classes + label[subject]

        every = count_cells(part, classes)
        related, once = np.unique([forth, back], return_index=True)
        tables = {
            _PAIRS: csr_array(every["O"].sum(axis=1)[:, None]),
            _UNRELATED: hstack(list(every.values()), "csr")
            - _histograms(np.concatenate([row, mirror])[once], cells[:, related], classes),
        }
        for index in np.unique(relation):
            of = relation == index
            both = [_histograms(row[of], cells[:, pairs[of]], classes) for pairs in (forth, back)]
            tables[_NAMED + triples.names[index]] = hstack(both, "csr")
        counts += Counts(scenes.classes, tables)
    return counts


def _histograms(row: Ints, cells: Ints, classes: int) -> csr_array:
    feature, pair = np.nonzero(cells >= 0)
    places = row[pair], cells[feature, pair] + _FIRST_CELL[feature]
    return csr_array((np.ones(len(pair), np.int64), places), (classes**2, _WIDTH))


def annotations_as_detections(scenes: Scenes) -> Scenes:
    """Each annotation as a sure detection, so that only its relations are left to find."""
    table = scenes.annotations.rows
    sure = Candidates.of(table.label, np.ones(len(table)))
    detections = Detections.of(table.xyxy, sure, horizontality=table.horizontality, masks=table.masks)
    return replace(scenes, detections=Ragged(detections, scenes.annotations.offsets))


class _Options(NamedTuple):
    """What the pairs of each two classes can be: options `offsets[u * classes + v]` up to the next."""

    offsets: Ints
    code: Ints
    """0 for none, k + 1 where the first object has relation k to the second, and -(k + 1) for the reverse."""
    log_prior: Floats
    rows: Ints
    """(options, 2): the rows of `table` for the first object against the second, and for the reverse."""
    table: Floats


@dataclass(frozen=True, eq=False)
class RelationModel:
    counts: Counts

    @property
    def names(self) -> tuple[str, ...]:
        tables = self.counts.by_pair
        return tuple(sorted(name.removeprefix(_NAMED) for name in tables if name.startswith(_NAMED)))

    def label(self, scenes: Scenes) -> Labelling:
        """Maximise (4.16) over the detections' labels."""
        solutions = [
            solve_batch(Problems(Ragged(unary_terms(part), part.candidates.offsets), terms, owner))
            for part, owner, terms, _, _ in self._best_relations(scenes)
        ]
        kept, optimal, gap = (
            np.concatenate([getattr(one, name) for one in solutions]) for name in ("chosen", "optimal", "gap")
        )
        return Labelling(scenes.candidates.rows.score, kept, optimal, gap)

    def relate(self, scenes: Scenes, kept: Bools) -> Triples:
        """The best relation (4.17) of each pair of `kept` candidates that has one, by subject."""
        found, before, rows = [], 0, np.flatnonzero(kept)
        for part, owner, _, code, probability in self._best_relations(scenes.keep_candidates(kept)):
            cell, candidates = np.flatnonzero(code > 0), part.candidates
            corners = offsets_of(candidates.counts**2)
            image = np.searchsorted(corners, cell, "right") - 1
            ends = np.divmod(cell - corners[image], candidates.counts[image])
            subject, other = (rows[before + candidates.offsets[image] + end] for end in ends)
            found.append(Triples(self.names, subject, other, code[cell] - 1, probability[cell]))
            before += len(owner)
        return concat(found)

    def _best_relations(self, scenes: Scenes) -> Iterator[tuple[Scenes, Ints, Floats, Ints, Floats]]:
        """For each run of images: its candidates' owners, and flat matrices of term, code and probability."""
        options = self._options(scenes)
        for run in runs_of_images(scenes.candidates.counts, _PAIRS_AT_ONCE):
            part = scenes[run]
            candidates, owner = part.candidates, part.detections.rows.candidates.owner
            cells = int((candidates.counts**2).sum())
            found = np.zeros(cells), np.zeros(cells, np.int32), np.zeros(cells, np.float32)
            label, shapes = candidates.rows.label.astype(np.int64), shapes_of(part.detections)
            _fill_best(shapes, candidates.offsets, owner, label, len(scenes.classes), options, *found)
            yield part, owner, *found

    def _options(self, scenes: Scenes) -> _Options:
        classes, tables = len(scenes.classes), self.counts.with_classes(scenes.classes).by_pair
        pairs = tables[_PAIRS].toarray().ravel()
        needed = np.flatnonzero(class_pairs_in(scenes).ravel() & (pairs > 0))
        mirror = needed % classes * classes + needed // classes
        histograms = [tables[_UNRELATED][needed]]
        # One more unrelated pair than was seen, so that no relation is certain from the classes alone.
        seen = histograms[0][:, : CELLS["O"]].sum(axis=1) + 1
        listed = [(needed, 0 * needed, seen, np.arange(len(needed)), np.searchsorted(needed, mirror))]
        for code, name in enumerate(self.names, 1):
            table = tables[_NAMED + name][needed].tocsr()
            used = np.flatnonzero(np.diff(table.indptr))
            table = table[used]
            forth = sum(one.shape[0] for one in histograms) + np.arange(len(used))
            back, seen = forth + len(used), table[:, : CELLS["O"]].sum(axis=1)
            histograms += [table[:, :_WIDTH], table[:, _WIDTH:]]
            listed.append((needed[used], np.full(len(used), code), seen, forth, back))
            listed.append((mirror[used], np.full(len(used), -code), seen, back, forth))
        pair, codes, seen, forth, back = map(np.concatenate, zip(*listed, strict=True))
        order = Ragged.from_owners(np.arange(len(pair)), pair, classes**2)
        stacked = vstack(histograms, "csr")
        by_feature = zip(_FIRST_CELL, CELLS.values(), strict=False)
        return _Options(
            order.offsets,
            codes[order.rows],
            np.log(seen / (pairs[pair] + 1))[order.rows],
            np.stack([forth, back], axis=1)[order.rows],
            np.hstack([log_ratios(stacked[:, first : first + cells]) for first, cells in by_feature]),
        )


@kernel()
def _fill_best(
    shapes: Shapes,
    offsets: Ints,
    owner: Ints,
    label: Ints,
    classes: int,
    options: _Options,
    terms: Floats,
    code: Ints,
    probability: Floats,
) -> None:
    span, horizontality, profile, profile_start = shapes
    option_offsets, option_code, log_prior, rows, table = options
    corner = 0
    for image in range(len(offsets) - 1):
        first, size = offsets[image], offsets[image + 1] - offsets[image]
        for row in range(size):
            for column in range(row):
                one, other = owner[first + row], owner[first + column]
                pair = label[first + row] * classes + label[first + column]
                if one == other or option_offsets[pair] == option_offsets[pair + 1]:
                    continue
                forth = cells_of(span, horizontality, profile, profile_start, one, other)
                back = cells_of(span, horizontality, profile, profile_start, other, one)
                best, best_code, total = -np.inf, 0, 0.0
                for option in range(option_offsets[pair], option_offsets[pair + 1]):
                    term = log_prior[option]
                    for feature in range(len(forth)):
                        if forth[feature] >= 0:
                            term += min(
                                table[rows[option, 0], _FIRST_CELL[feature] + forth[feature]],
                                table[rows[option, 1], _FIRST_CELL[feature] + back[feature]],
                            )
                    total += math.exp(term)
                    if term > best:
                        best, best_code = term, option_code[option]
                cell, mirror = corner + row * size + column, corner + column * size + row
                terms[cell] = terms[mirror] = best
                code[cell], code[mirror] = best_code, -best_code
                probability[cell] = probability[mirror] = math.exp(best) / total
        corner += size * size
