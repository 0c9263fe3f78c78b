"""Which of a dataset's images a detector means by each of its ids."""

import posixpath
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ctxdask import files
from ctxdask.arrays import Bools, Ints, Strings
from ctxdask.errors import InputError, some
from ctxdask.formats import coco_rows, named_splits
from ctxdask.formats.image_keys import AMBIGUOUS, Directory, ImageIndex, ImageKeys, hashes_of
from ctxdask.formats.photographs import without_suffix
from ctxdask.scenes import Images
from ctxdask.splits import stable_hash


def _path(name: str) -> str:
    return without_suffix(files.forward(name))


def _last_part(name: str) -> str:
    return posixpath.basename(_path(name))


def _as_number(name: str) -> str:
    last = _last_part(name)
    return last.lstrip("0") if last.isdecimal() else last


def _hashed(texts: Strings, read: Callable[[str], str]) -> Ints:
    return stable_hash(map(read, texts))


def _ways_to_match(
    keys: ImageKeys, written: Strings, images: Images | ImageIndex
) -> Iterator[tuple[Ints, Ints]]:
    """Hashes of the file's keys and of the dataset's, from the strictest reading to the loosest."""
    if keys.kind == "id":
        yield hashes_of(written), hashes_of(images.id)
        if images.keyed.any() and keys.numeric_id.all():
            return
        yield stable_hash(written), stable_hash(map(str, coco_rows.image_numbers(images.name.tolist())))
    yield _hashed(written, _path), stable_hash(images.name)
    yield (last := _hashed(written, _last_part)), _hashed(images.name, _last_part)
    yield last, _hashed(images.file_name, _last_part)
    yield _hashed(written, _as_number), _hashed(images.name, _as_number)


def find_images(keys: ImageKeys, images: Images | ImageIndex) -> Ints:
    """The place of each key's image; -1 for none, and `AMBIGUOUS` for several.

    All keys are matched by the same rule, so that a stray key cannot match an image by chance.
    """
    named = bool((keys.name != "").all())
    if keys.kind != "id" or not named:
        return _match(keys, keys.name if named else keys.id, images)
    # An id may be the file's stem, and then be another image's id by chance. The file's name settles it.
    by_id = _match(keys, keys.id, images)
    if (by_id >= 0).all():
        ours = zip(images.file_name[by_id], images.name[by_id], keys.name, strict=True)
        if all(file == key or _last_part(file or name) == _last_part(key) for file, name, key in ours):
            return by_id
    by_name = _match(replace(keys, kind="name"), keys.name, images)
    return by_name if (by_name != -1).any() else by_id


def _match(keys: ImageKeys, written: Strings, images: Images | ImageIndex) -> Ints:
    best = np.full(len(keys), -1)
    for theirs, ours in _ways_to_match(keys, written, images):
        found = Directory.of(ours).find(theirs)
        # Without their folders, two of the file's images must not become one.
        shared = np.flatnonzero((Directory.of(theirs).find(theirs) == AMBIGUOUS) & (found != -1))
        distinct = np.unique(np.column_stack([theirs[shared], _hashed(written[shared], _path)]), axis=0)
        found[Directory.of(distinct[:, 0]).find(theirs) == AMBIGUOUS] = AMBIGUOUS
        adds_ambiguity = (best >= 0).any() and (found == AMBIGUOUS).any()
        if (found != -1).sum() > (best != -1).sum() and not adds_ambiguity:
            best = found
        if (best >= 0).all():
            break
    return best


def image_places(
    keys: ImageKeys, images: ImageIndex, split: str | None, warnings: list[str]
) -> tuple[Ints, Bools]:
    """The place of each key's image, or -1, and the images of the splits that the file is for."""
    counts, used = named_splits.counted(images.split), keys.rows > 0
    if split is None:
        best = find_images(keys, images)
        if len(counts) > 1 and (best[used] == AMBIGUOUS).any():
            best = _in_one_split(keys, images, used, best)
        names = named_splits.covered(counts, named_splits.counted(images.split[best[used & (best >= 0)]]))
    else:
        best = _among(keys, images, names := named_splits.asked_for(split, counts))
    chosen = named_splits.within(images.split, names)
    if (ambiguous := used & (best == AMBIGUOUS)).any():
        remedy = "give each its folder" + (", or choose with --split" if len(counts) > 1 else "")
        raise InputError(f"`{keys.id[ambiguous.argmax()]}` could be several images; {remedy}")
    unknown = dict.fromkeys(keys.id[used & (best < 0)].tolist())
    owner = "the dataset" if split is None else f"the split `{split}`"
    # Results for more images than the dataset has are ordinary. They then cover most of it.
    if unknown and len(np.unique(best[best >= 0])) <= chosen.sum() * 0.6:
        raise InputError(
            f"it names images that {owner} lacks ({some(unknown)}), and misses many that it has "
            f"(the dataset's are {some(images.id[chosen].tolist())}); are these detections of this dataset?"
        )
    if unknown:
        count = int(keys.rows[best < 0].sum())
        warnings.append(f"{count:,} detections are of images that {owner} lacks: {some(unknown)}")
    return best, chosen


def _among(keys: ImageKeys, images: ImageIndex, splits: Sequence[str]) -> Ints:
    rows = np.flatnonzero(named_splits.within(images.split, splits))
    found = find_images(keys, images[rows])
    return np.where(found >= 0, rows[np.maximum(found, 0)], found)


def _in_one_split(keys: ImageKeys, images: ImageIndex, used: Bools, otherwise: Ints) -> Ints:
    """Splits often reuse file names. One is meant if it alone has every key, or alone is nearly all named."""
    sizes = named_splits.sizes(named_splits.counted(images.split))
    found = {name: _among(keys, images, [name]) for name in sizes}
    fitting = [name for name in sizes if (found[name][used] >= 0).all()]
    if len(fitting) > 1:
        fitting = [name for name in fitting if (found[name] >= 0).sum() >= 0.9 * sizes[name]]
    return found[fitting[0]] if len(fitting) == 1 else otherwise
