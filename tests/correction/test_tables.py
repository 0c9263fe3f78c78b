import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctxdask.correction import count_context
from ctxdask.correction.shapes import PAIR_STARTS, Objects, pair_bins
from ctxdask.correction.tables import COINCIDING, LIFT, REGRESSION, VOTE, ContextTables

from support.contextual import contextual_scenes
from support.scenes import assert_same, random_scenes


def annotated(scenes):
    rows = scenes.annotations.rows
    return Objects.of(scenes.images, scenes.annotations.offsets, rows.label, np.arange(len(rows)), rows)


@given(st.integers(0, 10_000))
def test_counts_equal_plain_loops(seed):
    scenes = random_scenes(seed, with_masks=seed % 2)
    objects, size = annotated(scenes), len(scenes.classes)
    pairs, together = np.zeros((size, size, PAIR_STARTS[-1]), int), np.zeros((size, size), int)
    for first, last in itertools.pairwise(objects.offsets):
        met = set()
        for one, other in itertools.permutations(range(first, last), 2):
            u, v = objects.label[one], objects.label[other]
            references = np.sum(objects.label[first:last] == v) - (u == v)
            pairs[u, v, list(pair_bins(objects.shape, one, other))] += VOTE // references
            met.add((u, v))
        for u, v in met:
            together[u, v] += 1
    counts = count_context(scenes)
    np.testing.assert_array_equal(counts.by_pair["learned/pairs"].toarray().ravel(), pairs.ravel())
    np.testing.assert_array_equal(counts.by_pair["learned/together"].toarray().ravel(), together.ravel())
    assert_same(count_context(scenes[4:]) + count_context(scenes[:0]) + count_context(scenes[:4]), counts)


def test_the_presence_weights_are_a_ridge_regression():
    scenes = random_scenes(0, images=300, classes=4)
    present = np.zeros((300, 4))
    present[scenes.annotations.owner, scenes.annotations.rows.label] = 1
    centred = present - present.mean(axis=0)
    others = centred[:, 1:]
    weights = np.linalg.solve(others.T @ others + 20 * np.eye(3), others.T @ centred[:, 0])
    fitted = ContextTables.fit(count_context(scenes)).together[REGRESSION, 0]
    assert fitted == pytest.approx([-weights @ present[:, 1:].mean(axis=0), *weights], abs=1e-6)


def test_tables_know_company_and_are_neutral_about_unseen_classes():
    scenes = contextual_scenes(0, 100)
    tables = ContextTables.fit(count_context(scenes).with_classes((*scenes.classes, "unseen")))
    assert tables.together[LIFT, 1, 0] > 0.5 > -0.5 > tables.together[LIFT, 3, 0]
    assert not tables.together[COINCIDING].any()
    assert not tables.together[:, 4].any()
    assert not tables.priors[4].any()
    assert not tables.pairs[tables.pair_row[4]].any()
