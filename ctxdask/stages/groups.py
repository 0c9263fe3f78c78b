"""The group stage: tasks sign the images and link near-copies, and the shards learn their groups."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ctxdask.arrays import TEXT, Bools, Ints
from ctxdask.errors import InputError, some
from ctxdask.formats.photographs import thumbnail
from ctxdask.grouping.groups import Members
from ctxdask.grouping.links import Links
from ctxdask.grouping.signatures import HASH_WORDS, THUMBNAIL, Signatures, perceptual_hash
from ctxdask.runtime.parts import Parts
from ctxdask.runtime.run import Run
from ctxdask.scenes import Images
from ctxdask.splits import held_out
from ctxdask.stages.linking import Linker
from ctxdask.stages.seen import Seen
from ctxdask.stages.shards import Dataset, Shard
from ctxdask.stages.signed import Grouping, Signed, each_signed, signatures_of
from ctxdask.tables import offsets_of

log = logging.getLogger(__name__)


def group(run: Run, data: Dataset, group_by: str | None = None, *, photographs: bool = True) -> Dataset:
    """The dataset with its groups. Where nothing is scored, `photographs` need not be looked at."""
    try:
        pattern = None if group_by is None else re.compile(group_by)
    except re.error as error:
        raise InputError(f"--group-by {group_by} is not a regular expression: {error}") from None
    data = run.stage("group", _grouped, run, data, pattern, photographs)
    if pattern and not any(each_signed(run, data.grouped, lambda images: images.chosen.any())):
        names = data.grouped.signed[0].load().name.tolist()
        raise InputError(f"--group-by {group_by} matches no image's name: {some(names)}")
    return data


def _grouped(run: Run, data: Dataset, pattern: re.Pattern[str] | None, photographs: bool) -> Dataset:
    linker = Linker(run, signed := _sign(run, data, pattern, photographs))
    members = Members.of(links := linker.links(), len(data))
    data = _with_groups(data, linker, members, Grouping(signed, members, pattern, links))
    largest = np.bincount(members.group).max(initial=0)
    log.info(
        "%s images are in %s groups%s",
        f"{len(data):,}",
        f"{data.grouped.count:,}",
        f", of up to {largest:,}" if largest > 1 else ": none is a near-copy of another",
    )
    return data


def linked(data: Dataset) -> tuple[Dataset, Signatures, Links]:
    """Of a dataset just grouped: the images that have links (and the first), and the links between those."""
    links, keep = data.grouped.links, np.arange(len(data)) == 0
    assert links is not None
    keep[data.grouped.members.image] = True
    first, second = np.searchsorted(np.flatnonzero(keep), [links.first, links.second])
    data = data.only(keep)
    return data, signatures_of(data.grouped.signed), replace(links, first=first, second=second)


def apart(run: Run, others: Dataset, *scored: Dataset) -> Dataset:
    """`others` with their groups, but for the images that share a group with one of the grouped `scored`."""
    grouped, repeated = with_repeats(run, others, *scored)
    return grouped.only(~repeated)


def with_repeats(run: Run, others: Dataset, *scored: Dataset) -> tuple[Dataset, Bools]:
    ours, pattern = [own for one in scored for own in one.grouped.signed], scored[0].grouped.pattern
    photographs = any(one.photographs for one in ours)
    theirs = others.grouping.signed if others.grouping else _sign(run, others, pattern, photographs)
    linker = Linker(run, [*ours, *theirs])
    members, own = Members.of(links := linker.links(), linker.count), linker.count - len(others)
    grouping = Grouping(theirs, members.only(np.arange(linker.count) >= own), pattern)
    return _with_groups(others, linker, members, grouping), linker.repeats(members, links, own)


def apart_from_test(run: Run, data: Dataset, tested: Dataset) -> tuple[Dataset, Dataset]:
    """The training images that share no group with a test image, and the test set with its groups."""
    tested = _grouped(run, tested, data.grouped.pattern, True)
    training = apart(run, data, tested)
    if not len(training):
        raise InputError("every training image is in the test set too, or is a near-copy of one there")
    if shared := len(data) - len(training):
        log.warning(
            "%s images are in the test set too, or share a group with one, and are left out of training",
            f"{shared:,}",
        )
    return training, tested


def hold_out(run: Run, data: Dataset, seen: Seen) -> tuple[Dataset, Dataset, bool]:
    """The images to train on, those held out, and whether these are new to a model that has `seen` some.

    A group that has grown to take in a seen image is trained on, whatever its key now says.
    """
    held = np.concatenate(data.each_image(run, "hold images out", lambda scenes: held_out(scenes.images)))
    known = each_signed(run, data.grouped, seen.trained_on)
    unseen = held & ~data.grouped.members.spread(np.concatenate(known))
    fair = bool(4 * unseen.sum() > (len(seen.hashes) if seen.unlisted else held.sum()))
    held = unseen if fair else held
    if held.all() or not held.any():
        raise InputError(f"{data.location} has too few images, or groups of them, to hold a fifth out")
    return data.only(~held).summarised(run), data.only(held).summarised(run), fair


def _with_groups(data: Dataset, linker: Linker, members: Members, grouping: Grouping) -> Dataset:
    """The dataset's images are the last of the linker's."""
    names, spare = np.zeros(len(members.image), TEXT), np.zeros(len(members.image), np.bool_)
    if len(names):
        settled, shared = linker.settle(members), np.bincount(members.group)[members.group] > 1
        names[shared], spare = settled.name[members.leaders(settled.key)[shared]], settled.redundant
    first = offsets_of([len(shard) for shard in data.shards]) + linker.count - len(data)
    spans = map(slice, np.searchsorted(members.image, first), np.searchsorted(members.image, first[1:]))
    shards = (
        shard.with_groups(members.image[own] - start, names[own], spare[own])
        for shard, start, own in zip(data.shards, first, spans, strict=False)
    )
    return replace(data, shards=tuple(shards), grouping=grouping)


def _sign(run: Run, data: Dataset, pattern: re.Pattern[str] | None, photographs: bool) -> Sequence[Signed]:
    return run.map("sign images", _signed, data.shards, pattern, photographs, run.parts)


def _signed(shard: Shard, pattern: re.Pattern[str] | None, photographs: bool, parts: Parts) -> Signed:
    images = sign(shard, pattern, photographs)
    part = parts.hold("signatures", images)
    return Signed(part, range(len(images)), len(images.boxes.rows), bool(images.picture.any()))


def sign(shard: Shard, pattern: re.Pattern[str] | None = None, photographs: bool = False) -> Signatures:
    scenes = shard.as_written()
    pictures = picture_hashes(scenes.images) if photographs else None
    reduced = None if scenes.classes == shard.class_file.names else shard.class_file.apply(scenes)
    return Signatures.of(scenes, pattern, pictures, reduced)


def picture_hashes(images: Images) -> Ints:
    hashes = np.zeros((len(images), HASH_WORDS), np.uint64)
    for image in np.flatnonzero(images.photograph != "").tolist():
        # Imported detections need no photograph, and the detect stage names one that it cannot read.
        with suppress(OSError, ValueError):
            hashes[image] = perceptual_hash(thumbnail(images.photograph[image], THUMBNAIL))
    return hashes
