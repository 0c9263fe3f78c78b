"""Which class a detector means by each of its ids, and noticing ids that are shifted."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import count

import numpy as np

from ctxdask.arrays import Floats, Ints
from ctxdask.errors import InputError, some
from ctxdask.formats.class_file import ClassFile
from ctxdask.formats.coco_rows import as_xyxy
from ctxdask.formats.detection_files import FileKeys
from ctxdask.formats.vocabulary import Id, Vocabulary, id_order
from ctxdask.geometry import pairwise_iou
from ctxdask.scenes import Scenes
from ctxdask.tables import Ragged

Numbering = dict[str, Id]
"""A detector's id for each class name."""

Hits = tuple[Ints, Sequence[str]]
"""For each annotation that is detected, the place of its best detection's id among the ids, and its class."""

_IMAGES = 300
_OBJECTS = 100
_FEWEST_HITS = 20
_MOST_HITS = 500
_OWN, _FROM_1, _COCO, _RECORDED = "as the dataset does", "from 1", "by COCO's ids", "as in training"
_COCO_IDS = sorted(set(range(1, 91)) - {12, 26, 29, 30, 45, 66, 68, 69, 71, 83})


def by_place(ids: Mapping[str, Id]) -> dict[str, int]:
    """YOLO's numbers: the ids themselves if they start at 0, and else each one's place among them."""
    if 0 in ids.values() and all(isinstance(id, int) and id >= 0 for id in ids.values()):
        return {name: int(id) for name, id in ids.items()}
    return dict(zip(sorted(ids, key=lambda name: id_order(ids[name])), count()))


def yolo_numbers(keys: FileKeys, numbering: Numbering, vocabulary: Vocabulary) -> dict[str, int]:
    """The numbers that the detector's own YOLO text has, or would have. A list of names beside it decides."""
    if keys.kind == "name" and 0 in keys.ids and all(isinstance(id, int) for id in keys.ids):
        return by_place(dict(zip(keys.names, keys.ids, strict=True)))
    return by_place(numbering or vocabulary.own_ids())


def find_hits(sample: Scenes, image: Ints, xywh: Floats, score: Floats, category: Ints) -> Hits:
    """`image` is each detection's place in `sample`."""
    found: list[int] = []
    true: list[int] = []
    truth = sample.annotations
    by_image = Ragged.from_owners(np.arange(len(image)), image, len(sample))
    for place in np.flatnonzero((truth.counts > 0) & (by_image.counts > 0))[:_IMAGES].tolist():
        own, rows = slice(*truth.offsets[place : place + 2]), by_image.at(place)
        best = rows[np.argsort(-score[rows], kind="stable")[:_OBJECTS]]
        hit = pairwise_iou(truth.rows.xyxy[own][:_OBJECTS], as_xyxy(xywh[best])) > 0.5
        found += category[best[hit.argmax(axis=1)]][detected := hit.any(axis=1)].tolist()
        true += truth.rows.label[own][:_OBJECTS][detected].tolist()
        if len(found) >= _MOST_HITS:
            break
    return np.array(found, np.int64), [sample.classes[label] for label in true]


def choose_numbering(
    keys: FileKeys, vocabulary: Vocabulary, classes: ClassFile, hits: Hits, keyed: bool
) -> tuple[Numbering, str]:
    """How a file numbers the classes, and a note for the user if that is not as the dataset does.

    `keyed` says that the dataset has COCO ids, which results are expected to use.
    """
    own, recorded = vocabulary.own_ids(), vocabulary.detector_ids
    if keys.kind == "position":
        return {**(by_place(own) or dict(zip(classes.names, count())))}, ""
    if keys.kind != "id" or any(keys.names) or not all(_is_number(id) for id in keys.ids):
        return own, ""
    ways = {_OWN: own}
    if keys.ultralytics or (not keyed and 0 in own.values()):
        places = by_place(own)
        ways |= {"from 0": {**places}, _FROM_1: {name: id + 1 for name, id in places.items()}}
        if list(places.values()) == list(range(len(_COCO_IDS))):
            ways[_COCO] = dict(zip(places, _COCO_IDS, strict=True))
    if recorded:
        ways[_RECORDED] = recorded
    meant = {way: _meanings(keys.ids, ids) for way, ids in ways.items()}
    fitting = [way for way in ways if all(meant[way])] or [_OWN]
    right = {way: _agreement(meant[way], classes, hits) for way in fitting}
    chosen = max(fitting, key=right.__getitem__)
    rivals = [right[way] for way in fitting if meant[way] != meant[chosen]]
    if rivals and right[chosen] <= min(len(hits[0]) / 2, 3 * max(rivals) + _FEWEST_HITS / 2):
        # Ultralytics began to write `file_name` after it began to count from 1.
        newer = keys.ultralytics and _FROM_1 in fitting and _COCO not in fitting
        if _RECORDED in fitting:
            chosen = _RECORDED
        elif newer and (not keyed or meant[_FROM_1] == meant[_OWN]):
            chosen = _FROM_1
        else:
            distinct = {tuple(meant[way]): way for way in fitting}.values()
            raise InputError(
                f"its class ids ({some(sorted(keys.ids, key=id_order))}) could be numbered "
                f"{' or '.join(distinct)}, and no annotations tell which. Add `category_name` to its rows, "
                "or train the model on such a file"
            )
    elif _RECORDED in fitting and meant[_RECORDED] == meant[chosen]:
        chosen = _RECORDED
    return ways[chosen], "" if ways[chosen] == own else f"The detections number the classes {chosen}"


