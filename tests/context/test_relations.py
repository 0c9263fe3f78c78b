import itertools
import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from ctxdask.context import relations
from ctxdask.context.relations import RelationModel, Triples, count_relations

from support import thesis
from support.scenes import assert_same, random_scenes

NAMES = ("above", "left of")


def triples_of(scenes):
    """By geometry, so that a pair may have both relations; every fifth image is left unlabelled."""
    found = []
    for image, (start, stop) in enumerate(itertools.pairwise(scenes.annotations.offsets)):
        boxes = scenes.annotations.rows.xyxy
        if not scenes.images.name[image].endswith(("0", "5")):
            for one, other in itertools.permutations(range(start, stop), 2):
                found += [
                    (one, other, k) for k in range(2) if boxes[one, 3 - k] < boxes[other, 1 - k] - 6 * k
                ]
    return Triples(NAMES, *np.array(found, np.int64).reshape(-1, 3).T, np.ones(len(found)))


class Literal:
    """(4.15) to (4.17). A relation is (name, +1), (name, -1) seen from its object, or (None, 0)."""

    def __init__(self, scenes, triples):
        self.histograms, self.pairs, self.related = thesis.Histograms(), Counter(), Counter()
        given = set(zip(triples.subject, triples.object, triples.relation, strict=True))
        label, things = scenes.annotations.rows.label, thesis.things(scenes.annotations.rows)
        for image in set(scenes.annotations.owner[triples.subject]):
            for i, j in itertools.permutations(range(*scenes.annotations.offsets[image : image + 2]), 2):
                held = [(name, 1) for k, name in enumerate(NAMES) if (i, j, k) in given]
                held += [(name, -1) for k, name in enumerate(NAMES) if (j, i, k) in given]
                self.pairs[label[i], label[j]] += 1
                for relation in held or [(None, 0)]:
                    self.related[label[i], label[j], *relation] += 1
                    self.histograms.add(
                        (label[i], label[j], *relation), thesis.features(things[i], things[j])
                    )

    def products(self, one, u, other, v):
        forth, back, found = thesis.features(one, other), thesis.features(other, one), {}
        for name, way in [(None, 0), *itertools.product(NAMES, (1, -1))]:
            found[name, way] = (self.related[u, v, name, way] + (name is None)) / (self.pairs[u, v] + 1)
            for feature in thesis.RANGES:
                found[name, way] *= min(
                    self.histograms.density(feature, (u, v, name, way), forth),
                    self.histograms.density(feature, (v, u, name, -way), back),
                )
        return found

    def term(self, one, u, other, v):
        if u is None or v is None:
            return sum(math.log(thesis.UNIFORM[feature]) for feature in thesis.RANGES)
        return math.log(max(self.products(one, u, other, v).values()))


@pytest.fixture(scope="module")
def training():
    return random_scenes(3, images=80, classes=2, with_masks=True)


@pytest.fixture(scope="module")
def model(training):
    return RelationModel(count_relations(training, triples_of(training)))


@pytest.fixture(scope="module")
def scenes():
    """The third class is new to the model."""
    return random_scenes(4, images=24, classes=3, most=4, with_masks=True)


def test_labels_and_relations_follow_the_equations(training, model, scenes):
    literal, labelling = Literal(training, triples_of(training)), model.label(scenes)
    assert labelling.optimal.all()
    for image in range(len(scenes)):
        values = thesis.objective(scenes.detections.at(image), literal.term)
        assert values[thesis.labels_of(scenes, labelling.kept, image)] == pytest.approx(max(values.values()))

    things, owner = thesis.things(scenes.detections.rows), scenes.detections.rows.candidates.owner
    label, image, expected = scenes.candidates.rows.label, scenes.candidates.owner, {}
    for i, j in itertools.permutations(np.flatnonzero(labelling.kept), 2):
        if image[i] == image[j]:
            products = literal.products(things[owner[i]], label[i], things[owner[j]], label[j])
            name, way = max(products, key=products.get)
            if way == 1:
                expected[i, j, name] = products[name, way] / sum(products.values())
    found = model.relate(scenes, labelling.kept)
    rows = zip(*found.columns().values(), strict=True)
    assert len(expected) > 2
    assert {(i, j, found.names[k]): share for i, j, k, share in rows} == pytest.approx(expected, rel=1e-4)


def test_counts_add_up_over_shards(training, model):
    first, *others = (
        count_relations(part, triples_of(part)) for part in (training[:0], training[:9], training[9:])
    )
    assert_same(sum(others, first), model.counts)


def test_results_do_not_depend_on_how_much_is_done_at_once(training, model, scenes, monkeypatch):
    labelling = model.label(scenes)
    triples = model.relate(scenes, labelling.kept)
    monkeypatch.setattr(relations, "_PAIRS_AT_ONCE", 30)
    assert_same(count_relations(training, triples_of(training)), model.counts)
    assert_same(model.label(scenes), labelling)
    assert_same(model.relate(scenes, labelling.kept), triples)


def test_repeated_triples_count_once_and_crowds_not_at_all(training):
    crowd = np.arange(len(training.annotations.rows)) % 7 == 0
    crowded = replace(training, annotations=training.annotations.with_columns(crowd=crowd))
    triples, without = triples_of(training), training.keep_annotations(~crowd)
    twice = triples[np.tile(np.arange(len(triples)), 2)]
    assert_same(count_relations(crowded, twice), count_relations(without, triples_of(without)))


def test_nothing_kept_has_no_relations(model, scenes):
    assert len(model.relate(scenes, np.zeros(len(scenes.candidates.rows), bool))) == 0
    assert len(model.label(scenes[:0]).kept) == 0
