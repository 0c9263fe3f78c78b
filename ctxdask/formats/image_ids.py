"""Which of a dataset's images a detector means by each of its ids."""

import posixpath
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ctxdask import files
from ctxdask.arrays import Bools, Ints
from ctxdask.errors import InputError, some
from ctxdask.formats import coco_rows, named_splits
from ctxdask.formats.detection_files import DetectionFile, FileKeys
from ctxdask.formats.photographs import without_suffix
from ctxdask.scenes import Images

AMBIGUOUS = -2


def _index(keys: Iterable[str]) -> dict[str, int]:
    index: dict[str, int] = {}
    for position, key in enumerate(keys):
        index[key] = AMBIGUOUS if key in index else position
    return index


def _last_part(name: str) -> str:
    return posixpath.basename(without_suffix(files.forward(name)))


def _as_number(name: str) -> str:
    return name.lstrip("0") if name.isdecimal() else name


def _ways_to_match(keys: FileKeys, images: Images) -> Iterator[tuple[Sequence[str], Sequence[str]]]:
    """The file's keys and the dataset's, from the strictest reading to the loosest."""
    written, names = keys.names or [str(id) for id in keys.ids], images.name.tolist()
    if keys.kind == "id":
        yield written, images.id.tolist()
        if images.keyed.any() and all(isinstance(id, int) for id in keys.ids):
            return
        yield written, [str(number) for number in coco_rows.image_numbers(names)]
    yield [without_suffix(files.forward(key)) for key in written], names
    yield [_last_part(key) for key in written], [_last_part(name) for name in names]
    yield [_last_part(key) for key in written], [_last_part(name) for name in images.file_name.tolist()]
    yield [_as_number(_last_part(key)) for key in written], [_as_number(_last_part(name)) for name in names]


def find_images(keys: FileKeys, images: Images) -> Ints:
    """The place of each key's image; -1 for none, and `AMBIGUOUS` for several.

    All keys are matched by the same rule, so that a stray key cannot match an image by chance.
    """
    if keys.kind != "id" or not keys.names:
        return _match(keys, images)
    # An id may be the file's stem, and then be another image's id by chance. The file's name settles it.
    by_id = _match(replace(keys, names=()), images)
    ours = np.where(images.file_name == "", images.name, images.file_name)[np.maximum(by_id, 0)].tolist()
    if (by_id >= 0).all() and list(map(_last_part, ours)) == list(map(_last_part, keys.names)):
        return by_id
    by_name = _match(replace(keys, kind="name"), images)
    return by_name if (by_name != -1).any() else by_id


def _match(keys: FileKeys, images: Images) -> Ints:
    best = np.full(len(keys.ids), -1)
    paths = [without_suffix(files.forward(str(key))) for key in keys.names or keys.ids]
    for theirs, ours in _ways_to_match(keys, images):
        if (best >= 0).all():
            break
        index = _index(ours)
        # Without their folders, two of the file's images must not become one.
        uses = _index(key for key, _ in set(zip(theirs, paths, strict=True)))
        found = np.array(
            [AMBIGUOUS if uses[key] == AMBIGUOUS and key in index else index.get(key, -1) for key in theirs]
        )
        adds_ambiguity = (best >= 0).any() and (found == AMBIGUOUS).any()
        if (found != -1).sum() > (best != -1).sum() and not adds_ambiguity:
            best = found
    return best


def image_places(
    file: DetectionFile, images: Images, split: str | None, warnings: list[str]
) -> tuple[Ints, Bools]:
    """The place of each key's image, or -1, and the images of the splits that the file is for."""
    keys, counts = file.images, named_splits.counted(images.split)
    used = np.bincount(file.image, minlength=len(keys.ids)) > 0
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
        raise InputError(f"`{keys.ids[ambiguous.argmax()]}` could be several images; {remedy}")
    unknown = [id for id, absent in zip(keys.ids, used & (best < 0), strict=True) if absent]
    owner = "the dataset" if split is None else f"the split `{split}`"
    # Results for more images than the dataset has are ordinary. They then cover most of it.
    if unknown and len(np.unique(best[best >= 0])) <= chosen.sum() * 0.6:
        raise InputError(
            f"it names images that {owner} lacks ({some(unknown)}), and misses many that it has "
            f"(the dataset's are {some(images.id[chosen].tolist())}); are these detections of this dataset?"
        )
    if unknown:
        count = int((best[file.image] < 0).sum())
        warnings.append(f"{count:,} detections are of images that {owner} lacks: {some(unknown)}")
    return best, chosen


def _among(keys: FileKeys, images: Images, splits: Sequence[str]) -> Ints:
    rows = np.flatnonzero(named_splits.within(images.split, splits))
    found = find_images(keys, images[rows])
    return np.where(found >= 0, rows[np.maximum(found, 0)], found)


def _in_one_split(keys: FileKeys, images: Images, used: Bools, otherwise: Ints) -> Ints:
    """Splits often reuse file names. One is meant if it alone has every key, or alone is nearly all named."""
    sizes = named_splits.sizes(named_splits.counted(images.split))
    found = {name: _among(keys, images, [name]) for name in sizes}
    fitting = [name for name in sizes if (found[name][used] >= 0).all()]
    if len(fitting) > 1:
        fitting = [name for name in fitting if (found[name] >= 0).sum() >= 0.9 * sizes[name]]
    return found[fitting[0]] if len(fitting) == 1 else otherwise