def _is_number(id: Id) -> bool:
    return str(id).lstrip("-").isdecimal()


def _meanings(ids: Iterable[Id], numbering: Numbering) -> list[str]:
    names = {str(id): name for name, id in numbering.items()}
    return [names.get(str(id), "") for id in ids]


def _agreement(names: Sequence[str], classes: ClassFile, hits: Hits) -> int:
    meant = list(map(classes.find, names))
    return sum(meant[found] == true for found, true in zip(*hits, strict=True))


def category_names(
    keys: FileKeys, numbering: Numbering, vocabulary: Vocabulary, classes: ClassFile
) -> Sequence[str]:
    """What each of a file's ids stands for."""
    own_classes = vocabulary.class_file()
    if keys.kind == "name":
        return keys.names
    if keys.kind == "ending":
        return [_known_ending(name, (classes, own_classes)) for name in keys.names]
    ids_are_text = any(isinstance(id, str) for id in numbering.values())

    def meaning(id: Id, numbered: str, written: str) -> str:
        """A `category_name` must agree with the dataset's COCO id, or name a class that has none."""
        if written and keys.kind == "id":
            same = own_classes.find(written)
            return "" if same and same != numbered and 0 not in numbering.values() else same or written
        is_name = isinstance(id, str) and (classes.find(id) or not (ids_are_text or _is_number(id)))
        return numbered or (str(id) if is_name else "")

    names = list(map(meaning, keys.ids, _meanings(keys.ids, numbering), keys.names))
    if misfits := sorted((id for id, name in zip(keys.ids, names, strict=True) if not name), key=id_order):
        known = sorted(numbering, key=lambda name: id_order(numbering[name]))
        meanings = some(f"{numbering[name]} {name}" for name in known) or "it has none"
        raise InputError(
            f"its class ids {some(misfits)} are not the dataset's ({meanings}). The others may be "
            "shifted too: renumber them, or write class names in their place"
        )
    return names


def _known_ending(name: str, class_files: Sequence[ClassFile]) -> str:
    """`run2_traffic_light` is `traffic_light`, or failing that `light`."""
    endings = [name, *(name[place + 1 :] for place, letter in enumerate(name) if letter == "_")]
    return next((ending for ending in endings if any(one.find(ending) for one in class_files)), name)


def check_class_ids(names: Sequence[str], classes: ClassFile, hits: Hits) -> None:
    """Refuse imported detections that find the annotated objects, but misname nearly all in one fixed way.

    A detector that is merely poor misnames them in many ways.
    """
    meant = list(map(classes.find, names))
    named = np.array([(meant[one], true) for one, true in zip(*hits, strict=True) if meant[one]], str)
    if len(named) < _FEWEST_HITS or (named[:, 0] == named[:, 1]).mean() > 0.1:
        return
    pairs, times = np.unique(named, axis=0, return_counts=True)
    commonest = np.argsort(-times, kind="stable")
    usual = commonest[np.unique(pairs[commonest, 0], return_index=True)[1]]
    if times[usual].sum() >= 0.7 * len(named) and len(set(pairs[usual, 1].tolist())) > 1:
        said, true = pairs[commonest[0]]
        raise InputError(
            f"its class ids seem shifted: what it calls {said} is annotated as {true}, and so on. "
            "Renumber them, or write class names in their place"
        )
