"""From decisions to edits: finding what each was made on, and refusing those that do not fit."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ctxdask.errors import InputError, some
from ctxdask.formats.base import DatasetFiles
from ctxdask.formats.class_file import ANY_CLASS, ClassFile, class_name, without_modifiers
from ctxdask.formats.decisions import Decision, composed, may_be, name_hash, same_number, state_hash
from ctxdask.formats.editing.edits import Edit, ImageEdits, Plan
from ctxdask.formats.vocabulary import Vocabulary

_MOST_FAULTS = 10
_OTHER = "so the decision was made on other annotations"


def plan_edits(
    source: DatasetFiles, decisions: Sequence[Decision], classes: ClassFile | None, file: str
) -> Plan:
    """Raises an `InputError` that names the rows of the decisions' `file` that are at fault."""
    plan = _read(source, {_hash_of(decision) for decision in decisions})
    by_hash, names, faults = defaultdict(list), {}, []
    for image in plan.images:
        by_hash[name_hash(image.scene.images.name[0])].append(image)
    for decision in decisions:
        try:
            if (label := decision.new_label) and label not in names:
                names[label] = own_name(label, plan.vocabulary, classes)
                if names[label] not in plan.vocabulary.names:
                    plan.new_classes.setdefault(names[label], decision.row)
            _add(_image_of(decision, by_hash[_hash_of(decision)]), decision, names.get(label), classes)
        except InputError as error:
            faults.append(f"{file}: row {decision.row}: {error}")
    if len(faults) > _MOST_FAULTS:
        faults[_MOST_FAULTS:] = [f"and {len(faults) - _MOST_FAULTS:,} more rows"]
    if faults:
        raise InputError("\n".join(faults))
    return replace(plan, images=[one for one in plan.images if one.changed or one.added or one.dropped])


def _hash_of(decision: Decision) -> str:
    return decision.key.name if decision.key else name_hash(decision.image)


def _read(source: DatasetFiles, wanted: set[str]) -> Plan:
    """A chunk at a time, keeping only the images wanted. A file that cannot be read is copied as it is."""
    images, vocabularies, photographs, outlined = [], [], Counter[str](), 0
    for chunk in source.chunks(2000):
        reading, entries = chunk.read(skip_bad=True), {entry.name: entry for entry in chunk.listing}
        scenes = reading.scenes
        vocabularies.append(reading.vocabulary)
        photographs.update(scenes.images.photograph.tolist())
        outlined += np.where(scenes.annotations.rows.outlines.counts > 0, 1, -1).sum()
        for place, name in enumerate(scenes.images.name.tolist()):
            if name_hash(name) in wanted:
                entry = next(iter(entries.values())) if source.format.one_file else entries[name]
                images.append(ImageEdits(entry, place, scenes[np.array([place])]))
    return Plan(source, Vocabulary.join(vocabularies), outlined > 0, photographs, images, {})


def own_name(name: str, vocabulary: Vocabulary, classes: ClassFile | None) -> str:
    """What the dataset's files call a class. A name that they lack stays as it is."""
    name, known = class_name(name), [one for one in vocabulary.names if one != ANY_CLASS]
    if name in known:
        return name
    alike = [one for one in known if may_be(name, one) and one.casefold() != name.casefold()]
    if len(alike) == 1 and same_number(name, alike[0]):
        return alike[0]
    if alike:
        raise InputError(
            f"`{name}` may be a spreadsheet's version of {some(alike)}; format the column as text"
        )
    own = vocabulary.class_file()
    for class_file in filter(None, (classes, own)):
        meant = class_file.find(name)
        if meant and (spellings := [one for one in known if class_file.find(one) == meant]):
            return min(spellings, key=lambda one: (one != meant, own.find(one) != one))
    return name


def _image_of(decision: Decision, named: Sequence[ImageEdits]) -> ImageEdits:
    cell, names = composed(decision.image), [composed(image.scene.images.name[0]) for image in named]
    # The audit may have read only a part of the dataset, such as one split's folder.
    found = [image for image, name in zip(named, names, strict=True) if name == cell] or [
        image
        for image, name in zip(named, names, strict=True)
        if may_be(cell, "/".join(name.split("/")[-cell.count("/") - 1 :])) or may_be(cell, name)
    ]
    if not found:
        raise InputError(
            f"the dataset has no image `{cell}`" + f" with this key, {_OTHER}" * bool(decision.key)
        )
    if decision.key:
        found = [image for image in found if state_hash(image.scene, 0) == decision.key.state]
    if not found:
        raise InputError(f"the annotations of `{cell}` are not those that were audited, {_OTHER}")
    if len(found) > 1:
        raise InputError(f"`{cell}` may be any of {some(image.scene.images.name[0] for image in found)}")
    return found[0]


def _place_of(decision: Decision, image: ImageEdits, classes: ClassFile | None) -> int:
    objects, cell = image.scene.annotations.rows, decision.annotation_id
    ids, keyed = objects.id.tolist(), decision.key and decision.key.place
    if keyed is None and not (cell and decision.label):
        raise InputError("it needs the annotation_id and the label of the annotation to change")
    if keyed is None:
        places = [place for place, id in enumerate(ids) if id == cell]
    else:
        places = [keyed] if keyed < len(ids) and (not cell or may_be(cell, ids[keyed])) else []
    if len(places) != 1:
        which = "several annotations" if places else "no annotation"
        raise InputError(f"`{decision.image}` has {which} `{cell}`" + " with this key" * (keyed is not None))
    label, name = decision.label, image.scene.classes[objects.label[places[0]]]
    meanings = (name, without_modifiers(name), classes and classes.find(name))
    if label and not any(one and (may_be(label, one) or without_modifiers(label) == one) for one in meanings):
        raise InputError(
            f"annotation `{cell}` is a `{name}`, not a `{label}`; a new class goes under new_label"
        )
    return places[0]


def _add(image: ImageEdits, decision: Decision, name: str | None, classes: ClassFile | None) -> None:
    box, about = decision.box, image.scene.images
    if box is not None and (about.sized[0] or about.in_fractions[0]):
        share = box / image.size
        if share.min() < -1 or share.max() > 2 or share[:2].max() >= 1 or share[2:].min() <= 0:
            raise InputError(f"its box lies outside the image, which is {about.width[0]} x {about.height[0]}")
    edit = Edit(decision.row, name, box, decision.action == "delete")
    if decision.action == "drop_image":
        image.dropped = image.dropped or decision.row
    elif decision.action == "add":
        if not any(one.name == name and np.array_equal(one.box, box) for one in image.added):  # type: ignore[arg-type]
            image.added.append(edit)
    else:
        earlier = image.changed.setdefault(_place_of(decision, image, classes), edit)
        if (
            earlier.deleted != edit.deleted
            or (name and earlier.name not in (None, name))
            or (box is not None and earlier.box is not None and (box != earlier.box).any())
        ):
            raise InputError(f"it conflicts with row {earlier.row}, which decides on the same annotation")
        earlier.name, earlier.box = name or earlier.name, earlier.box if box is None else box
