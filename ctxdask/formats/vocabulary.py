"""A dataset's own class names, and the ids that detection files and exports know them by."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import count

from ctxdask.classes import ClassSpec
from ctxdask.errors import InputError
from ctxdask.formats.class_file import ANY_CLASS, ClassFile, normalise, without_modifiers

Id = int | str


@dataclass(frozen=True, eq=False)
class Vocabulary:
    names: tuple[str, ...] = ()
    """As the files spell them."""
    declared: dict[str, Id] = field(default_factory=dict)
    """The ids that the dataset itself gives its classes, as COCO and YOLO do."""
    free_text: bool = False
    """Annotators typed the names, as in LabelMe, so case and modifiers make no new class."""
    detector_ids: dict[str, Id] = field(default_factory=dict)
    """The ids that a model's detector gave the classes in training, if its results had ids."""
    keypoints: int = 0
    """Numbers after the box in each row of a YOLO pose dataset, and so of its detections."""

    @staticmethod
    def join(parts: Iterable[Vocabulary]) -> Vocabulary:
        """The vocabulary of a whole dataset, from those of its chunks in any order."""
        listed = list(parts)
        declared = {name: id for part in listed for name, id in part.declared.items()}
        if any(part.declared != declared for part in listed):
            pairs = {pair for part in listed for pair in part.declared.items()}
            if not len(pairs) == len(declared) == len(set(declared.values())):
                raise InputError(
                    "the dataset's files number their classes differently; name one of the files"
                )
            declared = dict(sorted(declared.items(), key=lambda item: id_order(item[1])))
        found = {name for part in listed for name in part.names} - declared.keys()
        free_text, keypoints = (
            any(one.free_text for one in listed),
            max((one.keypoints for one in listed), default=0),
        )
        return Vocabulary((*declared, *sorted(found)), declared, free_text, keypoints=keypoints)

    def class_file(self) -> ClassFile:
        """The classes when the user gives none: as declared, or else sorted with spellings joined."""
        if self.declared:
            return ClassFile.of(self.names)
        spellings = defaultdict(list)
        for name in sorted(set(self.names) - {ANY_CLASS}):
            spellings[(without_modifiers if self.free_text else normalise)(name)].append(name)
        specs = []
        for key, names in sorted(spellings.items()):
            plain = [name.lower() if self.free_text else name for name in names if normalise(name) == key]
            chosen = max(plain, default=key)
            specs.append(ClassSpec(chosen, tuple(name for name in names if name != chosen)))
        return ClassFile(tuple(specs))

    def own_ids(self) -> dict[str, Id]:
        """The declared ids, or else the dataset's own classes numbered from 1 in alphabetical order."""
        return self.declared or dict(zip(self.class_file().names, count(1)))

    def class_ids(self, classes: ClassFile) -> dict[str, Id]:
        """An id for each of `classes`. No class file changes what an id of the dataset means."""
        own = self.own_ids()
        ids = {name: own[name] for name in classes.names if name in own}
        for name, meant in classes.renaming(own).items():
            if meant is not None:
                ids.setdefault(meant, own[name])
        fresh = count(1 + max((int(id) for id in own.values() if str(id).isdecimal()), default=0))
        return {name: ids[name] if name in ids else next(fresh) for name in classes.names}

    def ids_of(self, names: Iterable[str], classes: ClassFile) -> list[Id]:
        """The id that each of a detector's names stands for. A name that means nothing here stays a name."""
        own, own_ids, ids = self.class_file(), self.own_ids(), self.class_ids(classes)
        return [own_ids.get(own.find(name) or "", ids.get(classes.find(name) or "", name)) for name in names]


def declare(categories: Iterable[tuple[Id, str]]) -> dict[str, Id]:
    """Ids by name. Two classes with one name, such as the bird and the machine `crane`, stay apart."""
    declared: dict[str, Id] = {}
    for id, name in categories:
        declared[f"{name}#{id}" if name in declared else name] = id
    return declared


def id_order(id: Id) -> tuple[bool, Id]:
    return isinstance(id, str), id
