import pytest

from ctxdask.classes import ClassSpec
from ctxdask.errors import InputError
from ctxdask.formats.class_file import ClassFile, load_classes
from ctxdask.formats.vocabulary import Vocabulary

from support.datasets import write

THESIS = load_classes("thesis")


def test_the_thesis_classes_follow_its_tables():
    def having(key, value):
        return {spec.name for spec in THESIS.specs if getattr(spec, key) == value}

    assert having("scene_type", "indoor") == {"screen", "keyboard", "mouse", "mug", "desk", "wall", "floor"}
    assert having("scene_type", "outdoor") == {"car", "person", "grass", "tree", "sky", "road", "building"}
    assert having("detector", "boosting") == {"screen", "keyboard", "mouse", "mug"}
    assert having("detector", "hog") == {"car", "person"}
    assert having("detector", "surface") == {"wall", "desk", "floor", "road", "building"}
    assert having("group", "vegetation") == {"tree", "grass"}


def test_synonyms_and_modifiers_find_their_class():
    meant = {
        "tv": "screen",
        "tvmonitor": "screen",
        "cup": "mug",
        "Trees": "tree",
        "carsOccluded": "car",
        "sky_region": "sky",
    }
    assert THESIS.renaming(meant) == meant


@pytest.mark.parametrize(
    "name",
    [
        "desk lamp",
        "tree trunk",
        "floor lamp",
        "carpet",
        "mouse pad",
        "side wall lamp",
        "street light",
        "occluded",
    ],
)
def test_other_things_named_after_a_class_are_not_it(name):
    assert THESIS.find(name) is None


def test_the_closest_spelling_wins():
    classes = ClassFile.of(["person", "person sitting", "a", "A", "dining table"])
    asked = ["personSitting", "person walking", "A", "a", "diningtable"]
    assert [classes.find(name) for name in asked] == ["person sitting", "person", "A", "a", "dining table"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.yaml", "classes:\n  - {name: car, synonyms: [auto]}\n  - no"),
        ("c.yml", "classes:\n  car: {synonyms: auto}\n  no:"),
        ("c.yaml", "car: [auto]\nno: []"),
        ("c.json", '{"classes": [{"name": "car", "synonyms": ["auto"], "group": null}, {"name": "no"}]}'),
        ("c.json", '{\n\t"car": ["auto"],\n\t"no": []\n}'),
    ],
)
def test_ways_to_write_a_class_file(tmp_path, name, text):
    assert load_classes(write(tmp_path / name, text)).specs == (ClassSpec("car", ("auto",)), ClassSpec("no"))


@pytest.mark.parametrize(
    ("name", "text"),
    [("c.txt", "\ufeffcar\r\n\r\nbus \r\n"), ("data.yaml", "nc: 2\nnames: {0: car, 1: bus}")],
)
def test_a_list_of_names_is_a_class_file(tmp_path, name, text):
    assert load_classes(write(tmp_path / name, text)).names == ("car", "bus")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "expected a list"),
        ("classes: []", "at least one"),
        ("- {name: car, synonym: auto}", "no `synonym`"),
        ("- {name: car, geometry: flat}", "geometry"),
        ("car: [auto]\nbus: [auto]", "`auto` is listed twice"),
        ("classes: [car", "line 1"),
    ],
)
def test_faults_are_named(tmp_path, text, cause):
    with pytest.raises(InputError, match=f"c.yaml: .*{cause}"):
        load_classes(write(tmp_path / "c.yaml", text))


def test_a_class_file_never_changes_what_an_id_means():
    declared = Vocabulary(("cup", "tv", "person", "dog"), {"cup": 47, "tv": 72, "person": 1, "dog": 90})
    ids = declared.class_ids(THESIS)
    assert (ids["mug"], ids["screen"], ids["person"], ids["keyboard"]) == (47, 72, 1, 91)
    assert len(set(ids.values())) == 14
    found = Vocabulary(("trees", "Car", "tree", "car occluded"), free_text=True)
    assert found.own_ids() == {"car": 1, "tree": 2, "trees": 3}
    assert [found.class_ids(THESIS)[name] for name in ("car", "tree", "screen")] == [1, 2, 4]
