"""Which of a dataset's images a detector means by each of its ids.

All keys are matched by one `Rule`, so that a stray key cannot match an image by chance. It is chosen from
`Tally`s, which add up over any division of the keys and images by their hashes.
"""

from __future__ import annotations

import posixpath
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import cache
from typing import NamedTuple

import numpy as np

from ctxdask import files
from ctxdask.arrays import Ints, Strings, strings
from ctxdask.errors import InputError, some
from ctxdask.formats import coco_rows, named_splits
from ctxdask.formats.image_keys import AMBIGUOUS, ImageIndex, ImageKeys, find, hashes_of
from ctxdask.formats.photographs import without_suffix
from ctxdask.scenes import Images

_EXAMPLES = 6

Reading = Callable[[Strings], Strings]


def _each(read: Callable[[str], str]) -> Reading:
    return lambda texts: strings(list(map(read, texts.tolist())))


def _same(texts: Strings) -> Strings:
    return texts


def _exported(names: Strings) -> Strings:
    return strings(list(map(str, coco_rows.image_numbers(names.tolist()))))


def _path(name: str) -> str:
    return without_suffix(files.forward(name))


def _last_part(name: str) -> str:
    return posixpath.basename(_path(name))


def _as_number(name: str) -> str:
    last = _last_part(name)
    return last.lstrip("0") if last.isdecimal() else last


_WAYS: dict[str, tuple[Reading, str, Reading]] = {
    "id": (_same, "id", _same),
    "exported id": (_same, "name", _exported),
    "name": (_each(_path), "name", _same),
    "end of name": (_each(_last_part), "name", _each(_last_part)),
    "file name": (_each(_last_part), "file_name", _each(_last_part)),
    "number": (_each(_as_number), "name", _each(_as_number)),
}
"""From the strictest to the loosest: how a key is read, and which column of the images, and how."""


class Rule(NamedTuple):
    way: str = "id"
    key: str = "id"
    """The column of `ImageKeys` that is read."""
    splits: tuple[str, ...] | None = None
    """Those to look in, if not all."""

    def of_keys(self, keys: ImageKeys) -> Ints:
        return hashes_of(_WAYS[self.way][0](getattr(keys, self.key)))

    def of_images(self, images: Images | ImageIndex) -> Ints:
        _, column, read = _WAYS[self.way]
        return hashes_of(read(getattr(images, column)))

    def among(self, images: Images | ImageIndex) -> Ints:
        if self.splits is None:
            return np.arange(len(images))
        return np.flatnonzero(named_splits.within(images.split, self.splits))

    def look_up(self, keys: ImageKeys, images: Images | ImageIndex) -> Ints:
        """The place of each key's image; -1 for none, and `AMBIGUOUS` for several."""
        theirs, rows = self.of_keys(keys), self.among(images)
        found = find(theirs, self.of_images(images)[rows])
        found[found >= 0] = rows[found[found >= 0]]
        # Without their folders, two of the file's images must not become one.
        if self.way != "id" and (shared := (find(theirs, theirs) == AMBIGUOUS) & (found != -1)).any():
            paths = Rule("name", self.key).of_keys(keys[shared])
            distinct = np.unique(np.column_stack([theirs[shared], paths]), axis=0)[:, 0]
            found[find(theirs, distinct) == AMBIGUOUS] = AMBIGUOUS
        return found


@dataclass(frozen=True)
class Tally:
    """What a rule makes of some distinct keys, and of the images that could be theirs."""

    keys: int
    unnamed: int
    textual: int
    found: int
    placed: int
    """Found, and not `AMBIGUOUS`."""
    misnamed: int
    """Placed on an image with another file name than the key's."""
    images: int
    keyed: int
    covered: int
    image_ids: list[str]
    """A few, as the other lists have. The rest is of the keys that have rows."""
    ambiguous: list[str]
    unknown: list[str]
    unknown_keys: int
    unknown_rows: int
    by_split: Counter[str]

    @staticmethod
    def of(rule: Rule, keys: ImageKeys, images: Images | ImageIndex, found: Ints) -> Tally:
        placed, used, named, among = found >= 0, keys.rows > 0, keys.name != "", rule.among(images)
        at, unknown = found[placed & named], dict.fromkeys(keys.id[used & (found == -1)].tolist())
        names = zip(images.file_name[at], images.name[at], keys.name[placed & named], strict=True)
        return Tally(
            keys=len(keys),
            unnamed=int((~named).sum()),
            textual=int((~keys.numeric_id).sum()),
            found=int((found != -1).sum()),
            placed=int(placed.sum()),
            misnamed=sum(
                file != key and _last_part(file or own) != _last_part(key) for file, own, key in names
            ),
            images=len(among),
            keyed=int(images.keyed[among].sum()),
            covered=int(np.count_nonzero(np.bincount(found[placed]))),
            image_ids=images.id[among[:_EXAMPLES]].tolist(),
            ambiguous=keys.id[used & (found == AMBIGUOUS)][:1].tolist(),
            unknown=list(unknown)[:_EXAMPLES],
            unknown_keys=len(unknown),
            unknown_rows=int(keys.rows[found == -1].sum()),
            by_split=named_splits.counted(images.split[found[used & placed]]),
        )

    def __add__(self, other: Tally) -> Tally:
        return Tally(*(getattr(self, one.name) + getattr(other, one.name) for one in fields(self)))


