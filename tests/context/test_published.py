from dataclasses import replace

import numpy as np
import pytest

from ctxdask.context import published
from ctxdask.context.published import SETTINGS, SPATIAL, PublishedModel, count_published
from ctxdask.errors import InputError
from ctxdask.scenes import Candidates, Detections, Images, Scenes
from ctxdask.tables import Ragged

from support import thesis
from support.scenes import assert_same, random_scenes


@pytest.fixture(scope="module")
def training():
    """Classes 3 and 4 are never seen, and some objects are crowds."""
    scenes = random_scenes(1, images=60, with_masks=True)
    crowd = np.arange(len(scenes.annotations.rows)) % 9 == 0
    scenes = replace(scenes, annotations=scenes.annotations.with_columns(crowd=crowd))
    return scenes.with_classes([f"class{index}" for index in range(5)])


@pytest.fixture(scope="module")
def model(training):
    return PublishedModel.fit(count_published(training))


@pytest.fixture(scope="module")
def scenes():
    return random_scenes(2, images=8, classes=5, most=4, with_masks=True)


def without_photographs(scenes):
    return replace(
        scenes,
        **{
            name: objects.with_columns(horizontality=objects.rows.horizontality * np.nan)
            for name, objects in [("annotations", scenes.annotations), ("detections", scenes.detections)]
        },
    )


def test_the_settings_are_those_of_the_thesis():
    assert " ".join(SETTINGS) == (
        "O E0 E90 H OE0 OE90 OH E0E90 E0H E90H OE0E90 OE0H OE90H E0E90H OE0E90H co max max/u"
    )


@pytest.mark.parametrize("setting", ["O", "E0", "E90", "H", "OE90", "OE0E90H", "co"])
def test_objective_and_labelling_follow_the_equations(training, model, scenes, setting):
    literal = thesis.Model(training)
    [(_, _, problems)] = model.problems(scenes, [setting])
    labelling = model.label(scenes, [setting])[setting]
    assert labelling.optimal.all()
    np.testing.assert_array_equal(labelling.score, scenes.candidates.rows.score)
    for image in range(len(scenes)):
        detections = scenes.detections.at(image)
        values = literal.objective(SPATIAL.get(setting, ["co"]), detections)
        unary, candidates = problems.unary.at(image), detections.candidates
        pairwise = problems.pairwise[slice(*problems.matrix_offsets[image : image + 2])]
        for labels, value in values.items():
            on = np.array([labels[owner] for owner in candidates.owner]) == candidates.rows.label
            ours = unary[on].sum() + np.triu(pairwise.reshape(2 * [len(on)])[np.ix_(on, on)], 1).sum()
            assert ours == pytest.approx(value - values[(None,) * len(labels)], abs=1e-5)
        assert values[thesis.labels_of(scenes, labelling.kept, image)] == pytest.approx(max(values.values()))


def test_max_and_max_with_unknown_on_the_example_of_section_5_3():
    candidates = Candidates.of(range(8), [0.7, 0.2, 0.5, 0.05, 0.04, 0.05, 0.01, 0.15])
    detections = Detections.of(np.tile([0, 0, 1, 1], (3, 1)), Ragged.from_counts(candidates, [1, 2, 5]))
    scenes = Scenes.of("abcdefgh", Images.of(["one"]), detections=Ragged.from_counts(detections, [3]))
    labellings = PublishedModel.fit(count_published(scenes)).label(scenes, ["max", "max/u"])
    assert np.flatnonzero(labellings["max"].kept).tolist() == [0, 2, 7]
    assert np.flatnonzero(labellings["max/u"].kept).tolist() == [0, 2]


def test_counts_add_up_over_shards(training):
    shards = [training[:0], training[:7], training[7:8], training[8:]]
    first, *others = map(count_published, shards)
    assert_same(sum(others, first), count_published(training))


def test_results_do_not_depend_on_how_much_is_done_at_once(training, model, scenes, monkeypatch):
    whole = model.label(scenes)
    monkeypatch.setattr(published, "_PAIRS_COUNTED_AT_ONCE", 50)
    monkeypatch.setattr(published, "_PAIRS_SOLVED_AT_ONCE", 20)
    assert_same(PublishedModel.fit(count_published(training)).label(scenes), whole)


def test_classes_are_joined_by_name(model, scenes):
    assert_same(model.label(scenes.with_classes(("new", *scenes.classes[::-1]))), model.label(scenes))


def test_settings_with_horizontality_need_photographs_on_both_sides(training, model, scenes):
    blind = PublishedModel.fit(count_published(without_photographs(training)))
    for labellings in blind.label(scenes), model.label(without_photographs(scenes)):
        missing = {setting for setting, labelling in labellings.items() if labelling is None}
        assert missing == {setting for setting in SETTINGS if "H" in setting}


def test_a_shard_without_photographs_is_neutral_in_a_run_that_has_some(model, scenes):
    labellings = model.label(without_photographs(scenes), ["O", "OH"], photographs=True)
    assert_same(labellings["OH"], labellings["O"])


@pytest.mark.parametrize("images", [0, 2])
@pytest.mark.parametrize("classes", ["", "ab"])
def test_nothing_to_count_or_label(images, classes):
    scenes = Scenes.of(classes, Images.of(["one", "two"][:images]))
    labellings = PublishedModel.fit(count_published(scenes)).label(scenes, ["OE0", "co", "max", "max/u"])
    for labelling in labellings.values():
        assert len(labelling.kept) == 0
        assert labelling.optimal.tolist() == [True] * images


def test_the_linear_program_agrees_wherever_it_claims_the_optimum(model, scenes):
    exact, relaxed = (model.label(scenes, ["OE0"], solver)["OE0"] for solver in ("exact", "lp"))
    proved = relaxed.optimal[scenes.candidates.owner]
    assert proved.any()
    np.testing.assert_array_equal(relaxed.kept[proved], exact.kept[proved])


def test_an_unknown_setting_or_solver_is_named(model, scenes):
    with pytest.raises(InputError, match="'OE1' is not a published setting"):
        model.label(scenes, ["OE1"])
    with pytest.raises(InputError, match="not 'cbc'"):
        model.label(scenes, ["O"], "cbc")
