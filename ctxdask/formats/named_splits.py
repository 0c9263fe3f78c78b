"""A dataset's own splits, such as `train` and `val`. An image's several splits are joined by commas."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np

from ctxdask.arrays import Bools, Strings
from ctxdask.errors import InputError

TRAINING = "train"
ALL = "all"

_USUAL = re.compile(r"(?:(train)(?:ing)?|(val)(?:id|idation)?|(test)(?:ing)?)[-_]?(?:\d{4})?", re.IGNORECASE)


def usual_name(text: str) -> str:
    """`train`, `val` or `test` for a name such as `valid` or `train2017`; empty for any other."""
    found = _USUAL.fullmatch(text)
    return "".join(found.groups("")).lower() if found else ""


def name_of(text: str) -> str:
    """What a split is called here, from what a file calls it."""
    return usual_name(text) or text.replace(",", " ")


def of_file(path: str) -> str:
    """The split that a file's name or folder tells, as in `instances_val2017.json` or `valid/a.json`."""
    folder, _, name = path.rpartition("/")
    words = [*re.split(r"[_.\- ]", name)[::-1], *folder.split("/")]
    return next(filter(None, map(usual_name, words)), "")


def of_folders(paths: Iterable[str]) -> list[str] | None:
    """The split of each path, if every one lies in a folder that is named for a split."""
    by_folder: dict[str, str] = {}
    found = []
    for path in paths:
        if (folder := path.rpartition("/")[0]) not in by_folder:
            by_folder[folder] = next(filter(None, map(usual_name, folder.split("/"))), "")
        if not by_folder[folder]:
            return None
        found.append(by_folder[folder])
    return found if len(set(by_folder.values())) > 1 else None


def joined(members: Mapping[str, Iterable[str]]) -> dict[str, str]:
    """Each image's splits, from each split's images. Splits that all list the same images are none."""
    splits: dict[str, str] = {}
    for split, images in members.items():
        for image in set(images):
            splits[image] = f"{splits[image]},{split}" if image in splits else split
    alike = len(members) > 1 and len(set(splits.values())) == 1
    return dict.fromkeys(splits, "") if alike else splits


def sizes(counts: Mapping[str, int]) -> Counter[str]:
    """Images by split, from images by the value of their `split`."""
    total = Counter[str]()
    for value, count in counts.items():
        total.update(dict.fromkeys(value.split(","), count))
    return total


def count(counts: Mapping[str, int], names: Iterable[str]) -> int:
    """The images that are in any of these splits."""
    wanted = set(names)
    return sum(images for value, images in counts.items() if not wanted.isdisjoint(value.split(",")))


def counted(split: Strings) -> Counter[str]:
    return Counter(split.tolist())


def within(split: Strings, names: Iterable[str]) -> Bools:
    wanted = set(names)
    values = {value: not wanted.isdisjoint(value.split(",")) for value in set(split.tolist())}
    return np.array([values[value] for value in split.tolist()], np.bool_)


def asked_for(asked: str, counts: Mapping[str, int]) -> list[str]:
    """The splits that `--split` names."""
    known = sizes(counts)
    if asked == ALL:
        return list(known)
    names = [name if name in known else usual_name(name) or name for name in map(str.strip, asked.split(","))]
    if lacking := [name for name in names if not name or name not in known]:
        listed = ", ".join(sorted(filter(None, known))) or "none"
        raise InputError(f"there is no split `{lacking[0]}`; the dataset's splits are: {listed}")
    return names


def covered(counts: Mapping[str, int], detected: Mapping[str, int]) -> list[str]:
    """The smallest split that holds every image with detections, or else all that hold any."""
    known, hit = sizes(counts), sizes(detected)
    enough = [name for name in hit if hit[name] == sum(detected.values())]
    return [min(enough, key=lambda name: (known[name], name))] if enough else sorted(hit or known)