Ask = Callable[[Rule], Tally]
"""It should remember its answers."""


def _best_way(ask: Ask, key: str, splits: tuple[str, ...] | None) -> Rule:
    best, *others = (Rule(way, key, splits) for way in list(_WAYS)[0 if key == "id" else 2 :])
    if key == "id" and ask(best).keyed and not ask(best).textual:
        return best
    for rule in others:
        if (before := ask(best)).placed == before.keys:
            break
        adds_ambiguity = before.placed and ask(rule).found > ask(rule).placed
        best = rule if ask(rule).found > before.found and not adds_ambiguity else best
    return best


def _best_rule(ask: Ask, kind: str, splits: tuple[str, ...] | None) -> Rule:
    if kind != "id":
        return _best_way(ask, "name", splits)
    by_id = ask(rule := _best_way(ask, "id", splits))
    # An id may be the file's stem, and then be another image's id by chance. The file's name settles it.
    if by_id.unnamed or (by_id.placed == by_id.keys and not by_id.misnamed):
        return rule
    return by_name if ask(by_name := _best_way(ask, "name", splits)).found else rule


def choose_rule(
    ask: Ask, kind: str, counts: Mapping[str, int], split: str | None, warnings: list[str]
) -> tuple[Rule, list[str]]:
    """The rule for keys of this `kind`, and the splits that they are for. `counts` are images by `split`."""
    if split is None:
        rule = _best_rule(ask, kind, None)
        if len(counts) > 1 and ask(rule).ambiguous:
            rule = _in_one_split(ask, kind, counts) or rule
        names = named_splits.covered(counts, ask(rule).by_split)
    else:
        rule = _best_rule(ask, kind, tuple(names := named_splits.asked_for(split, counts)))
    if (tally := ask(rule)).ambiguous:
        remedy = "give each its folder" + (", or choose with --split" if len(counts) > 1 else "")
        raise InputError(f"`{tally.ambiguous[0]}` could be several images; {remedy}")
    owner = "the dataset" if split is None else f"the split `{split}`"
    unknown = some(tally.unknown, total=tally.unknown_keys)
    # Results for more images than the dataset has are ordinary. They then cover most of it.
    if tally.unknown and tally.covered <= named_splits.count(counts, names) * 0.6:
        raise InputError(
            f"it names images that {owner} lacks ({unknown}), and misses many that it has (the dataset's "
            f"are {some(tally.image_ids, total=tally.images)}); are these detections of this dataset?"
        )
    if tally.unknown:
        warnings.append(f"{tally.unknown_rows:,} detections are of images that {owner} lacks: {unknown}")
    return rule, names


def _in_one_split(ask: Ask, kind: str, counts: Mapping[str, int]) -> Rule | None:
    """Splits often reuse file names. One is meant if it alone has every key, or alone is nearly all named."""
    rules = (_best_rule(ask, kind, (name,)) for name in named_splits.sizes(counts))
    fitting = [rule for rule in rules if not (ask(rule).unknown or ask(rule).ambiguous)]
    if len(fitting) > 1:
        fitting = [rule for rule in fitting if ask(rule).placed >= 0.9 * ask(rule).images]
    return fitting[0] if len(fitting) == 1 else None


def ask_here(keys: ImageKeys, images: Images) -> Ask:
    """For keys and images that are all in this process."""
    return cache(lambda rule: Tally.of(rule, keys, images, rule.look_up(keys, images)))


def find_images(keys: ImageKeys, images: Images) -> Ints:
    """`Rule.look_up` by the rule that fits best."""
    return _best_rule(ask_here(keys, images), keys.kind, None).look_up(keys, images)
